"""Faults that the simulator found, each as its smallest case, since a seed changes whenever the simulator does."""

import asyncio
import math
import sqlite3
import threading
from functools import partial
from unittest.mock import patch

import pytest

import planray
from planray.actors.hosting.virtual_time import VirtualTimeLoop
from planray.actors.orchestrator import SWEEP_INTERVAL
from planray.contracts.decisions import Amend, Answer, Deny, Pause, Resolve, Resume
from planray.contracts.events import RunCreated
from planray.contracts.plan import Plan
from planray.contracts.protocol import (
    HOST,
    Adopt,
    Attempt,
    Claim,
    Dismissed,
    Finished,
    Grant,
    Holding,
    Lost,
    Member,
    Placement,
    Release,
    Reply,
    Roster,
    Save,
    Saved,
    Streamed,
    Throttle,
    Watch,
    Withdraw,
)
from planray.contracts.results import Failure
from planray.contracts.settings.core import Settings
from planray.contracts.tools import ToolSpec
from planray.contracts.usage import Budget, Usage
from planray.runtime.engine import orchestrator, recovery, unloading
from planray.runtime.engine.active_run import ActiveRun, EngineContext
from planray.runtime.engine.calls import claim
from planray.runtime.engine.census import Stray, Strays
from planray.runtime.engine.offline import OfflineRun, begin
from planray.runtime.engine.orchestrator import OrchestratorCore
from planray.runtime.journal.interface import Adopted, InboxEntry
from planray.runtime.journal.sqlite.connection import Database
from planray.runtime.messaging.links import ReliableLinks
from planray.runtime.state.report import report
from support import probes


def holding(*steps, budget=None, settings=None, **spec):
    def fault(run, error):
        raise error

    catalog = {"pay": ToolSpec(name="pay", **spec)}
    context = EngineContext(settings=settings or Settings(), catalog=catalog, validate=True)
    core = OrchestratorCore(context, {}.__getitem__, fault)
    core.handle(HOST, Roster(version=1, generation=1, members=[]), 0)
    core.handle(HOST, Adopt(runs=["r"]), 0)
    core.load({"r": Adopted(1, begin(RunCreated(uid="u", budget=budget or Budget()), Plan(steps=steps), "ada"))}, 0)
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


def test_a_claim_that_is_heard_after_the_time_budget_is_refused():
    core = holding({"id": "pay", "tool": "pay"}, budget=Budget(time=5))
    (ticket,) = core.context.attempts
    core.handle("executor", Claim(ticket=ticket), 6)
    core.advance(6, lambda: True)
    assert not [message for _, message in core.take_ready().messages if isinstance(message, Grant)]
    assert report(core.runs["r"].state).error.code == "budget_exhausted"


def test_a_write_in_doubt_is_left_for_its_reconciler_when_a_denial_halts_a_run_with_no_owner():
    core = holding({"id": "pay", "tool": "pay"}, {"id": "q", "ask": "Well?", "on_failure": "fail"}, reconciles=True)
    (ticket,) = core.context.attempts
    core.handle("executor", Claim(ticket=ticket), 0)
    core.handle("executor", Finished(ticket=ticket, outcome="raised", started=0, ended=1), 1)
    core.advance(1, lambda: True)
    state = core.runs["r"].state
    first = begin(state.created, state.plan, "ada")
    offline = OfflineRun("r", first + core.runs["r"].events, 2, {}.__getitem__)
    offline.decide(Deny(by="ada", wait="w1"), 2)
    assert offline.state.halt and offline.state.in_doubt and report(offline.state).waiting == []


class Disk:
    """After the first write whose SQL has the text `fails_after`, it reports an error and is `full`."""

    fails_after, full = None, False

    def run(self, work, sqlite):
        statements = []
        sqlite.set_trace_callback(statements.append)
        sqlite.execute(f"PRAGMA query_only = {self.full}")
        result = work(sqlite)
        if self.fails_after and self.fails_after in " ".join(statements):
            self.fails_after, self.full = None, True
            raise sqlite3.OperationalError("disk I/O error")
        return result


@pytest.fixture
def disk(monkeypatch):
    disk, call = Disk(), Database.call
    monkeypatch.setattr(Database, "call", lambda database, work: call(database, partial(disk.run, work)))
    return disk


async def test_a_submission_that_is_stored_but_reported_as_an_error_runs(disk):
    async with planray.Runtime(in_process=True) as runtime:
        disk.fails_after = "INSERT INTO runs"
        run = await runtime.submit([{"id": "a", "output": 1}])
        assert disk.full
        disk.full = False
        assert (await run.result()).status == "succeeded"


@pytest.mark.parametrize("by_the_same_runtime", [True, False])
async def test_a_run_can_be_resumed_after_a_takeover_and_its_release_have_both_failed(disk, by_the_same_runtime):
    async with planray.Runtime(in_process=True) as runtime:
        await (await runtime.submit([{"id": "a", "ask": "Well?"}], id="r")).result()
    async with planray.Runtime(in_process=True) as first, planray.Runtime(in_process=True) as second:
        disk.fails_after = "UPDATE runs SET owner = '"
        with pytest.raises(planray.PlanrayError, match="disk I/O error"):
            await first.resume("r")
        disk.full = False
        run = await (first if by_the_same_runtime else second).resume("r")
        await asyncio.wait_for(run.answer("w1", "yes"), 20)
        assert (await run.result()).status == "succeeded"


def test_a_result_is_not_kept_for_a_run_that_has_ended():
    async def main():
        async with planray.Runtime(in_process=True) as runtime:
            await (await runtime.submit([{"id": "a", "ask": "Well?"}], id="waits")).result()
            await (await runtime.submit([{"id": "a", "output": 1}], id="ended")).result()
            for ticket, run in enumerate(["waits", "ended"]):
                attempt = Attempt(ticket, run, "pay", 1, "pay", "default", {})
                strays.add(Stray(Placement(attempt, "executor"), Finished(ticket, "returned", 0, 1)))
            await asyncio.sleep(2 * SWEEP_INTERVAL)
            return strays.with_results()

    strays = Strays()
    with patch.object(orchestrator, "Strays", lambda: strays), asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        assert runner.run(main()) == {"waits"}


async def test_a_runtime_does_not_doubt_its_own_executors():
    """It did when it resumed a run that it had given up, and from then on it believed no reconciler of their writes."""
    async with planray.Runtime(in_process=True) as runtime:
        await (await runtime.submit([{"id": "a", "output": 1}])).result()
        host = runtime._host
        own = {member.address for member in host.members() if member.role == "executor"}
        assert own and await host.confirm_dead(own) == set()


@pytest.mark.parametrize(("holder", "name"), [(ActiveRun, "emit"), (recovery, "reclaim")])
def test_a_fault_while_a_run_is_taken_up_quarantines_it(monkeypatch, holder, name):
    monkeypatch.setattr(holder, name, lambda *args, **fields: 1 / 0)
    core = OrchestratorCore(EngineContext(), {}.__getitem__, lambda run, error: None)
    core.handle(HOST, Roster(version=1, generation=1, members=[Member(address="e", role="executor", pool="p")]), 0)
    core.handle("e", Holding(attempts=[Attempt(0, "r", "pay", 1, "pay", "p", {})]), 0)
    core.handle(HOST, Adopt(runs=["r"]), 0)
    core.load({"r": Adopted(1, begin(RunCreated(uid="u"), Plan(steps=[{"id": "pay", "tool": "pay"}]), "ada"))}, 0)
    core.advance(0, lambda: True)
    (released,) = core.take_ready().releases
    assert "ZeroDivisionError" in released.quarantine


def test_a_queued_repeat_gives_way_to_the_reconciler_when_the_run_halts():
    steps = {"id": "pay", "tool": "pay"}, {"id": "q", "ask": "Well?", "on_failure": "fail"}
    core = holding(*steps, effect="idempotent", reconciles=True)
    (ticket,) = core.context.attempts
    core.handle("executor", Claim(ticket=ticket), 0)
    core.handle("executor", Finished(ticket=ticket, outcome="raised", started=0, ended=1), 1)
    core.advance(1, lambda: True)
    core.decide([InboxEntry(1, "r", Deny(by="ada", wait="w1"))], 1)
    core.advance(1, lambda: True)
    assert [sent.attempt.kind for sent in core.context.attempts.values()] == ["reconcile"]


async def test_resuming_lifts_the_quarantine_of_an_ended_run_so_that_its_doubt_can_be_resolved(monkeypatch):
    @planray.tool
    async def pay():
        raise ConnectionError

    async with planray.Runtime([pay], in_process=True) as runtime:
        run = await runtime.submit([{"id": "pay", "tool": "pay"}])
        await run.result()
        await run.cancel()
        await run.result()
        with monkeypatch.context() as faulty, pytest.raises(planray.PlanrayError, match="quarantined"):
            faulty.setattr(ActiveRun, "emit", lambda *args, **fields: 1 / 0)
            await run.resolve("w1", applied=True)
        await runtime.resume(run.id)
        await run.resolve("w1", applied=True)
        assert (await run.result()).steps["pay"].effect == "applied"


def test_a_claim_that_meets_a_fault_is_taken_back_from_its_executor(monkeypatch):
    """After an attempt that was never shown to be over, it was taken for a write under way, and kept its slot."""
    core = holding({"id": "pay", "tool": "pay"}, effect="idempotent")
    (first,) = core.context.attempts
    core.handle("executor", Claim(ticket=first), 0)
    core.handle(HOST, Roster(version=2, generation=1, members=[], unproven={"executor": "unbounded"}), 1)
    core.handle("scheduler", Lost(ticket=first, executor="executor"), 1)
    core.advance(1, lambda: True)
    (second,) = core.context.attempts.keys() - {first}
    core.take_ready()
    core._on_fault = lambda run, error: None
    monkeypatch.setattr(ActiveRun, "emit", lambda *args, **fields: 1 / 0)
    core.handle("another", Claim(ticket=second), 2)
    assert Withdraw(ticket=second, abort=True) in [message for _, message in core.take_ready().messages]


async def test_a_fork_does_not_share_an_operation_key_with_its_parent():
    """It did for a write that an amend had put before the checkpoint, and that had not begun."""
    keys = []

    @planray.tool
    async def pay(ctx):
        keys.append(ctx.key)

    mark, wait = {"id": "mark", "output": 1}, {"id": "wait", "ask": "Well?"}
    async with planray.Runtime([pay], in_process=True) as runtime:
        run = await runtime.submit([mark, wait])
        await run.result()
        await run.pause()
        await run.amend([{"id": "pay", "tool": "pay"}, mark | {"depends_on": ["pay"]}, wait])
        fork = await run.fork(at="mark")
        for each in (run, fork):
            await (await runtime.resume(each.id)).result()
    assert len(keys) == len(set(keys)) == 2


def test_a_timeout_is_not_kept_for_an_executor_that_has_died_since():
    core = holding({"id": "pay", "tool": "pay"})
    (ticket,) = core.context.attempts
    core.handle("executor", Claim(ticket=ticket), 0)
    core.take_ready()
    core.handle("executor", Finished(ticket=ticket, outcome="timeout", started=0, ended=1, over=False), 1)
    core.handle("scheduler", Lost(ticket=ticket, executor="executor"), 1)
    core.give_up(core.take_ready(), ["r"], Failure(code="fenced", message="it has been taken"))
    assert core.strays.attempts == {}


def test_the_timeout_of_a_read_is_not_kept():
    """The run does not follow such a read, so the news that it has stopped would never reach what was kept."""
    core = holding({"id": "pay", "tool": "pay"}, effect="read", cache=60)
    (ticket,) = core.context.attempts
    core.handle("executor", Claim(ticket=ticket), 0)
    core.take_ready()
    core.handle("executor", Finished(ticket=ticket, outcome="timeout", started=0, ended=1, over=False), 1)
    core.handle("executor", Finished(ticket=ticket, outcome="returned", started=0, ended=2), 2)
    core.give_up(core.take_ready(), ["r"], Failure(code="fenced", message="it has been taken"))
    assert core.strays.attempts == {}


def test_an_attempt_whose_result_is_kept_and_that_is_also_in_the_census_is_taken_up_once():
    core = holding({"id": "pay", "tool": "pay"})
    (sent,) = core.context.attempts.values()
    ticket, state = sent.attempt.ticket, sent.run.state
    core.handle("e", Claim(ticket=ticket), 0)
    stored = begin(state.created, state.plan, "ada") + sent.run.events
    core.take_ready()
    core.handle("e", Finished(ticket=ticket, outcome="returned", started=0, ended=1), 1)
    core.give_up(core.take_ready(), ["r"], Failure(code="journal_failed", message="the disk is full"))
    core.handle(HOST, Roster(version=2, generation=2, members=[Member(address="e", role="executor", pool="p")]), 2)
    core.handle("e", Holding(attempts=[sent.attempt]), 2)
    core.handle(HOST, Adopt(runs=["r"]), 2)
    core.load({"r": Adopted(2, stored)}, 2)
    core.advance(2, lambda: True)
    assert core.runs["r"].state.status == "succeeded"


def test_a_model_call_that_a_decision_with_no_owner_makes_needless_is_no_longer_reserved():
    steps, usage = [{"id": "done", "output": 1}, {"id": "think", "task": "Think"}], Usage(model_calls=1, cost=1)
    stored = begin(RunCreated(uid="u"), Plan(steps=steps), "ada")
    core = holding(*steps, settings=Settings(models={"planner": "scripted:it"}))
    (sent,) = core.context.attempts.values()
    core.handle("executor", Claim(ticket=sent.attempt.ticket, most=usage, least=usage), 0)
    run = OfflineRun("r", stored + sent.run.events, 2, {}.__getitem__)
    assert run.state.account.reservations == 1

    (append,) = run.decide(Amend(by="ada", plan=Plan(steps=steps[:1])), 1).appends
    assert run.state.status == "succeeded"
    charges = append.spending.charges if append.spending else []
    assert (sum(each.reserved for each in charges), sum(each.cost for each in charges)) == (-1, 0)


def test_a_paused_run_with_an_open_wait_is_no_longer_paused_when_it_is_resumed_with_no_owner():
    steps = [{"id": "q", "ask": "Well?"}, {"id": "pay", "tool": "pay"}]
    core = holding(*steps)
    stored = begin(RunCreated(uid="u"), Plan(steps=steps), "ada") + core.runs["r"].events
    run = OfflineRun("r", stored, 2, {}.__getitem__)
    assert [each.status for each in run.decide(Pause(by="ada"), 1).appends] == ["paused"]
    assert [each.status for each in run.decide(Resume(by="ada"), 2).appends] == ["running"]


def test_a_time_budget_that_is_spent_stays_spent_when_the_clock_is_set_back():
    core = holding({"id": "pay", "tool": "pay"}, budget=Budget(time=5))
    (ticket,) = core.context.attempts
    core.handle("executor", Claim(ticket=ticket), 12)
    core.advance(12, lambda: True)
    core.decide([InboxEntry(1, "r", Resume(by="ada", budget=Budget(time=9)))], 2)
    core.advance(2, lambda: True)
    for ticket in list(core.context.attempts):
        core.handle("executor", Claim(ticket=ticket), 2)
    assert not [message for _, message in core.take_ready().messages if isinstance(message, Grant)]


async def test_a_dismissal_from_before_a_run_was_adopted_does_not_make_the_host_forget_it():
    """The Orchestrator had loaded the run by itself and given it up. If it then died, nobody told the next one."""
    async with planray.Runtime(in_process=True) as runtime:
        await (await runtime.submit([{"id": "a", "output": 1}])).result()
        host = runtime._host
        host.adopt(["r"])
        host._on_dismissed(Dismissed(run="r", error=Failure(code="run_quarantined", message="a fault")))
        assert host.holds("r") and not host.gave_up("r")
        while host.holds("r"):  # The Orchestrator finds that there is no such run.
            await asyncio.sleep(0.01)


async def test_a_fork_does_not_repeat_a_timed_out_write_that_its_parent_is_still_making():
    paid, gate = [], threading.Event()

    @planray.tool(timeout=0.05)
    def pay():
        paid.append("begun")
        gate.wait(60)

    @pay.reconcile
    def find():
        return planray.NOT_APPLIED

    async with planray.Runtime([pay], in_process=True) as runtime:
        parent = await runtime.submit([{"id": "pay", "tool": "pay"}])
        while "attempt_ended" not in [event.type async for event in parent.events(follow=False)]:
            await asyncio.sleep(0.01)
        fork = await runtime.resume((await parent.fork()).id)
        while not (waiting := (await fork.status()).waiting) and len(paid) < 2:
            await asyncio.sleep(0.01)
        gate.set()
    assert len(paid) == 1 and "may still be running" in waiting[0].message


def test_no_time_bound_holds_for_a_write_that_a_fork_has_from_its_parent():
    """The bound rests on the executor's owner having lost the run, and the parent's owner has lost nothing."""
    step = {"id": "pay", "tool": "pay"}
    parent = holding(step, reconciles=True)
    (ticket,) = parent.context.attempts
    parent.handle("e.there", Claim(ticket=ticket), 0)
    parent.handle("e.there", Finished(ticket=ticket, outcome="timeout", started=0, ended=1, over=False), 1)
    stored = begin(RunCreated(uid="u"), Plan(steps=[step]), "ada") + parent.runs["r"].events
    fork = OfflineRun("f", stored, 0, {}.__getitem__)
    fork.fork(at=None, uid="v", by="ada", now=2)

    core = holding({"id": "other", "output": 1}, reconciles=True)
    core.context.unproven = {"e.there": "assumed_stopped"}
    core.handle(HOST, Adopt(runs=["f"]), 2)
    core.load({"f": Adopted(1, stored + fork.events)}, 2)
    core.decide([InboxEntry(1, "f", Resume(by="ada"))], 2)
    core.advance(2, lambda: True)
    (asking,) = (ticket for ticket, sent in core.context.attempts.items() if sent.attempt.kind == "reconcile")
    core.handle("e", Finished(ticket=asking, outcome="not_applied", started=2, ended=3), 3)
    core.advance(3, lambda: True)
    assert [wait.kind for wait in report(core.runs["f"].state).waiting] == ["outcome_unknown"]


def test_a_write_ends_although_the_core_raised_on_hearing_of_its_executors_death():
    step = {"id": "pay", "tool": "pay"}
    core = holding(step)
    (ticket,) = core.context.attempts
    core.handle("e", Claim(ticket=ticket), 0)
    stored = begin(RunCreated(uid="u"), Plan(steps=[step]), "ada") + core.runs["r"].events
    core.take_ready()
    with patch.object(core, "_on_fault"), patch.object(ActiveRun, "emit", side_effect=KeyError):
        core.handle("scheduler", Lost(ticket=ticket, executor="e"), 1)
    core.take_ready()
    core.handle(HOST, Adopt(runs=["r"]), 2)
    core.load({"r": Adopted(2, stored)}, 2)
    core.advance(2, lambda: True)
    assert [wait.kind for wait in report(core.runs["r"].state).waiting] == ["outcome_unknown"]


def test_a_replan_that_waited_for_a_doubt_in_a_sub_plan_begins_when_that_is_settled():
    def hear(kind, *outcome, **fields):
        (ticket,) = (ticket for ticket, sent in core.context.attempts.items() if sent.attempt.kind == kind)
        core.handle("e", Claim(ticket=ticket), 0)
        core.handle("e", Finished(ticket, *outcome, started=0, ended=0, **fields), 0)
        core.advance(0, lambda: True)

    def decide(decision):
        core.decide([InboxEntry(len(run.answers), "r", decision)], 0)
        core.advance(0, lambda: True)

    fails = {"id": "bad", "for_each": [1], "output": 1, "requires": "q == 'yes'", "on_failure": "replan"}
    core = holding(
        {"id": "both", "steps": [{"id": "q", "ask": "Well?"}, fails, {"id": "sub", "goal": "pay"}]},
        settings=Settings(models={"planner": "openai-chat:scripted"}),
    )
    run = core.runs["r"]
    hear("plan", "returned", output={"kind": "plan", "body": {"steps": [{"id": "pay", "tool": "pay"}]}})
    hear("call", "raised")
    decide(Answer(by="ada", wait="w1", value="no"))
    assert run.state.scope.replan_reasons and not run.state.scope.planning
    decide(Resolve(by="ada", wait="w2", applied=True))
    assert run.state.scope.planning


def test_an_ended_run_is_not_kept_for_unloading_when_the_clock_is_set_back():
    core = holding({"id": "q", "ask": "Well?"})
    core.take_ready()
    assert core.unloading.next_at < math.inf
    core.decide([InboxEntry(1, "r", Answer(by="ada", wait="w1", value="yes"))], -3600)
    core.advance(-3600, lambda: True)
    core.take_ready()
    assert core.unloading.next_at == math.inf


def test_a_save_at_which_the_core_raises_is_answered():
    core = holding({"id": "pay", "tool": "pay"})
    (ticket,) = core.context.attempts
    core.handle("e", Claim(ticket=ticket), 0)
    core.take_ready()
    with patch.object(core, "_on_fault"), patch.object(ActiveRun, "emit", side_effect=KeyError):
        core.handle("e", Save(ticket, 1, 0, "half", {}), 1)
    assert ("e", Saved(ticket=ticket, number=1, stored=False)) in core.take_ready().messages


def test_a_claim_at_which_the_core_raises_gives_up_its_slot():
    core = holding({"id": "pay", "tool": "pay"})
    (ticket,) = core.context.attempts
    with patch.object(core, "_on_fault"), patch.object(claim, "may_be_forgotten", side_effect=KeyError):
        core.handle("e", Claim(ticket=ticket), 0)
    assert ("scheduler", Release(ticket=ticket)) in core.take_ready().messages and not core.strays.attempts


def test_a_tool_is_paused_although_the_run_that_was_told_to_wait_is_given_up():
    core = holding({"id": "pay", "tool": "pay"})
    (ticket,) = core.context.attempts
    core.handle("e", Claim(ticket=ticket), 0)
    core.take_ready()
    busy = Failure(code="transient", message="busy")
    core.handle("e", Finished(ticket, "transient", started=0, ended=1, error=busy, retry_after=20), 1)
    instead = core.give_up(core.take_ready(), ["r"], Failure(code="fenced", message="it was taken"))
    assert [type(message) for to, message in instead.messages if to == "scheduler"] == [Throttle, Release]


async def test_nothing_is_kept_of_what_an_executor_streamed_once_it_has_gone():
    """It never says that its attempts have ended, and their run may have been dismissed already."""
    async with planray.Runtime(in_process=True) as runtime:
        await runtime.scale("default", 1)
        host = runtime._host
        listeners, executor = host.deployment.listeners, host._mailbox.roster.address("executor")
        listeners.publish(Streamed("r", "a", executor, 1, b"half"))
        await runtime.scale("default", 0)
        while executor in host._mailbox.roster.executors():
            await asyncio.sleep(0.01)
        assert listeners.so_far("r") == []

        late = ReliableLinks("another that has gone")
        late.roster = host._mailbox.roster
        late.send(HOST, Streamed("r", "a", late.address, 2, b"half"))
        host._mailbox.accept(*late.take_envelopes())
        await (await runtime.submit([{"id": "a", "output": 1}])).result()
        assert listeners.so_far("r") == []


async def test_progress_is_forgotten_when_a_new_generation_may_have_lost_the_news_of_its_end():
    async with planray.Runtime(in_process=True) as runtime:
        await (await runtime.submit([{"id": "a", "output": 1}])).result()
        host = runtime._host
        actors = {member.role: member.address for member in host._mailbox.roster.members}
        (listeners := host.deployment.listeners).publish(Streamed("r", "a", actors["executor"], 1, b"half"))
        assert listeners.so_far("r")
        await host.kill(actors["scheduler"])
        await (await runtime.submit([{"id": "a", "output": 1}])).result()
        assert listeners.so_far("r") == []


async def test_a_run_that_was_reloaded_then_lost_and_taken_back_goes_on(tmp_path, monkeypatch):
    """The host does not hear of a reload, so it took the end of the stale copy for the end of the new adoption."""
    monkeypatch.setattr(unloading, "LINGER", 0)
    desk = probes.Desk(tmp_path)
    async with planray.Runtime(tools=probes.TOOLS, in_process=True) as runtime:
        plan = [{"id": "go", "wait_for": "go"}, probes.step("a", "hold", depends_on="go")]
        run, runs = await runtime.submit(plan, inputs=desk.inputs, id="r"), runtime._control.runs
        await probes.eventually(lambda: not runs.host.holds("r"))
        await run.signal("go")
        await desk.sees("a")
        await runs.journal.leases.release(runs.owner, ["r"])
        await runtime.resume("r")
        desk.open("a")
        assert (await asyncio.wait_for(run.result(), 60)).status == "succeeded"


def test_a_reloaded_run_is_adopted_again_when_the_end_of_its_stale_copy_is_refused():
    core = holding({"id": "pay", "tool": "pay"}, effect="read")
    (ticket,) = core.context.attempts
    core.take_ready()
    core.unloading.reloaded["r"] = False
    core.handle(HOST, Adopt(runs=["r"], number=2), 1)
    core.handle("e", Finished(ticket=ticket, outcome="returned", started=0, ended=1), 1)
    core.advance(1, lambda: True)
    ready = core.take_ready()
    assert not core.runs
    instead = core.give_up(ready, ["r"], Failure(code="fenced", message="it was taken"))
    assert [message.again for _, message in instead.messages if isinstance(message, Dismissed)] == [True]
