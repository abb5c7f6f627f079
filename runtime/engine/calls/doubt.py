"""A write whose effect is unknown: how the run finds out what became of it.

The rule: that write is not sent again. An `idempotent` tool is the one exception, since its service ignores a repeat of
the same operation key. For any other, the tool's `reconcile` is asked if it has one, and otherwise a person.

When `reconcile` finds the write, it is always believed. When it does not, the old executor might still be about to
send it, and silence does not show otherwise. So `NOT_APPLIED` is believed only if one of these held before it looked:

    proof       The executor said that the attempt was over, or its process was seen to be gone.
    fence       The reconciler voids the operation key as it looks, so the service would refuse the old attempt.
    time_bound  `assume_stopped_after` has passed since the executor was lost. The host times that, and the executor's
                lease runs out within it (`actors/hosting/lease.py`).

A run that was restored from a backup may have made any write since, perhaps under another operation key. So each of its
writes starts out unknown, even an `idempotent` one, and is sent only once a person has said that it was not made.
"""

from planray.contracts.events import EffectChanged, Ground
from planray.contracts.protocol import Unproven
from planray.contracts.results import Effect
from planray.contracts.tools import ToolSpec
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.attempts import dispatch, operation_key, timeout_of
from planray.runtime.engine.calls.questions import put_to_a_person
from planray.runtime.state.call import EFFECT_MOVES, CallState, require_move
from planray.runtime.state.node import Node

ASK_PERSON_AFTER = 30.0
"""Seconds to wait for a timed-out write to stop before a person is asked."""
BOUND_CHECK_INTERVAL = 1.0
"""How often a write that waits for a time bound looks whether it has passed."""


def set_effect(run: ActiveRun, node: Node, effect: Effect, ground: Ground | None = None) -> None:
    """The only way in which an effect changes. Raises ValueError if `EFFECT_MOVES` has no such move."""
    before = node.own_call.effect.status
    if effect != before:
        require_move(EFFECT_MOVES, before, effect, node.key)
        if ground:
            run.emit(EffectChanged, step=node.key, effect=effect, ground=ground)
        else:
            run.emit(EffectChanged, step=node.key, effect=effect)


def may_be_forgotten(run: ActiveRun, call: CallState) -> bool:
    """Whether the write may have been made after the backup from which the run was restored."""
    return call.effect.checked_after < run.state.restores


def may_repeat(run: ActiveRun, node: Node) -> bool:
    """Whether the write is idempotent, both as it was granted and as its tool is now, and is still wanted.

    A call that is held open for a person's reply is sent on in the same way, although that repeats nothing.
    """
    call, spec = node.own_call, run.context.catalog.get(node.own_call.tool)
    idempotent = call.effect.declared == "idempotent" and spec is not None and spec.effect == "idempotent"
    idempotent = not call.question and (idempotent or bool(call.reply and call.reply["held"]))
    no_more_attempts = call.retry.exhausted or node.finished or run.stops(node) or may_be_forgotten(run, call)
    return idempotent and not (no_more_attempts or node in run.overdue or node.waits_for("outcome_unknown"))


def blocks_step(run: ActiveRun, node: Node) -> bool:
    """Whether the step must stay as it is. One that must stop may end in doubt, once a person has been asked."""
    if run.stops(node):
        return not node.waits_for("outcome_unknown")
    return run.hold is not None or not may_repeat(run, node)


def investigate(run: ActiveRun, node: Node) -> None:
    """Ask the tool, wait until it can be asked, or ask a person."""
    if (run.hold and not run.stops(node)) or may_repeat(run, node):
        return
    if run.hold == "offline" and not (run.state.halt and run.state.halt.cause == "cancel"):
        return  # Only the next owner knows whether the tool has a reconciler. A cancelled run may get no owner.
    call, spec = node.own_call, run.context.catalog.get(node.own_call.tool)
    can_reconcile = spec is not None and spec.reconciles and call.effect.reconcile_at is not None
    if call.question and not (run.stops(node) or node.finished or node.waits_for("outcome_unknown")):
        put_to_a_person(run, node)
    elif node in run.overdue:
        # The function is still running in a living executor, which will say when it stops.
        repeatable = call.effect.declared == "idempotent" and not call.retry.exhausted
        if (can_reconcile or repeatable) and run.now < call.ended_at + ASK_PERSON_AFTER:
            run.sleep(node, call.ended_at + ASK_PERSON_AFTER)
        else:
            _ask_a_person(run, node, call)
    elif not (spec and can_reconcile):
        _ask_a_person(run, node, call)
    elif (ground := _ground(run, node, spec)) or not call.effect.not_found:
        # With no ground it is still worth asking once, since the write may be found.
        if not run.hold:
            _reconcile(run, node, spec, ground)
    elif _possible_writers(run, node) <= {"within_bound", "assumed_stopped"} and not may_be_forgotten(run, call):
        run.sleep(node, run.now + BOUND_CHECK_INTERVAL)
    else:
        _ask_a_person(run, node, call)


def _possible_writers(run: ActiveRun, node: Node) -> set[Unproven]:
    """Where the executors stand whose attempts at this write were never shown to be over."""
    call = node.own_call
    latest = [call.unconfirmed_attempt.executor] if call.unconfirmed_attempt else []
    # A bound holds because whoever loses a run ends its executors. The owner of a fork's parent has lost nothing.
    unproven = run.context.unproven if node.origin.uid == run.state.uid else {}
    return {unproven.get(executor, "unbounded") for executor in (*call.effect.overtaken, *latest)}


def _ground(run: ActiveRun, node: Node, spec: ToolSpec) -> Ground | None:
    if may_be_forgotten(run, node.own_call):
        return None
    if spec.fences:
        return "fence"
    if not (writers := _possible_writers(run, node)):
        return "proof"
    return "time_bound" if writers == {"assumed_stopped"} else None


def _reconcile(run: ActiveRun, node: Node, spec: ToolSpec, ground: Ground | None) -> None:
    call = node.own_call
    # `settle` counts from here and not from the attempt's end. The clock may have jumped since then, and under a time
    # bound the function may have run until just now.
    earliest = max(run.now + spec.settle, call.effect.reconcile_at or 0)
    timeout = timeout_of(node, spec)
    dispatch(run, node, "reconcile", pool=spec.specialist, args=call.args, not_before=earliest, timeout=timeout)
    run.in_flight[node].ground = ground


def _ask_a_person(run: ActiveRun, node: Node, call: CallState) -> None:
    if node.waits_for("outcome_unknown"):
        return
    run.close_wait(node)
    why = call.retry.error.message if call.retry.error else "it was interrupted"
    running = " It may still be running." if _possible_writers(run, node) else ""
    if running and call.effect.not_found:
        running = " Its reconciler has not found it, but it may still be running."
    message = f"{call.tool} may or may not have taken effect: {why}.{running}"
    key = operation_key(node)
    run.open_wait(node, "outcome_unknown", {"tool": call.tool, "args": call.args, "key": key, "message": message})
