from typing import get_args

import pytest

from planray.contracts.decisions import Approve, Resolve
from planray.contracts.results import Effect
from planray.runtime.engine.calls.doubt import set_effect
from planray.runtime.engine.invariants import check_invariants
from planray.runtime.state.call import ATTEMPT_MOVES, CALL_MOVES, EFFECT_MOVES, AttemptPhase, CallPhase
from support.core_harness import CoreHarness


@pytest.mark.parametrize(
    ("moves", "phases"), [(ATTEMPT_MOVES, AttemptPhase), (EFFECT_MOVES, Effect), (CALL_MOVES, CallPhase)]
)
def test_each_table_has_a_row_for_every_phase(moves, phases):
    assert set(moves) == set(get_args(phases)) >= {after for row in moves.values() for after in row}


def test_a_write_goes_through_approval_and_doubt_to_its_answer():
    harness = CoreHarness({"id": "pay", "tool": "pay", "approval": True})
    node = harness.run.state.nodes["pay"]
    assert (harness.run.phase_of(node), harness.run.in_flight[node].phase) == ("in_flight", "queued")
    harness.claim("pay")
    assert harness.run.phase_of(node) == "awaiting_approval"
    harness.decide(Approve(by="ada", waits=["w1"]))
    attempt = harness.claim("pay")
    assert (harness.run.phase_of(node), harness.run.in_flight[node].phase) == ("in_flight", "started")
    harness.finish(attempt, "timeout", over=False)
    assert (harness.run.phase_of(node), harness.run.overdue[node].phase, harness.queue) == ("in_doubt", "overdue", {})
    harness.decide(Resolve(by="ada", wait="w2", applied=True))
    assert (harness.run.phase_of(node), node.status) == ("answered", "succeeded")


def test_an_applied_effect_cannot_become_unknown():
    harness = CoreHarness({"id": "pay", "tool": "pay"})
    harness.call_all()
    with pytest.raises(ValueError, match="pay cannot go from applied to unknown"):
        set_effect(harness.run, harness.run.state.nodes["pay"], "unknown")


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: run.in_flight.clear(),
        lambda run: run.state.unresolved.clear(),
        lambda run: run.sleeping.add(run.state.nodes["pay"]),
        lambda run: setattr(run.state.root, "open_children", 0),
    ],
)
def test_the_invariants_notice_a_collection_that_is_wrong(damage):
    harness = CoreHarness({"id": "pay", "tool": "pay"})
    harness.claim("pay")
    damage(harness.run)
    with pytest.raises(AssertionError):
        check_invariants(harness.run)
