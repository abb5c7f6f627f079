"""A run's life on both hosts: decisions from other processes, leaving and resuming, a journal in trouble."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
import pytest_asyncio

import planray
from support.probes import TOOLS, Desk, echoing, step

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(host, tmp_path_factory):
    async with planray.Runtime(TOOLS, home=tmp_path_factory.mktemp("home"), **host) as runtime:
        yield runtime


@pytest_asyncio.fixture(loop_scope="module")
async def elsewhere(shared):
    """The same home as another terminal sees it."""
    async with planray.Home(shared.path) as home:
        yield home


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


async def test_many_runs_submitted_at_once_each_get_their_own_result(shared):
    plan = [echoing("a", "${inputs.n}"), {"id": "b", "tool": "add", "args": {"a": "${a}", "b": 1}}]
    runs = await asyncio.gather(*(shared.submit(plan, inputs={"n": n}) for n in range(100)))
    results = await asyncio.gather(*(run.result() for run in runs))
    assert [result.output["b"] for result in results] == list(range(1, 101))


async def test_another_home_follows_the_same_events_and_result(shared, elsewhere, desk):
    run = await shared.submit([step("a", "hold"), step("b", "send", depends_on="a")], inputs=desk.inputs)
    theirs = await elsewhere.get(run.id)
    assert (await theirs.status()).status == "running"
    followed = []
    async for entry in theirs.entries():
        followed.append(entry)
        desk.open("a")

    assert await theirs.result() == await run.result()
    assert followed == list(enumerate([event async for event in run.events()], 1))
    assert (followed[0][1].type, followed[-1][1].status) == ("run_created", "succeeded")
    assert [entry async for entry in theirs.entries(after=3)] == followed[3:]


async def test_cancel_from_another_home_stops_reads_and_sees_writes_to_their_end(shared, elsewhere, desk):
    plan = [step("read", "hold"), step("write", "send_slowly"), step("next", "send", depends_on="write")]
    run = await shared.submit(plan, inputs=desk.inputs)
    await desk.sees("read", "write")

    await (await elsewhere.get(run.id)).cancel(by="ann")
    desk.open("write")

    result = await run.result()
    assert (result.status, result.steps["read"].status, result.steps["write"].effect) == (
        "cancelled",
        "cancelled",
        "applied",
    )
    assert "next" not in desk.lines()
    assert [event.by async for event in run.events() if event.type == "run_halted"] == ["ann"]


async def test_cancel_reaches_grandchildren_that_are_being_created_and_keeps_what_is_done(shared, desk):
    leaves = step("leaf", "send", "n${item}", for_each="${range(40)}")
    rounds = {"id": "rounds", "steps": [leaves], "until": "false", "max_iterations": 1000}
    plan = [echoing("done", 1), {"id": "tree", "depends_on": "done", "for_each": [1, 2], "steps": [rounds]}]
    run = await shared.submit(plan, inputs=desk.inputs)
    await desk.sees("n0")

    await run.cancel()

    result = await run.result()
    assert (result.status, result.steps["done"].status, result.steps["tree"].status) == (
        "cancelled",
        "succeeded",
        "cancelled",
    )
    assert not {"pending", "running", "waiting"} & {report.status for report in result.steps.values()}
    assert len(desk.lines()) == sum(report.effect == "applied" and report.attempts for report in result.steps.values())
    kinds = [event.type async for event in run.events()]
    assert not {"attempt_started", "step_started", "child_added"} & set(kinds[kinds.index("run_halted") :])


async def test_a_cancel_is_stored_although_its_caller_is_being_cancelled(shared, desk):
    run = await shared.submit([step("poll", "look", until="false", max_iterations=10**6)], inputs=desk.inputs)
    await desk.sees("poll")

    async def handler():
        asyncio.current_task().cancel()
        await run.cancel()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(handler())
    assert (await run.result()).status == "cancelled"


async def test_a_paused_run_starts_nothing_until_it_is_resumed(shared, elsewhere, desk):
    run = await shared.submit([step("a", "send_slowly"), step("b", "send", depends_on="a")], inputs=desk.inputs)
    await desk.sees("a")
    await (await elsewhere.get(run.id)).pause()
    desk.open("a")
    assert (await run.result()).status == "paused"
    assert "b" not in desk.lines()

    await shared.resume(run.id)
    assert (await run.result()).status == "succeeded"
    assert desk.lines() == ["a", "a done", "b"]


async def test_resume_takes_back_a_pause_that_has_not_yet_stopped_the_run(shared, desk):
    run = await shared.submit([step("a", "send_slowly"), step("b", "send", depends_on="a")], inputs=desk.inputs)
    await desk.sees("a")
    await run.pause()
    await shared.resume(run.id)
    desk.open("a")
    assert (await run.result()).status == "succeeded"


async def test_a_refused_decision_raises_where_it_was_made(shared, elsewhere, desk):
    run = await shared.submit([step("a", "pay")], inputs=desk.inputs)
    [wait] = (await run.result()).waiting
    theirs = await elsewhere.get(run.id)
    with pytest.raises(planray.PlanrayError, match="nonsense"):
        await theirs.approve("nonsense")
    await theirs.approve(wait.id, args={"name": "less"})
    assert (await theirs.result()).output == {"a": "less"}


async def test_the_same_id_is_one_run_however_often_it_is_submitted(shared, desk):
    plan = [step("a", "send")]
    runs = await asyncio.gather(*(shared.submit(plan, inputs=desk.inputs, id="订单 7") for _ in range(3)))
    first = await runs[0].result()
    assert await (await shared.submit(plan, inputs=desk.inputs, id="订单 7")).result() == first
    assert desk.lines() == ["a"]

    for other in ({"plan": [step("b", "send")], "inputs": desk.inputs}, {"plan": plan, "inputs": {"desk": "x"}}):
        with pytest.raises(planray.PlanrayError, match="already a run 订单 7"):
            await shared.submit(**other, id="订单 7")


async def test_a_run_waits_for_a_locked_journal_and_runs_each_step_once(shared, desk):
    run = await shared.submit([step("a", "send_slowly"), step("b", "send", depends_on="a")], inputs=desk.inputs)
    await desk.sees("a")
    with closing(sqlite3.connect(shared.path / "journal.db", isolation_level=None, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        desk.open("a")
        await asyncio.sleep(2)
        assert "b" not in desk.lines()
    assert (await run.result()).status == "succeeded"
    assert desk.lines() == ["a", "a done", "b"]


async def test_rollback_undoes_what_came_after_a_checkpoint_and_a_fork_repeats_nothing_before_it(shared, desk):
    plan = [step("a", "send", checkpoint=True), step("b", "send", depends_on="a"), step("c", "pay", depends_on="b")]
    run = await shared.submit(plan, inputs=desk.inputs)
    await run.result()
    assert [checkpoint.step for checkpoint in await run.checkpoints()] == ["a"]

    assert (await run.rollback(to="a")).status == "paused"
    assert desk.lines() == ["a", "b", "undo b"]

    fork = await run.fork(at="a")
    assert (await fork.status()).status == "paused"
    await shared.resume(fork.id)
    assert (await fork.result()).waiting[0].step == "c"
    assert desk.lines() == ["a", "b", "undo b", "b"]


async def test_leaving_a_runtime_finishes_its_writes_and_another_resumes_the_run(host, desk):
    plan = [step("read", "hold"), step("write", "send_slowly"), step("last", "send", depends_on=["read", "write"])]
    async with planray.Runtime(TOOLS, in_process=True) as first:
        await first.submit(plan, inputs=desk.inputs, id="r")
        await desk.sees("read", "write")
        asyncio.get_running_loop().call_later(0.2, desk.open, "write")

    async with planray.Runtime(TOOLS, **host) as second:
        left = await (await second.get("r")).status()
        assert (left.status, left.steps["write"].effect) == ("interrupted", "applied")
        desk.open("read")
        assert (await (await second.resume("r")).result()).status == "succeeded"
    assert sorted(desk.lines()) == ["last", "read", "read", "write", "write done"]
