"""A run that only waits takes no memory, and comes back for its time, a decision or a signal. Time is virtual."""

import asyncio
import gc

import pytest

import planray
from planray.actors.hosting.virtual_time import VirtualTimeLoop
from planray.actors.orchestrator import Orchestrator
from planray.runtime import clock
from planray.runtime.engine.active_run import ActiveRun

DAY = 86_400
calls = []


@planray.tool(effect="read")
async def flaky() -> int:
    calls.append(clock.now())
    if len(calls) == 1:
        raise planray.TransientError("not yet")
    return len(calls)


@pytest.fixture
def play(monkeypatch):
    monkeypatch.setattr(Orchestrator, "inbox_interval", DAY)
    calls.clear()

    async def inside(test):
        async with planray.Runtime([flaky], in_process=True, config={}) as runtime:
            await test(runtime)

    def play(test):
        with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
            runner.run(inside(test))

    return play


async def in_memory(runtime):
    await asyncio.sleep(10)
    gc.collect()
    held = [each for each in gc.get_objects() if type(each) is ActiveRun and each.state.id.startswith("unloaded")]
    return len(held) + len(runtime._host._runs)


@pytest.mark.parametrize(
    "step",
    [
        {"sleep": "1d"},
        {"wait_for": "never", "timeout": "1d", "on_failure": "continue"},
        {"output": 1, "until": "len(previous) == 1", "interval": "1d"},
        {"tool": "flaky", "retry": {"backoff": "20h"}},
    ],
)
def test_a_run_that_waits_for_a_time_is_unloaded_and_wakes_once(play, step):
    async def test(runtime):
        began = clock.now()
        run = await runtime.submit([{"id": "a", **step}], id="unloaded")
        assert await in_memory(runtime) == 0
        await asyncio.sleep(2 * DAY)
        events = [event async for event in run.events(follow=False)]
        (end,) = [event.at - began for event in events if event.type == "step_finished" and event.step == "a"]
        assert DAY <= end < DAY + 1 or ("retry" in step and 15 * 3600 <= end <= 25 * 3600)
        assert [event.type for event in events].count("run_adopted") == 1

    play(test)


def test_a_client_waits_on_a_run_that_is_not_loaded(play):
    async def test(runtime):
        run = await runtime.submit(
            [{"id": "a", "sleep": "1d"}, {"id": "b", "ask": "Now?", "depends_on": "a"}], id="unloaded"
        )
        await in_memory(runtime)
        result = asyncio.create_task(run.result())
        assert await in_memory(runtime) == 0
        assert [wait.step for wait in (await result).waiting] == ["b"]
        assert await in_memory(runtime) == 0
        await run.answer("b", "yes")
        assert (await run.result()).output == {"b": "yes"}

    play(test)


@pytest.mark.parametrize("role", ["orchestrator", "scheduler"])
def test_unloaded_and_woken_runs_outlive_an_actor(play, role):
    async def test(runtime):
        loop = {"id": "b", "output": 1, "until": "len(previous) == 9", "interval": "20s", "depends_on": "a"}
        waits = [{"sleep": "1h"}, {"sleep": "1m"}, {"wait_for": "go"}]
        runs = [await runtime.submit([{"id": "a", **wait}, loop]) for wait in waits]
        await asyncio.sleep(100)
        await runtime._host.kill(next(each.address for each in runtime._host.members() if each.role == role))
        await runs[2].signal("go")
        await asyncio.sleep(2 * 3600)
        assert [each.status for each in await runtime.runs()] == ["succeeded"] * 3

    play(test)


def test_many_runs_that_fall_due_at_once_all_finish(play):
    async def test(runtime):
        await asyncio.gather(*(runtime.submit([{"id": "a", "sleep": "1h"}], id=f"unloaded{n}") for n in range(130)))
        assert await in_memory(runtime) == 0
        await asyncio.sleep(3600)
        assert len(await runtime.runs("succeeded")) == 130

    play(test)
