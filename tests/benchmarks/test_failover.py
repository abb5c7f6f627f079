"""The failover suite works at a tiny size, and its audit can fail."""

import subprocess
import sys
from pathlib import Path

import pytest

import planray
from benchmarks.failover import audit, clients, ledger, tools
from planray.contracts.results import Wait

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.bench
@pytest.mark.timeout(900)
def test_a_fault_of_each_kind_loses_and_repeats_nothing(tmp_path):
    flags = ["--faults", "6", "--lease", "3", "--in-process", "--out", tmp_path]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.failover", *flags], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" | 1 | ") == 6


async def test_the_audit_finds_each_kind_of_violation(tmp_path, monkeypatch):
    monkeypatch.setenv(ledger.VARIABLE, str(tmp_path / "ledger"))
    monkeypatch.setattr(ledger, "LATENCY", 0)
    async with planray.Runtime([tools.__name__], in_process=True) as runtime:
        run = await runtime.submit(clients.plan("r"), id="r")
        await run.signal("go", "rc")
        result = await run.result()
    receipts = ledger.receipts()
    assert [*audit.at_rest(result, False, receipts), *audit.at_the_end(result, receipts)] == []
    assert (ledger.look_up("ra"), ledger.look_up("a")) == (result.steps["a"].output, None)

    wrong = {"ra": receipts["ra"] * 2, "rb": ["another"]}
    assert list(audit.at_the_end(result, wrong)) == [
        "ra was made 2 times",
        "the output of rb is not the ledger's receipt",
        "rc was made 0 times",
    ]
    result.steps["a"].effect = result.steps["b"].effect = "unknown"
    result.waiting.append(Wait(id="w", kind="outcome_unknown", step="b", opened=0))
    assert list(audit.at_rest(result, False, wrong)) == [
        "r is not listed as in doubt, and has 1 such waits",
        "ra is in the ledger, and is neither applied nor listed as unknown",
        "rc is said to be applied, and is not in the ledger",
    ]
