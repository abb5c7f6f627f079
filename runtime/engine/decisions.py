"""Applies people's decisions. Each is checked whole before its first event, so a refused one changes nothing."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from planray.contracts import decisions as dec
from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.events import (
    GoalAmended,
    PlanCommitted,
    RunHalted,
    RunPaused,
    RunResumed,
    StatusChanged,
)
from planray.contracts.results import ENDED, WaitKind
from planray.contracts.values import to_json
from planray.runtime.engine import threads
from planray.runtime.engine.active_run import ActiveRun, WaitAnswer
from planray.runtime.engine.calls.doubt import set_effect
from planray.runtime.engine.calls.result import on_late_result
from planray.runtime.engine.invariants import check_call_move
from planray.runtime.engine.planning import versions
from planray.runtime.engine.steps.ending import failure
from planray.runtime.engine.steps.waiting import receive_signal
from planray.runtime.journal.interface import InboxEntry
from planray.runtime.language.answers import fitted
from planray.runtime.language.validator import check_arguments
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState

_COMMANDS: dict[WaitKind, str] = {
    "approval": "approve or deny",
    "plan_review": "approve or deny",
    "question": "answer",
    "outcome_unknown": "resolve",
    "signal": "signal",
    "timer": "amend or cancel",
    "budget": "a larger budget for the tenant, or cancel",
    "earlier_message": "the waits of the earlier message, or cancel",
}


def decide(run: ActiveRun, decision: dec.Decision) -> None:
    """Raises PlanrayError if the decision is refused."""
    _DECIDERS[type(decision)](run, decision)
    for node in run.state.nodes.values() if run.context.validate else ():
        check_call_move(run, node)


def answer_entry(run: ActiveRun, entry: InboxEntry) -> None:
    """Apply or refuse a decision from the inbox. The answer is stored in the same commit as its events."""
    try:
        decide(run, entry.decision)
        run.answers[entry.id] = None
    except PlanrayError as error:
        run.answers[entry.id] = failure(error)


def _waiting(run: ActiveRun, name: str, *kinds: WaitKind) -> Node:
    """The node with the open wait that `name` means, by its id or its step. Raises if it is not one of `kinds`."""
    state = run.state
    ids = [name] if name in state.waited else [id for id, step in state.waited.items() if step == name]
    open_ids = ", ".join(islice(state.waits, 10)) or "none"
    if not ids:
        raise PlanrayError("unknown_wait", f"run {state.id} has no wait called {name}; open waits: {open_ids}")
    if len(ids) > 1:
        raise PlanrayError("ambiguous_wait", f"{name} has had {len(ids)} waits; give an id (open: {open_ids})")
    node = state.waits.get(ids[0])
    wait = node.wait.wait if node and node.wait else None
    if not node or not wait or _is_moot(run, node):
        raise PlanrayError("wait_closed", f"{name} has been decided or superseded; open waits: {open_ids}")
    if wait.expires and wait.expires <= run.now:
        raise PlanrayError("wait_closed", f"{name} has expired")
    if wait.kind not in kinds:
        raise PlanrayError("wrong_decision", f"{name} is of kind {wait.kind}; use {_COMMANDS[wait.kind]}")
    return node


def _is_moot(run: ActiveRun, node: Node) -> bool:
    """Whether the node's wait is still open only because the node has not been advanced since it became needless."""
    return node.own_call.effect.status != "unknown" if node.waits_for("outcome_unknown") else run.stops(node)


def _approve(run: ActiveRun, decision: dec.Approve) -> None:
    nodes = list(dict.fromkeys(_waiting(run, name, "approval", "plan_review") for name in decision.waits))
    answer: WaitAnswer = {"by": decision.by}
    if decision.args:
        opened = nodes[0].wait if len(nodes) == 1 else None
        if not opened or opened.parameters is None or opened.wait.args is None:
            raise PlanrayError("wrong_decision", "arguments can be edited for one call at a time")
        edited = run.values.get_each(opened.wait.args) | decision.args
        if problems := check_arguments(opened.parameters, edited):
            raise PlanrayError("invalid_arguments", "; ".join(map(str, problems)))
        answer["value"] = run.values.stow_each(decision.args, nodes[0].name)
    for node in nodes:
        run.close_wait(node, "approved", **answer)


def _deny(run: ActiveRun, decision: dec.Deny) -> None:
    node = _waiting(run, decision.wait, "approval", "plan_review", "question")
    answer: WaitAnswer = {"by": decision.by, "reason": decision.reason}
    if decision.skip:
        if node.scope and node.scope.planning:
            raise PlanrayError("wrong_decision", f"{decision.wait} is about a plan, and only a step can be skipped")
        answer["skip"] = True
    run.close_wait(node, "denied", **answer)


def _answer(run: ActiveRun, decision: dec.Answer) -> None:
    node = _waiting(run, decision.wait, "question")
    assert node.wait
    value, choices = decision.value, node.wait.wait.choices
    value = fitted(node.wait.wait.returns, value, "invalid_answer")
    # A planner's choices are suggestions. A plan's are the only answers that its later steps expect.
    if choices and (node.wait.error or not node.scope):
        spelt = [choice for choice in choices if choice == value] or [
            choice for choice in choices if _spelling(choice) == _spelling(value)
        ]
        if not spelt:
            raise PlanrayError("invalid_answer", f"the answer must be one of: {', '.join(map(str, choices))}")
        value = spelt[0]
    run.close_wait(node, "answered", by=decision.by, value=run.values.stow(value, "the answer"))


def _spelling(value: Any) -> str:
    return (value if isinstance(value, str) else to_json(value).strip('"')).strip().casefold()


def _resolve(run: ActiveRun, decision: dec.Resolve) -> None:
    node = _waiting(run, decision.wait, "outcome_unknown")
    output = run.values.stow(decision.output, "the output") if decision.applied else None
    run.close_wait(node, "applied" if decision.applied else "not_applied", by=decision.by, value=output)
    set_effect(run, node, "applied" if decision.applied else "none")


def _require_unfinished(run: ActiveRun) -> None:
    state = run.state
    if state.status in ENDED:
        raise PlanrayError("run_ended", f"run {state.id} has already ended: {state.status}")
    if state.halt:
        raise PlanrayError("run_stopping", f"run {state.id} is already stopping")


def _cancel(run: ActiveRun, decision: dec.Cancel) -> None:
    state = run.state
    if state.halt and state.halt.cause == "cancel":
        return
    # A run that is already halting cannot be cancelled, so that compensation is seen through. The exception is one
    # whose compensation waits for a person, who may prefer to leave things as they are.
    if not state.halt or state.status != "waiting":
        _require_unfinished(run)
    run.undoing = None
    run.emit(RunHalted, cause="cancel", by=decision.by)


def _pause(run: ActiveRun, decision: dec.Pause) -> None:
    _require_unfinished(run)
    if not run.state.pause:
        run.emit(RunPaused, by=decision.by)


def _restore(run: ActiveRun, decision: dec.Restore) -> None:
    """Unlike a pause, this holds a run that is stopping too: its undo steps are writes."""
    state = run.state
    if state.status not in ENDED:
        run.emit(RunPaused, by=decision.by, error=state.pause.error if state.pause else None, restored=True)


def _resume(run: ActiveRun, decision: dec.Resume) -> None:
    state = run.state
    changed = {name for name, signature in (decision.tools or {}).items() if state.tools.get(name) != signature}
    for node in list(state.waits.values()):
        if node.wait and node.wait.wait.kind == "approval" and node.wait.wait.tool in changed:
            run.close_wait(node)
    run.emit(RunResumed, by=decision.by, budget=decision.budget, tools=decision.tools)


def require_outside_a_thread(state: RunState, done: str) -> None:
    """Later messages rest on what this one did, and would not know of writes made by a copy of it."""
    if state.created.thread:
        raise PlanrayError("wrong_decision", f"run {state.id} is a message, and cannot be {done}; send another")


def _amend(run: ActiveRun, decision: dec.Amend) -> None:
    require_outside_a_thread(run.state, "amended")
    _require_unfinished(run)
    state = run.state
    if decision.goal:
        standing = [*(state.goal.constraints if state.goal else ()), *decision.goal.constraints]
        goal = decision.goal.model_copy(update={"constraints": list(dict.fromkeys(standing))})
        run.close_wait(state.root)
        run.emit(GoalAmended, goal=goal, by=decision.by)
        return
    assert decision.plan
    reason = f"{decision.by} changed the plan"
    version = versions.successor(
        run, state.root, decision.plan, author=decision.by, trigger="amended", reason=reason, by_planner=False
    )
    try:
        versions.check_against_state(run, state.root, version.diff)
    except InvalidPlan as error:
        raise PlanrayError("outcome_unknown", error.message) from None
    run.close_wait(state.root)
    run.emit(PlanCommitted, version=version)


def checkpoint_step(state: RunState, step: str) -> str:
    steps = state.root.steps or {}
    if step not in steps or steps[step].status != "succeeded":
        marked = ", ".join(state.checkpoints) or "none"
        raise PlanrayError(
            "unknown_checkpoint", f"{step} is not a top-level step that succeeded; checkpoints: {marked}"
        )
    return step


def _rollback(run: ActiveRun, decision: dec.Rollback) -> None:
    state = run.state
    require_outside_a_thread(state, "rolled back")
    if state.halt and state.halt.cause == "rollback" and decision.to in (None, state.halt.to):
        return
    if unknown := state.unknown():
        raise PlanrayError("outcome_unknown", f"the outcome of {unknown[0].name} is unknown; resolve it first")
    if state.status not in ENDED:
        _require_unfinished(run)
    if state.plan is None:
        raise PlanrayError("no_plan", f"run {state.id} has no plan, so there is nothing to roll back")
    to = checkpoint_step(state, decision.to) if decision.to else next(reversed(state.checkpoints), None)
    run.emit(RunHalted, cause="rollback", by=decision.by, to=to)
    run.emit(StatusChanged, status="running")


_DECIDERS: dict[type[dec.Decision], Callable[[ActiveRun, Any], None]] = {
    dec.Approve: _approve,
    dec.Deny: _deny,
    dec.Answer: _answer,
    dec.Signal: receive_signal,
    dec.Resolve: _resolve,
    dec.LateResult: on_late_result,
    dec.Cancel: _cancel,
    dec.Pause: _pause,
    dec.Restore: _restore,
    dec.Resume: _resume,
    dec.Amend: _amend,
    dec.Rollback: _rollback,
    dec.Join: threads.join,
    dec.Settle: threads.settle,
}
