"""Runs the speed suites: `python -m benchmarks.speed [SUITE...]`."""

import argparse
import asyncio
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.loopback import confine
from benchmarks.speed import (
    chat,
    commands,
    containment,
    growth,
    metrics,
    page,
    pools,
    report,
    resting,
    scale,
    streaming,
    tables,
    throughput,
    traces,
)
from benchmarks.speed.bench import Bench, Row, Skipped

SUITES = {
    suite.__name__: suite
    for suite in (
        throughput.fanout,
        throughput.many,
        throughput.chains,
        throughput.second_node,
        throughput.disk,
        throughput.postgresql,
        metrics.metrics,
        traces.traces,
        scale.large,
        scale.waiting,
        resting.resting,
        containment.containment,
        containment.crashing_read,
        scale.journal,
        growth.growth,
        pools.executors,
        pools.fairness,
        streaming.streaming,
        chat.first_word,
        chat.long_thread,
        tables.tables,
        page.page,
        commands.commands,
    )
}


async def measure(bench: Bench, names: list[str]) -> list[Row]:
    rows = []
    for name in names:
        print(f"{name}…", file=sys.stderr, flush=True)
        before = psutil.cpu_times()
        try:
            measured = await SUITES[name](bench)
        except Skipped as reason:
            print(f"{name} is skipped: {reason}", file=sys.stderr)
            continue
        after = psutil.cpu_times()
        stolen = (after.steal - before.steal) / (sum(after) - sum(before))
        rows += [replace(row, stolen=stolen) for row in measured]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--tiny", action="store_true", help="only show that each suite works")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peers", type=Path, help="the Python of an environment with peers/requirements.txt")
    parser.add_argument("--data", type=Path, default=os.environ.get("BENCH_DATA"), help="a folder with wfinstances/")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"there is no suite called {unknown[0]}")

    options.out.mkdir(parents=True, exist_ok=True)
    # The journals go beside the report, since a temporary folder may be in memory, where fsync is free.
    with tempfile.TemporaryDirectory(dir=options.out) as folder:
        scratch = Path(folder).absolute()
        confine(scratch)
        bench = Bench(scratch, 1 if options.tiny else options.repeats, options.tiny, options.peers, options.data)
        rows = asyncio.run(measure(bench, options.suites or list(SUITES)))
    (options.out / "speed.json").write_text(report.as_json(rows))
    (options.out / "speed.svg").write_text(report.chart(rows))
    print(report.table(rows))


if __name__ == "__main__":
    main()
