"""The part of the fold that follows one call: its attempts, its effect and what people said about it."""

from collections.abc import Callable
from typing import Any

from planray.contracts import events as ev
from planray.contracts.results import Failure
from planray.contracts.usage import Usage
from planray.contracts.values import preview
from planray.runtime.state import taint
from planray.runtime.state.budget import NOTHING, ONE_TOOL_CALL
from planray.runtime.state.node import EDITED, CallState, Node, ReplanReason
from planray.runtime.state.run_state import RunState


def _call(state: RunState, event: ev.StepEvent) -> tuple[Node, CallState]:
    node = state.nodes[event.step]
    assert node.call
    return node, node.call


def _reserved(started: ev.AttemptStarted) -> Usage:
    return started.reserved or (ONE_TOOL_CALL if started.kind == "call" else NOTHING)


def _attempt_started(state: RunState, event: ev.AttemptStarted) -> None:
    node, call = _call(state, event)
    call.current_attempt = event
    state.account.charge(_reserved(event))
    state.account.reservations += event.reserved is not None
    if event.kind == "reconcile":
        call.reconcile_attempts = event.attempt
        return
    call.attempts, call.effect_class, call.earlier_effect = event.attempt, event.effect, call.effect
    call.unconfirmed_attempt, call.unedited = None, None
    if call.approved == EDITED:
        call.approved = event.call
    if event.untrusted:
        node.output_taint = taint.merge(node.output_taint, (node.name,))
        state.untrusted = taint.merge(state.untrusted, node.output_taint)
    if event.effect != "read":
        assert event.call
        if call.fingerprint != event.call:
            call.fingerprint = event.call
            state.writes.setdefault(event.call, []).append(node)
        call.inconclusive, call.reconcile_at = 0, 0
        state.unresolved[node] = None
        state.carried.clear()


def _attempt_ended(state: RunState, event: ev.AttemptEnded) -> None:
    node, call = _call(state, event)
    started = call.current_attempt
    late = event.late
    if not late:
        assert started
        call.current_attempt = None
        state.account.reservations -= started.reserved is not None
        if event.usage is not None:
            state.account.charge(_reserved(started), -1)
            state.account.charge(event.usage)
    if event.outcome == "returned" and not event.error:
        node.output, call.answered = event.output, True
    if not late and started and started.kind == "reconcile":
        if event.counted:
            call.inconclusive += 1
            call.reconcile_at = event.retry_at
    else:
        call.unconfirmed_attempt = None if event.over else call.unconfirmed_attempt if late else started
        call.ended = event.ended
        if not late:
            call.losses += event.outcome == "lost"
            call.failures += event.counted
            call.retry_at = event.retry_at or 0
            call.exhausted = event.counted and event.retry_at is None
            call.error, call.raised = event.error, event.outcome == "raised"
    if event.outcome == "unstorable":
        call.error, call.exhausted = event.error, True
    if event.pause_until:
        state.throttles[call.tool] = max(event.pause_until, state.throttles.get(call.tool, 0))
    if call.effect_class != "read":
        _settle(state, node, call)
    for note in event.notes:
        owner, scope = node.owner()
        if note.refutes and node.on_failure() == "replan" and not scope.gave_up and not node.retired:
            scope.replan_reasons.append(
                ReplanReason("assumption_refuted", f"{node.name} refutes {note.refutes!r}: {note.text}")
            )
            state.touch(owner)


def _effect_changed(state: RunState, event: ev.EffectChanged) -> None:
    node, call = _call(state, event)
    call.effect = event.effect
    if event.effect != "applied":
        state.applied.pop(node, None)
    elif node.role != "undo" and node.origin.uid == state.uid:
        state.applied[node] = None
    _settle(state, node, call)


def _settle(state: RunState, node: Node, call: CallState) -> None:
    if call.writing or call.effect == "unknown":
        state.unresolved[node] = None
        return
    state.unresolved.pop(node, None)
    state.due.extend(call.followers)
    owner, scope = node.owner()
    if scope.replan_reasons:
        state.touch(owner)
    if not state.unresolved and not state.root.open_children:
        state.touch(state.root)


def _call_denied(state: RunState, event: ev.CallDenied) -> None:
    node, call = _call(state, event)
    _deny(state, call, event.call, call.args, event.reason)
    state.touch(node)


def _deny(state: RunState, call: CallState, fingerprint: str, args: Any, reason: str) -> None:
    state.denials.setdefault(fingerprint, f"{call.tool} with {preview(args, 200)}: {reason}")
    state.denied_tools.add(call.tool)
    call.error, call.exhausted = Failure(code="denied", message=f"{call.tool} was denied: {reason}"), True


def _call_matched(state: RunState, event: ev.CallMatched) -> None:
    node, call = _call(state, event)
    if call.matched and call.matched.call:
        call.matched.call.followers = tuple(other for other in call.matched.call.followers if other is not node)
    call.matched = None if event.earlier is None else state.nodes[event.earlier]
    if call.matched and call.matched.call:
        call.matched.call.followers += (node,)
    state.touch(node)


def _edit_refused(state: RunState, event: ev.EditRefused) -> None:
    _, call = _call(state, event)
    assert call.unedited is not None
    call.args, call.unedited, call.approved, call.error = call.unedited, None, None, event.error


def close_call_wait(state: RunState, node: Node, opened: ev.WaitOpened, event: ev.WaitClosed) -> None:
    call = node.call
    assert call
    if event.verdict == "approved" and event.value:
        call.unedited, call.args, call.approved = call.args, call.args | event.value, EDITED
    elif event.verdict == "approved":
        call.approved = opened.call
    elif event.verdict == "denied":
        assert opened.call
        _deny(
            state, call, opened.call, opened.wait.args, f"{event.by} said no" + (event.reason and f": {event.reason}")
        )
    elif event.verdict == "expired":
        message = f"nobody approved {call.tool} in time"
        call.error, call.exhausted = Failure(code="approval_expired", message=message), True
    elif event.verdict == "applied":
        node.output, call.answered = event.value, True


def reset_call(node: Node) -> None:
    """Give a failed call, which had no effect, its attempts again."""
    node.fallback = None
    if call := node.call:
        call.failures, call.retry_at, call.error, call.exhausted, call.answered = 0, 0, None, False, False


CALL_FOLDS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.AttemptStarted: _attempt_started,
    ev.AttemptEnded: _attempt_ended,
    ev.EffectChanged: _effect_changed,
    ev.CallDenied: _call_denied,
    ev.CallMatched: _call_matched,
    ev.EditRefused: _edit_refused,
}
