"""How long a one-step run takes on Ray beside the most harmful plans that the limits allow, and how soon they stop."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.speed.bench import Bench, Row, chain, run
from planray import PlanrayError, Runtime


def _plans(bench: Bench) -> dict[str, Any]:
    work, items = bench.size(250_000, 1000), bench.size(100_000, 100)
    costly = f"len([i * i for i in range({work})])"
    wide = {"for_each": f"${{range({items})}}"}
    call = {"tool": "step", "args": {"value": 1}}
    slow = {"tool": "scarce", "args": {"seconds": 1, "name": "a"}}
    doubling = [{"id": f"s{n + 1}", "output": [f"${{s{n}}}"] * 2} for n in range(bench.size(40, 4))]
    return {
        "400 full expressions in a step": [{"id": "a", "output": [f"${{{costly} + {n}}}" for n in range(400)]}],
        "a full expression in each item": [{"id": "a", **wide, "when": f"{costly} < index", **call}],
        "a full check of each result": [{"id": "a", **wide, "retry": {}, "ensures": costly, **call}],
        "nested for_each, 900,000 calls": [
            {"id": "a", "for_each": "${range(9)}", "steps": [{"id": "b", **wide, **call}]}
        ],
        "nine wide steps at once": [{"id": f"a{n}", **wide, "output": "${item}"} for n in range(9)],
        "nine wide steps of slow calls": [{"id": f"a{n}", **wide, **slow} for n in range(9)],
        "900 steps of 1,000 slow calls": [
            {"id": f"a{n}", "for_each": f"${{range({items // 100})}}", **slow} for n in range(bench.size(900, 9))
        ],
        "a value that doubles": [{"id": "s0", "output": [1]}, *doubling],
    }


@asynccontextmanager
async def _small_runs(runtime: Runtime) -> AsyncIterator[list[float]]:
    """Make one-step runs, one after another, for as long as the block lasts. Gives the seconds that each took."""
    waits, stopped = [], asyncio.Event()

    async def probe() -> None:
        while True:
            began = time.perf_counter()
            await run(runtime, chain(1))
            waits.append(time.perf_counter() - began)
            if stopped.is_set():
                return
            await asyncio.sleep(0.1)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(probe())
        yield waits
        stopped.set()


async def _beside(runtime: Runtime, plan: Any, seconds: float) -> tuple[list[float], float]:
    hog = await runtime.submit(plan)
    async with _small_runs(runtime) as waits:
        await asyncio.sleep(seconds)
        began = time.perf_counter()
        try:
            await hog.cancel()
        except PlanrayError as error:
            if error.code != "run_ended":
                raise
        # The report of a million steps takes long to make, and is not what is timed.
        while (await runtime._journal.index.head(hog.id)).status == "running":
            await asyncio.sleep(0.02)
        return waits, time.perf_counter() - began


async def containment(bench: Bench) -> list[Row]:
    waits, cancels = {}, {}
    async with bench.runtime() as runtime:
        await run(runtime, chain(1))
        for name, plan in _plans(bench).items():
            waits[name], cancel = await _beside(runtime, plan, bench.size(10, 0))
            cancels[name] = [cancel]
    return [
        Row("A one-step run beside a costly one", "s", waits, max(map(max, waits.values())), "s at worst", at_most=2),
        Row(
            "Cancelling the costly one", "s", cancels, max(map(max, cancels.values())), "s at worst, until it has ended"
        ),
    ]


async def crashing_read(bench: Bench) -> list[Row]:
    waits = {}
    for executors in (1, 2):
        async with bench.runtime(config={"specialists": {"default": {"executors": executors}}}) as runtime:
            host = await runtime._control.runs.start()
            while host.stats().pools["default"].executors < executors:
                await asyncio.sleep(0.1)
            async with _small_runs(runtime) as waits[f"a pool of {executors}"]:
                await run(runtime, [{"id": "a", "tool": "crash"}], "failed")
    worst = max(map(max, waits.values()))
    return [Row("A one-step run beside a read that kills its executor", "s", waits, worst, "s at worst", at_most=2)]
