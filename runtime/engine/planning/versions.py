"""Turns what a planner proposes into a version, or into the reasons why not. A planner proposes; only this commits."""

from typing import Any

from planray.contracts.errors import InvalidPlan, PlanrayError, Problem
from planray.contracts.events import PlanCommitted, PlanProposed, StepDrafted
from planray.contracts.plan import Change, Plan, PlanVersion, Trigger
from planray.contracts.planning import Proposal
from planray.contracts.protocol import Drafted
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.planning.request import specialists
from planray.runtime.engine.steps.agent import may_nest, tools_for
from planray.runtime.language.diff import diff, patched
from planray.runtime.language.graph import steps_named
from planray.runtime.language.undeclared import undeclared_in_steps
from planray.runtime.language.validator import validate
from planray.runtime.state.node import Node
from planray.runtime.state.planning import PlanScope
from planray.runtime.state.run_state import all_steps, tools_of

_RUN_WIDE = ("budget", "concurrency", "stop_when")
_DRAFTABLE = frozenset({"id", "description", "tool", "args", "estimate", "retry", "timeout", "on_failure", "ensures"})


def validated(run: ActiveRun, owner: Node, scope: PlanScope, proposal: Proposal) -> Plan:
    """The whole plan that the proposal stands for. Raises InvalidPlan."""
    current = scope.version.plan if scope.version else None
    if proposal.kind == "plan":
        body = proposal.body
    elif proposal.kind == "patch" and current:
        body = patched(current, proposal.body)
    elif proposal.kind == "search":
        raise InvalidPlan([Problem("unreadable", "no searches are left; plan with these tools, or say impossible")])
    else:
        why = proposal.reason if proposal.kind == "unreadable" else "there is no plan yet; write a whole one"
        raise InvalidPlan([Problem("unreadable", why)])

    before = list(all_steps(current.steps)) if current else []
    named = {name for step in before for name in tools_of(step)}
    catalog = tools_for(run, owner) | {name: spec for name, spec in run.context.catalog.items() if name in named}
    plan = validate(
        _with_kept_fields({"steps": body} if isinstance(body, list) else body, scope, current),
        catalog,
        inputs=run.values.inputs_of(owner).keys(),
        specialists=specialists(run).keys(),
        models=run.context.settings.task_models(),
        max_steps=run.context.settings.planning.max_steps + (0 if scope.goal else len(before)),
    )
    written = {step.id: step for step in before}
    problems = list(undeclared_in_steps((s for s in all_steps(plan.steps) if s != written.get(s.id)), catalog))
    if not may_nest(run, owner):
        nested = [step for step in all_steps(plan.steps) if step.goal and step not in before]
        problems += [Problem("too_deep", f"{step.id} is a goal step; plan its work here instead") for step in nested]
    if owner.role != "root":
        used = [name for name in _RUN_WIDE if getattr(plan, name) is not None]
        problems += [Problem("not_in_sub_plan", f"a sub-plan cannot have {name}", name) for name in used]
    if problems:
        raise InvalidPlan(problems)
    return plan


def _with_kept_fields(body: Any, scope: PlanScope, current: Plan | None) -> Any:
    """A planner cannot shed the objective, the constraints, the inputs or the limits by leaving them out."""
    if not isinstance(body, dict):
        return body
    body = dict(body)
    if scope.goal:
        body["objective"] = scope.goal.objective
    standing = [*(scope.goal.constraints if scope.goal else ()), *(current.constraints if current else ())]
    if standing or current:
        # Every agent reads the constraints, and takes no mark from them. So a replanner, who reads results, adds none.
        own = None if current else body.get("constraints")
        body["constraints"] = (
            standing + [text for text in own if text not in standing] if isinstance(own, list) else standing
        )
        body["constraints"] = list(dict.fromkeys(map(str, body["constraints"])))
    if current is None:
        return body
    written = current.data()
    body = {name: written[name] for name in ("objective", "budget", "concurrency") if name in written} | body
    # The steps that it keeps can read any input, and would take no mark from a new one either.
    body.pop("inputs", None)
    if current.inputs:
        body["inputs"] = current.inputs
    steps = body.get("steps")
    ids = {str(step.get("id")) for step in steps if isinstance(step, dict)} if isinstance(steps, list) else set()
    if current.success is not None and steps_named(current.success) <= ids:
        body.setdefault("success", current.success)
    return body


def successor(
    run: ActiveRun, owner: Node, plan: Plan, *, author: str, trigger: Trigger, reason: str, by_planner: bool
) -> PlanVersion:
    """`plan` as the next version of the owner's, with what changed."""
    current = owner.own_scope.version
    return PlanVersion(
        plan=plan,
        version=current.version + 1 if current else 1,
        parent=current.version if current else None,
        scope=owner.key,
        author=author,
        by_planner=by_planner,
        at=run.now,
        trigger=trigger,
        reason=reason,
        diff=diff(current.plan, plan) if current else [],
        untrusted=list(run.state.untrusted if current else owner.input_taint) if by_planner else [],
    )


def check_against_state(run: ActiveRun, owner: Node, changes: list[Change]) -> None:
    """Raises InvalidPlan if the changes would replace a step whose effect is unknown."""
    touched = {change.step for change in changes}
    doubts = [(node, top) for node in run.state.unknown() for top in node.ancestry() if not node.retired]
    problems = [
        Problem("outcome_unknown", f"{top.step.id} cannot change until the outcome of {node.name} is known")
        for node, top in doubts
        if top.parent is owner and top.role == "step" and top.step.id in touched
    ]
    if problems:
        raise InvalidPlan(problems)


def commit_or_propose(run: ActiveRun, version: PlanVersion, validation: float) -> None:
    if run.state.created.review:
        run.emit(PlanProposed, version=version, validation=validation)
    else:
        run.emit(PlanCommitted, version=version, validation=validation)


def on_drafted(sent: InFlightAttempt, message: Drafted) -> None:
    """Start a read that the planner has finished writing, if it needs nothing and nobody could object to it."""
    run, state = sent.run, sent.run.state
    planning = state.scope.planning
    if not planning or planning.call is not sent.node or state.plan or state.created.review or state.halt:
        return
    try:
        step = validate([message.step], run.usable, inputs=state.created.inputs.keys(), specialists=()).steps[0]
    except PlanrayError:
        return
    if step.tool is None or not step.model_fields_set <= _DRAFTABLE or step.id in (state.root.steps or ()):
        return
    spec = run.usable[step.tool]
    ruling = run.context.policy.foresee(spec, state.created.principal)
    room = len(state.root.steps or ()) < run.context.settings.planning.max_steps
    if spec.effect == "read" and ruling and ruling.action == "allow" and room:
        run.emit(StepDrafted, draft=step)
