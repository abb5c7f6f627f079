"""Write matching, case by case: which writes of a second version are sent, after the first has made its own."""

import pytest

from planray.contracts.decisions import Resolve, Resume, Rollback
from support.core_harness import CoreHarness

HOLD = {"id": "hold", "ask": "Done?"}
"""Keeps the run open, so that it can be amended."""


def pay(id, amount=5, times=None, **fields):
    repeated = {"for_each": ["x"] * times} if times else {}
    return {"id": id, "tool": "pay", "args": {"amount": amount}, "on_failure": "continue", **repeated, **fields}


CASES = {
    "renamed": ([pay("a")], {}, [pay("b")], []),
    "moved into a block": ([pay("a")], {}, [{"id": "b", "steps": [pay("c")]}], []),
    "the same number, written another way": ([pay("a", 5)], {}, [pay("b", 5.0)], []),
    "other arguments": ([pay("a", 5)], {}, [pay("b", 6)], ["b"]),
    "twice, and then three times": ([pay("a", times=2)], {}, [pay("b", times=3)], ["b[2]"]),
    "three times, and then twice": ([pay("a", times=3)], {}, [pay("b", times=2)], []),
    "once, and then as two steps": ([pay("a")], {}, [pay("b"), pay("c")], ["c"]),
    "a second step beside one that is kept": ([pay("a")], {}, [pay("a"), pay("b")], []),
    "the first was refused": ([pay("a")], {"a": "refused"}, [pay("b")], ["b"]),
    "the first was made, with a result that could not be stored": ([pay("a")], {"a": "unstorable"}, [pay("b")], []),
    "the second says repeat": ([pay("a")], {}, [pay("b", repeat=True)], ["b"]),
}


@pytest.mark.parametrize(("first", "outcomes", "second", "sent"), CASES.values(), ids=CASES)
def test_a_new_version_sends_only_the_writes_that_it_does_not_restate(first, outcomes, second, sent):
    harness = CoreHarness(*first, HOLD)
    harness.call_all(outcomes)
    assert harness.amend(*second, HOLD) is None
    assert harness.call_all() == sent


def test_of_two_equal_steps_written_together_the_one_that_is_run_again_is_sent():
    harness = CoreHarness(pay("a", checkpoint=True), pay("b"), HOLD)
    assert harness.call_all({"b": "refused"}) == ["a", "b"]
    harness.decide(Rollback(by="ada", to="a"))
    harness.decide(Resume(by="ada"))
    assert harness.call_all() == ["b@2"]


@pytest.mark.parametrize(("applied", "sent"), [(True, []), (False, ["b"])])
def test_a_restated_write_waits_until_the_first_is_known(applied, sent):
    harness = CoreHarness(pay("a"), HOLD)
    under_way = harness.claim("a")
    harness.amend(pay("b"), HOLD)
    assert harness.call_all() == []
    harness.finish(under_way, "raised")
    assert (harness.call_all(), harness.result.steps["b"].status) == ([], "waiting")
    harness.decide(Resolve(by="ada", wait="a", applied=applied))
    assert harness.call_all() == sent
