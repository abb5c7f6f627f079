"""What a planner is told: a summary whose size does not grow with the run."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from planray.contracts.planning import Advice, Goal, PlanRequest, StepSummary
from planray.contracts.protocol import PLANNER_POOL
from planray.contracts.tools import DEFAULT_POOL
from planray.contracts.values import pack, preview, unpack
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.policy import matches
from planray.runtime.engine.steps.agent import dispatch_model, may_nest, stored_tools
from planray.runtime.state.call import CallState
from planray.runtime.state.node import Node
from planray.runtime.state.planning import PlanScope
from planray.runtime.state.report import effect_of, status_of

MAX_STEPS = 200
MAX_LINES = 30
MAX_SEARCHES = 3
"""For tools, in one round of planning."""
MAX_INPUT_BYTES = 4000
PREVIEW_ROOM = 24_000
"""Characters for the previews of all the steps together."""


def dispatch_planner(run: ActiveRun, node: Node) -> None:
    owner = node.parent
    first = owner.role == "root" and not owner.own_scope.version
    stream = first and run.context.settings.planning.stream and not run.state.created.review

    def request() -> dict[str, Any]:
        return {**unpack(pack(_request(run, owner, owner.own_scope))), "tools": stored_tools(run, owner)}

    dispatch_model(run, node, request, PLANNER_POOL, None, stream=stream)


def specialists(run: ActiveRun) -> dict[str, str]:
    """Those who can take a task. Only the ones that have tools here, or that need none, are described."""
    settings = run.context.settings
    pools = {spec.specialist for spec in run.usable.values()}
    able = {}
    for name in dict.fromkeys([DEFAULT_POOL, *settings.specialists, *sorted(pools)]):
        if settings.executor_model(name) or run.context.custom_planner:
            wanted = settings.specialist(name).tools
            equipped = (
                settings.specialist(name).agent
                or not wanted
                or name in pools
                or any(matches(tool, wanted) for tool in run.usable)
            )
            able[name] = settings.specialist(name).description if equipped else ""
    return able


def _request(run: ActiveRun, owner: Node, scope: PlanScope) -> PlanRequest:
    """All but the tools."""
    state, settings, planning = run.state, run.context.settings, scope.planning
    assert planning
    plan = scope.version.plan if scope.version else None
    strategy = state.created.replan
    stated = Goal(objective=plan.objective or "Finish what this plan does.") if plan else None
    steps = list(islice((owner.steps or {}).values(), MAX_STEPS)) if plan else []
    failed_for_planner = [pending.failed for pending in scope.replan_reasons if pending.failed]
    failed = failed_for_planner or [node for node in owner.subtree() if node.status == "failed" and node.call and plan]
    reasons = [pending.reason for pending in scope.replan_reasons[:5]]
    effects = _summaries(run, [*state.unresolved, *reversed(state.applied)][:MAX_LINES], 100)
    denials = list(state.denials.values())[-MAX_LINES:]
    if state.untrusted and not (plan or owner.input_taint):
        # A first version has only its owner's marks, so its planner must not read what strangers wrote elsewhere.
        effects = [
            StepSummary(step=each.step, status=each.status, effect=each.effect, tool=each.tool) for each in effects
        ]
        denials = []
    return PlanRequest(
        run=state.id,
        goal=scope.goal or stated or Goal(objective=""),
        tools=[],
        inputs={name: _bounded(value) for name, value in run.values.inputs_of(owner).items()},
        specialists=specialists(run),
        instructions=settings.specialist(owner.step.specialist).instructions if owner.step.specialist else "",
        may_nest=may_nest(run, owner),
        max_steps=settings.planning.max_steps,
        horizon=strategy.steps if strategy.strategy == "horizon" and scope.goal else None,
        budget_left=state.account.left(),
        advice=(state.created.advice if owner.role == "root" else None) or Advice(),
        answers=scope.answers[-MAX_LINES:],
        rejections=planning.rejections[-3:],
        searches=scope.searches[-MAX_SEARCHES:],
        searches_left=MAX_SEARCHES - planning.searches,
        trigger=planning.trigger,
        reason="\n".join(dict.fromkeys([planning.reason, *reasons])),
        plan=plan,
        version=scope.version.version if scope.version else 0,
        revision=state.event_count,
        steps=_summaries(run, steps, min(PREVIEW_ROOM // max(len(steps), 1), 3000)),
        failures=_summaries(run, failed[:MAX_LINES], 200),
        effects=effects,
        denials=denials,
        history=scope.history[-MAX_LINES:],
    )


def _bounded(value: Any) -> Any:
    return value if len(pack(value)) <= MAX_INPUT_BYTES else preview(value, MAX_INPUT_BYTES // 2)


def _edits(call: CallState) -> str | None:
    planned = call.approval.planned_args or {}
    changes = [
        f"{name} from {preview(planned.get(name), 100)} to {preview(to, 100)}" for name, to in call.edits.items()
    ]
    return ", ".join(changes[:MAX_LINES]) or None


def _summaries(run: ActiveRun, nodes: Iterable[Node], room: int) -> list[StepSummary]:
    return [
        StepSummary(
            step=node.name,
            status=status_of(node),
            effect=effect_of(node),
            tool=node.call.tool if node.call else node.step.tool,
            args=preview(node.call.args, 200) if node.call else None,
            edits=_edits(node.call) if node.call else None,
            preview=preview(run.values.output_of(node), room) if node.status == "succeeded" else None,
            error=node.error,
        )
        for node in nodes
    ]
