"""Progress, heartbeats, saved state and stopping, on both hosts."""

import pytest
import pytest_asyncio

import planray
from support.long_steps import TOOLS
from support.probes import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(host, tmp_path_factory):
    config = {"retry": {"backoff": 0.01}}
    async with planray.Runtime(TOOLS, home=tmp_path_factory.mktemp("home"), config=config, **host) as runtime:
        yield runtime


def call(tool, retry=None, **args):
    return [{"id": "a", "tool": tool, "args": args, **({"retry": retry} if retry else {})}]


async def kill(runtime, role):
    await runtime._host.kill(next(each.address for each in runtime._host.members() if each.role == role))


async def test_the_stream_has_the_stored_events_and_the_latest_progress_between_them(shared, tmp_path):
    run = await shared.submit(call("count", gate=str(tmp_path / "go"), fail_first=True))
    items = []
    async for item in run.stream():
        items.append(item)
        if item.type == "progress" and (item.attempt, item.done) == (2, 20_000):
            late = [await anext(each async for each in run.stream(after=10**6))]
            assert (late[0].type, late[0].attempt) == ("reset", 2)
            (tmp_path / "go").touch()
    provisional = [item for item in items if item.type in ("progress", "reset")]
    assert [item for item in items if item not in provisional] == [event async for event in run.events()]
    assert len(provisional) < 100 and {item.step for item in provisional} == {"a"}

    kinds = [item.type for item in items]
    reset, last_end = kinds.index("reset"), len(kinds) - kinds[::-1].index("attempt_ended")
    assert {item.message for item in items[:reset] if item.type == "progress"} <= {"attempt 1"}
    assert {item.message for item in items[reset:] if item.type == "progress"} == {"attempt 2"}
    assert kinds.count("reset") == 1 and kinds.index("step_started") < kinds.index("progress")
    assert "progress" not in kinds[last_end:]


async def test_progress_keeps_a_call_alive_and_silence_times_it_out(shared, tmp_path):
    assert (await (await shared.submit(call("beats", seconds=1.2))).result()).output == {"a": "all of it"}
    run = await shared.submit(call("beats", {"attempts": 1}, seconds=0, then_stall=True, folder=str(tmp_path)))
    step = (await run.result()).steps["a"]
    assert (step.status, step.error.message) == ("failed", "timed out with no progress for 0.5 s")
    await eventually((tmp_path / "stopped").exists)


async def test_a_step_that_is_killed_goes_on_from_its_last_save(shared, tmp_path):
    run = await shared.submit(call("pages", folder=str(tmp_path)))
    await eventually((tmp_path / "at six").exists)
    await kill(shared, "executor")
    (tmp_path / "go").touch()
    assert (await run.result()).output == {"a": [6, 40_000]}


async def test_saves_go_on_under_a_new_orchestrator(shared, tmp_path):
    run = await shared.submit(call("pages", folder=str(tmp_path)))
    await eventually((tmp_path / "at six").exists)
    await kill(shared, "orchestrator")
    (tmp_path / "go").touch()
    assert (await run.result()).output == {"a": [0, None]}
    saves = [event.state async for event in run.events() if event.type == "state_saved"]
    assert saves[-1]["next"] == 10


async def test_a_thread_learns_of_a_cancel_and_can_save_no_more(shared, tmp_path):
    run = await shared.submit(call("pages", folder=str(tmp_path)))
    await eventually((tmp_path / "at six").exists)
    await run.cancel()
    assert (await run.result()).status == "cancelled"
    await eventually(lambda: not shared._host.stats().pools["default"].running)
    assert len([event async for event in run.events() if event.type == "state_saved"]) == 6


async def test_what_a_write_saved_goes_to_its_reconciler_and_the_write_is_not_repeated(shared):
    step = (await (await shared.submit(call("export"))).result()).steps["a"]
    assert (step.output, step.effect, step.attempts) == ("job 1", "applied", 1)


async def test_what_a_write_returns_after_it_saw_the_word_to_stop_is_not_taken_for_its_result(shared):
    assert (await (await shared.submit(call("upload"))).result()).output == {"a": "what really arrived"}
