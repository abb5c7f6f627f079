"""No-op steps, beside the peers. A time runs from the submit to the result, on a runtime that is already up."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from statistics import median

from benchmarks.postgres import INITDB, Postgres
from benchmarks.speed.bench import Bench, Row, Skipped
from benchmarks.speed.contest import Form, contest, peers

READS: dict[str, list[Form]] = {
    "Planray": [("planray", "step", "ray")],
    "Planray in process": [("planray", "step", "process")],
}
WRITES: dict[str, list[Form]] = {
    "Planray, writes": [("planray", "write", "ray")],
    "Planray in process, writes": [("planray", "write", "process")],
}


def _rows(
    bench: Bench, work: str, ours: Mapping[str, list[Form]], target: float, write_target: float | None = None
) -> list[Row]:
    """The rates and the CPU of everyone at one kind of work. The targets are multiples of the best peer's rate."""
    size, title, steps = _sized(bench, work)
    theirs = peers(bench)
    samples = contest(bench, work, size, {**ours, **theirs})
    rates = {name: [steps / each.seconds for each in taken] for name, taken in samples.items()}
    cpu = {name: [1e6 * each.cpu / steps for each in taken] for name, taken in samples.items()}
    best, least = max(median(rates[name]) for name in theirs), min(median(cpu[name]) for name in theirs)
    meaning = "times the best peer's rate"
    rows = [Row(title, "steps/s", rates, median(rates["Planray"]) / best, meaning, at_least=target)]
    if writes := rates.get("Planray, writes"):
        rows.append(
            Row(f"{title}, writes", "steps/s", {"Planray": writes}, median(writes) / best, meaning, write_target)
        )
    return [*rows, Row(f"{title}, CPU", "µs a step", cpu, median(cpu["Planray"]) / least, "times the least of a peer")]


def _sized(bench: Bench, work: str) -> tuple[int, str, int]:
    """The size of the work, its title and its number of steps."""
    if work == "many":
        return (runs := bench.size(200, 2)), f"{runs} runs of 10 steps", 10 * runs
    size = bench.size(1000, 10) if work == "fan_out" else bench.size(100, 5)
    return size, f"{'Fan-out' if work == 'fan_out' else 'Chain'} of {size:,} steps", size


async def fanout(bench: Bench) -> list[Row]:
    return _rows(bench, "fan_out", READS | WRITES, target=12)


async def many(bench: Bench) -> list[Row]:
    return _rows(bench, "many", READS, target=10)


async def chains(bench: Bench) -> list[Row]:
    return _rows(bench, "chain", READS | WRITES, target=1.25, write_target=1)


async def second_node(bench: Bench) -> list[Row]:
    """With the executor on another Ray node, so that each message to it and from it is a Ray call."""
    rows = []
    for work in ("fan_out", "chain"):
        size, title, steps = _sized(bench, work)
        samples = contest(bench, work, size, {"Planray": [("planray", "step", "second-node")]})["Planray"]
        rates = [steps / each.seconds for each in samples]
        rows.append(Row(f"{title}, on a second node", "steps/s", {"Planray": rates}, median(rates), "steps/s"))
    return rows


async def disk(bench: Bench) -> list[Row]:
    """What each step of a chain waits for at the least: a page written in place, as in SQLite's log, and synced."""
    times = []
    with (bench.folder() / "pages").open("wb", buffering=0) as file:
        file.write(bytes(4096 * 200))
        os.fsync(file.fileno())
        for page in range(200):
            began = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(4096), 4096 * page)
            os.fsync(file.fileno())
            times.append(1000 * (time.perf_counter() - began))
    return [Row("Writing and syncing 4 kB", "ms", {"fsync": times}, median(times), "ms")]


async def postgresql(bench: Bench) -> list[Row]:
    """The same three kinds of work, with everyone on one PostgreSQL server. The CPU leaves that server out."""
    if not INITDB:
        raise Skipped("PostgreSQL is not installed")
    server = Postgres()
    bench, on_ray = replace(bench, new_database=server.new_database), {"Planray": READS["Planray"]}
    try:
        rows = [*_rows(bench, "fan_out", on_ray, 5), *_rows(bench, "many", on_ray, 5), *_rows(bench, "chain", READS, 1)]
    finally:
        server.close()
    return [replace(row, work=f"{row.work}, on PostgreSQL") for row in rows]
