"""A write that timed out can return at any moment, also while a person is saying that it never happened."""

from planray.contracts.decisions import Resolve
from planray.contracts.protocol import Lost
from planray.contracts.tools import ToolSpec
from support.core_harness import CoreHarness

PAY = {"id": "pay", "tool": "pay"}
IDEMPOTENT = {"pay": ToolSpec(name="pay", effect="idempotent")}


def lose(harness, attempt):
    harness.tell(Lost(ticket=attempt.ticket, executor="executor"))
    harness.turn()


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
    lose(harness, attempt)
    harness.decide(Resolve(by="ada", wait="w1", applied=False))
    harness.finish(attempt, "unstorable")
    assert harness.claim("pay") is None
    assert (harness.result.status, harness.result.steps["pay"].effect) == ("failed", "applied")


def test_a_late_result_closes_the_question_whether_to_retry():
    harness = CoreHarness(PAY | {"retry": {"attempts": 1}, "on_failure": "ask"})
    attempt = harness.claim("pay")
    harness.finish(attempt, "timeout", over=False)
    harness.decide(Resolve(by="ada", wait="w1", applied=False))
    assert harness.result.waiting[0].choices == ["retry", "skip", "fail"]
    harness.finish(attempt, "returned", output="receipt")
    assert (harness.result.status, harness.result.output) == ("succeeded", {"pay": "receipt"})


def test_a_late_result_withdraws_the_repeat_of_an_idempotent_write():
    harness = CoreHarness(PAY, catalog=IDEMPOTENT)
    attempt = harness.claim("pay")
    lose(harness, attempt)
    repeat = harness.queue.pop("pay")
    harness.finish(attempt, "unstorable", turn=False)
    lose(harness, repeat)
    assert (harness.result.status, harness.result.steps["pay"].effect, harness.queue) == ("failed", "applied", {})


def test_an_idempotent_write_is_still_repeated_after_an_attempt_is_lost_before_its_claim():
    harness = CoreHarness(PAY, catalog=IDEMPOTENT)
    lose(harness, harness.claim("pay"))
    lose(harness, harness.queue.pop("pay"))
    assert (harness.call_all(), harness.result.status) == (["pay"], "succeeded")
