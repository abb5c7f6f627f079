"""A write that timed out can return at any moment, also while a person is saying that it never happened."""

from planray.contracts.decisions import Resolve
from planray.contracts.protocol import Lost
from support.core_harness import CoreHarness

PAY = {"id": "pay", "tool": "pay"}


def test_a_person_cannot_overrule_a_late_result_that_arrived_just_before():
    harness = CoreHarness(PAY)
    attempt = harness.claim("pay")
    harness.finish(attempt, "timeout", over=False)
    harness.finish(attempt, "returned", turn=False)
    assert harness.decide(Resolve(by="ada", wait="w1", applied=False)).code == "wait_closed"
    assert harness.result.steps["pay"].effect == "applied"


def test_a_write_is_not_granted_again_once_a_late_result_has_shown_that_it_was_made():
    harness = CoreHarness(PAY)
    attempt = harness.claim("pay")
    harness.tell(Lost(ticket=attempt.ticket, executor="executor"))
    harness.turn()
    harness.decide(Resolve(by="ada", wait="w1", applied=False))
    harness.finish(attempt, "unstorable")
    assert harness.claim("pay") is None
    assert (harness.result.status, harness.result.steps["pay"].effect) == ("failed", "applied")
