import os
import subprocess
import sys

import pytest

from simulation import broken
from simulation.faults import RATES
from simulation.seeds import pass_and_reach
from simulation.world import Simulation

PATHS = [
    *("effect_changed unknown", "effect_changed compensated", "attempt not_applied", "late returned", "call_matched"),
    *("attempt lost", "attempt interrupted", "attempt timeout", "attempt aborted", "attempt_started reconcile"),
    *("plan retries_exhausted", "plan amended", "plan initial in a sub-plan", "plan_rejected", "step_drafted"),
    *("child_added fallback", "child_added round", "child_added calls", "call_denied", "run_paused"),
    *("wait approval", "wait question", "wait plan_review", "wait outcome_unknown", "wait_closed denied"),
    *("run_halted cancel", "run_halted compensate", "rolled_back", "run_forked", "offline decision"),
    *("resume", "death between commit and send", "death with a grant in hand", "death as an orphan"),
    *("outputs compared", "wait timer", "wait signal", "signal_received", "unloaded", "cache hit"),
    *("handed on", "sent ahead", "vacated", "firing", "retried", "went on from a save"),
    "claim stored with the result before it",
]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_promise_holds_and_every_fault_check_and_path_is_reached():
    kinds = [f"fault: {kind}" for kind in RATES] + [f"check: {promise}" for promise in broken.PROMISES]
    pass_and_reach(dict.fromkeys(kinds + PATHS, 3), at_least=200)


def test_a_seed_fixes_all_that_happens():
    assert Simulation(7).run().trace == Simulation(7).run().trace != Simulation(8).run().trace


@pytest.mark.slow
def test_other_processes_count_the_same_for_the_same_seeds():
    def counts(hash_seed, jobs):
        command = [sys.executable, "-m", "simulation", "--seeds", "12", "--counts", "--jobs", jobs]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": hash_seed}
        *table, summary = subprocess.check_output(command, env=environment, text=True).splitlines()
        assert summary.startswith("12 seeds passed")
        return table

    assert counts("1", jobs="1") == counts("2", jobs="2")
