"""Timers, signals and deadlines in a test run."""

from datetime import timedelta
from decimal import Decimal

import pytest

import planray
from planray import PlanrayError, steps, testing
from support.flows import Receipt
from support.probes import echo


@planray.plan
def dunning(order: str = "A1") -> tuple[int, Receipt]:
    began = steps.value(steps.now())
    rested = steps.sleep(began + timedelta(days=365), depends_on=steps.sleep(timedelta(days=2)))
    paid = steps.wait_for(steps.text("paid-{}", order), returns=Receipt, timeout="3d", depends_on=rested)
    return steps.value((steps.now() - began).days, depends_on=paid), paid


SIGNALS = {"paid-A1": {"order": "A1", "amount": 5}}
PAID = (365, Receipt("A1", Decimal(5)))


def test_a_year_is_slept_and_the_signal_is_sent_when_it_is_awaited():
    assert testing.run(dunning, signals=SIGNALS).output == PAID


def test_a_signal_that_never_comes_times_out_and_one_that_does_not_fit_is_refused():
    assert testing.run(dunning).error.code == "timeout"
    with pytest.raises(PlanrayError, match="amount"):
        testing.run(dunning, signals={"paid-A1": {"order": "A1"}})


def test_a_question_is_answered_at_once_although_another_step_sleeps_past_its_deadline():
    @planray.plan
    def both():
        steps.sleep("2d")
        return echo.step(steps.ask("How many?", returns=int, timeout="1d", id="boxes"))

    assert testing.run(both, answers={"boxes": 12}).output == 12


def test_a_wait_with_no_deadline_is_returned_and_each_item_gets_its_own_signal():
    plan = planray.plan(lambda: steps.each([1, 2], lambda _: steps.wait_for("go")))
    assert [wait.kind for wait in testing.run(plan).waiting] == ["signal", "signal"]
    assert testing.run(plan, signals={"go": "now"}).output == ["now", "now"]


def test_no_crash_loses_a_timer_or_a_signal():
    assert testing.crash_everywhere(dunning, signals=SIGNALS, check=lambda result: result.output == PAID)
