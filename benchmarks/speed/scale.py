"""Large runs, many runs, and what they leave in the journal."""

import asyncio
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks.speed.bench import Bench, Row, chain, fan_out, run
from planray import Runtime


async def _actors(runtime: Runtime) -> dict[str, psutil.Process]:
    return {actor.role: psutil.Process(actor.pid) for actor in (await runtime._control.runs.start()).members()}


def _peak_megabytes(process: psutil.Process) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) / 1024


async def _percent_of_a_core(runtime: Runtime, seconds: float) -> float:
    """What the actors and the client use together."""
    processes = [*(await _actors(runtime)).values(), psutil.Process()]
    await asyncio.sleep(seconds / 5)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    await asyncio.sleep(seconds)
    return 100 * (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / seconds


async def large(bench: Bench) -> list[Row]:
    small, big = bench.size(10_000, 20), bench.size(100_000, 200)
    plan, home = fan_out(big), bench.folder()
    plan["steps"].append({"id": "last", "ask": "Finish?", "depends_on": ["each"]})
    async with bench.runtime(home) as runtime:
        await run(runtime, fan_out(100))
        few = await bench.timed(lambda: run(runtime, fan_out(small)), min(bench.repeats, 3))
        lots = await bench.timed(lambda: run(runtime, plan, "waiting", id="big"), 1)
        memory = {role: [_peak_megabytes(process)] for role, process in (await _actors(runtime)).items()}

    async with bench.runtime(home) as runtime:
        await run(runtime, chain(1))
        await (await runtime.get("big")).answer("last", "yes")
        began = time.perf_counter()
        if (await (await runtime.resume("big")).result()).status != "succeeded":
            raise RuntimeError("the resumed run did not finish")
        resumed = time.perf_counter() - began

    each = {f"{small:,}": [1e6 * s / small for s in few], f"{big:,}": [1e6 * s / big for s in lots]}
    growth = median(each[f"{big:,}"]) / median(each[f"{small:,}"])
    return [
        Row(f"{big:,} steps against {small:,}", "µs a step", each, growth, "times the time a step", at_most=1.3),
        Row(f"Peak memory, {big:,} steps", "MB", memory, max(map(max, memory.values())), "MB at most", at_most=1024),
        Row(f"Resume, {big:,} steps done", "s", {"Planray": [resumed]}, resumed, "s to the result", at_most=10),
    ]


async def waiting(bench: Bench) -> list[Row]:
    runs, window = bench.size(10_000, 10), bench.size(10, 1)
    plan = [{"id": "pay", "tool": "risky", "args": {"value": 1}}]
    async with bench.runtime() as runtime:
        await run(runtime, chain(1))
        idle = await _percent_of_a_core(runtime, window)
        for done in range(0, runs, 500):
            await asyncio.gather(*(run(runtime, plan, "waiting") for _ in range(min(500, runs - done))))
        share = await _percent_of_a_core(runtime, window)
        slots = sum(pool.running for pool in (await runtime._control.runs.start()).stats().pools.values())
    work = f"{runs:,} runs waiting for approval"
    return [
        Row(work, "% of a core", {"waiting": [share], "with no run": [idle]}, share, "% of a core", at_most=2),
        Row(work, "slots", {"Planray": [slots]}, slots, "executor slots", at_most=0),
    ]


async def journal(bench: Bench) -> list[Row]:
    size = bench.size(2000, 200)

    async def bytes_a_step(plan: object) -> float:
        home = bench.folder()
        async with bench.runtime(home, in_process=True) as runtime:
            await run(runtime, plan)
        return sum(file.stat().st_size for file in home.glob("journal*")) / size

    noop = {"fan-out": [await bytes_a_step(fan_out(size))], "chain": [await bytes_a_step(chain(size))]}
    results = {}
    for length in (5000, 50_000):
        stored = await bytes_a_step(fan_out(size, "text", length=length, seed="${item}")["steps"])
        results[f"{length:,}-byte results"] = [stored / length]
    return [
        Row("Journal, no-op steps", "bytes a step", noop, max(map(max, noop.values())), "bytes a step", at_most=1024),
        Row("Journal, results", "of their size", results, max(map(max, results.values())), "times", at_most=1.25),
    ]
