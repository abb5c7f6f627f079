"""What each kind of node does. `KINDS`, at the end, has a row for each; docs/contributing.md says how to add one."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

from planray.contracts.errors import PlanrayError
from planray.contracts.events import ChildAdded
from planray.contracts.limits import MAX_STEPS
from planray.contracts.values import preview, to_json
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.bindings import Bindings
from planray.runtime.engine.calls.advance import advance_call
from planray.runtime.engine.calls.safeguards import plan_asks_for_approval
from planray.runtime.engine.planning.rounds import advance_planning, check_success, plan_is_finished
from planray.runtime.engine.steps.agent import advance_task, may_nest, tools_for
from planray.runtime.engine.steps.agent_plan import commit_agents_plan
from planray.runtime.engine.steps.ending import fail, finish, pass_on, succeed
from planray.runtime.engine.steps.own_loop import has_own_loop, may_use
from planray.runtime.engine.steps.size import require_room, require_room_for_items
from planray.runtime.engine.steps.waiting import advance_ask, advance_sleep, advance_wait_for
from planray.runtime.language.meter import CostMeter
from planray.runtime.language.operators import opened
from planray.runtime.language.times import end_of_sleep
from planray.runtime.language.undeclared import undeclared_in_call
from planray.runtime.state.node import Kind, Node
from planray.runtime.state.retry import may_have_written


class Resolved(TypedDict, total=False):
    """What a step's templates came to when it started. It is stored in `StepStarted`, and never worked out again."""

    tool: str
    args: dict[str, Any]
    value: Any
    gated: bool


class Behaviour(NamedTuple):
    """Either function may raise PlanrayError, which fails the step."""

    resolve: Callable[[ActiveRun, Node, Bindings], Resolved] | None
    """Called once, as the node starts. A kind with none goes straight from `pending` to its end."""
    advance: Callable[[ActiveRun, Node], None]
    """Called then, and again whenever the node may have something new to do, until it has finished."""


def _nothing(run: ActiveRun, node: Node, bindings: Bindings) -> Resolved:
    return {}


def _text(run: ActiveRun, node: Node, bindings: Bindings) -> Resolved:
    text = bindings.render(node.step.task or node.step.goal or node.step.wait_for or node.step.ask)
    return {"value": run.values.stow(text if isinstance(text, str) else to_json(text), f"the text of {node.name}")}


# call


def _resolve_call(run: ActiveRun, node: Node, bindings: Bindings) -> Resolved:
    tool, args = _tool_and_args(run, node, bindings)
    resolved: Resolved = {"tool": tool, "args": run.values.stow_each(args, node.name)}
    if (node.agent_call and node.agent_call.gated) or plan_asks_for_approval(run, node, tool):
        resolved["gated"] = True
    return resolved


def _tool_and_args(run: ActiveRun, node: Node, bindings: Bindings) -> tuple[str, dict[str, Any]]:
    step, parent = node.step, node.parent
    if asked := node.agent_call:
        own_loop = has_own_loop(run, parent)
        if not (may_use(run, parent, asked.tool) if own_loop else asked.tool in tools_for(run, parent)):
            raise PlanrayError("unknown_tool", f"{asked.tool} is not one of this task's tools")
        if not own_loop and (strays := list(undeclared_in_call(run.context.catalog[asked.tool], asked.args))):
            raise PlanrayError("invalid_arguments", "; ".join(map(str, strays[:5])))
        return asked.tool, asked.args
    if node.role == "undo":
        if step.undo and parent.role not in ("fallback", "inner"):
            return step.undo.tool, run.bindings(parent, output=parent.output).render(step.undo.args)
        return run.context.catalog[parent.own_call.tool].compensator or "", {"result": run.values.get(parent.output)}
    if node.earlier and may_have_written(node.earlier):
        return node.earlier.own_call.tool, run.values.get_each(node.earlier.own_call.args)
    call = step.fallback if node.role == "fallback" else step
    assert call and call.tool
    return call.tool, bindings.render(call.args) if call.args else {}


# value, sleep


def _advance_value(run: ActiveRun, node: Node) -> None:
    output = run.bindings(node).render(node.step.output)
    succeed(run, node, run.values.stow(output, f"the output of {node.name}"))


def _resolve_sleep(run: ActiveRun, node: Node, bindings: Bindings) -> Resolved:
    return {"value": end_of_sleep(bindings.render(node.step.sleep), run.now)}


# each, loop


def _resolve_each(run: ActiveRun, node: Node, bindings: Bindings) -> Resolved:
    items = opened(CostMeter(), bindings.render(node.step.for_each))
    if items is None:
        items = []
    if not isinstance(items, list):
        cure = "; for a mapping use .items() or .values()" if isinstance(items, dict) else ""
        raise PlanrayError("not_a_list", f"for_each needs a list, and got {preview(items, 60)}{cure}")
    if len(items) > MAX_STEPS:
        raise PlanrayError("too_many_items", f"for_each got {len(items):,} items, and the limit is {MAX_STEPS:,}")
    require_room_for_items(run.state, node, len(items))
    return {"value": run.values.stow(items, f"the items of {node.name}")}


def _advance_each(run: ActiveRun, node: Node) -> None:
    if node.open_children:
        return
    # If an item failed and the planner has yet to hear of it, later steps must not start on a list with a hole in it.
    if any(reason.failed and node in reason.failed.ancestry() for reason in node.owner()[1].replan_reasons):
        run.awaiting_planner[node] = None
    else:
        finish(run, node, "succeeded")


def _advance_loop(run: ActiveRun, node: Node) -> None:
    step, rounds = node.step, node.children or []
    assert step.until is not None
    if node.open_children:
        return None
    if rounds:
        last = rounds[-1]
        if last.error:
            return pass_on(run, node, last)
        if run.bindings(node, output=last.output).holds(step.until):
            return succeed(run, node, last.output)
        if len(rounds) >= step.max_iterations:
            raise PlanrayError("out_of_rounds", f"until: {step.until} is still false after {len(rounds)} rounds")
        if run.now < last.finished_at + step.interval:
            return run.sleep(node, last.finished_at + step.interval)
    require_room(run.state, 1)
    return run.emit(ChildAdded, step=node.key, role="round")


# block, goal


def _resolve_block(run: ActiveRun, node: Node, bindings: Bindings) -> Resolved:
    require_room(run.state, len(node.step.steps or ()))
    return {}


def _advance_block(run: ActiveRun, node: Node) -> None:
    if not node.open_children:
        _finish_steps(run, node, node.step.output)


def _finish_steps(run: ActiveRun, node: Node, template: Any) -> None:
    """A block fails if a failure reaches its end or its output; one that an `after: any` step dealt with does not."""
    assert node.graph and node.steps is not None
    ends = [node.steps[id] for id in (*node.graph.sinks, *node.graph.output_reads) if id in node.steps]
    if any(end.status in ("failed", "blocked") for end in ends):
        pass_on(run, node, next(step for step in node.steps.values() if step.error))
    else:
        succeed(run, node, run.values.stow(output_of_steps(run, node, template), f"the output of {node.name}"))


def output_of_steps(run: ActiveRun, node: Node, template: Any) -> Any:
    """The output of a block or a plan. With no template, it is that of each step on which no other depends, by id."""
    assert node.graph and node.steps is not None
    if template is None:
        return {id: run.values.output_of(node.steps[id]) for id in node.graph.sinks}
    return run.bindings(node, inside=True).render(template)


def _resolve_goal(run: ActiveRun, node: Node, bindings: Bindings) -> Resolved:
    if node.agent_call:
        return {}
    if not may_nest(run, node.owner()[0]):
        raise PlanrayError("too_deep", f"sub-plans go at most {run.context.settings.planning.max_depth} levels deep")
    return _text(run, node, bindings)


def _advance_goal(run: ActiveRun, node: Node) -> None:
    scope = node.own_scope
    if node.wait and node.wait.error:
        return
    if not node.agent_call:
        advance_planning(run, node, scope)
    elif not scope.version and not run.hold:
        commit_agents_plan(run, node)
    if not plan_is_finished(node, scope):
        return
    unmet = check_success(run, node, scope)
    if scope.planning:
        return
    fell_short = not scope.version or any(step.error for step in node.members())
    if error := (scope.gave_up if fell_short else None) or unmet:
        fail(run, node, error)
    else:
        assert scope.version
        _finish_steps(run, node, scope.version.plan.output)


KINDS: dict[Kind, Behaviour] = {
    "call": Behaviour(_resolve_call, advance_call),
    "value": Behaviour(None, _advance_value),
    "ask": Behaviour(_text, advance_ask),
    "sleep": Behaviour(_resolve_sleep, advance_sleep),
    "wait_for": Behaviour(_text, advance_wait_for),
    "each": Behaviour(_resolve_each, _advance_each),
    "loop": Behaviour(_nothing, _advance_loop),
    "block": Behaviour(_resolve_block, _advance_block),
    "task": Behaviour(_text, advance_task),
    "goal": Behaviour(_resolve_goal, _advance_goal),
}
