"""A run's state as a fold over its events. It decides nothing: it records, and says which nodes an event affects.

The same code runs when an event is made and when it is read back, so a recovered run is the run that crashed. Journals
of every release go through it: a change here must leave their states as they were (see `tests/release/corpus`).
"""

from collections.abc import Callable, Iterable
from typing import Any

from planray.contracts import events as ev
from planray.contracts.plan import Trigger
from planray.contracts.planning import Goal, TurnReply
from planray.contracts.records import in_bulk
from planray.contracts.results import ACTIVE, Checkpoint
from planray.contracts.usage import METERS
from planray.runtime.state import graft, retry, taint
from planray.runtime.state.blobs import BlobCache
from planray.runtime.state.call import CallState
from planray.runtime.state.fold_calls import CALL_FOLDS, close_call_wait, reset_call
from planray.runtime.state.fold_planning import PLANNING_FOLDS, close_planning_wait, end_round
from planray.runtime.state.fold_thread import THREAD_FOLDS
from planray.runtime.state.node import Node
from planray.runtime.state.planning import PlanScope, ReplanReason
from planray.runtime.state.run_state import RunState

_TRIGGERS: dict[str, Trigger] = {
    "precondition_failed": "precondition_failed",
    "postcondition_failed": "postcondition_failed",
    "success_failed": "success_failed",
    "data_missing": "data_missing",
    "denied": "call_denied",
    "approval_expired": "call_denied",
    "tool_unavailable": "tool_unavailable",
}
"""What a failure's code tells the planner. Any other code is `retries_exhausted`."""


@in_bulk()
def replay(run: str, events: Iterable[ev.Event], load: Callable[[str], bytes]) -> RunState:
    """The state after `events`. `load` gives the bytes of a large value, by its digest."""
    rest = iter(events)
    created = next(rest)
    assert isinstance(created, ev.RunCreated)
    state = RunState(run, created, BlobCache(load))
    for event in rest:
        apply(state, event)
    return state


def apply(state: RunState, event: ev.Event) -> None:
    """Fold one more event in. Afterwards `state.affected` has the nodes that should be looked at again."""
    state.affected.clear()
    if event.at > state.last_at:
        # The time budget counts only while the run is active. The time before a `RunAdopted` was downtime.
        if state.last_status.status in ACTIVE and type(event) is not ev.RunAdopted:
            state.account.spent["time"] += event.at - state.last_at
        state.last_at = event.at
    state.event_count += 1
    _FOLDS[type(event)](state, event)


def _run_adopted(state: RunState, event: ev.RunAdopted) -> None:
    # If `reconcile` failed under the last owner, its service may be back by now, so it gets new attempts.
    for node in state.unknown():
        node.own_call.effect.inconclusive, node.own_call.effect.reconcile_at = 0, 0


def _run_forked(state: RunState, event: ev.RunForked) -> None:
    state.uid = event.uid
    state.applied.clear()
    state.not_undone.clear()
    if not event.retry:
        state.signals.clear()
        state.signal_ids.clear()
    state.replans = 0
    state.account.spent.update({meter: getattr(event.usage, meter) for meter in METERS}, time=0)
    _pause_afresh(state, event.by)
    if event.retry:
        retry.reopen(state)
    else:
        graft.rewind(state, set(event.kept))


def _rolled_back(state: RunState, event: ev.RolledBack) -> None:
    assert state.halt
    _pause_afresh(state, state.halt.by)
    graft.rewind(state, set(event.kept))


def _pause_afresh(state: RunState, by: str | None) -> None:
    state.halt, state.pause, state.last_status = None, ev.RunPaused(by=by), ev.StatusChanged(status="running")
    state.cancel = None
    end_round(state, state.root)
    state.scope.start_afresh()


def _status_changed(state: RunState, event: ev.StatusChanged) -> None:
    state.last_status = event


def _run_halted(state: RunState, event: ev.RunHalted) -> None:
    state.halt, state.pause = event, None
    if event.cause == "cancel":
        state.cancel = event
    if event.cause in ("compensate", "rollback"):
        # Compensation starts afresh, so an undo that failed with no effect last time is tried again.
        state.not_undone.clear()
        for node in state.applied:
            if node.undo and node.undo.finished and node.undo.call and node.undo.call.effect.status == "none":
                node.undo = None
    state.affect_all()


def _run_paused(state: RunState, event: ev.RunPaused) -> None:
    state.pause = event
    state.restores += event.restored
    state.affect_all()


def _run_resumed(state: RunState, event: ev.RunResumed) -> None:
    state.pause = None
    if event.budget:
        state.account.budget = state.account.budget.model_copy(update=event.budget.limits())
    if event.tools:
        changed = {name for name, signature in event.tools.items() if state.tools.get(name) != signature}
        state.changed_tools.update(event.tools)
        for node in state.nodes.values():
            if node.call and node.call.tool in changed:
                node.call.approval.approved = None
    state.affect_all()


def _step_started(state: RunState, event: ev.StepStarted) -> None:
    node = state.nodes[event.step]
    node.become("running")
    if state.untrusted:
        taint.mark_start(node)
    if node.kind == "call":
        node.call = CallState("call", event.tool or "", event.args or {})
        node.call.approval.required_by_plan = event.gated
    elif node.kind == "block":
        graft.open_block(state, node)
    elif node.kind == "each":
        items = node.items = state.blobs.get(event.value)
        node.children = [graft.add(state, node, "item", f"[{index}]", index=index) for index in range(len(items))]
        node.open_children = len(node.children)
        state.affected += node.children
    elif node.kind == "sleep":
        node.until = event.value
    elif event.value is not None:
        node.text = state.blobs.get(event.value)
    if node.earlier and node.kind in ("block", "each"):
        retry.pair_members(state, node, node.members())
    if node.kind == "goal" and node.role == "inner":
        node.scope, node.steps = PlanScope(None), {}
    elif node.kind == "goal":
        outer = node.owner()[1]
        constraints = [*(outer.goal.constraints if outer.goal else ()), *(state.plan.constraints if state.plan else ())]
        node.scope, node.steps = PlanScope(Goal(objective=node.text, constraints=list(dict.fromkeys(constraints)))), {}


def _child_added(state: RunState, event: ev.ChildAdded) -> None:
    node = state.nodes[event.step]
    if event.role == "plan":
        assert node.scope and node.scope.planning
        if searched := node.scope.planning.call:
            # Every other answer is followed by an event that clears `call`.
            node.scope.searches.append(state.blobs.get(searched.output)["reason"])
            node.scope.planning.searches += 1
        node.scope.calls += 1
        child = node.scope.planning.call = graft.add(state, node, "plan", f"/plan{node.scope.calls}")
        node.scope.planning.reasons_seen = len(node.scope.replan_reasons)
        node.scope.planning.review = None
        child.status, child.call = "running", CallState("plan", event.tool or "", {})
        added = [child]
    elif event.role == "undo":
        node.undo = graft.add(state, node, "undo", "/undo")
        node.undo.origin = node.origin._replace(uid=state.uid)
        added = [node.undo]
    elif event.role == "fallback":
        node.fallback = graft.add(state, node, "fallback", "/fallback")
        added = [node.fallback]
    else:
        added = _next_children(state, node, event)
        node.children = node.children or []
        node.children += added
        if node.earlier and event.role == "round":
            retry.pair_members(state, node, added)
    for child in added:
        node.open_children += child.attached
        state.affected.append(child)


def _next_children(state: RunState, node: Node, event: ev.ChildAdded) -> list[Node]:
    last = node.children[-1] if node.children else None
    index = last.index + 1 if last else 0
    if event.role == "round":
        return [graft.add(state, node, "round", f"/{index + 1}", index=index)]
    if event.role == "turn":
        turn = graft.add(state, node, "turn", f"/{index + 1}", index=index)
        turn.status, turn.call = "running", CallState("turn", event.tool or "", {})
        return [turn]
    assert last
    asked = TurnReply.model_validate(state.blobs.get(last.output)).calls
    calls = [graft.add(state, node, "inner", f"/{index}.{n + 1}", index=last.index) for n in range(len(asked))]
    for child, call in zip(calls, asked, strict=True):
        child.agent_call = call
        if call.plan:
            child.kind = "goal"
    return calls


def _step_finished(state: RunState, event: ev.StepFinished) -> None:
    node = state.nodes[event.step]
    if node.earlier and node.status == "pending" and event.status == "succeeded":
        retry.note_success(node)
    if state.untrusted:
        if node.status == "pending":
            taint.mark_start(node)
        taint.mark_end(node)
    node.become(event.status)
    node.error, node.finished_at, node.reply = event.error, event.at, None
    if event.error and event.error.code == "postcondition_failed":
        state.ensures_failed = True
    if event.output is not None or node.fallback:
        node.output = node.fallback.output if node.fallback else event.output
    if node.scope:
        end_round(state, node)
    if event.replan:
        assert event.error
        owner, scope = node.owner()
        trigger = _TRIGGERS.get(event.error.code, "retries_exhausted")
        scope.replan_reasons.append(ReplanReason(trigger, f"{node.name} failed: {event.error.message}", node))
        state.affected.append(owner)

    parent = node.parent
    if not node.attached:
        state.affected.append(parent)
        return
    parent.open_children -= 1
    if node.role == "step":
        assert parent.steps
        for id in node.vertex.dependents:
            dependent = parent.steps[id]
            dependent.unmet -= 1
            if not dependent.unmet:
                state.affected.append(dependent)
        if parent.scope and event.status == "succeeded":
            parent.scope.unreviewed += 1
            if node.step.checkpoint and parent is state.root and parent.scope.version:
                version, usage = parent.scope.version.version, state.account.usage()
                state.checkpoints[node.name] = Checkpoint(step=node.name, version=version, at=event.at, usage=usage)
    if parent.scope or not parent.open_children:
        state.affected.append(parent)


def _undo_skipped(state: RunState, event: ev.UndoSkipped) -> None:
    state.not_undone[state.nodes[event.step]] = event.reason


def _signal_received(state: RunState, event: ev.SignalReceived) -> None:
    state.signals[state.event_count] = event
    state.last_signals[event.name] = state.event_count
    if event.id is not None:
        state.signal_ids.add(event.id)


def _wait_opened(state: RunState, event: ev.WaitOpened) -> None:
    node = state.waits[event.wait.id] = state.nodes[event.step]
    node.wait, node.reply = event, None
    state.waited[event.wait.id] = node.name
    if event.wait.kind == "budget":
        state.last_budget_wait = event.wait.id
    if event.wait.signal is not None:
        state.listening.setdefault(event.wait.signal, {})[node] = None
    state.affected.append(node)


def _wait_closed(state: RunState, event: ev.WaitClosed) -> None:
    node = state.waits.pop(event.wait)
    opened, node.wait = node.wait, None
    assert opened
    state.affected.append(node)
    if (name := opened.wait.signal) is not None:
        del state.listening[name][node]
        if not state.listening[name]:
            del state.listening[name]
    if event.signal is not None:
        # Whoever holds a signal URL can send anything, so the value is untrusted content.
        del state.signals[event.signal]
        node.output_taint = taint.merge(node.output_taint, (node.name,))
        state.untrusted = taint.merge(state.untrusted, node.output_taint)
    if event.verdict == "superseded":
        return
    if event.skip:
        (node.parent if node.role == "fallback" else node).skipped_by_person = True
    if opened.wait.kind in ("approval", "outcome_unknown") or (node.call and node.call.question and not opened.error):
        close_call_wait(state, node, opened, event)
    elif node.scope and node.scope.planning and not opened.error:
        close_planning_wait(state, node.scope, opened, event)
    elif opened.error and event.value == "retry":
        reset_call(node)
    else:
        node.reply = (opened, event)


_FOLDS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.RunAdopted: _run_adopted,
    ev.RunForked: _run_forked,
    ev.StatusChanged: _status_changed,
    ev.RunHalted: _run_halted,
    ev.RunPaused: _run_paused,
    ev.RunResumed: _run_resumed,
    ev.RolledBack: _rolled_back,
    ev.StepStarted: _step_started,
    ev.ChildAdded: _child_added,
    ev.StepFinished: _step_finished,
    ev.UndoSkipped: _undo_skipped,
    ev.SignalReceived: _signal_received,
    ev.WaitOpened: _wait_opened,
    ev.WaitClosed: _wait_closed,
    **CALL_FOLDS,
    **PLANNING_FOLDS,
    **THREAD_FOLDS,
}
