"""What the end of an attempt means: for the effect, for retries and for the budget."""

from typing import Any, Required, TypedDict

from planray.contracts.decisions import LateResult
from planray.contracts.events import AttemptEnded, AttemptStarted, EditRefused, Ground, Outcome
from planray.contracts.plan import Retry
from planray.contracts.planning import Note
from planray.contracts.protocol import Finished, Lost
from planray.contracts.results import Effect, Failure
from planray.contracts.usage import Usage
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls.attempts import leave_flight, record_start
from planray.runtime.engine.calls.doubt import set_effect
from planray.runtime.engine.calls.patience import is_waited_out, next_try
from planray.runtime.engine.calls.pauses import pause
from planray.runtime.engine.calls.spending import charge_end
from planray.runtime.engine.steps.ending import postcondition
from planray.runtime.state.budget import NOTHING
from planray.runtime.state.node import PLANNED_ROLES, Node

MAX_BACKOFF = 300.0
MAX_INCONCLUSIVE = 3
"""How often `reconcile` may fail to say before a person is asked."""

EFFECTS: dict[Outcome, Effect | None] = {
    "returned": "applied",
    "unstorable": "applied",
    "not_applied": "none",
    "raised": "unknown",
    "timeout": "unknown",
    "lost": "unknown",
    "interrupted": "unknown",
    # This attempt did nothing, so the effect stays as earlier attempts left it, which may be `unknown`.
    "refused": None,
    "transient": None,
    "aborted": None,
    "asked": None,
}
"""What each outcome of a write says about its effect."""


class _EndFields(TypedDict, total=False):
    """The fields of an `AttemptEnded`. Those that do not apply are left out, and so are not stored."""

    outcome: Required[Outcome]
    ended: Required[float]
    over: bool
    output: Any
    error: Failure
    traceback: str
    usage: Usage
    input_tokens: int
    notes: list[Note]
    counted: bool
    retry_at: float
    pause_until: float


def on_finished(sent: InFlightAttempt, executor: str, result: Finished) -> None:
    """An executor says how the attempt ended. If the function has not stopped, it will say so again when it has."""
    if sent.phase == "lost" and not result.over:
        return  # The executor was wrongly taken for dead, and says only that the write is still running.
    if sent.run.suspicions and result.outcome != "aborted" and sent.attempt.kind != "reconcile":
        sent.run.suspicions.pop(sent.node, None)
    _record(sent, executor, result)
    call = sent.node.own_call
    running = None if result.over else call.unconfirmed_attempt
    overdue = running and running.ticket == result.ticket and call.effect.declared != "read" and sent.phase != "lost"
    leave_flight(sent, "overdue" if overdue else "ended")


def on_lost(sent: InFlightAttempt, news: Lost) -> None:
    """The attempt's executor died, or is taken for dead. Without proof of that, its write is not over."""
    now, error = sent.run.now, Failure(code="executor_died", message="its executor died")
    may_have_written = sent.node.own_call.writing or sent.phase == "overdue"
    over = not (may_have_written and news.executor in sent.run.context.unproven)
    if not over:
        error = Failure(code="executor_died", message="contact with its executor was lost")
    lost = Finished(ticket=sent.attempt.ticket, outcome="lost", started=now, ended=now, over=over, error=error)
    if news.suspicion and sent.attempt.kind != "reconcile":
        sent.run.suspicions[sent.node] = news.suspicion
    _record(sent, news.executor, lost, blamed=news.suspicion is not None and news.suspicion.blamed)
    leave_flight(sent, "lost" if may_have_written else "ended")


def _record(sent: InFlightAttempt, executor: str, result: Finished, *, blamed: bool = False) -> None:
    run, node, call = sent.run, sent.node, sent.node.own_call
    run.values.unsaved.update(result.blobs)
    if sent.phase in ("overdue", "lost"):
        _end_late(run, node, sent.attempt.number, result)
    elif sent.started:
        _end(run, node, result, blamed=blamed, ground=sent.ground)
    elif result.outcome == "refused" and result.error and call.approval.unedited_args is not None:
        run.emit(EditRefused, step=node.key, error=result.error)
    elif result.outcome != "aborted":
        # It was a read that needed no claim, or it ended before it could claim: its arguments did not convert, or its
        # executor died. It is recorded as an attempt with no effect.
        record_start(sent, executor, result.started)
        _end(run, node, result, blamed=blamed, never_called=sent.attempt.claim, ground=sent.ground)


def interrupt(run: ActiveRun, node: Node, started: AttemptStarted, *, over: bool) -> None:
    """End an attempt that no executor of this runtime holds. `over` says whether its function is known to be dead."""
    error = Failure(code="interrupted", message=f"the process that ran it {'died' if over else 'was lost'}")
    result = Finished(ticket=started.ticket, outcome="interrupted", started=0, ended=run.now, over=over, error=error)
    if node.own_call.current_attempt:
        _end(run, node, result)
    elif over:
        run.emit(AttemptEnded, step=node.key, attempt=started.attempt, outcome="interrupted", ended=run.now, late=True)


def _end(
    run: ActiveRun,
    node: Node,
    result: Finished,
    *,
    blamed: bool = False,
    never_called: bool = False,
    ground: Ground | None = None,
) -> None:
    call, outcome = node.own_call, result.outcome
    started = call.current_attempt
    assert started
    fields = _reported(result)
    # A read can safely be made again, so with `retry`, a result that fails `ensures` is only a failed attempt.
    rereads = node.step.retry and started.effect == "read" and call.kind == "call"
    waited_out = is_waited_out(run, node, result)
    if started.kind == "reconcile":
        _plan_next_reconcile(run, node, fields)
    elif waited_out:
        if moment := next_try(run, node, result):
            fields["retry_at"] = moment
        else:
            fields["counted"] = True
    elif outcome != "returned":
        _plan_next_attempt(run, node, fields, blamed)
    elif (rereads or started.cached) and (error := postcondition(run, node, result.output)):
        fields["error"] = error
        if not started.cached:  # A hit uses up no attempt: the tool itself is asked next.
            _plan_next_attempt(run, node, fields, blamed)

    # Without `usage`, all that was reserved at the start stays charged. Patience bounds the tries that it waits out,
    # so they are not charged as model calls: an outage would use up that budget in seconds.
    if never_called or waited_out or (outcome == "aborted" and started.effect != "read"):
        fields["usage"] = NOTHING
    elif started.reserved and call.tool and (result.usage or outcome in ("refused", "transient")):
        fields["usage"] = (result.usage or Usage()).model_copy(update={"model_calls": started.reserved.model_calls})
    if result.retry_after:
        asked = run.now + result.retry_after
        fields["pause_until"] = pause(run, call, asked)
        if "retry_at" in fields:
            fields["retry_at"] = max(fields["retry_at"], asked)
    run.emit(AttemptEnded, step=node.key, attempt=started.attempt, **fields)
    if started.reserved:
        charge_end(run, started, fields.get("usage"))

    effect = EFFECTS[outcome]
    if started.kind == "reconcile":
        if effect == "applied" and call.effect.status == "unknown":
            set_effect(run, node, effect)
        elif effect == "none" and call.effect.status == "unknown" and ground:
            set_effect(run, node, effect, ground)
    elif outcome == "asked" and started.effect != "read" and call.question and call.question["held"]:
        set_effect(run, node, "unknown")
    elif effect and started.effect != "read":
        set_effect(run, node, effect)
    if run.awaiting_budget:
        run.wake(run.awaiting_budget)


def on_late_result(run: ActiveRun, late: LateResult) -> None:
    """A former owner tells how a write ended. It is ignored unless that write's outcome is still unknown."""
    node = run.state.nodes.get(late.step) if late.uid == run.state.uid else None
    if node is None or node not in run.state.unresolved or node in run.overdue:
        return
    call = node.own_call
    started = call.current_attempt if call.writing else call.unconfirmed_attempt
    # The former owner may report a claim that was never stored, and whose number a later attempt has been given.
    is_that_attempt = started is not None and (started.executor, started.ticket) == (late.by, late.ticket)
    if started and is_that_attempt and call.writing and node not in run.in_flight:
        interrupt(run, node, started, over=False)
    if is_that_attempt or late.outcome == "returned":
        run.values.unsaved.update(late.blobs)
        result = Finished(late.ticket, late.outcome, late.ended, late.ended, output=late.output, error=late.error)
        _end_late(run, node, late.attempt, result)
        run.revisit(node)


def _end_late(run: ActiveRun, node: Node, attempt: int, result: Finished) -> None:
    """A write that had timed out, or was taken for lost, has stopped or returned after all."""
    call = node.own_call
    effect = "unknown" if result.outcome == "asked" else EFFECTS[result.outcome]
    says_more = result.over and (call.unconfirmed_attempt or effect == "applied")
    # If the call has its result by now, or a later attempt has begun, this result is ignored.
    superseded = call.answered or call.attempts != attempt or call.effect.status == "compensated"
    if not says_more or superseded or call.writing:
        return
    run.emit(AttemptEnded, step=node.key, attempt=call.attempts, late=True, **_reported(result))
    if effect == "applied":
        set_effect(run, node, effect)
    elif effect is None and call.effect.status == "unknown":
        set_effect(run, node, call.effect.before_attempt)


def _reported(result: Finished) -> _EndFields:
    fields: _EndFields = {"outcome": result.outcome, "ended": result.ended}
    if result.output is not None:
        fields["output"] = result.output
    if result.error:
        fields["error"] = result.error
    if result.traceback:
        fields["traceback"] = result.traceback
    if result.notes:
        fields["notes"] = result.notes
    if result.input_tokens:
        fields["input_tokens"] = result.input_tokens
    if not result.over:
        fields["over"] = False
    return fields


def _plan_next_attempt(run: ActiveRun, node: Node, fields: _EndFields, blamed: bool) -> None:
    """Say in `fields` whether this failure uses up an attempt and, if there is to be another, when."""
    call, outcome = node.own_call, fields["outcome"]
    # When an executor dies, any of its calls may be the cause. Only the one that the Scheduler blames has failed.
    if outcome in ("aborted", "interrupted", "asked") or (outcome == "lost" and not blamed):
        return
    fields["counted"] = True
    retry = _retry(run, node)
    final = outcome in ("refused", "unstorable") or (call.kind == "plan" and outcome == "raised")
    if not final and call.retry.failures + 1 < retry.attempts:
        fields["retry_at"] = _backoff(run, retry, call.retry.failures)


def _plan_next_reconcile(run: ActiveRun, node: Node, fields: _EndFields) -> None:
    """The same for an attempt at `reconcile`."""
    outcome, inconclusive = fields["outcome"], node.own_call.effect.inconclusive
    if outcome in ("returned", "unstorable", "not_applied", "aborted", "interrupted"):
        return
    fields["counted"] = True
    if outcome != "refused" and inconclusive + 1 < MAX_INCONCLUSIVE:
        fields["retry_at"] = _backoff(run, _retry(run, node), inconclusive)


def _retry(run: ActiveRun, node: Node) -> Retry:
    own = node.step.retry if node.role in (*PLANNED_ROLES, "turn") else None
    default = run.context.settings.retry
    return default.model_copy(update=own.model_dump(exclude_unset=True)) if own else default


def _backoff(run: ActiveRun, retry: Retry, failures: int) -> float:
    ceiling = min(retry.backoff * 2.0 ** min(failures, 30), max(MAX_BACKOFF, retry.backoff))
    return run.now + ceiling * run.context.random.uniform(0.75, 1.25)
