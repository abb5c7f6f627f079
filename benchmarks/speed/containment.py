"""How long a one-step run takes on Ray beside the costliest plans that the limits allow, and how soon those stop."""

import asyncio
import time
from typing import Any

from benchmarks.speed.bench import Bench, Row, chain, run
from planray import PlanrayError, Runtime


def _plans(bench: Bench) -> dict[str, Any]:
    work, items = bench.size(250_000, 1000), bench.size(100_000, 100)
    costly = f"len([i * i for i in range({work})])"
    wide = {"for_each": f"${{range({items})}}"}
    call = {"tool": "step", "args": {"value": 1}}
    doubling = [{"id": f"s{n + 1}", "output": [f"${{s{n}}}"] * 2} for n in range(bench.size(40, 4))]
    return {
        "400 full expressions in a step": [{"id": "a", "output": [f"${{{costly} + {n}}}" for n in range(400)]}],
        "a full expression in each item": [{"id": "a", **wide, "when": f"{costly} < index", **call}],
        "a full check of each result": [{"id": "a", **wide, "retry": {}, "ensures": costly, **call}],
        "nested for_each, 900,000 calls": [
            {"id": "a", "for_each": "${range(9)}", "steps": [{"id": "b", **wide, **call}]}
        ],
        "nine wide steps at once": [{"id": f"a{n}", **wide, "output": "${item}"} for n in range(9)],
        "a value that doubles": [{"id": "s0", "output": [1]}, *doubling],
    }


async def _beside(runtime: Runtime, plan: Any, seconds: float) -> tuple[list[float], float]:
    hog, waits = await runtime.submit(plan), []

    async def small_runs() -> None:
        while True:
            began = time.perf_counter()
            await run(runtime, chain(1))
            waits.append(time.perf_counter() - began)
            if stopped.is_set():
                return
            await asyncio.sleep(0.1)

    stopped = asyncio.Event()
    probing = asyncio.create_task(small_runs())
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
    cancel = time.perf_counter() - began
    stopped.set()
    await probing
    return waits, cancel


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
