"""The part of the fold that follows planning: its rounds, and the versions that they commit."""

from collections.abc import Callable
from typing import Any

from planray.contracts import events as ev
from planray.contracts.planning import Rejection
from planray.contracts.values import preview
from planray.runtime.language.diff import shape
from planray.runtime.language.graph import build
from planray.runtime.state import graft, taint
from planray.runtime.state.node import Node
from planray.runtime.state.planning import ROUTINE_TRIGGERS, PlanningRound, PlanScope, ReplanReason
from planray.runtime.state.run_state import RunState


def _goal_amended(state: RunState, event: ev.GoalAmended) -> None:
    scope = state.scope
    end_round(state, state.root)
    scope.goal, scope.gave_up, scope.shapes = event.goal, None, {}
    scope.replan_reasons.insert(0, ReplanReason("amended", f"{event.by} changed the goal"))


def _scope(state: RunState, key: str) -> tuple[Node, PlanScope]:
    owner = state.nodes[key]
    state.affected.append(owner)
    return owner, owner.own_scope


def end_round(state: RunState, owner: Node) -> None:
    planning, owner.own_scope.planning = owner.own_scope.planning, None
    if planning and planning.call:
        graft.retire(state, planning.call)
    state.affected.append(owner)


def _planning_started(state: RunState, event: ev.PlanningStarted) -> None:
    _, scope = _scope(state, event.scope)
    scope.planning, scope.unreviewed = PlanningRound(event.trigger, event.reason), 0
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
    state.affected.append(node)


def _plan_rejected(state: RunState, event: ev.PlanRejected) -> None:
    planning = _scope(state, event.scope)[1].planning
    assert planning
    planning.rejections.append(event.rejection)
    planning.repairs += 1
    planning.call = planning.proposed = planning.review = None


def _plan_proposed(state: RunState, event: ev.PlanProposed) -> None:
    planning = _scope(state, event.version.scope)[1].planning
    assert planning
    planning.proposed, planning.review = event.version, None


def _plan_committed(state: RunState, event: ev.PlanCommitted) -> None:
    version = event.version
    owner, scope = _scope(state, version.scope)
    # A planner's version answers only the reasons that it was shown. A person's answers them all.
    seen = scope.planning.reasons_seen if scope.planning and version.by_planner else len(scope.replan_reasons)
    failed = {reason.failed.top() for reason in scope.replan_reasons[:seen] if reason.failed}
    earlier, scope.version = scope.version, version
    state.versions.append(version)
    state.untrusted = taint.merge(state.untrusted, tuple(version.untrusted))
    if earlier:
        scope.history.append(f"version {version.version}, after {version.trigger}: {version.reason}")
    if not earlier or earlier.plan.budget != version.plan.budget:
        state.account.budget = state.account.budget.tightened(version.plan.budget)
    if version.plan.concurrency:
        state.concurrency = min(version.plan.concurrency, state.concurrency or version.plan.concurrency)
    end_round(state, owner)
    graft.install(state, owner, version, failed)
    scope.replan_reasons = [
        reason for reason in scope.replan_reasons[seen:] if not (reason.failed and reason.failed.retired)
    ]
    scope.accepted, scope.gave_up = False, None


def _planning_ended(state: RunState, event: ev.PlanningEnded) -> None:
    owner, scope = _scope(state, event.scope)
    planning = scope.planning
    end_round(state, owner)
    if event.error:
        scope.history.append(f"no new version: {event.error.message}")
        if scope.version and owner.role != "root":
            # The error may have a replanner's words, and it has read results from all over the run.
            owner.output_taint = taint.merge(owner.output_taint, state.untrusted)
        if not event.again:
            scope.gave_up, scope.replan_reasons = event.error, []
    elif planning:
        del scope.replan_reasons[: planning.reasons_seen]
        scope.accepted |= planning.trigger == "success_failed"
        state.replans -= planning.trigger in ROUTINE_TRIGGERS


def close_planning_wait(state: RunState, scope: PlanScope, opened: ev.WaitOpened, event: ev.WaitClosed) -> None:
    """Record a person's review of a plan, or the answer to the planner's question."""
    planning = scope.planning
    assert planning
    if opened.wait.kind == "plan_review":
        planning.review = event
        if event.verdict == "denied" and planning.proposed:
            problem = f"{event.by} refused this plan: {event.reason}"
            planning.rejections.append(
                Rejection(proposal=preview(planning.proposed.plan.data(), 4000), problems=[problem])
            )
            planning.call = planning.proposed = None
    else:
        answer = f"No answer. {event.reason}" if event.verdict == "denied" else str(state.blobs.get(event.value))
        scope.answers.append((opened.wait.message, answer))
        planning.call = None


PLANNING_FOLDS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.GoalAmended: _goal_amended,
    ev.PlanningStarted: _planning_started,
    ev.StepDrafted: _step_drafted,
    ev.PlanRejected: _plan_rejected,
    ev.PlanProposed: _plan_proposed,
    ev.PlanCommitted: _plan_committed,
    ev.PlanningEnded: _planning_ended,
}
