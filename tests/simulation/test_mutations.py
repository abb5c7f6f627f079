"""Each test breaks one mechanism in the shipped code, and requires the simulator to notice."""

import pytest

from planray.actors.execution.worker import AttemptWorker
from planray.actors.executor import Executor
from planray.control import owner
from planray.control.schedules import Ticker
from planray.runtime import clock
from planray.runtime.engine import run_lifecycle
from planray.runtime.engine.calls import advance, attempts, claim, doubt, news
from planray.runtime.engine.orchestrator import OrchestratorCore
from planray.runtime.engine.steps import waiting
from planray.runtime.engine.unloading import Unloading
from planray.runtime.journal.sqlite import connection
from planray.runtime.scheduling.pace import Pace
from planray.runtime.state import retry, taint
from planray.runtime.state.budget import BudgetAccount
from simulation import broken, schedules
from simulation.seeds import first_to_break
from support.mutation import mutate, send_grants_before_their_commit

pytestmark = pytest.mark.slow


def test_a_write_without_a_claim(monkeypatch):
    dispatch = advance.dispatch
    monkeypatch.setattr(advance, "dispatch", lambda *args, **fields: dispatch(*args, **fields | {"claim": False}))
    told = first_to_break(f"{broken.ONCE}.*writes with no claim on disk")
    assert told.startswith("seed ") and "--start" in told


def test_a_grant_sent_before_its_commit(monkeypatch):
    send_grants_before_their_commit(monkeypatch)
    assert first_to_break(f"{broken.ONCE}.*writes with no claim on disk")


def test_a_journal_that_ignores_the_epoch(monkeypatch):
    unfenced = [script.replace("AND epoch = NEW.epoch", "") for script in connection._migrations("journal")]
    monkeypatch.setattr(connection, "_migrations", lambda name: unfenced)
    assert first_to_break(f"{broken.ONCE}.*former owner", {"takeover": 0.3})


def test_a_renamed_write_that_is_not_matched(monkeypatch):
    monkeypatch.setattr(claim, "restated_write", lambda writes, node: None)
    assert first_to_break(f"{broken.ONCE}.*repeats a write", {"meddling": 0.5})


def test_a_report_of_death_that_is_taken_for_proof(monkeypatch):
    mutate(monkeypatch, doubt._ground, '"time_bound" if writers == {"assumed_stopped"} else None', '"proof"')
    assert first_to_break(broken.ONCE, {"false report of death": 0.5, "slow call": 0.7})


def test_a_rate_that_is_kept_at_dispatch(monkeypatch):
    mutate(monkeypatch, Pace.dispatched, "self._taken.add(ticket)", "pass")
    assert first_to_break(broken.RATES_HOLD, {"slow envelope": 0.2})


def test_an_executor_that_does_not_say_what_it_holds(monkeypatch):
    mutate(monkeypatch, AttemptWorker._resend_state, "Holding(attempts=attempts)", "Holding(attempts=[])")
    assert first_to_break(broken.NO_NEEDLESS_DOUBT, {"crash": 0.1})


def test_a_step_that_does_not_take_the_marks_of_its_inputs(monkeypatch):
    mutate(monkeypatch, taint.mark_start, "node.input_taint = merge(*marks)", "node.input_taint = ()")
    assert first_to_break(broken.MARKED, {})


def test_a_cost_budget_that_is_not_looked_at(monkeypatch):
    mutate(monkeypatch, BudgetAccount.shortfall, "if amount else None", "if amount and meter != 'cost' else None")
    mutate(
        monkeypatch, BudgetAccount.capped, "left.get(meter, inf)", "inf if meter == 'cost' else left.get(meter, inf)"
    )
    assert first_to_break(broken.COST_HOLDS, {})


def test_a_time_budget_that_is_not_looked_at(monkeypatch):
    mutate(monkeypatch, run_lifecycle.check_time_budget, "limit is None or", "True or")
    assert first_to_break(broken.TIME_HOLDS, {"slow call": 0.5})


def test_an_ended_run_that_stays_in_memory(monkeypatch):
    kept = "self.ended = self.runs.pop(run.state.id)"
    mutate(monkeypatch, OrchestratorCore._forget, "del self.runs[run.state.id]", kept)
    assert first_to_break(f"{broken.MEMORY_RETURNED}.*OrchestratorCore > ActiveRun", {})


def test_a_fault_that_is_not_kept_in_its_run(monkeypatch):
    mutate(monkeypatch, OrchestratorCore._contained, "except Exception", "except KeyError")
    assert first_to_break(broken.CONTAINED, {"exception in the core": 0.02})


def test_a_timer_that_fires_early(monkeypatch):
    mutate(monkeypatch, waiting.advance_sleep, "node.until", "node.until - 0.3")
    assert first_to_break(f"{broken.TIMER}.*fires early", {})


def test_an_unloaded_run_that_is_never_woken(monkeypatch):
    mutate(monkeypatch, Unloading.note_unloaded, "min(self.wake_at, run.stored_wake)", "self.wake_at")
    assert first_to_break(f"{broken.EVERY_RUN_ENDS}.*it is ", {})


def test_a_repeated_signal_that_is_stored_again(monkeypatch):
    mutate(monkeypatch, waiting.receive_signal, "signal.id in state.signal_ids", "False")
    assert first_to_break(f"{broken.SIGNAL}.*stored twice", {})


def test_a_cache_that_tenants_share(monkeypatch):
    mutate(monkeypatch, Executor._cache_slot, "attempt.caller, ", "")
    assert first_to_break(f"{broken.CACHE}.*never asked for", {})


def test_a_firing_that_leaves_the_queue_before_its_run_is_stored(monkeypatch):
    taken = "time, *schedule.queued = schedule.queued"
    mutate(monkeypatch, Ticker._fire, taken, f"{taken}; await self._journal.schedules.put(stored, revision)")
    monkeypatch.setattr(schedules, "SHARE", 1)
    assert first_to_break(f"{broken.FIRING}.*is lost", {})


def test_a_firing_that_is_named_by_the_clock(monkeypatch):
    mutate(monkeypatch, Ticker._fire, '{nominal(time)}"\n', '{clock.now()}"\n')
    monkeypatch.setattr(schedules, "SHARE", 1)
    assert first_to_break(f"{broken.FIRING}.*same firing", {"failed write": 0.3})


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("queue_due(schedule, clock.now(), busy)", "queue_due(schedule, clock.now() + 3, busy)", "fires early"),
        ("may_start(schedule, busy)", "may_start(schedule, False)", "overlaps"),
        ("if schedule.next != before:", "if schedule.next != before and not schedule.queued.clear():", "passed over"),
    ],
)
def test_a_ticker_that_fires_at_the_wrong_time(monkeypatch, old, new, told):
    mutate(monkeypatch, Ticker._fire, old, new)
    monkeypatch.setattr(schedules, "SHARE", 1)
    assert first_to_break(f"{broken.FIRING}.*{told}", {"slow call": 0.5})


def test_a_save_that_is_acknowledged_and_not_stored(monkeypatch):
    mutate(monkeypatch, news._on_save, "if current:", "if False:")
    assert first_to_break(f"{broken.SAVED}.*is not stored", {})


def test_an_attempt_that_is_not_given_what_was_saved(monkeypatch):
    mutate(monkeypatch, attempts.dispatch, "saved=call.saved", "saved=None")
    assert first_to_break(f"{broken.SAVED}.*the journal has", {"failed call": 0.6})


def test_a_retry_that_forgets_its_parents_writes(monkeypatch):
    monkeypatch.setattr(claim, "restated_write", lambda writes, node: None)
    monkeypatch.setattr(retry, "_falls_short", lambda node: True)
    assert first_to_break(f"{broken.ONCE}.*retry1.*repeats a write", {})


def test_a_second_retry_of_the_same_run(monkeypatch):
    monkeypatch.setattr(owner, "retry_id", lambda run: f"{run}.{clock.token(4)}")
    assert first_to_break(broken.ONE_RETRY, {})
