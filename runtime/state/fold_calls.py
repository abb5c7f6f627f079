"""The part of the fold that follows one call: its attempts, its effect and what people said about it."""

from collections.abc import Callable
from typing import Any

from planray.contracts import events as ev
from planray.contracts.results import Failure
from planray.contracts.usage import Usage
from planray.contracts.values import preview
from planray.runtime.state import taint
from planray.runtime.state.budget import NOTHING, ONE_TOOL_CALL
from planray.runtime.state.call import EDITED, CallState
from planray.runtime.state.node import Node
from planray.runtime.state.planning import ReplanReason
from planray.runtime.state.run_state import RunState


def _call(state: RunState, event: ev.StepEvent) -> tuple[Node, CallState]:
    node = state.nodes[event.step]
    return node, node.own_call


def _reserved(started: ev.AttemptStarted) -> Usage:
    return started.reserved or (ONE_TOOL_CALL if started.kind == "call" and not started.cached else NOTHING)


def _attempt_started(state: RunState, event: ev.AttemptStarted) -> None:
    node, call = _call(state, event)
    effect, approval = call.effect, call.approval
    call.current_attempt = event
    state.account.charge(_reserved(event))
    state.account.reservations += event.reserved is not None
    if event.kind == "reconcile":
        effect.reconcile_attempts = event.attempt
        return
    if call.unconfirmed_attempt and effect.status == "unknown":
        effect.overtaken += (call.unconfirmed_attempt.executor,)
    call.attempts, call.unconfirmed_attempt = event.attempt, None
    call.cached = event.cached
    effect.before_attempt = effect.status
    if event.claimed:
        effect.declared, effect.fences = event.effect, event.fences
    approval.unedited_args = None
    if approval.approved == EDITED:
        approval.approved = event.call
    if event.untrusted:
        node.output_taint = taint.merge(node.output_taint, (node.name,))
        state.untrusted = taint.merge(state.untrusted, node.output_taint)
    if event.effect != "read":
        assert event.call
        effect.fingerprint = event.call
        _list_write(state, node)
        effect.inconclusive, effect.reconcile_at, effect.not_found = 0, 0, False
        state.unresolved[node] = None
        state.reusable_reads.clear()


def _attempt_ended(state: RunState, event: ev.AttemptEnded) -> None:
    node, call = _call(state, event)
    if event.outcome == "returned" and not event.error:
        node.output, call.answered = event.output, True
    if event.outcome not in ("aborted", "transient"):
        call.reply = None
    if event.outcome == "asked" and not event.late:
        call.question = state.blobs.get(event.output)
    if event.outcome == "returned":
        call.saved = None
    if not event.late:
        _first_end(state, call, event)
    else:
        call.ended_at = event.at
        if event.over:
            call.unconfirmed_attempt = None
    if event.outcome == "unstorable":
        call.retry.error, call.retry.exhausted = event.error, True
    if event.pause_until:
        state.throttles[node] = event.pause_until
    if call.effect.declared != "read":
        _track_write(state, node, call)
    for note in event.notes:
        owner, scope = node.owner()
        if note.refutes and node.on_failure() == "replan" and not scope.gave_up and not node.retired:
            reason = f"{node.name} refutes {note.refutes!r}: {note.text}"
            scope.replan_reasons.append(ReplanReason("assumption_refuted", reason))
            state.affected.append(owner)


def _first_end(state: RunState, call: CallState, event: ev.AttemptEnded) -> None:
    started, call.current_attempt = call.current_attempt, None
    assert started
    state.account.reservations -= started.reserved is not None
    if event.usage is not None:
        state.account.charge(_reserved(started), -1)
        state.account.charge(event.usage)
    if started.kind == "reconcile":
        call.effect.not_found |= event.outcome == "not_applied"
        if event.counted:
            call.effect.inconclusive += 1
            call.effect.reconcile_at = event.retry_at
        return
    call.unconfirmed_attempt, call.ended_at = None if event.over else started, event.at
    retry = call.retry
    retry.failures += event.counted
    if event.retry_at and not event.counted:
        retry.waits, retry.waited = retry.waits + 1, retry.waited + event.retry_at - event.at
    retry.not_before = event.retry_at or 0
    retry.exhausted = event.counted and event.retry_at is None
    retry.error, retry.raised = event.error, event.outcome == "raised"


def _tool_paused(state: RunState, event: ev.ToolPaused) -> None:
    state.pauses_met[event.tool, event.scope] = event.until


def _state_saved(state: RunState, event: ev.StateSaved) -> None:
    _, call = _call(state, event)
    call.saved = event.state


def _effect_changed(state: RunState, event: ev.EffectChanged) -> None:
    # `EFFECT_MOVES` is checked where this event is made, not here: whatever a release has stored must replay.
    node, call = _call(state, event)
    call.effect.status = event.effect
    if event.effect != "unknown":
        call.question = call.reply = None
    _list_write(state, node)
    if event.effect == "none":
        call.effect.overtaken = ()
        # Even if it was a person or a late result that ended the doubt, `reconcile` may have been asked meanwhile.
        call.effect.voided_keys += call.effect.fences or event.ground == "fence"
    if event.effect != "applied":
        state.applied.pop(node, None)
    elif node.role != "undo" and node.origin.uid == state.uid:
        state.applied[node] = None
    _track_write(state, node, call)


def _list_write(state: RunState, node: Node) -> None:
    if fingerprint := node.own_call.effect.fingerprint:
        state.writes.setdefault(fingerprint, []).append(node)


def _track_write(state: RunState, node: Node, call: CallState) -> None:
    """Keep `state.unresolved` true of this write. When it leaves, all that waited for its outcome may go on."""
    if call.writing or call.effect.status == "unknown":
        state.unresolved[node] = None
        return
    state.unresolved.pop(node, None)
    state.affected += call.followers
    owner = node
    while owner is not state.root:
        owner, scope = owner.owner()
        if scope.replan_reasons:
            state.affected.append(owner)
    if not state.unresolved and not state.root.open_children:
        state.affected.append(state.root)


def _call_denied(state: RunState, event: ev.CallDenied) -> None:
    node, call = _call(state, event)
    _deny(state, call, event.call, call.args, event.reason)
    state.affected.append(node)


def _deny(state: RunState, call: CallState, fingerprint: str, args: Any, reason: str) -> None:
    state.denials.setdefault(fingerprint, f"{call.tool} with {preview(args, 200)}: {reason}")
    state.denied_tools.add(call.tool)
    call.retry.error = Failure(code="denied", message=f"{call.tool} was denied: {reason}")
    call.retry.exhausted = True


def _call_matched(state: RunState, event: ev.CallMatched) -> None:
    node, call = _call(state, event)
    if call.matched:
        earlier = call.matched.own_call
        earlier.followers = tuple(other for other in earlier.followers if other is not node)
        _list_write(state, call.matched)
    call.matched = None if event.earlier is None else state.nodes[event.earlier]
    if call.matched:
        call.matched.own_call.followers += (node,)
    state.affected.append(node)


def _edit_refused(state: RunState, event: ev.EditRefused) -> None:
    _, call = _call(state, event)
    approval = call.approval
    assert approval.unedited_args is not None
    call.args, approval.unedited_args, approval.approved = approval.unedited_args, None, None
    call.retry.error = event.error


def close_call_wait(state: RunState, node: Node, opened: ev.WaitOpened, event: ev.WaitClosed) -> None:
    """Record what a person said of an approval, an unknown outcome or a tool's question."""
    call = node.own_call
    if call.question and opened.wait.kind == "question":
        said = {"answered": event.verdict == "answered", "value": event.value}
        call.reply = said | {"state": call.question["state"], "held": call.question["held"]}
        call.question = None
    elif event.verdict == "approved" and event.value:
        if call.approval.planned_args is None:
            call.approval.planned_args = call.args
        call.approval.unedited_args, call.approval.approved = call.args, EDITED
        call.args = call.args | event.value
    elif event.verdict == "approved":
        call.approval.approved = opened.call
    elif event.verdict == "denied":
        assert opened.call
        reason = f"{event.by} said no" + (event.reason and f": {event.reason}")
        _deny(state, call, opened.call, opened.wait.args, reason)
    elif event.verdict == "expired":
        call.retry.error = Failure(code="approval_expired", message=f"nobody approved {call.tool} in time")
        call.retry.exhausted = True
    elif event.verdict == "applied":
        node.output, call.answered = event.value, True
    elif event.verdict == "not_applied":
        call.effect.checked_after = state.restores


def reset_call(node: Node) -> None:
    """Give a failed call, which had no effect, its attempts again."""
    node.fallback = None
    if call := node.call:
        retry = call.retry
        retry.failures, retry.not_before, retry.error, retry.exhausted, call.answered = 0, 0, None, False, False
        retry.waits, retry.waited = 0, 0


CALL_FOLDS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.AttemptStarted: _attempt_started,
    ev.AttemptEnded: _attempt_ended,
    ev.ToolPaused: _tool_paused,
    ev.StateSaved: _state_saved,
    ev.EffectChanged: _effect_changed,
    ev.CallDenied: _call_denied,
    ev.CallMatched: _call_matched,
    ev.EditRefused: _edit_refused,
}
