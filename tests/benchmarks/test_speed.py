"""Each speed suite runs, at a tiny size. Its figures mean nothing at that size, so none is judged here."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.speed.traces import Trace

ROOT = Path(__file__).parents[2]


def test_the_ideal_schedule_starts_the_longest_path_first():
    trace = Trace("example", {"a": 1, "b": 1, "c": 1, "d": 5}, {"a": [], "b": [], "c": [], "d": ["c"]})
    assert (trace.ideal(slots=1), trace.ideal(slots=2), trace.ideal(slots=9)) == (8, 6, 6)


@pytest.mark.bench
@pytest.mark.timeout(1200)
def test_every_suite_reports_its_rows(tmp_path):
    command = [
        sys.executable,
        "-m",
        "benchmarks.speed",
        "--tiny",
        "--peers",
        ".venv-peers/bin/python",
        "--out",
        tmp_path,
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    skipped = [line.split()[0] for line in done.stderr.splitlines() if "is skipped" in line]
    assert skipped == ([] if os.environ.get("BENCH_DATA") else ["traces"])
    rows = json.loads((tmp_path / "speed.json").read_text())["rows"]
    assert all(row["work"] in done.stdout and all(row["samples"].values()) for row in rows)
    assert {"Planray", "LangGraph graph", "LangGraph functional", "DBOS"} <= rows[0]["samples"].keys()
    assert "LangGraph graph" in ElementTree.parse(tmp_path / "speed.svg").getroot().itertext()
