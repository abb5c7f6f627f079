"""The soak works at a tiny size, and its audit can fail."""

import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from benchmarks.soak.audit import Job, Record, Sample, violations
from benchmarks.soak.disturbances import Occasion

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.bench
@pytest.mark.timeout(400)
def test_a_short_soak_breaks_no_promise(tmp_path):
    command = [sys.executable, "-m", "benchmarks.soak", "--minutes", "0.5", "--out", tmp_path]
    done = subprocess.run([*command, "full-disk", "damaged-value"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| `full-disk` |" in done.stdout


def test_the_audit_finds_each_kind_of_violation():
    jobs = [Job("a", 0), Job("b", 0)]
    for job in jobs:
        job.outcome = job.expected
    record = Record(
        jobs,
        occasions=[Occasion("kill-server", "h", Random())],
        memory=[Sample(at, {"server": 100, "Orchestrator": 100}) for at in range(400)],
        ledger=[write for job in jobs for write in job.writes],
        exits=[-9],
    )
    assert list(violations(record)) == []

    jobs[1].outcome = "waiting", None
    record.ledger[1:3] = ["a-first", "b-first", "stray"]
    record.exits.append(1)
    for sample in record.memory:
        sample.megabytes["Orchestrator"] += sample.at / 10
    assert list(violations(record)) == [
        "the run b gave ('waiting', None)",
        "the write a-first was made 2 times",
        "the write a-second was made 0 times",
        "the write stray should not have been made",
        "the server had cause to exit 1 times, and exited with [-9, 1]",
        "the memory of Orchestrator grew from 115 to 135 MB",
    ]
