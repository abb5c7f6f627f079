"""A write whose effect is unknown: how the run finds out what became of it.

The rule: that write is not sent again. An `idempotent` tool is the one exception, since its service ignores a repeat of
the same operation key. For any other, the tool's `reconcile` is asked if it has one, and otherwise a person.
"""

from planray.contracts.events import EffectChanged
from planray.contracts.results import Effect
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.attempts import dispatch, operation_key, timeout_of
from planray.runtime.state.call import EFFECT_MOVES, CallState, require_move
from planray.runtime.state.node import Node

ASK_PERSON_AFTER = 30.0
"""Seconds to wait for a timed-out write to stop before a person is asked."""


def set_effect(run: ActiveRun, node: Node, effect: Effect) -> None:
    """The only way in which an effect changes. Raises ValueError if `EFFECT_MOVES` has no such move."""
    before = node.own_call.effect.status
    if effect != before:
        require_move(EFFECT_MOVES, before, effect, node.key)
        run.emit(EffectChanged, step=node.key, effect=effect)


def may_repeat(run: ActiveRun, node: Node) -> bool:
    """Whether the write is idempotent, both as it was granted and as its tool is now, and is still wanted."""
    call, spec = node.own_call, run.context.catalog.get(node.own_call.tool)
    idempotent = call.effect.declared == "idempotent" and spec is not None and spec.effect == "idempotent"
    no_more_attempts = call.retry.exhausted or node.finished or run.stops(node)
    return idempotent and not (no_more_attempts or call.unconfirmed_attempt or node.waits_for("outcome_unknown"))


def blocks_step(run: ActiveRun, node: Node) -> bool:
    """Whether the step must stay as it is. One that must stop may end in doubt, once a person has been asked."""
    if run.stops(node):
        return not node.waits_for("outcome_unknown")
    return run.hold is not None or not may_repeat(run, node)


def investigate(run: ActiveRun, node: Node) -> None:
    """Ask the tool, wait until it can be asked, or ask a person."""
    if (run.hold and not run.stops(node)) or may_repeat(run, node):
        return
    call, spec = node.own_call, run.context.catalog.get(node.own_call.tool)
    can_reconcile = spec is not None and spec.reconciles and call.effect.reconcile_at is not None
    if call.unconfirmed_attempt:
        # The function may still be running. If `reconcile` said "not applied" now, the write could land just after.
        repeatable = call.effect.declared == "idempotent" and not call.retry.exhausted
        if (can_reconcile or repeatable) and node in run.overdue and run.now < call.ended_at + ASK_PERSON_AFTER:
            run.sleep(node, call.ended_at + ASK_PERSON_AFTER)
        else:
            _ask_a_person(run, node, call)
    elif not (spec and can_reconcile):
        _ask_a_person(run, node, call)
    elif not run.hold:
        earliest = max(call.ended_at + spec.settle, call.effect.reconcile_at or 0)
        timeout = timeout_of(node, spec)
        dispatch(run, node, "reconcile", pool=spec.specialist, args=call.args, not_before=earliest, timeout=timeout)


def _ask_a_person(run: ActiveRun, node: Node, call: CallState) -> None:
    if node.waits_for("outcome_unknown"):
        return
    run.close_wait(node)
    why = call.retry.error.message if call.retry.error else "it was interrupted"
    running = " It may still be running." if call.unconfirmed_attempt else ""
    message = f"{call.tool} may or may not have taken effect: {why}.{running}"
    key = operation_key(node)
    run.open_wait(node, "outcome_unknown", {"tool": call.tool, "args": call.args, "key": key, "message": message})
