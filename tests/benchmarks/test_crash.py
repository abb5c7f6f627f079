"""The crash suite works at a tiny size, and its audit can fail."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

import planray
from benchmarks.crash import audit, tools
from benchmarks.crash.kills import TARGETS, Kill, judged, seeded
from benchmarks.crash.service import Moment, Service
from planray.contracts.results import Wait

ROOT = Path(__file__).parents[2]


@pytest.mark.ray
@pytest.mark.timeout(400)
def test_a_kill_of_each_kind_duplicates_and_loses_nothing(tmp_path):
    command = [sys.executable, "-m", "benchmarks.crash", *TARGETS, "--kills", "5", "--out", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| Planray | yes | 5 |" in done.stdout

    trials = json.loads((tmp_path / f"crash-{'-'.join(TARGETS)}.json").read_text())["trials"]
    kills = {(trial["kill"]["target"], trial["lookup"]): trial for trial in trials}
    assert set(kills) == {(target, lookup) for target in TARGETS for lookup in (True, False)}
    assert all(trial["succeeded"] and not trial["duplicated"] and not trial["missing"] for trial in trials)
    blind, looked_up = kills["executor", False], kills["executor", True]
    assert blind["kill"]["moment"]["write"] in blind["unknown"]
    assert looked_up["recovery"] > 0 and looked_up["ray_restart"] > 0


def test_every_target_is_killed_in_every_phase_and_a_seed_fixes_the_moments():
    kills = seeded(0, 100, TARGETS)
    assert len({(kill.target, kill.moment.phase) for kill in kills}) == len(TARGETS) * 3
    assert kills == seeded(0, 100, TARGETS) != seeded(1, 100, TARGETS)
    assert {kill.target for kill in seeded(0, 100)} == {"executor", "group"}


async def test_the_audit_finds_each_kind_of_violation(tmp_path):
    service, moment = Service(tmp_path / "service"), Moment("email_3", "after")
    service.arm(moment)
    service.killed.touch()
    async with planray.Runtime([tools.__name__], in_process=True) as runtime:
        run = await runtime.submit(tools.plan(service, lookup=False))
        result = await run.result()
        events = [event async for event in run.events(follow=False)]
    assert list(audit.doubts(result, events, service)) == []

    ledger = service.folder / "ledger"
    ledger.write_text("".join(line for line in ledger.read_text().splitlines(True) if '"email_7"' not in line))
    service.send("refund_0")
    trial = judged("Planray", False, Kill(0, "executor", moment), service, time.time(), succeeded=True)
    assert [*trial.violations, *audit.ending(trial, result, events, service)] == [
        "the kill did not land after email_3",
        "refund_0 was made more than once",
        "email_7 was never made",
        "the output of refund_0 is not the ledger's receipt",
        "the run had ended before the kill",
    ]

    result.steps["refund_1"].effect = "none"
    result.waiting.append(Wait(id="w", kind="outcome_unknown", step="refund_2", opened=0))
    assert list(audit.doubts(result, events, service)) == [
        "refund_1 is in doubt, and is not listed",
        "refund_2 is listed as unknown, and has no open claim",
        "email_7 is said to be applied, and is not in the ledger",
    ]
