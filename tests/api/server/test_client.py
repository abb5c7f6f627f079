"""`planray.Client` against a real server. The planner is scripted."""

import asyncio
import socket
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pandas
import pytest

import planray
from planray import Client, InvalidPlan, Plan, PlanrayError, Step, tool
from planray.http_transport import _token
from support.probes import TOOLS, Scripted, echoing, eventually, step
from support.servers import serving, token_of

PLAN = [echoing("a", 1)]


async def test_values_arrive_exactly_and_a_run_reads_as_it_does_from_its_home(server):
    values = {
        "money": Decimal("1.10"),
        "bytes": b"\x00\xff",
        "when": [date(2030, 1, 2), datetime(2030, 1, 2, 3, tzinfo=UTC), timedelta(days=1)],
        "keys": {1: UUID(int=7), 10**30: "\ud800"},
        "large": "x" * 100_000,
    }
    run = await server.client().submit([echoing("a", "${inputs}", checkpoint=True)], inputs=values)
    assert repr((await run.result()).output["a"]) == repr(values)

    async with planray.Home() as home:
        local = await home.get(run.id)
        assert type(run) is type(local)
        for method in ("status", "versions", "checkpoints", "show", "diff"):
            assert await getattr(run, method)() == await getattr(local, method)()
        assert [entry async for entry in run.entries(1)] == [entry async for entry in local.entries(1)]
        assert await server.client().runs() == await home.runs()


async def test_a_table_and_deps_go_through_the_server(server):
    frame = pandas.DataFrame({"n": range(10_000), "at": pandas.Timestamp("2030-01-02", tz="Asia/Tokyo")})
    run = await server.client("ann").submit(
        [echoing("a", "${inputs.frame}")], inputs={"frame": frame}, deps={"user": 7}
    )
    pandas.testing.assert_frame_equal((await run.result()).output["a"], frame, check_exact=True)
    async with planray.Home() as home:  # A server sends its clients no deps.
        [stored] = await home.runs()
        assert (await anext((await home.get(stored.run)).events())).deps == {"user": 7}
    shown = (await server.http("ann").get(f"/v1/runs/{run.id}")).json()["output"]["a"]
    assert (shown["shape"], shown["head"][0]) == ([10_000, 2], {"n": 0, "at": "2030-01-02T00:00:00+09:00"})


async def test_a_step_is_skipped_and_a_run_retried_through_the_server(server):
    plan = [{"id": "q", "ask": "Well?"}, echoing("a", 1)]
    run = await server.client("ann").submit(plan, id="r", cache=False)
    await run.deny((await run.result()).waiting[0], skip=True)
    assert (await run.result()).status == "partial"
    again = await run.retry()
    await again.answer((await again.result()).waiting[0], "yes")
    assert (again.id, (await again.result()).output) == ("r.retry1", {"q": "yes", "a": 1})
    assert (await anext(again.events())).cache is False


async def test_a_plan_can_be_a_model_steps_or_a_file_whose_problems_keep_their_lines(server, tmp_path):
    client, only = server.client("ann"), Step(id="a", tool="echo", args={"value": 1})
    (path := tmp_path / "plan.yaml").write_text("- id: a\n  tool: echo\n  args: {value: 1}\n")
    for plan in (Plan(steps=[only]), [only], {"steps": [only]}, path, str(path)):
        assert (await (await client.submit(plan)).result()).output == {"a": 1}

    path.write_text("- id: a\n  tool: ecko\n")
    with pytest.raises(InvalidPlan) as raised:
        await client.submit(path)
    assert [(problem.line, "echo" in problem.suggestion) for problem in raised.value.problems] == [(2, True)]


@pytest.mark.parametrize("id", ["a b?c#d", "100%25", "é中", "a:b;c", "...x"])
async def test_an_id_stays_text_in_a_url(server, id):
    client = server.client("ann")
    await client.submit(PLAN, id=id)
    assert (await (await client.get(id)).result()).run == id


async def test_every_kind_of_wait_can_be_decided(server, desk):
    plan = [
        step("edited", "pay"),
        step("denied", "pay", on_failure="continue"),
        step("lost", "send_and_crash"),
        {"id": "asked", "ask": "How much?"},
    ]
    run = await server.client("ann").submit(plan, inputs=desk.inputs)
    assert len((await run.result()).waiting) == 4

    await run.approve("edited", {"name": "other"})
    await run.deny("denied", "no")
    await run.resolve("lost", True, b"receipt")
    await run.answer("asked", Decimal("2.50"))

    outputs = {name: report.output for name, report in (await run.result()).steps.items()}
    assert outputs == {"edited": "other", "denied": None, "lost": b"receipt", "asked": Decimal("2.50")}


async def test_a_reader_of_events_can_decide_as_it_goes(server, desk):
    run = await server.client("ann").submit([step("a", "pay"), step("b", "pay", depends_on="a")], inputs=desk.inputs)
    async for event in run.events():
        if event.type == "wait_opened":
            await run.approve(event.wait)
    assert (event.status, desk.lines()) == ("succeeded", ["a", "b"])


async def test_a_goal_is_planned_for_the_callers_tenant():
    planner = Scripted(PLAN)
    async with serving(planner=planner) as server:
        await server.service.control.memory.prefer("Ours", "acme")
        await server.service.control.memory.prefer("Not theirs", "default")
        client = server.client("ann")
        assert (await client.plan("Say one")).data()["steps"] == PLAN
        assert await client.runs() == []
        assert (await (await client.submit(goal="Say one")).result()).output == {"a": 1}
    assert [request.advice.preferences for request in planner.requests] == [["Ours"], ["Ours"]]


def chain(*names, tool="send"):
    return [step(name, tool, depends_on=list(names[:index])) for index, name in enumerate(names)]


async def test_paused_exhausted_and_forked_runs_stay_so_over_a_restart_and_can_then_be_resumed(desk):
    async with serving() as server:
        client = server.client("ann")
        paused = await client.submit([{"id": "q", "ask": "Well?"}], id="paused")
        await paused.result()
        await paused.pause()
        spent = await client.submit(chain("a", "b"), inputs=desk.inputs, id="spent", budget={"tool_calls": 1})
        await spent.result()
        await (await client.submit([*PLAN, {"id": "q", "ask": "Well?"}], id="parent")).fork(id="fork")

    async with serving() as server:
        client = server.client("ann")
        assert {summary.run for summary in await client.runs("paused")} == {"paused", "spent", "fork"}
        assert (await (await client.resume("paused")).result()).status == "waiting"
        assert (await (await client.resume("spent", budget={"tool_calls": 2})).result()).status == "succeeded"
        assert (await (await client.resume("fork")).result()).status == "waiting"
        assert [event.by async for event in (await client.get("fork")).events() if event.type == "run_resumed"] == [
            "ann"
        ]
    assert desk.lines() == ["a", "b"]


async def test_a_run_left_by_another_process_is_the_servers_only_once_someone_resumes_it_there(desk):
    async with planray.Runtime(TOOLS, in_process=True) as local:
        await local.submit([step("a", "hold")], inputs=desk.inputs, id="left")
        await desk.sees("a")
    async with serving() as server:
        assert (await (await server.client().get("left")).status()).status == "interrupted"
        await server.client().resume("left")
    desk.open("a")
    async with serving() as server:
        assert (await (await server.client().get("left")).result()).status == "succeeded"


async def test_a_run_whose_tools_have_changed_is_not_resumed_until_someone_accepts_that(desk, caplog):
    @tool(name="hold", effect="idempotent")
    def changed(desk: str, name: str) -> str:
        return "changed"

    async with serving() as server:
        await server.client().submit([step("a", "hold")], inputs=desk.inputs, id="r")
    async with serving(tools=[changed]) as server:
        client = server.client()
        assert (await (await client.get("r")).result()).status == "interrupted"
        assert "its effect was read and is idempotent" in caplog.text
        assert (await (await client.resume("r", accept_changes=True)).result()).output == {"a": "changed"}


async def test_a_server_takes_a_run_up_once_another_process_has_accepted_its_changed_tools(desk, monkeypatch):
    @tool(name="hold", effect="idempotent")
    def changed(desk: str, name: str) -> str:
        return "changed"

    monkeypatch.setattr("planray.server.lifecycle.RETRY_INTERVAL", 0.05)
    async with serving() as server:
        plan = [step("a", "hold"), {"id": "b", "wait_for": "go"}, {"id": "c", "output": "${b}"}]
        await server.client().submit(plan, inputs=desk.inputs, id="r")
    async with serving(tools=[changed]) as server:
        run = await server.client().get("r")
        assert (await run.result()).status == "interrupted"
        async with planray.Runtime([changed], in_process=True) as local:
            assert (await (await local.resume("r", accept_changes=True)).result()).status == "waiting"
        await asyncio.sleep(0.05)
        await run.signal("go", 1)
        assert (await run.result()).output == {"a": "changed", "c": 1}


async def test_a_server_takes_over_the_runs_of_one_that_stops_after_it_has_started(desk, monkeypatch):
    monkeypatch.setattr("planray.server.lifecycle.SWEEP_INTERVAL", 0.02)
    async with serving() as new:
        async with serving() as old:
            await old.client("ann").submit([step("a", "hold")], inputs=desk.inputs, id="r")
            await desk.sees("a")
        await eventually(lambda: desk.lines() == ["a", "a"])
        desk.open("a")
        assert (await (await new.client("ann").get("r")).result()).status == "succeeded"


async def test_an_ended_run_can_be_rolled_back_and_resumed(server, desk):
    client, plan = server.client("ann"), chain("a", "b")
    plan[0]["checkpoint"] = True
    run = await client.submit(plan, inputs=desk.inputs, id="r")
    await run.result()

    result = await run.rollback("a")

    assert (result.run, result.status, desk.lines()) == ("r", "paused", ["a", "b", "undo b"])
    assert (await (await client.resume("r")).result()).status == "succeeded"


async def test_a_pool_is_scaled_while_a_run_is_under_way(server, desk):
    client = server.client("ann")
    run = await client.submit([step("a", "send_slowly")], inputs=desk.inputs)
    await client.scale("default", 3)
    await eventually(lambda: server.service.control.runs.host.stats().pools["default"].executors == 3)
    assert (await server.http("ann").get("/v1/pools")).json()["pools"]["default"]["executors"] == 3
    await desk.sees("a")
    await client.scale("default", 1)
    desk.open("a")
    assert ((await run.result()).status, desk.lines()) == ("succeeded", ["a", "a done"])
    with pytest.raises(PlanrayError, match="no specialist called 'nobody'"):
        await client.scale("nobody", 1)


async def test_a_reader_outlasts_a_restart_and_misses_no_event(desk):
    async def numbers(run):
        return [number async for number, _ in run.entries()]

    async with serving() as server:
        client = Client(server.url, token_of("ann"))
        run = await client.submit([step("a", "hold")], inputs=desk.inputs)
        waiting = asyncio.gather(run.result(), numbers(run))
        await desk.sees("a")
    desk.open("a")
    async with serving(port=int(server.url.rpartition(":")[2])), client:
        result, seen = await waiting
        assert (result.status, seen) == ("succeeded", await numbers(run))


async def test_a_server_that_has_never_answered_is_reported_at_once():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        async with Client(f"http://127.0.0.1:{unheard.getsockname()[1]}", "token", patience=1e9) as client:
            with pytest.raises(PlanrayError, match="no answer from the server"):
                await client.runs()


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8000", "ftp://127.0.0.1", "http://", "http://127.0.0.1:99999", "http://a:b"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(PlanrayError, match="a server's URL is"):
        Client(url, "token")


def test_the_homes_token_is_only_for_a_server_on_this_machine(home, monkeypatch):
    home.mkdir()
    (home / "token").write_text("the home's\n")
    assert _token(None, here=True) == "the home's"
    with pytest.raises(PlanrayError, match="set PLANRAY_TOKEN"):
        Client("https://planray.invalid")  # Making a client sends nothing.
    monkeypatch.setenv("PLANRAY_TOKEN", "the variable's")
    assert _token(None, here=True) == "the variable's"
