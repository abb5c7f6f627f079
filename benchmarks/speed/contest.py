"""Times Planray and its peers in turns, each alone and in a fresh process, so that all have the same conditions."""

import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.bench import Bench, Skipped

ROOT = Path(__file__).parents[2]
PEERS = ROOT / "benchmarks" / "peers"

Form = tuple[str, ...]
"""A contender's script, and its options."""


class Sample(NamedTuple):
    seconds: float
    cpu: float


def peers(bench: Bench) -> dict[str, list[Form]]:
    forms: dict[str, list[Form]] = {
        f"LangGraph {api}": [("langgraph", api, style) for style in ("threads", "asyncio")]
        for api in ("graph", "functional")
    }
    forms["DBOS"] = [("dbos",)]
    if not bench.new_database and (temporal := shutil.which("temporal")):
        forms["Temporal"] = [("temporal", temporal)]
    return forms


def contest(bench: Bench, work: str, size: int, contenders: Mapping[str, list[Form]]) -> dict[str, list[Sample]]:
    """A sample of each contender in each round. One that has several forms keeps its fastest of the first round."""
    forms, samples = dict(contenders), defaultdict(list)
    for _ in range(bench.repeats):
        for name in forms:
            sample, fastest = min((_sample(bench, work, size, form), form) for form in forms[name])
            samples[name].append(sample)
            forms[name] = [fastest]
    return dict(samples)


def _sample(bench: Bench, work: str, size: int, form: Form) -> Sample:
    script, *options = form
    python = sys.executable if script == "planray" else bench.peers
    if python is None:
        raise Skipped("the peers are not installed; use `make bench`")
    command = [python, PEERS / f"speed_{script}.py", work, size, bench.folder(), *options]
    database = bench.new_database() if bench.new_database else ""
    environment = os.environ | {"BENCH_DATABASE": database, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.PIPE, check=True, timeout=900)
    return Sample(*map(float, done.stdout.splitlines()[-1].split()))
