"""No-op steps, beside the peers. A time runs from the submit to the result, on a runtime that is already up."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from statistics import median
from typing import Any

from benchmarks.postgres import INITDB, Postgres
from benchmarks.speed.bench import Bench, Row, Skipped, chain, fan_out, run
from benchmarks.speed.contest import Seconds, contest
from planray import Runtime


def _entry(runtime: Runtime, plan: Any, expected: Any, runs: int = 1) -> Callable[[], Awaitable[object]]:
    async def checked() -> None:
        if (await run(runtime, plan)).output != expected:
            raise RuntimeError("the run gave a wrong output")

    return lambda: asyncio.gather(*(checked() for _ in range(runs)))


def _rates(steps: int, seconds: Seconds) -> dict[str, list[float]]:
    return {name: [steps / s for s in samples] for name, samples in seconds.items()}


def _against_the_best(work: str, steps: int, ours: list[float], peers: Seconds) -> Row:
    ratio = min(map(median, peers.values())) / median(ours)
    rates = _rates(steps, {"Planray": ours, **peers})
    return Row(work, "steps/s", rates, ratio, "times the best peer's rate", at_least=6)


async def fanout(bench: Bench) -> list[Row]:
    size = bench.size(1000, 10)
    expected = list(range(1, size + 1))
    async with bench.runtime() as runtime:
        reads, writes = (_entry(runtime, fan_out(size, tool), expected) for tool in ("step", "write"))
        ours, peers = await contest(bench, "fan_out", size, {"reads": reads, "writes": writes})
    rates, share = _rates(size, ours), median(ours["reads"]) / median(ours["writes"])
    return [
        _against_the_best(f"Fan-out of {size:,} steps, on Ray", size, ours["reads"], peers),
        Row(f"{size:,} writes in fan-out, on Ray", "steps/s", rates, share, "times the rate of reads", at_least=0.5),
    ]


async def many(bench: Bench) -> list[Row]:
    runs = bench.size(200, 2)
    async with bench.runtime() as runtime:
        ours, peers = await contest(bench, "many", runs, {"Planray": _entry(runtime, chain(10), 10, runs)})
    return [_against_the_best(f"{runs} runs of 10 steps, on Ray", runs * 10, ours["Planray"], peers)]


async def chains(bench: Bench) -> list[Row]:
    async with bench.runtime(in_process=True) as local, bench.runtime() as on_ray:
        return await _chains(bench, local, on_ray, bench.size(100, 5))


async def _chains(bench: Bench, local: Runtime, on_ray: Runtime, length: int) -> list[Row]:
    entries = {"in process": _entry(local, chain(length), length), "on Ray": _entry(on_ray, chain(length), length)}
    ours, peers = await contest(bench, "chain", length, entries)
    rows = []
    for host, theirs, meaning, limit in [
        ("in process", min(map(median, peers.values())), "times the best peer's time", 1.0),
        ("on Ray", median(peers["LangGraph graph"]), "times the time of LangGraph's graph API", 1.5),
    ]:
        everyone = {"Planray": ours[host], **peers}
        samples = {name: [1000 * s / length for s in seconds] for name, seconds in everyone.items()}
        work = f"Chain of {length} steps, {host}"
        rows.append(Row(work, "ms a step", samples, median(ours[host]) / theirs, meaning, at_most=limit))
    return rows


async def postgresql(bench: Bench) -> list[Row]:
    """The same three kinds of work, with everyone on one PostgreSQL server."""
    if not INITDB:
        raise Skipped("PostgreSQL is not installed")
    size, runs, length, server = bench.size(1000, 10), bench.size(200, 2), bench.size(100, 5), Postgres()
    bench = replace(bench, new_database=server.new_database, repeats=min(bench.repeats, 3))
    try:
        async with bench.runtime(in_process=True) as local, bench.runtime() as on_ray:
            rows = []
            for work, count, steps, title, entry in [
                (
                    "fan_out",
                    size,
                    size,
                    f"Fan-out of {size:,} steps",
                    _entry(on_ray, fan_out(size), [*range(1, size + 1)]),
                ),
                ("many", runs, runs * 10, f"{runs} runs of 10 steps", _entry(on_ray, chain(10), 10, runs)),
            ]:
                ours, peers = await contest(bench, work, count, {"Planray": entry})
                rows.append(replace(_against_the_best(f"{title}, on Ray", steps, ours["Planray"], peers), at_least=5))
            here, there = await _chains(bench, local, on_ray, length)
            best = min(median(samples) for name, samples in there.samples.items() if name != "Planray")
            rows += [
                here,
                replace(there, figure=median(there.samples["Planray"]) / best, meaning=here.meaning, at_most=1),
            ]
    finally:
        server.close()
    return [replace(row, work=f"{row.work} and PostgreSQL") for row in rows]
