"""Handing a DataFrame from one tool to the next, beside writing it as an Arrow file and reading it back."""

import os
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.speed.bench import Bench, Row, run
from planray import Runtime, tool


def frame(rows: int) -> pd.DataFrame:
    """A new one each time, since a value that is stored already would not be written again."""
    random = np.random.default_rng()
    columns = {
        "order": np.arange(rows),
        "amount": random.random(rows),
        "country": pd.Categorical.from_codes(random.integers(3, size=rows), ["DE", "FR", "PL"]),
        "customer": pd.Series(random.integers(10**6, size=rows)).astype(str).array,
    }
    return pd.DataFrame(columns, pd.date_range("2026-01-01", periods=rows, freq="s", tz="Europe/Berlin"))


@tool(effect="read")
def make(rows: int) -> dict:
    """A table, and the time at which it was ready."""
    return {"table": frame(rows), "ready": time.time()}


@tool(effect="read", specialist="other")
def take(table: pd.DataFrame, ready: float) -> float:
    """Seconds since the table was ready, in another executor."""
    return time.time() - ready


def through_a_file(table: pd.DataFrame, path: Path) -> float:
    began = time.perf_counter()
    with path.open("wb") as file:
        table.to_feather(file)
        file.flush()
        os.fsync(file.fileno())
    pd.read_feather(path)
    return time.perf_counter() - began


async def tables(bench: Bench) -> list[Row]:
    rows = bench.size(1_000_000, 10_000)
    plan = [
        {"id": "make", "tool": "make", "args": {"rows": rows}},
        {"id": "take", "tool": "take", "args": {"table": "${make.table}", "ready": "${make.ready}"}},
    ]
    seconds: dict[str, list[float]] = {"Planray": [], "Arrow file": []}
    async with Runtime([make, take], home=bench.folder()) as runtime:
        for _ in range(1 + bench.repeats):
            seconds["Planray"].append((await run(runtime, plan)).output["take"])
            seconds["Arrow file"].append(through_a_file(frame(rows), bench.folder() / "table.arrow"))
    warm = {name: samples[1:] for name, samples in seconds.items()}
    ours, file = map(median, warm.values())
    return [Row(f"A DataFrame of {rows:,} rows, tool to tool", "s", warm, ours / file, "times as long", at_most=3)]
