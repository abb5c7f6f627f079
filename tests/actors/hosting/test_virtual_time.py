"""The event loop that skips its timers."""

import asyncio
import threading
import time

import pytest

from planray import Runtime, tool
from planray.actors.hosting.virtual_time import VirtualClock, VirtualTimeLoop
from planray.runtime import clock
from planray.specialists.threads import in_thread

YEAR = 365 * 86400


def run(coroutine, **options):
    with asyncio.Runner(loop_factory=lambda: VirtualTimeLoop(VirtualClock(**options))) as runner:
        return runner.run(coroutine)


def test_years_pass_at_once_on_both_clocks_and_only_inside_the_loop():
    async def sleep():
        await asyncio.sleep(3 * YEAR)
        await asyncio.sleep(1e-12)
        return clock.now(), clock.monotonic()

    assert run(sleep(), start=1000) == pytest.approx((1000 + 3 * YEAR, 3 * YEAR), abs=0.01)
    assert clock.now() == pytest.approx(time.time(), abs=60)


@pytest.mark.parametrize("on_thread", [in_thread, asyncio.to_thread])
def test_nothing_is_skipped_while_a_thread_works_and_the_thread_has_the_virtual_time(on_thread):
    def work():
        time.sleep(0.02)
        return clock.now()

    async def wait():
        seen = await asyncio.wait_for(on_thread(work), 3600)
        await asyncio.sleep(3600)
        return seen

    assert run(wait(), start=0) < 600


def test_a_thread_that_is_stuck_still_times_out():
    release = threading.Event()
    with pytest.raises(TimeoutError):
        run(asyncio.wait_for(in_thread(release.wait), 0.02))
    release.set()


def test_a_seed_fixes_ids_and_jitter():
    async def draw():
        return clock.token(8), clock.random().random()

    assert run(draw(), seed=1) == run(draw(), seed=1) != run(draw(), seed=2)


def test_a_runtime_skips_an_async_tools_sleep_and_waits_for_a_blocking_tool(tmp_path):
    @tool(effect="read")
    async def nap() -> float:
        await asyncio.sleep(20)
        return clock.now()

    @tool(effect="read", timeout=600)
    def block() -> str:
        time.sleep(0.02)
        return "done"

    async def main():
        steps = [{"id": "a", "tool": "nap"}, {"id": "b", "tool": "block", "depends_on": ["a"]}]
        async with Runtime(tools=[nap, block], home=tmp_path, in_process=True) as runtime:
            return await (await runtime.submit({"steps": steps, "output": ["${a}", "${b}"]})).result()

    woke, said = run(main(), start=0).output
    assert 20 < woke < 600 and said == "done"
