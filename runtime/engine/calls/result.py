"""What the end of an attempt means: for the effect, for the retry ladder and for the budget."""

from typing import Any

from planray.contracts.events import AttemptEnded, AttemptStarted, EditRefused, EffectChanged, Outcome
from planray.contracts.plan import Retry
from planray.contracts.protocol import Finished, Throttle
from planray.contracts.results import Effect, Failure
from planray.contracts.usage import Usage
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls.attempts import land, record_start
from planray.runtime.engine.steps.ending import postcondition
from planray.runtime.state.budget import NOTHING
from planray.runtime.state.node import PLANNED_ROLES, CallState, Node

MAX_BACKOFF = 300.0
MAX_INQUIRIES = 3

EFFECTS: dict[Outcome, Effect | None] = {
    "returned": "applied",
    "unstorable": "applied",
    "not_applied": "none",
    "raised": "unknown",
    "timeout": "unknown",
    "lost": "unknown",
    "interrupted": "unknown",
    # The word that this attempt did nothing leaves the effect as the attempts before it did.
    "refused": None,
    "transient": None,
    "aborted": None,
}


def on_finished(flight: InFlightAttempt, executor: str, result: Finished) -> None:
    run, node, call = flight.run, flight.node, flight.node.call
    assert call
    run.state.blobs.unsaved.update(result.blobs)
    land(flight)
    if flight.ended:
        _end_late(flight, call, result)
    elif not flight.started and result.outcome == "aborted":
        pass
    elif not flight.started and call.unedited is not None and result.outcome == "refused" and result.error:
        run.emit(EditRefused, step=node.key, error=result.error)
    else:
        if not flight.started:
            record_start(flight, executor, result.started)
        end(run, node, result, alone=flight.attempt.alone, unclaimed=flight.attempt.claim and not _claimed(call))
        flight.ended = True
    if (
        not result.over
        and call.unconfirmed_attempt
        and call.unconfirmed_attempt.ticket == result.ticket
        and call.effect_class != "read"
    ):
        run.overdue[node] = run.context.in_flight[result.ticket] = flight


def _claimed(call: CallState) -> bool:
    return call.current_attempt is not None and call.current_attempt.claimed


def on_lost(flight: InFlightAttempt, executor: str) -> None:
    run, attempt, call = flight.run, flight.attempt, flight.node.call
    assert call
    wrote = call.writing or flight.ended
    error = Failure(code="executor_died", message="its executor died")
    on_finished(
        flight, executor, Finished(ticket=attempt.ticket, outcome="lost", started=run.now, ended=run.now, error=error)
    )
    if wrote:
        run.context.in_flight[attempt.ticket] = flight
        run.lost.append(attempt.ticket)


def interrupt(run: ActiveRun, node: Node, started: AttemptStarted, *, over: bool) -> None:
    """End an attempt that no living executor knows of."""
    call = node.call
    assert call
    error = Failure(code="interrupted", message="the process that ran it died")
    result = Finished(ticket=started.ticket, outcome="interrupted", started=0, ended=run.now, over=over, error=error)
    if call.current_attempt:
        end(run, node, result)
    elif over:
        run.emit(AttemptEnded, step=node.key, attempt=started.attempt, outcome="interrupted", ended=run.now, late=True)


def end(run: ActiveRun, node: Node, result: Finished, *, alone: bool = False, unclaimed: bool = False) -> None:
    call = node.call
    assert call and call.current_attempt
    started, outcome = call.current_attempt, result.outcome
    fields = _given(result)
    if started.kind == "reconcile":
        fields |= _next_inquiry(run, node, call, outcome)
    elif outcome != "returned":
        fields |= _next_attempt(run, node, call, outcome, alone)
    elif started.effect == "read" and node.step.retry and (error := _unmet(run, node, call, result.output)):
        fields |= _next_attempt(run, node, call, outcome, alone) | {"error": error}

    if unclaimed or (outcome == "aborted" and started.effect != "read"):
        fields["usage"] = NOTHING
    elif started.reserved and call.tool and (result.usage or outcome in ("refused", "transient")):
        fields["usage"] = (result.usage or Usage()).model_copy(update={"model_calls": 1})
    if result.retry_after:
        fields["pause_until"] = run.now + result.retry_after
        run.send(Throttle(tool=call.tool, until=fields["pause_until"]))
    run.emit(AttemptEnded, step=node.key, attempt=started.attempt, **fields)

    if started.kind == "reconcile":
        if outcome in ("returned", "unstorable", "not_applied") and call.effect == "unknown":
            _set_effect(run, node, call, EFFECTS[outcome])
    elif started.effect != "read":
        _set_effect(run, node, call, EFFECTS[outcome])
    if run.starved:
        run.wake(run.starved)


def _end_late(flight: InFlightAttempt, call: CallState, result: Finished) -> None:
    run, node = flight.run, flight.node
    news = call.unconfirmed_attempt or result.outcome in ("returned", "unstorable")
    if not result.over or not news or call.answered or call.attempts != flight.attempt.number or call.writing:
        return
    run.emit(AttemptEnded, step=node.key, attempt=call.attempts, late=True, **_given(result))
    effect = EFFECTS[result.outcome]
    if effect == "applied":
        _set_effect(run, node, call, effect)
    elif effect is None and call.effect == "unknown":
        _set_effect(run, node, call, call.earlier_effect)


def _given(result: Finished) -> dict[str, Any]:
    fields = {"outcome": result.outcome, "ended": result.ended}
    for name in ("output", "error", "notes", "input_tokens"):
        if (value := getattr(result, name)) or (name == "output" and value is not None):
            fields[name] = value
    return fields if result.over else fields | {"over": False}


def _set_effect(run: ActiveRun, node: Node, call: CallState, effect: Effect | None) -> None:
    if effect and effect != call.effect:
        run.emit(EffectChanged, step=node.key, effect=effect)


def _unmet(run: ActiveRun, node: Node, call: CallState, output: Any) -> Failure | None:
    return postcondition(run, node, output) if call.kind == "call" else None


def _retry(run: ActiveRun, node: Node) -> Retry:
    own = node.step.retry if node.role in (*PLANNED_ROLES, "turn") else None
    default = run.context.settings.retry
    return default.model_copy(update=own.model_dump(exclude_unset=True)) if own else default


def _backoff(run: ActiveRun, retry: Retry, failures: int) -> float:
    ceiling = min(retry.backoff * 2.0 ** min(failures, 30), max(MAX_BACKOFF, retry.backoff))
    return run.now + ceiling * run.context.random.uniform(0.75, 1.25)


def _next_attempt(run: ActiveRun, node: Node, call: CallState, outcome: Outcome, alone: bool) -> dict[str, Any]:
    # A lost attempt is its own fault only if nothing else was running on the executor that died.
    if outcome in ("aborted", "interrupted") or (outcome == "lost" and not alone):
        return {}
    retry = _retry(run, node)
    final = outcome in ("refused", "unstorable") or (call.kind == "plan" and outcome == "raised")
    if final or call.failures + 1 >= retry.attempts:
        return {"counted": True}
    return {"counted": True, "retry_at": _backoff(run, retry, call.failures)}


def _next_inquiry(run: ActiveRun, node: Node, call: CallState, outcome: Outcome) -> dict[str, Any]:
    if outcome in ("returned", "unstorable", "not_applied", "aborted", "interrupted"):
        return {}
    if outcome == "refused" or call.inconclusive + 1 >= MAX_INQUIRIES:
        return {"counted": True}
    return {"counted": True, "retry_at": _backoff(run, _retry(run, node), call.inconclusive)}
