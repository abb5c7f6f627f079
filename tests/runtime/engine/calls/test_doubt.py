"""A write that timed out can return at any moment, also while a person is saying that it never happened."""

import pytest

from planray.contracts.decisions import Resolve
from planray.contracts.events import EffectChanged
from planray.contracts.protocol import HOST, Adopt, Finished, Lost, Roster
from planray.contracts.records import decode
from planray.contracts.results import Failure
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


def losing(standing, **declared):
    """A run whose granted write was on an executor that is now gone. With `standing`, that is unproven."""
    harness = CoreHarness(PAY, catalog={"pay": ToolSpec(name="pay", **{"reconciles": True} | declared)})
    attempt = harness.claim("pay")
    report(harness, standing)
    harness.tell(Lost(ticket=attempt.ticket, executor="executor"))
    harness.turn()
    return harness, attempt


def report(harness, standing, generation=1):
    harness.tell(
        Roster(version=2, generation=generation, members=[], unproven={"executor": standing} if standing else {})
    )


def reconcile(harness, outcome):
    """Answer the queued `reconcile`. Returns the grounds on which that was believed, as they are stored."""
    asked = harness.queue.pop("pay")
    assert asked.kind == "reconcile"
    harness.finish(asked, outcome, turn=False)
    events = [event for append in harness.turn().appends for event in decode(append.events)]
    return [event.ground for event in events if isinstance(event, EffectChanged)]


def test_not_applied_is_believed_on_proof_of_death():
    harness, first = losing(None)
    assert reconcile(harness, "not_applied") == ["proof"]
    assert harness.claim("pay").key == first.key


@pytest.mark.parametrize("standing", ["unbounded", "within_bound"])
def test_applied_is_believed_without_proof_of_death(standing):
    harness, _ = losing(standing)
    reconcile(harness, "returned")
    assert harness.result.status == "succeeded"


def test_not_applied_with_no_ground_goes_to_a_person_and_a_late_result_still_settles_it():
    harness, attempt = losing("unbounded")
    assert reconcile(harness, "not_applied") == []
    [wait] = harness.result.waiting
    assert "has not found it, but it may still be running" in wait.message
    harness.finish(attempt, "timeout", over=False)
    harness.finish(attempt, "returned")
    assert (harness.result.status, harness.queue) == ("succeeded", {})


def test_a_fence_is_a_ground_and_the_next_attempt_has_a_key_that_is_not_void():
    harness, first = losing("unbounded", fences=True)
    assert harness.queue["pay"].key == first.key
    assert reconcile(harness, "not_applied") == ["fence"]
    assert harness.claim("pay").key != first.key


def test_an_old_attempt_that_the_fence_refused_is_not_repeated_with_the_void_key():
    harness, first = losing("unbounded", fences=True)
    harness.finish(first, "transient")
    assert harness.claim("pay").key != first.key


def test_an_answer_asked_for_before_the_time_bound_is_not_believed_after_it():
    harness, _ = losing("within_bound", settle=5)
    harness.now = 100
    report(harness, "assumed_stopped")
    assert reconcile(harness, "not_applied") == []
    assert harness.queue["pay"].not_before == 105
    assert reconcile(harness, "not_applied") == ["time_bound"]


def test_the_time_bound_is_waited_for_without_a_person_and_a_jump_of_the_clock_does_not_shorten_it():
    harness, _ = losing("within_bound")
    reconcile(harness, "not_applied")
    harness.now = 10**6
    harness.turn()
    assert (harness.result.status, harness.result.waiting, harness.queue) == ("running", [], {})
    report(harness, "assumed_stopped")
    harness.now = harness.core.wake_at
    harness.turn()
    assert reconcile(harness, "not_applied") == ["time_bound"]


def test_a_new_generation_does_not_turn_a_report_of_death_into_proof():
    harness, _ = losing("unbounded")
    report(harness, "unbounded", generation=2)
    harness.core.handle(HOST, Adopt(runs=[]), 0)
    harness.turn()
    assert reconcile(harness, "not_applied") == []


def test_an_idempotent_write_is_repeated_with_no_ground_but_proof_about_the_repeat_says_nothing_of_the_first():
    harness, first = losing("unbounded", effect="idempotent")
    while harness.queue["pay"].kind == "call":
        again = harness.claim("pay")
        assert again.key == first.key
        harness.finish(again, "raised")
    assert reconcile(harness, "not_applied") == []
    assert [wait.kind for wait in harness.result.waiting] == ["outcome_unknown"]


def test_settle_does_not_count_on_the_executors_clock():
    harness = CoreHarness(PAY, catalog={"pay": ToolSpec(name="pay", reconciles=True, settle=30)})
    attempt = harness.claim("pay")
    harness.now = 1000
    error = Failure(code="raised", message="reset")
    harness.tell(Finished(ticket=attempt.ticket, outcome="raised", started=0, ended=900, error=error))
    harness.turn()
    assert harness.queue["pay"].not_before == 1030
