"""What servers on one journal report, and what they hold to together. Only the model is scripted."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from unittest.mock import AsyncMock

import pytest

from planray import PlanrayError, tool
from planray.contracts.values import pack
from planray.runtime.journal import interface, queue_bound
from planray.runtime.journal.sqlite import connection
from planray.server import listening
from support import probes
from support.model_server import MODEL, ModelServer
from support.scraping import Scrape
from support.servers import PEOPLE, serving, token_of
from support.spending import A_DOLLAR, budget_wait, tasks, tenants

WAIT = [{"id": "go", "wait_for": "go"}]


@pytest.fixture(autouse=True)
def journal(database, monkeypatch):
    monkeypatch.setenv("PLANRAY_DATABASE", database or "")


@pytest.fixture
def model():
    with ModelServer(lambda request: "done", usage=False) as server:
        yield server


async def printed(*words):
    done = await asyncio.to_thread(subprocess.run, [sys.executable, "-m", "planray", *words], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


async def test_servers_are_listed_with_their_leases_and_the_runs_that_the_token_may_see(database):
    async with serving() as first:
        await (await first.client("ann").submit(WAIT)).result()
        async with serving() as second:
            for name in ("ann", "eve"):
                await (await second.client(name).submit(WAIT)).result()
            for name, counts in (("ann", [1, 1]), ("eve", [0, 1]), (None, [1, 2])):
                listed = (await first.client(name).servers()).servers
                assert [each.runs.get("waiting", 0) for each in listed] == counts
            assert [(each.url, each.status) for each in listed] == [(first.url, "serving"), (second.url, "serving")]
            assert all(0 < each.lease <= 10 if database else each.lease is None for each in listed)
            row = (await printed("servers")).splitlines()[2].split()
            assert (row[1], row[-3:]) == (second.url, ["0", "2", "0"])
        assert [each.url for each in (await first.client().servers()).servers] == [first.url]


async def test_a_token_sees_only_what_its_tenant_has_spent(model):
    async with serving(**model.config(A_DOLLAR, tenants=tenants(10))) as server:
        for name, calls in (("ann", 2), ("eve", 1)):
            await (await server.client(name).submit(tasks(calls))).result()
        ours, theirs, all = [await server.client(name).usage() for name in ("sam", "eve", None)]
        assert [(each.tenant, each.model, each.calls, each.cost) for each in ours.spend] == [("acme", MODEL, 2, 2)]
        assert ([each.spent for each in ours.budgets], theirs.budgets) == ([2], [])
        assert (all.spend, all.budgets) == (ours.spend + theirs.spend, ours.budgets)
        assert await server.client().usage(tenant="rival") == theirs
        for query, code in (({"tenant": "acme"}, "forbidden"), ({"days": 0}, "invalid_argument")):
            with pytest.raises(PlanrayError) as raised:
                await server.client("eve").usage(**query)
            assert raised.value.code == code
        lines = (await printed("usage", "--server", server.url)).splitlines()
        assert (lines[3].split()[-1], lines[6].split()[:3]) == ("$3.0000", ["acme", "$10.0000", "$2.0000"])
    assert json.loads(await printed("usage", "--json"))["spend"] == all.model_dump()["spend"]


async def test_only_a_monitor_learns_of_other_tenants_from_the_metrics(model):
    people = PEOPLE | {"prometheus": {"may": ["monitor", "read"]}}
    async with serving(people, **model.config(A_DOLLAR, tenants=tenants(1))) as server:
        await budget_wait(await server.client("ann").submit(tasks(2)))
        for name in (None, "eve", "nobody"):
            seen = Scrape((await server.http(name).get("/metrics")).raise_for_status().text)
            assert "acme" not in seen.text
            assert [each.value for each in seen.samples if each.name.startswith("planray_tenant")] == [1]
            assert seen("tenant_waiting_runs", tenant="(all)") == 1
        seen = Scrape((await server.http("prometheus").get("/metrics")).text)
        assert (seen("tenant_spent_dollars", tenant="acme"), seen("tenant_waiting_runs")) == (1, 1)
        assert [each.tenant for each in (await server.client("prometheus").usage()).budgets] == ["acme"]


@pytest.mark.parametrize("raised", [tenants(3), {}], ids=["raised", "removed"])
async def test_a_server_with_a_larger_budget_goes_on_with_the_runs_that_wait(model, raised):
    async with serving(**model.config(A_DOLLAR, tenants=tenants(1))) as server:
        await budget_wait(await server.client("ann").submit(tasks(3), id="r"))
    async with serving(**model.config(A_DOLLAR, tenants=raised)) as server:
        # Asking for its result would itself make the server take it up.
        while (await server.client("ann").runs())[0].status != "succeeded":
            await asyncio.sleep(0.05)
    assert len(model.requests) == 3


async def test_a_server_that_does_not_count_a_short_queue_allows_for_what_the_others_have_added(monkeypatch):
    # One submission at a time, since the margin is what covers those that are being stored during a count.
    monkeypatch.setattr(queue_bound, "MARGIN", 0)
    async with serving(server={"queue": 10}) as one, serving(server={"queue": 10}) as two:
        for server in [one, *[two] * 8, one]:
            await server.client("ann").submit(WAIT)
        for server in (one, two):
            with pytest.raises(PlanrayError, match="has 10 unfinished runs"):
                await server.client("ann").submit(WAIT)


@pytest.mark.parametrize("margin", [queue_bound.MARGIN, 6], ids=["counted each time", "counted near the bound"])
async def test_the_queue_is_bounded_once_for_all_servers(margin, monkeypatch):
    monkeypatch.setattr(queue_bound, "MARGIN", margin)
    async with serving(server={"queue": 10}) as one, serving(server={"queue": 10}) as two:
        clients = [each.client("ann") for each in (one, two)]
        for client in clients * 2:
            first = await client.submit(WAIT)
        outcomes = await asyncio.gather(*(client.submit(WAIT) for client in clients * 7), return_exceptions=True)
        assert Counter(getattr(each, "code", "stored") for each in outcomes) == {"stored": 6, "queue_full": 8}
        assert len(await clients[0].runs()) == 10
        await first.result()
        with pytest.raises(PlanrayError, match="has 10 unfinished runs"):
            await first.fork()
        await one.client("eve").submit(WAIT)
        await first.cancel()
        await first.result()
        await clients[0].submit(WAIT)


async def test_a_run_that_another_server_was_quicker_to_finish_is_no_takeover(monkeypatch):
    async with serving() as server:
        await (await server.client().submit([{"id": "a", "output": 1}], id="r")).result()
        runs = server.service.control.runs
        as_it_was = replace(await runs.head("r"), owner=None, status="interrupted")
        monkeypatch.setattr(runs, "head", AsyncMock(return_value=as_it_was))
        await runs.resume("r", "server", None, accept_changes=False, unpause=False)
        assert runs.takeovers == 0


def versions_of_a_tool(calls):
    @tool(name="send")
    async def old(text: str) -> None:
        calls.append("old")

    @tool(name="send")
    async def new(text: str, urgent: bool = False) -> None:
        calls.append("new")

    return old, new


async def leave_a_run(tools):
    """It waits for a signal, and has no owner."""
    async with serving(tools=tools) as server:
        send = {"id": "send", "tool": "send", "args": {"text": "x"}, "depends_on": "go"}
        await (await server.client("ann").submit([*WAIT, send], id="r")).result()


async def test_a_run_goes_to_the_server_that_has_its_tools_whichever_is_asked():
    old, new = versions_of_a_tool(calls := [])
    await leave_a_run([old])
    async with serving(tools=[new]) as changed, serving(tools=[]), serving(tools=[old]) as same:
        await same.service.lifecycle.started.wait()
        run = await changed.client("ann").get("r")
        await run.signal("go")
        assert ((await run.result()).status, calls) == ("succeeded", ["old"])
        assert (await changed.client().servers()).stranded == []


@pytest.mark.parametrize("cure", ["a server with the old tools", "accepting the changes"])
async def test_a_run_that_no_server_can_take_is_shown_as_such_until_one_can(cure):
    old, new = versions_of_a_tool(calls := [])
    await leave_a_run([old])
    async with serving(tools=[new]) as server, serving(tools=[new]), AsyncExitStack() as exits:
        run = await (ann := server.client("ann")).get("r")
        await run.signal("go")
        error = (await run.result()).error
        assert error.code == "stranded" and "send: its parameters have changed" in error.message
        assert [each.run for each in (await ann.servers()).stranded] == ["r"]
        assert (await server.client("eve").servers()).stranded == []
        assert "Runs that no server can take:\n  acme/r" in await printed("servers")
        if cure == "accepting the changes":
            await ann.resume("r", accept_changes=True)
        else:
            await (await exits.enter_async_context(serving(tools=[old]))).service.lifecycle.started.wait()
        assert ((await run.result()).status, calls) == ("succeeded", ["new" if "accept" in cure else "old"])
        assert (await ann.servers()).stranded == []


async def test_a_run_of_a_newer_release_is_left_alone_and_not_quarantined():
    assert len(connection._migrations("journal")) == interface.FORMAT
    old, _ = versions_of_a_tool(calls := [])
    await leave_a_run([old])
    async with serving(tools=[old]) as server:
        rows = server.service.control.journal._database.rows
        await rows("UPDATE batches SET events = ?, checksum = NULL WHERE first > 0", [pack([("invented_later", {})])])
        await rows("UPDATE runs SET status = 'running', format = format + 1")
        while not (stranded := (await server.client("ann").servers()).stranded):
            await asyncio.sleep(0.05)
        assert "newer release" in stranded[0].reason
        assert (await server.http("ann").get("/v1/runs/r")).json()["error"]["code"] == "run_too_new"
        assert (await rows("SELECT quarantine, format FROM runs"), calls) == ([(None, interface.FORMAT + 1)], [])


async def test_a_firing_that_one_server_refuses_is_left_to_another_and_runs_once():
    old, _ = versions_of_a_tool(calls := [])
    async with serving(tools=[]), serving(tools=[old]) as server, serving(tools=[old]):
        client, plan = server.client("ann"), [{"id": "send", "tool": "send", "args": {"text": "x"}}]
        await client.schedule("tick", plan, cron="* * * * * *", overlap="allow")
        while len(calls) < 5:
            await asyncio.sleep(0.05)
        await client.pause_schedule("tick")
        times = sorted(datetime.fromisoformat(each.run[5:]).timestamp() for each in await client.runs())
    assert times == [times[0] + n for n in range(len(times))] and len(calls) <= len(times) + 1


async def test_servers_are_replaced_one_at_a_time_under_traffic_with_no_failure_and_no_doubt():
    paid, numbers, submitted, servers = Counter(), count(), [], []

    @tool
    async def pay(what: str) -> str:
        """It has no reconciler, so one that is cut short is in doubt."""
        await asyncio.sleep(0.15)
        paid[what] += 1
        return what

    def plan(id):
        first, last = ({"id": name, "tool": "pay", "args": {"what": f"{id}.{name}"}} for name in "ab")
        return [first, {"id": "nap", "sleep": 0.2, "depends_on": "a"}, last | {"depends_on": "nap"}]

    async def start():
        server = await (exits := AsyncExitStack()).enter_async_context(serving(tools=[pay]))
        await server.service.lifecycle.started.wait()
        servers.append((server.client("ann"), exits))

    async def traffic():
        while True:
            id = f"r{(number := next(numbers))}"
            with suppress(PlanrayError):  # The server may be stopping, and a client would then ask another.
                await servers[number % len(servers)][0].submit(plan(id), id=id)
                submitted.append(id)
            await asyncio.sleep(0.05)

    await start()
    await start()
    submitting, moved = asyncio.create_task(traffic()), 0
    try:
        for _ in range(3):
            await start()
            enough = len(submitted) + 6
            while len(submitted) < enough:
                await asyncio.sleep(0.01)
            await servers.pop(0)[1].aclose()
        submitting.cancel()
        for id in submitted:
            run = await servers[0][0].get(id)
            assert (await run.result()).status == "succeeded"
            events = [event async for event in run.events()]
            assert "unknown" not in [event.effect for event in events if event.type == "effect_changed"]
            moved += len({event.executor for event in events if event.type == "attempt_started"}) > 1
    finally:
        submitting.cancel()
        for _, exits in servers:
            await exits.aclose()
    assert moved and set(paid.values()) == {1} and {f"{id}.{name}" for id in submitted for name in "ab"} <= set(paid)


async def test_a_slow_request_to_a_stopping_server_does_not_hold_up_its_runs(monkeypatch):
    monkeypatch.setattr(listening, "_LAST_REQUESTS", 3600)
    old, _ = versions_of_a_tool(calls := [])
    async with serving(tools=[old]) as staying, AsyncExitStack() as exits:
        leaving = await exits.enter_async_context(serving(tools=[old]))
        send = {"id": "send", "tool": "send", "args": {"text": "x"}, "depends_on": "go"}
        await (await leaving.client("ann").submit([*WAIT, send], id="r")).result()
        reader, writer = await asyncio.open_connection(*leaving.url.removeprefix("http://").split(":"))
        body = json.dumps({"id": "late", "plan": [{"id": "send", "tool": "send", "args": {"text": "y"}}]}).encode()
        head = ["POST /v1/runs HTTP/1.1", "Host: localhost", f"Authorization: Bearer {token_of('ann')}"]
        head += ["Content-Type: application/json", f"Content-Length: {len(body)}", "Expect: 100-continue"]
        writer.write("\r\n".join([*head, "\r\n"]).encode())
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        stopping = asyncio.create_task(exits.aclose())
        try:
            await leaving.service.lifecycle.stopping.wait()
            await (run := await staying.client("ann").get("r")).signal("go")
            assert ((await asyncio.wait_for(run.result(), 60)).status, calls) == ("succeeded", ["old"])
            writer.write(body)
            assert b" 201 " in await reader.readline()
            late = await staying.client("ann").get("late")
            assert ((await late.result()).status, calls) == ("succeeded", ["old", "old"])
        finally:
            writer.close()
            await stopping


async def test_a_server_that_has_handed_over_takes_no_run_and_does_not_end_a_stream_as_if_its_run_had(tmp_path):
    desk = probes.Desk(tmp_path)
    async with serving() as server:
        run = await server.client("ann").submit([probes.step("a", "hold")], inputs=desk.inputs, id="r")
        await probes.eventually(desk.lines)
        await server.service.lifecycle.drain()
        await (runs := server.service.control.runs).hand_over()
        http = server.http("ann")
        for path in ("events?follow=true", "stream"):
            assert "server_stopping" in (await http.get(f"/v1/runs/{run.id}/{path}")).text
        stored = await server.service.run_ids.existing("acme", run.id)
        with pytest.raises(PlanrayError, match="has handed its runs over"):
            await runs.resume(stored, "ann", None, accept_changes=False, unpause=True)
