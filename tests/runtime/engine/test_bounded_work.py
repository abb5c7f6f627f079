"""No plan can make one turn of the Orchestrator long. Time here is a count of looks at the stopwatch."""

from itertools import count

import pytest

from planray.contracts import limits
from planray.contracts.decisions import Cancel, Signal
from planray.contracts.protocol import HOST, Barrier
from planray.runtime.engine import agenda, evaluations, loading
from planray.runtime.engine.steps import size
from planray.runtime.journal.interface import Adopted, InboxEntry
from support.core_harness import CoreHarness

COSTLY = "len([i * i for i in range(3000)])"
MANY = [f"${{{COSTLY} + {n}}}" for n in range(20)]


class Timed(CoreHarness):
    """Each look at the stopwatch takes a tenth of a slice."""

    def __init__(self, *steps, **options):
        self.looks = count()
        self.longest = self.turns = 0
        super().__init__(*steps, stopwatch=lambda: next(self.looks) * evaluations.SLICE / 10, **options)

    def turn(self):
        before = next(self.looks)
        ready = super().turn()
        self.longest, self.turns = max(self.longest, next(self.looks) - before), self.turns + 1
        return ready

    def settle(self):
        while self.core.wake_at == 0:
            self.turn()
        return self.result


@pytest.mark.parametrize(
    ("step", "output"),
    [
        ({"output": MANY}, [3000 + n for n in range(20)]),
        ({"output": " ".join(MANY[:4])}, "3000 3001 3002 3003"),
        ({"for_each": MANY[:3], "when": f"{COSTLY} > item", "output": 1}, [None] * 3),
        ({"steps": [{"id": "b", "output": 1}], "output": MANY[:2], "ensures": COSTLY}, [3000, 3001]),
        ({"output": MANY[1], "until": f"len(previous) == 1 and {COSTLY}"}, 3001),
        ({"output": ["${now.year}"] * 500}, [1970] * 500),
    ],
)
def test_a_costly_step_is_spread_over_short_turns_and_gives_the_same_output(step, output):
    run = Timed({"id": "a", **step})
    assert run.settle().output == {"a": output}
    assert run.turns > 5 and run.longest < 40


def test_an_error_after_many_slices_fails_the_step():
    result = Timed({"id": "a", "output": [*MANY[:2], "${1 / 0}"]}).settle()
    assert "division by zero" in result.error.message


def test_a_costly_check_of_a_read_that_can_be_retried_is_spread_too():
    run = Timed({"id": "a", "tool": "look", "retry": {"backoff": 0}, "ensures": f"{COSTLY} == output"})
    for output in (1, 3000):
        run.finish(run.queue.pop("a"), output=output)
        result = run.settle()
    assert (result.output, result.steps["a"].attempts) == ({"a": 3000}, 2)
    assert run.longest < 40


@pytest.mark.parametrize("block", [{}, {"steps": [{"id": "b", "output": 1}]}])
def test_a_cancel_does_not_wait_for_a_costly_step(block):
    run = Timed({"id": "a", "output": MANY * 1000, **block})
    run.core.decide([InboxEntry(1, "r", Cancel(by="ada"))], 0)
    run.core.handle(HOST, Barrier(token=1), 0)
    assert run.settle().status == "cancelled"
    assert run.turns < evaluations.LONG + 10


@pytest.mark.parametrize("retry", [None, {"backoff": 0}])
def test_a_cancel_does_not_wait_for_the_checks_of_many_results(retry):
    run = Timed(
        {"id": "a", "for_each": "${range(600)}", "tool": "look", "retry": retry, "ensures": COSTLY}, validate=False
    )
    run.settle()
    for attempt in list(run.queue.values()):
        run.finish(attempt, turn=False)
    run.core.decide([InboxEntry(1, "r", Cancel(by="ada"))], 0)
    run.core.handle(HOST, Barrier(token=1), 0)
    run.turns = 0
    assert run.settle().status == "cancelled"
    assert run.turns < evaluations.LONG + 20


def test_an_amend_in_the_middle_of_an_evaluation_gives_the_new_plans_output():
    def plan(n):
        return {"id": "a", "output": n}, {"id": "b", "output": ["${a}", *MANY]}

    run = Timed(*plan(1))
    run.amend(plan(2)[0], run.run.state.plan.steps[1])
    assert run.settle().output["b"][0] == 2


def test_early_signals_that_do_not_fit_are_passed_over_in_short_turns():
    run = Timed({"id": "go", "wait_for": "go"}, {"id": "a", "wait_for": "${go}", "returns": {"type": "integer"}})
    for value in ["no"] * 100 + [7]:
        run.decide(Signal(by="ada", name="n", value=value))
    run.decide(Signal(by="ada", name="go", value="n"))
    assert run.result.output is None
    assert run.settle().output == {"a": 7}


def chain(wrap, length):
    return {"id": "s0", "output": [1]}, *({"id": f"s{n + 1}", "output": wrap(f"${{s{n}}}")} for n in range(length))


def test_steps_that_each_wrap_the_last_fail_at_the_limit_on_depth():
    result = CoreHarness(*chain(lambda last: [last], 1023), validate=False).result
    assert result.status == "failed"
    assert f"s{limits.MAX_VALUE_DEPTH + 1} is nested more than 100 levels" in result.error.message


def test_steps_that_each_double_the_last_fail_before_they_take_long():
    result = CoreHarness(*chain(lambda last: [last, last], 21), validate=False).result
    assert "repeats millions of values" in result.error.message


def nested(outer, inner, **more):
    return {"id": "a", "for_each": outer, "steps": [{"id": "b", "for_each": inner, "tool": "look", **more}]}


def test_a_nest_that_is_sure_to_pass_the_limit_is_refused_before_any_call():
    run = CoreHarness(nested("${range(1000)}", "${range(100000)}"), validate=False)
    assert (run.result.error.code, run.queue) == ("too_many_steps", {})
    assert len(run.run.state.nodes) < 1010


@pytest.mark.parametrize(
    "plan",
    [nested("${range(20)}", "${range(50 if index == 0 else 0)}"), nested("${range(20)}", "${range(50)}", when="false")],
)
def test_one_large_item_is_not_taken_for_the_rule(monkeypatch, plan):
    monkeypatch.setattr(size, "MAX_RUN_STEPS", 100)
    assert CoreHarness(plan).result.error is None


def test_a_run_that_grows_past_the_limit_fails_there(monkeypatch):
    monkeypatch.setattr(size, "MAX_RUN_STEPS", 100)
    run = CoreHarness(nested("${range(20)}", "${range(10 + item)}"))
    assert run.result.error.code == "too_many_steps"
    assert len(run.run.state.nodes) <= 100


def test_items_are_made_as_the_calls_before_them_end_and_other_steps_go_on(monkeypatch):
    monkeypatch.setattr(agenda, "WINDOW", 15)
    run = CoreHarness(
        nested("${range(50)}", "${range(10)}"), {"id": "c", "for_each": [1], "tool": "look"}, validate=False
    )
    assert (len(run.queue), "c[0]" in run.queue) == (16, True)
    assert len(run.run.state.nodes) < 80
    while run.queue:
        run.finish(run.queue.pop(next(iter(run.queue))))
    assert (run.result.status, run.result.usage.tool_calls) == ("succeeded", 501)


def test_a_long_history_is_loaded_over_several_turns(monkeypatch):
    monkeypatch.setattr(loading, "EVENTS_AT_ONCE", 10)
    run = CoreHarness({"id": "a", "for_each": "${range(50)}", "output": 1}, {"id": "b", "tool": "look"})
    run.core.to_load["again"] = None
    run.core.load({"again": Adopted(1, run.stored)}, 0)
    assert "again" not in run.core.runs
    while run.core.wake_at == 0:
        run.turn()
    assert run.queue["b"].run == "again"
