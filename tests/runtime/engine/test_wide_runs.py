"""More wide steps make no turn of the Orchestrator longer. Work is counted in nodes and in function calls."""

import cProfile
import pstats
from itertools import count

import pytest

from planray.contracts.decisions import Cancel, Pause, Resume
from planray.contracts.protocol import HOST, Barrier, Withdraw, Withdrawn
from planray.runtime.engine import agenda, timers
from planray.runtime.engine.calls import attempts
from planray.runtime.journal.interface import InboxEntry
from support.core_harness import CoreHarness

WIDTH, NODES_IN_A_TURN = 200, 5
VALUE, CALL, QUESTION, SLEEP = {"output": "${item}"}, {"tool": "look"}, {"ask": "Go?"}, {"sleep": 10}


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    for module, name in [(agenda, "BACKLOG"), (agenda, "SWEPT_AT_ONCE"), (attempts, "RECALLED_AT_ONCE")]:
        monkeypatch.setattr(module, name, 20, raising=False)
    monkeypatch.setattr(timers, "DUE_AT_ONCE", 20, raising=False)
    monkeypatch.setattr(agenda, "WINDOW", 100)


class Counted(CoreHarness):
    """Its turns are short, and it answers for the Scheduler, on which nothing is ever placed."""

    def __init__(self, *steps):
        self.sizes, self.calls, self.to_scheduler = [], [], []
        self.counting, self._answers, self._inbox = False, [], []
        super().__init__(*steps, validate=False)

    def turn(self):
        looks = count()
        profile = cProfile.Profile()
        if self.counting:
            profile.enable()
        for answer in self._answers:
            self.core.handle(HOST, answer, self.now)
        self.core.decide(self._inbox, self.now)
        ready = super().turn(lambda: next(looks) < NODES_IN_A_TURN)
        if self.counting:
            profile.disable()
            self.calls.append(pstats.Stats(profile).total_calls)
        sent = [message for _, message in ready.messages if isinstance(message, Withdraw | Barrier)]
        self._answers = [Withdrawn(ticket=each.ticket) if isinstance(each, Withdraw) else each for each in sent]
        self._inbox = []
        self.to_scheduler += sent
        self.sizes.append(len(self.run.state.nodes))
        return ready

    def settle(self, decision=None):
        self._inbox = [InboxEntry(next(self._entries), "r", decision)] if decision else []
        self.turn()
        while self._answers or (self.core.wake_at is not None and self.core.wake_at <= self.now):
            self.turn()
        return self


def wide(steps, does, width=WIDTH):
    return [{"id": f"a{n}", "for_each": f"${{range({width})}}", **does} for n in range(steps)]


SHAPES = {
    "side by side": lambda does: wide(9, does),
    "in one block": lambda does: [{"id": "b", "steps": wide(9, does)}],
    "each in a block": lambda does: [{"id": f"b{n}", "steps": wide(1, does)} for n in range(9)],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("does", [VALUE, CALL])
def test_wide_steps_do_not_make_their_items_in_a_row(shape, does):
    run = Counted(*SHAPES[shape](does)).settle()
    while run.queue:
        for attempt in [run.queue.pop(step) for step in list(run.queue)]:
            run.finish(attempt, turn=False)
        run.settle()
    assert run.result.status == "succeeded"
    assert run.sizes[-1] > 9 * WIDTH
    assert max(after - before for before, after in zip([0] * 10 + run.sizes, run.sizes, strict=False)) < 3 * WIDTH


def test_every_wide_step_fills_its_own_window():
    assert len(Counted(*wide(9, CALL)).settle().queue) == 9 * agenda.WINDOW


def test_a_cancel_makes_no_items_for_the_steps_that_have_not_started():
    run = Counted(*wide(9, VALUE)).settle(Cancel(by="ada"))
    assert run.result.status == "cancelled"
    assert run.sizes[-1] < 2 * WIDTH


@pytest.mark.parametrize("does", [CALL, QUESTION])
def test_no_turn_of_a_cancel_grows_with_the_run(does):
    def longest(steps):
        run = Counted(*wide(steps, does, 30)).settle()
        run.counting = True
        assert run.settle(Cancel(by="ada")).result.status == "cancelled"
        assert {step.status for step in run.result.steps.values()} == {"cancelled"}
        return max(run.calls)

    assert longest(40) < 1.5 * longest(8)


def test_a_cancel_is_applied_only_after_every_queued_attempt_has_been_asked_back():
    run = Counted(*wide(3, CALL)).settle()
    run.settle(Cancel(by="ada"))
    assert run.to_scheduler == [*(Withdraw(ticket=each.ticket) for each in run.queue.values()), Barrier(token=1)]


def test_a_pause_and_a_resume_reach_every_item():
    run = Counted(*wide(3, CALL, 90)).settle()
    steps, run.queue = set(run.queue), {}
    assert run.settle(Pause(by="ada")).result.status == "paused"
    assert run.settle(Resume(by="ada")).queue.keys() == steps


def test_alarms_that_fall_due_together_are_spread_over_turns():
    def longest(steps):
        run = Counted(*wide(steps, SLEEP, 30), {"id": "b", **CALL}).settle()
        run.counting, run.now = True, 11
        assert run.settle().result.steps["a0"].status == "succeeded"
        return max(run.calls)

    assert longest(40) < 1.5 * longest(8)
