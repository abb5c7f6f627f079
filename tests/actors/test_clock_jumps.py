"""The wall clock may jump, as when it is first synchronised. What must last a given time still does."""

import asyncio

import pytest

import planray
from planray.actors.hosting.virtual_time import VirtualTimeLoop
from planray.runtime import clock


def run(main):
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(main())


def jump(seconds):
    asyncio.get_running_loop().clock.start += seconds


def test_a_rate_holds_across_a_jump_forward():
    began = []

    @planray.tool(effect="read", rate="1/m")
    async def look() -> None:
        began.append(clock.monotonic())
        asyncio.get_running_loop().call_later(1, jump, 3600)
        await asyncio.sleep(2)

    async def main():
        async with planray.Runtime([look], in_process=True) as runtime:
            await (await runtime.submit([{"id": "a", "tool": "look", "for_each": [1, 2]}])).result()

    run(main)
    assert began[1] - began[0] == pytest.approx(60, abs=1)


@pytest.mark.parametrize("paused", [False, True])
def test_a_write_is_not_looked_for_before_it_has_settled(paused):
    times, raised = [], asyncio.Event()

    @planray.tool(settle=60)
    async def pay() -> str:
        await asyncio.sleep(1)
        times.append(clock.monotonic())
        raised.set()
        raise ConnectionError

    @planray.tool(effect="read")
    async def look() -> None:
        pass

    @pay.reconcile
    async def find() -> str:
        times.append(clock.monotonic())
        return "paid"

    async def main():
        async with planray.Runtime([pay, look], in_process=True) as runtime:
            started = await runtime.submit([{"id": "a", "tool": "pay"}])
            await raised.wait()
            await asyncio.sleep(1)
            if paused:
                await started.pause()
            jump(3600)
            # Another run wakes the Scheduler.
            await (await runtime.submit([{"id": "b", "tool": "look"}])).result()
            await runtime.resume(started.id)
            await started.result()

    run(main)
    assert times[1] - times[0] >= 60


def test_a_decision_from_another_process_is_seen_after_a_jump_back():
    async def main():
        async with planray.Runtime(in_process=True) as runtime, planray.Home() as home:
            started = await runtime.submit([{"id": "a", "ask": "Well?"}])
            await started.result()
            jump(-3600)
            await asyncio.sleep(1)
            began = clock.monotonic()
            await (await home.get(started.id)).cancel()
            return clock.monotonic() - began

    assert run(main) < 30
