"""A run's state as a fold over its events. It decides nothing: it records, and marks the nodes an event touches."""

from collections.abc import Callable, Iterable
from typing import Any

from planray.contracts import events as ev
from planray.contracts.plan import Trigger
from planray.contracts.planning import Goal, Rejection, TurnReply
from planray.contracts.records import in_bulk
from planray.contracts.results import ACTIVE, Checkpoint
from planray.contracts.usage import METERS
from planray.contracts.values import preview
from planray.runtime.language.diff import shape
from planray.runtime.language.graph import build
from planray.runtime.state import graft, taint
from planray.runtime.state.blobs import BlobCache
from planray.runtime.state.fold_calls import CALL_FOLDS, close_call_wait, reset_call
from planray.runtime.state.node import CallState, Node, PlanningRound, PlanScope, ReplanReason
from planray.runtime.state.run_state import RunState

REVIEWS: tuple[Trigger, ...] = ("every_step", "periodic", "horizon", "budget_low")
"""The triggers that say nothing is wrong. Carrying on after one does not count as a replan."""

_TRIGGERS: dict[str, Trigger] = {
    "precondition_failed": "precondition_failed",
    "postcondition_failed": "postcondition_failed",
    "success_failed": "success_failed",
    "data_missing": "data_missing",
    "denied": "call_denied",
    "approval_expired": "call_denied",
    "tool_unavailable": "tool_unavailable",
}


@in_bulk()
def replay(run: str, events: Iterable[ev.Event], load: Callable[[str], bytes]) -> RunState:
    rest = iter(events)
    created = next(rest)
    assert isinstance(created, ev.RunCreated)
    state = RunState(run, created, BlobCache(load))
    for event in rest:
        apply(state, event)
    state.touch_all()
    return state


def apply(state: RunState, event: ev.Event) -> None:
    if event.at > state.last_at:
        if state.last_status.status in ACTIVE and type(event) is not ev.RunAdopted:
            state.account.spent["time"] += event.at - state.last_at
        state.last_at = event.at
    state.event_count += 1
    _FOLDS[type(event)](state, event)


def _run_adopted(state: RunState, event: ev.RunAdopted) -> None:
    # A `reconcile` that could not tell may be able to now.
    for node in state.unknown():
        assert node.call
        node.call.inconclusive, node.call.reconcile_at = 0, 0


def _run_forked(state: RunState, event: ev.RunForked) -> None:
    state.uid = event.uid
    state.applied.clear()
    state.not_undone.clear()
    state.replans = 0
    state.account.spent.update({meter: getattr(event.usage, meter) for meter in METERS}, time=0)
    _rewind(state, event.kept, event.by)


def _rolled_back(state: RunState, event: ev.RolledBack) -> None:
    assert state.halt
    _rewind(state, event.kept, state.halt.by)


def _rewind(state: RunState, kept: list[str], by: str | None) -> None:
    state.halt, state.pause, state.last_status = None, ev.RunPaused(by=by), ev.StatusChanged(status="running")
    _stop_thinking(state, state.root)
    state.scope.replan_reasons, state.scope.shapes = [], {}
    state.scope.gave_up, state.scope.accepted, state.scope.unreviewed = None, False, 0
    graft.rewind(state, set(kept))


def _status_changed(state: RunState, event: ev.StatusChanged) -> None:
    state.last_status = event


def _run_halted(state: RunState, event: ev.RunHalted) -> None:
    state.halt, state.pause = event, None
    if event.cause in ("compensate", "rollback"):
        state.not_undone.clear()
        for node in state.applied:
            if node.undo and node.undo.finished and node.undo.call and node.undo.call.effect == "none":
                node.undo = None
    state.touch_all()


def _run_paused(state: RunState, event: ev.RunPaused) -> None:
    state.pause = event
    state.touch_all()


def _run_resumed(state: RunState, event: ev.RunResumed) -> None:
    state.pause = None
    if event.budget:
        state.account.budget = state.account.budget.model_copy(update=event.budget.limits())
    if event.tools:
        changed = {name for name, signature in event.tools.items() if state.tools.get(name) != signature}
        state.tools.update(event.tools)
        for node in state.nodes.values():
            if node.call and node.call.tool in changed:
                node.call.approved = None
    state.touch_all()


def _goal_amended(state: RunState, event: ev.GoalAmended) -> None:
    scope = state.scope
    _stop_thinking(state, state.root)
    scope.goal, scope.gave_up, scope.shapes = event.goal, None, {}
    scope.replan_reasons.insert(0, ReplanReason("amended", f"{event.by} changed the goal"))


def _scope(state: RunState, key: str) -> tuple[Node, PlanScope]:
    owner = state.nodes[key]
    assert owner.scope
    state.touch(owner)
    return owner, owner.scope


def _stop_thinking(state: RunState, owner: Node) -> None:
    assert owner.scope
    thinking, owner.scope.round = owner.scope.round, None
    if thinking and thinking.call:
        graft.retire(state, thinking.call)
    state.touch(owner)


def _planning_started(state: RunState, event: ev.PlanningStarted) -> None:
    _, scope = _scope(state, event.scope)
    scope.round, scope.unreviewed = PlanningRound(event.trigger, event.reason), 0
    state.replans += event.trigger not in ("initial", "amended")
    state.budget_reviewed |= event.trigger == "budget_low"
    if scope.version and event.trigger != "amended":
        scope.shapes[shape(scope.version.plan)] = graft.progress(state)


def _step_drafted(state: RunState, event: ev.StepDrafted) -> None:
    root = state.root
    assert root.steps is not None
    node = root.steps[event.draft.id] = graft.add_step(state, root, build([event.draft]).vertices[event.draft.id])
    node.draft, node.origin = True, root.origin._replace(step=node.name, by_planner=True)
    root.open_children += 1
    state.touch(node)


def _plan_rejected(state: RunState, event: ev.PlanRejected) -> None:
    thinking = _scope(state, event.scope)[1].round
    assert thinking
    thinking.rejections.append(event.rejection)
    thinking.repairs += 1
    thinking.call = thinking.proposed = thinking.review = None


def _plan_proposed(state: RunState, event: ev.PlanProposed) -> None:
    thinking = _scope(state, event.version.scope)[1].round
    assert thinking
    thinking.proposed, thinking.review = event.version, None


def _plan_committed(state: RunState, event: ev.PlanCommitted) -> None:
    version = event.version
    owner, scope = _scope(state, version.scope)
    seen = scope.round.reasons_seen if scope.round and version.by_planner else len(scope.replan_reasons)
    failed = {trouble.failed.top() for trouble in scope.replan_reasons[:seen] if trouble.failed}
    earlier, scope.version = scope.version, version
    state.versions.append(version)
    state.untrusted = taint.merge(state.untrusted, tuple(version.untrusted))
    if earlier:
        scope.history.append(f"version {version.version}, after {version.trigger}: {version.reason}")
    if not earlier or earlier.plan.budget != version.plan.budget:
        state.account.budget = state.account.budget.tightened(version.plan.budget)
    if version.plan.concurrency:
        state.concurrency = min(version.plan.concurrency, state.concurrency or version.plan.concurrency)
    _stop_thinking(state, owner)
    graft.install(state, owner, version, failed)
    scope.replan_reasons = [
        trouble for trouble in scope.replan_reasons[seen:] if not (trouble.failed and trouble.failed.retired)
    ]
    scope.inputs, scope.accepted, scope.gave_up = None, False, None


def _planning_ended(state: RunState, event: ev.PlanningEnded) -> None:
    owner, scope = _scope(state, event.scope)
    thinking = scope.round
    _stop_thinking(state, owner)
    if event.error:
        scope.history.append(f"no new version: {event.error.message}")
        if not event.again:
            scope.gave_up, scope.replan_reasons = event.error, []
    elif thinking:
        del scope.replan_reasons[: thinking.reasons_seen]
        scope.accepted |= thinking.trigger == "success_failed"
        state.replans -= thinking.trigger in REVIEWS


def _step_started(state: RunState, event: ev.StepStarted) -> None:
    node = state.nodes[event.step]
    node.become("running")
    if state.untrusted:
        taint.mark_start(node)
    node.value = state.blobs.get(event.value)
    if node.kind == "call":
        node.call = CallState("call", event.tool or "", event.args or {}, event.gated)
    elif node.kind == "block":
        graft.open_block(state, node)
    elif node.kind == "each":
        node.children = [graft.add(state, node, "item", f"[{index}]", index=index) for index in range(len(node.value))]
        node.open_children = len(node.children)
        state.backlog.extend(node.children)
    elif node.kind == "goal":
        outer = node.owner()[1]
        constraints = [*(outer.goal.constraints if outer.goal else ()), *(state.plan.constraints if state.plan else ())]
        node.scope, node.steps = PlanScope(Goal(objective=node.value, constraints=list(dict.fromkeys(constraints)))), {}


def _child_added(state: RunState, event: ev.ChildAdded) -> None:
    node = state.nodes[event.step]
    if event.role == "plan":
        assert node.scope and node.scope.round
        node.scope.calls += 1
        child = node.scope.round.call = graft.add(state, node, "plan", f"/plan{node.scope.calls}")
        node.scope.round.reasons_seen = len(node.scope.replan_reasons)
        node.scope.round.review = None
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
    for child in added:
        node.open_children += child.attached
        state.touch(child)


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
        child.value = call
    return calls


def _step_finished(state: RunState, event: ev.StepFinished) -> None:
    node = state.nodes[event.step]
    if state.untrusted:
        if node.status == "pending":
            taint.mark_start(node)
        taint.mark_end(node)
    node.become(event.status)
    node.error, node.finished_at, node.reply = event.error, event.at, None
    if event.output is not None or node.fallback:
        node.output = node.fallback.output if node.fallback else event.output
    if node.scope:
        _stop_thinking(state, node)
    if event.replan:
        assert event.error
        owner, scope = node.owner()
        trigger = _TRIGGERS.get(event.error.code, "retries_exhausted")
        scope.replan_reasons.append(ReplanReason(trigger, f"{node.name} failed: {event.error.message}", node))
        state.touch(owner)

    parent = node.parent
    if not node.attached:
        state.touch(parent)
        return
    parent.open_children -= 1
    if node.role == "step":
        assert parent.steps
        for id in node.vertex.dependents:
            dependent = parent.steps[id]
            dependent.unmet -= 1
            if not dependent.unmet:
                state.due.append(dependent)
        if parent.scope and event.status == "succeeded":
            parent.scope.unreviewed += 1
            if node.step.checkpoint and parent is state.root and parent.scope.version:
                version, usage = parent.scope.version.version, state.account.usage()
                state.checkpoints[node.name] = Checkpoint(step=node.name, version=version, at=event.at, usage=usage)
    if parent.scope or not parent.open_children:
        state.touch(parent)


def _undo_skipped(state: RunState, event: ev.UndoSkipped) -> None:
    state.not_undone[state.nodes[event.step]] = event.reason


def _wait_opened(state: RunState, event: ev.WaitOpened) -> None:
    node = state.waits[event.wait.id] = state.nodes[event.step]
    node.wait, node.reply = event, None
    state.waited[event.wait.id] = node.name
    state.touch(node)


def _wait_closed(state: RunState, event: ev.WaitClosed) -> None:
    node = state.waits.pop(event.wait)
    opened, node.wait = node.wait, None
    assert opened
    state.touch(node)
    if event.verdict == "superseded":
        return
    thinking = node.scope.round if node.scope and not opened.error else None
    if opened.wait.kind in ("approval", "outcome_unknown"):
        close_call_wait(state, node, opened, event)
    elif thinking and opened.wait.kind == "plan_review":
        thinking.review = event
        if event.verdict == "denied" and thinking.proposed:
            problem = f"{event.by} refused this plan: {event.reason}"
            thinking.rejections.append(
                Rejection(proposal=preview(thinking.proposed.plan.data(), 4000), problems=[problem])
            )
            thinking.call = thinking.proposed = None
    elif thinking and node.scope:
        answer = f"No answer. {event.reason}" if event.verdict == "denied" else str(state.blobs.get(event.value))
        node.scope.answers.append((opened.wait.message, answer))
        thinking.call = None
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
    ev.GoalAmended: _goal_amended,
    ev.PlanningStarted: _planning_started,
    ev.StepDrafted: _step_drafted,
    ev.PlanRejected: _plan_rejected,
    ev.PlanProposed: _plan_proposed,
    ev.PlanCommitted: _plan_committed,
    ev.PlanningEnded: _planning_ended,
    ev.StepStarted: _step_started,
    ev.ChildAdded: _child_added,
    ev.StepFinished: _step_finished,
    ev.UndoSkipped: _undo_skipped,
    ev.WaitOpened: _wait_opened,
    ev.WaitClosed: _wait_closed,
    **CALL_FOLDS,
}
