"""No-op steps, beside the peers. A time runs from the submit to the result, on a runtime that is already up."""

import asyncio
from statistics import median
from typing import Any

from benchmarks.speed.bench import Bench, Row, chain, fan_out, run
from planray import Runtime


async def _checked(runtime: Runtime, plan: Any, expected: Any) -> None:
    if (await run(runtime, plan)).output != expected:
        raise RuntimeError("the run gave a wrong output")


async def _seconds(bench: Bench, runtime: Runtime, plan: Any, expected: Any, runs: int = 1) -> list[float]:
    await _checked(runtime, plan, expected)
    return await bench.timed(lambda: asyncio.gather(*(_checked(runtime, plan, expected) for _ in range(runs))))


def _against_the_best(work: str, steps: int, ours: list[float], peers: dict[str, list[float]]) -> Row:
    rates = {name: [steps / s for s in seconds] for name, seconds in {"Planray": ours, **peers}.items()}
    ratio = min(map(median, peers.values())) / median(ours)
    return Row(work, "steps/s", rates, ratio, "times the best peer's rate", at_least=6)


async def fanout(bench: Bench) -> list[Row]:
    size = bench.size(1000, 10)
    peers, expected = bench.peer_seconds("fan_out", size), list(range(1, size + 1))
    async with bench.runtime() as runtime:
        reads = await _seconds(bench, runtime, fan_out(size), expected)
        writes = await _seconds(bench, runtime, fan_out(size, "write"), expected)
    rates = {"reads": [size / s for s in reads], "writes": [size / s for s in writes]}
    share = median(reads) / median(writes)
    return [
        _against_the_best(f"Fan-out of {size:,} steps, on Ray", size, reads, peers),
        Row(f"{size:,} writes in fan-out, on Ray", "steps/s", rates, share, "times the rate of reads", at_least=0.5),
    ]


async def many(bench: Bench) -> list[Row]:
    runs = bench.size(200, 2)
    peers = bench.peer_seconds("many", runs)
    async with bench.runtime() as runtime:
        ours = await _seconds(bench, runtime, chain(10), 10, runs)
    return [_against_the_best(f"{runs} runs of 10 steps, on Ray", runs * 10, ours, peers)]


async def chains(bench: Bench) -> list[Row]:
    length = bench.size(100, 5)
    peers = bench.peer_seconds("chain", length)
    contests = [
        ("in process", min(map(median, peers.values())), "times the best peer's time", 1.0),
        ("on Ray", median(peers["LangGraph graph"]), "times the time of LangGraph's graph API", 1.5),
    ]
    rows = []
    for host, theirs, meaning, limit in contests:
        async with bench.runtime(in_process=host == "in process") as runtime:
            ours = await _seconds(bench, runtime, chain(length), length)
        samples = {name: [1000 * s / length for s in seconds] for name, seconds in {"Planray": ours, **peers}.items()}
        work = f"Chain of {length} steps, {host}"
        rows.append(Row(work, "ms a step", samples, median(ours) / theirs, meaning, at_most=limit))
    return rows
