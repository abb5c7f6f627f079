"""What waiting runs cost a server on Ray, and how soon it wakes them."""

import asyncio
import contextlib
import os
import re
import sqlite3
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import psutil

from benchmarks.speed.bench import TOOLS, Bench, Row, chain
from planray import Client, Run

THEN = {"id": "then", "tool": "step", "args": {"value": 1}, "depends_on": "wait"}
SIGNAL = [{"id": "wait", "wait_for": "go"}, THEN]


def _timer(at: float) -> list[object]:
    return [{"id": "wait", "sleep": datetime.fromtimestamp(at, UTC)}, THEN]


class Served:
    def __init__(self, client: Client, process: psutil.Process, start: float) -> None:
        self.client = client
        self.process = process
        self.start = start
        """Seconds from the command to its first answer."""

    async def megabytes(self) -> float:
        """Of the server and its actors, after a run and a scrape of the metrics."""
        await self.small_run()
        (await self.client._transport._client().get("../metrics")).raise_for_status()
        family = [self.process, *(each for each in self.process.children(recursive=True) if "RayActor" in each.name())]
        return sum(each.memory_info().rss for each in family) / 2**20

    async def small_run(self) -> float:
        began = time.perf_counter()
        if (await (await self.client.submit(chain(1))).result()).status != "succeeded":
            raise RuntimeError("the small run did not succeed")
        return time.perf_counter() - began


@contextlib.asynccontextmanager
async def _served(home: Path) -> AsyncIterator[Served]:
    words = [sys.executable, "-m", "planray", "serve", "--port", "0", "--tools", str(TOOLS)]
    log, began = home.with_suffix(".log"), time.perf_counter()
    with log.open("w") as output:
        process = psutil.Popen(
            words, env=os.environ | {"PLANRAY_HOME": str(home)}, stderr=output, stdin=subprocess.DEVNULL
        )
    try:
        while not (url := re.search(r"Listening on (\S+)\n", log.read_text())):
            if process.poll() is not None:
                raise RuntimeError(log.read_text())
            await asyncio.sleep(0.02)
        async with Client(url[1], (home / "token").read_text().strip()) as client:
            await client.tools()
            yield Served(client, process, time.perf_counter() - began)
    finally:
        process.terminate()
        process.wait(120)


def _copy(home: Path, run: str, copies: int) -> None:
    """Make RUN-1, RUN-2 and so on, as rows. Submitting 100,000 would take minutes, and store the same."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :copies)"
    with contextlib.closing(sqlite3.connect(home / "journal.db")) as db, db:
        for table, key in (("runs", "id"), ("batches", "run"), ("links", "run")):
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            rest = ", ".join(name for name in columns if name not in (key, "number", "position"))
            copy = f"INSERT INTO {table} ({key}, {rest}) SELECT {key} || '-' || i, {rest} FROM n, {table}"
            db.execute(f"{numbers} {copy} WHERE {key} = :run", {"run": run, "copies": copies})


async def _is_waiting(run: Run) -> None:
    while (await run.status()).status != "waiting":
        await asyncio.sleep(0.02)


async def _woke_at(run: Run) -> float:
    """When the step after the wait began in its executor."""
    await run.result()
    return await anext(event.started async for event in run.events() if event.type == "attempt_started")  # type: ignore[attr-defined]


async def resting(bench: Bench) -> list[Row]:
    many, crowd, samples, home = bench.size(100_000, 20), bench.size(10_000, 10), bench.size(10, 2), bench.folder()
    starts: dict[str, list[float]] = {"none": [], f"{many:,}": []}
    memory: dict[str, list[float]] = {"none": [], f"{many:,}": []}

    async def start_and_measure(label: str) -> None:
        for _ in range(bench.size(3, 1)):
            async with _served(home) as server:
                starts[label].append(server.start)
                memory[label].append(await server.megabytes())

    await start_and_measure("none")
    async with _served(home) as server:
        await _is_waiting(await server.client.submit(SIGNAL, id="signal"))
        await _is_waiting(await server.client.submit(_timer(time.time() + 86_400), id="timer"))
    _copy(home, "signal", many // 2)
    _copy(home, "timer", many // 2)
    await start_and_measure(f"{many:,}")

    wakes: dict[str, list[float]] = {"signal": [], "timer": []}
    first_due = time.time() + 3 * max(starts[f"{many:,}"]) + bench.size(30, 2)
    crowd_due = first_due + samples + bench.size(5, 1)
    async with _served(home) as server:
        for number in range(samples):
            await _is_waiting(await server.client.submit(_timer(first_due + number), id=f"soon{number}"))
        await _is_waiting(await server.client.submit(_timer(crowd_due), id="crowd"))
    _copy(home, "crowd", crowd - 1)
    async with _served(home) as server:
        await server.small_run()
        for number in range(samples):
            run, began = await server.client.get(f"signal-{number + 1}"), time.time()
            await run.signal("go")
            wakes["signal"].append(await _woke_at(run) - began)
        # Asking for a result would load its run, so nothing is asked until all have woken.
        await asyncio.sleep(first_due + samples + 0.5 - time.time())
        for number in range(samples):
            wakes["timer"].append(await _woke_at(await server.client.get(f"soon{number}")) - first_due - number)
        await asyncio.sleep(crowd_due - time.time())
        beside = [await server.small_run()]
        while _succeeded(home, "crowd") < crowd:
            if time.time() > crowd_due + 900:
                raise RuntimeError("the runs that fell due together did not all finish")
            await asyncio.sleep(1)
            beside.append(await server.small_run())
        took = time.time() - crowd_due

    def more(figures: dict[str, list[float]]) -> float:
        return median(figures[f"{many:,}"]) - median(figures["none"])

    work, slowest = f"{many:,} waiting runs", max(map(max, wakes.values()))
    return [
        Row(f"{work}: memory", "MB", memory, more(memory), "MB more than with none", at_most=30),
        Row(f"{work}: start", "s", starts, more(starts), "s more than with none", at_most=2),
        Row(f"{work}: wake", "s", wakes, slowest, "s at worst", at_most=1),
        Row(f"{crowd:,} due at once", "s", {"Planray": [took]}, took, "s until all have ended"),
        Row("A one-step run meanwhile", "s", {"Planray": beside}, max(beside), "s at worst", at_most=2),
    ]


def _succeeded(home: Path, prefix: str) -> int:
    with contextlib.closing(sqlite3.connect(home / "journal.db")) as db:
        return int(
            db.execute("SELECT count(*) FROM runs WHERE id GLOB ? AND status = 'succeeded'", [f"{prefix}*"]).fetchone()[
                0
            ]
        )
