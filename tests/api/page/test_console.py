"""The routes that feed the live page, and what the server remembers for them."""

import asyncio
from decimal import Decimal

import pytest

import planray
from planray.control import reader
from planray.control.snapshots import Snapshot
from planray.server import console
from support.probes import TOOLS, echoing
from support.servers import serving


def gated(value):
    return [echoing("a", value, approval=True)]


async def submitted(client, plan, **options):
    run = await client.submit(plan, **options)
    await run.result()
    return run


async def inbox(server, name="ann", **query):
    return (await server.http(name).get("/v1/page/inbox", params={"limit": 25, **query})).json()


def amounts(reply):
    return [card["fields"][0]["text"] for card in reply["cards"]]


async def test_every_wait_is_counted_and_any_is_found():
    async with serving() as server:
        many = [echoing("a", "order ${item}.", approval=True, for_each=list(range(300)))]
        await submitted(server.client("ann"), many)
        await asyncio.gather(*(submitted(server.client("ann"), gated(n)) for n in range(30)))
        reply = await inbox(server)
        assert (reply["total"], len(reply["cards"]), reply["groups"][0]["count"]) == (330, 25, 330)
        assert amounts(await inbox(server, text="ORDER 277.")) == ["order 277."]


async def test_no_tenant_sees_anothers_wait_even_by_naming_it():
    async with serving() as server:
        await submitted(server.client("ann"), gated("acme's"), id="r")
        await submitted(server.client(), gated("the home's"), id="r")
        reply = await inbox(server, "eve", keep=["r/w1", "acme/r/w1", "default/r/w1"])
        assert (reply["total"], reply["cards"]) == (0, [])


async def test_a_card_is_of_the_run_that_a_decision_would_reach():
    async with serving() as server:
        await submitted(server.client("ann"), gated("served"), id="r")
        async with planray.Runtime(TOOLS, in_process=True) as local:
            await submitted(local, gated("local"), id="r", principal={"tenant": "acme"})
        reply = await inbox(server)
        rows = (await server.http("ann").get("/v1/page/batch")).json()["rows"]
        assert (reply["total"], amounts(reply), [row["args"] for row in rows]) == (1, ["served"], [{"value": "served"}])


async def test_a_new_run_with_a_pruned_runs_id_does_not_take_over_its_card():
    async with serving() as server:
        client = server.client("ann")
        run = await submitted(client, gated(150), id="r")
        [old] = (await inbox(server))["cards"]
        await run.cancel()
        await run.result()
        assert (await client.prune()).runs == ["r"]
        await submitted(client, gated(4900), id="r")
        reply = await inbox(server, keep="r/w1")
        assert amounts(reply) == ["4900"] and reply["cards"][0]["slot"] != old["slot"]


async def test_a_runs_call_is_marked_once_its_fork_has_made_the_same():
    async with serving() as server:
        run = await submitted(server.client("ann"), gated(150), id="r")
        fork = await run.fork(id="f")
        await server.client("ann").resume("f")
        await fork.result()
        assert [card["twin"] for card in (await inbox(server))["cards"]] == [None, {"run": "r", "step": "a"}]
        await fork.approve("w2")
        await fork.result()
        assert [card["twin"] for card in (await inbox(server))["cards"]] == [{"run": "f", "step": "a"}]
        copies = (await server.http("ann").get("/v1/page/runs/r/copies")).json()
        assert copies == [{"run": "f", "status": "succeeded"}]


async def test_a_long_run_opens_from_its_snapshot_until_it_has_been_read(monkeypatch):
    monkeypatch.setattr(console, "LONG_RUN", 100)
    monkeypatch.setattr(console, "SNAPSHOT_INTERVAL", 0.01)
    async with serving() as server:
        await submitted(server.client("ann"), [echoing("each", "${item}", for_each=list(range(100)))], id="r")
        [mark] = await server.service.control.journal.index.marks(["acme/r"])
        async with asyncio.timeout(60):
            while not await server.service.console._snapshots.get(mark):
                await asyncio.sleep(0.01)
        assert not server.service.console.views.has(mark)

    monkeypatch.setattr(console, "SNAPSHOT_INTERVAL", 3600)
    async with serving() as server:
        http = server.http("ann")
        first = (await http.get("/v1/runs/r/view")).json()
        assert (await http.get("/v1/page/runs/r/steps")).json()["total"] == 100
        second = (await http.get("/v1/runs/r/view")).json()
        assert first == second | {"provisional": True} and "provisional" not in second

        await server.client("ann").prune()
        snapshots = server.service.console._snapshots
        assert await snapshots.get(mark) is None
        await snapshots.put(mark, Snapshot(first["events"], first))
        assert await snapshots.get(mark) is None


async def test_a_snapshot_is_not_shown_once_its_run_has_gone_on(monkeypatch):
    monkeypatch.setattr(console, "LONG_RUN", 1)
    monkeypatch.setattr(console, "SNAPSHOT_INTERVAL", 3600)
    async with serving() as server:
        run = await submitted(server.client("ann"), gated(150), id="r")
        assert (await server.http("ann").get("/v1/runs/r/view")).json()["tally"] == {"waiting": 1}
        await run.approve("a")
        await run.result()
    async with serving() as server:
        assert (await server.http("ann").get("/v1/page/runs/r/outline")).json()["calls"] == {"succeeded": 1}
        assert (await server.http("ann").get("/v1/runs/r/view")).json()["tally"] == {"succeeded": 1}


async def test_the_status_of_a_long_run_is_made_once_each_time_that_it_stops(monkeypatch):
    plan = [*gated(Decimal("1.50")), {"id": "big", "tool": "filler", "args": {"size": 50_000}}]
    plan += [echoing("bad", 1, ensures="output == 2", on_failure="continue")]
    async with planray.Runtime(TOOLS, in_process=True) as runtime, planray.Home() as home:
        run = await submitted(runtime, plan, id="r")
        stored = await home.get("r")
        replayed = await stored.status()
        monkeypatch.setattr(reader, "LONG_RUN", 1)
        assert await stored.status() == replayed
        with monkeypatch.context() as patch:
            patch.setattr(reader, "replay", lambda *_: pytest.fail("the run was read again"))
            assert await stored.status() == replayed
        await run.approve("a")
        ended = await run.result()
        assert await stored.status() == ended != replayed
