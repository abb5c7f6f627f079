"""Faults that the simulator found, each as its smallest case, since a seed changes whenever the simulator does."""

import pytest

import planray
from planray.contracts.decisions import Deny, Resolve
from planray.contracts.events import RunCreated
from planray.contracts.plan import Plan
from planray.contracts.protocol import HOST, Adopt, Claim, Finished, Reply, Roster, Watch
from planray.contracts.results import Failure
from planray.contracts.tools import ToolSpec
from planray.runtime.engine.active_run import EngineContext
from planray.runtime.engine.offline import begin
from planray.runtime.engine.orchestrator import OrchestratorCore
from planray.runtime.journal.interface import Adopted, InboxEntry
from planray.runtime.state.report import report


def holding(*steps):
    def fault(run, error):
        raise error

    core = OrchestratorCore(EngineContext(catalog={"pay": ToolSpec(name="pay")}), {}.__getitem__, fault)
    core.handle(HOST, Roster(version=1, generation=1, members=[]), 0)
    core.handle(HOST, Adopt(runs=["r"]), 0)
    core.load({"r": Adopted(1, begin(RunCreated(uid="u"), Plan(steps=steps), "ada"))}, 0)
    core.advance(0, lambda: True)
    return core


@pytest.mark.timeout(30)
def test_a_refused_question_asks_once_what_to_do():
    core = holding({"id": "q", "ask": "Well?", "on_failure": "ask"})
    core.decide([InboxEntry(1, "r", Deny(by="ada", wait="w1"))], 0)
    core.advance(0, lambda: True)
    assert [(wait.id, wait.choices) for wait in report(core.runs["r"].state).waiting] == [("w2", ["skip", "fail"])]


def test_the_watcher_of_a_run_that_is_given_up_gets_a_reply():
    core = holding({"id": "again", "output": 1, "until": "false", "interval": 60})
    core.handle(HOST, Watch(id=5, run="r"), 0)
    ready = core.take_ready()
    assert not [message for _, message in ready.messages if isinstance(message, Reply)]
    instead = core.give_up(ready, ["r"], Failure(code="journal_failed", message="the disk is full"))
    assert (HOST, Reply(id=5, result=None)) in instead.messages


def test_a_run_is_let_go_when_a_timed_out_write_stops_after_a_person_resolved_it():
    core = holding({"id": "pay", "tool": "pay"})
    (ticket,) = core.context.attempts
    core.handle("executor", Claim(ticket=ticket), 0)
    core.handle("executor", Finished(ticket=ticket, outcome="timeout", started=0, ended=1, over=False), 1)
    core.advance(1, lambda: True)
    core.decide([InboxEntry(1, "r", Resolve(by="ada", wait="w1", applied=True))], 2)
    core.advance(2, lambda: True)
    assert [each.run for each in core.take_ready().releases] == []
    core.handle("executor", Finished(ticket=ticket, outcome="returned", started=0, ended=3), 3)
    core.advance(3, lambda: True)
    assert [each.run for each in core.take_ready().releases] == ["r"]


def test_a_write_whose_result_was_not_stored_is_reported_as_not_undone():
    undone = []

    @planray.tool
    def pay():
        return object()

    @pay.compensate
    def take_back(result):
        undone.append(result)

    result = planray.run([{"id": "pay", "tool": "pay", "on_failure": "compensate"}], tools=[pay], in_process=True)
    assert (undone, result.steps["pay"].effect) == ([], "applied")
    assert result.not_undone == {"pay": "its undo needs its result, which could not be stored"}
