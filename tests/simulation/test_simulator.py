from collections import Counter

import pytest

from planray.contracts.protocol import Grant
from planray.runtime.engine.calls import advance as calls
from planray.runtime.engine.calls import claim
from simulation import broken
from simulation.account import account
from simulation.drivers import Orchestrator
from simulation.journal import Journal
from simulation.world import Simulation

QUICK_SET = range(200)

PATHS = [
    *("effect_changed unknown", "effect_changed compensated", "attempt not_applied", "late returned", "call_matched"),
    *("attempt lost", "attempt interrupted", "attempt timeout", "attempt aborted", "attempt_started reconcile"),
    *("plan retries_exhausted", "plan amended", "plan initial in a sub-plan", "plan_rejected", "step_drafted"),
    *("child_added fallback", "child_added round", "child_added calls", "call_denied", "run_paused"),
    *("wait approval", "wait question", "wait plan_review", "wait outcome_unknown", "wait_closed denied"),
    *("run_halted cancel", "run_halted compensate", "rolled_back", "run_forked", "offline decision"),
    *("lost envelope", "repeated envelope", "journal_failed", "fenced", "outage", "death between commit and send"),
    "outputs compared",
]


@pytest.fixture(scope="module")
def quick_set():
    seen, failures = Counter(), []
    for seed in QUICK_SET:
        sim = Simulation(seed)
        try:
            sim.run()
        except Exception as error:
            failures.append(account(sim, error))
        seen += sim.seen
    return seen, failures


def test_every_promise_holds_under_faults(quick_set):
    _, failures = quick_set
    assert not failures, failures[0]


def test_the_quick_set_reaches_the_paths_that_matter(quick_set):
    seen, _ = quick_set
    assert {path: seen[path] for path in PATHS if seen[path] < 3} == {}


def test_a_seed_fixes_all_that_happens():
    assert Simulation(7).run().trace == Simulation(7).run().trace != Simulation(8).run().trace


def first_to_break(*promises):
    """The account of the first seed that breaks one of these promises."""
    for seed in QUICK_SET:
        sim = Simulation(seed)
        try:
            sim.run()
        except Exception as error:
            if getattr(error, "promise", None) in promises:
                return account(sim, error)
    pytest.fail("the simulator did not notice")


def test_a_write_without_a_claim_is_caught(monkeypatch):
    dispatch = calls.dispatch
    monkeypatch.setattr(calls, "dispatch", lambda *args, **fields: dispatch(*args, **fields | {"claim": False}))
    told = first_to_break(broken.ONCE)
    assert told.startswith("seed ") and "writes with no claim on disk" in told and "--start" in told


def test_a_journal_without_a_fence_is_caught(monkeypatch):
    monkeypatch.setattr(Journal, "stale", lambda journal, appends: [])
    assert first_to_break(broken.ONCE, broken.COMMIT_THEN_RELEASE, broken.REPLAY)


def test_a_grant_sent_before_its_commit_is_caught(monkeypatch):
    commit_later = Orchestrator.commit_later

    def hasty(self, ready):
        commit_later(self, ready)
        for to, message in ready.messages:
            if isinstance(message, Grant):
                self.send(to, message)

    monkeypatch.setattr(Orchestrator, "commit_later", hasty)
    assert "writes with no claim on disk" in first_to_break(broken.ONCE)


def test_a_renamed_write_that_is_not_matched_is_caught(monkeypatch):
    monkeypatch.setattr(claim, "restated_write", lambda writes, node: None)
    assert "repeats a write" in first_to_break(broken.ONCE)
