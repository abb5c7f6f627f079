"""What a node does next. `advance` may be called on any node at any time: it acts only on what the state shows."""

from collections.abc import Callable
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.events import ChildAdded, StepStarted
from planray.contracts.limits import MAX_STEPS
from planray.contracts.planning import AgentCall
from planray.contracts.results import Failure, StepStatus
from planray.contracts.values import preview, to_json
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls import advance as calls
from planray.runtime.engine.planning import request as briefing
from planray.runtime.engine.planning import rounds as replanning
from planray.runtime.engine.steps import agent as agents
from planray.runtime.engine.steps.ending import act_on_reply, fail, failure, finish, follow_fallback, pass_on, succeed
from planray.runtime.language.expressions import holds
from planray.runtime.language.templates import render
from planray.runtime.state.bindings import Bindings, output_of
from planray.runtime.state.node import Node


def advance(run: ActiveRun, node: Node) -> None:
    run.sleeping.pop(node, None)
    if node.wait and (expires := node.wait.wait.expires):
        if expires <= run.now:
            run.close_wait(node, "expired")
        else:
            run.alarm(node, expires)
    if (node.call and calls.occupied(run, node, node.call)) or node.finished:
        return
    try:
        if node.reply:
            act_on_reply(run, node)
        elif run.stops(node):
            _wind_down(run, node)
        elif node.wait and not node.scope:
            return
        elif node.fallback:
            follow_fallback(run, node)
        elif node.status == "running" or _start(run, node):
            _BODIES[node.kind](run, node)
    except PlanrayError as error:
        fail(run, node, failure(error))


def _start(run: ActiveRun, node: Node) -> bool:
    """Take a pending node through its gates. True if it is through."""
    if node.unmet or run.suspended:
        return False
    if node.role == "step" and not _dependencies_allow(run, node):
        return False
    step, names = node.step, run.names(node)
    if node.role in ("step", "item"):
        mine = node.vertex.when_per_item == (node.role == "item")
        if step.when is not None and mine and not holds(step.when, names):
            finish(run, node, "skipped")
            return False
        if step.requires is not None and node.kind != "each" and not holds(step.requires, names):
            raise PlanrayError("precondition_failed", f"requires: {step.requires} is false")
    if node.kind != "value":
        run.emit(StepStarted, step=node.key, **_resolve(run, node, names))
    return True


def _dependencies_allow(run: ActiveRun, node: Node) -> bool:
    scope = node.parent.scope
    verdict = _verdict_of_needs(node) if node.vertex.needs else None
    if scope and not node.draft and (scope.round or (scope.replan_reasons and verdict == "blocked")):
        run.held[node] = None
        return False
    if verdict and node.step.after == "success":
        finish(run, node, verdict)
        return False
    return True


def _verdict_of_needs(node: Node) -> StepStatus | None:
    ends = {need.status for need in node.needs()}
    if ends & {"failed", "blocked"}:
        return "blocked"
    return "cancelled" if "cancelled" in ends else "skipped" if "skipped" in ends else None


def _resolve(run: ActiveRun, node: Node, names: Bindings) -> dict[str, Any]:
    step, values = node.step, run.state.blobs
    if node.kind == "call":
        tool, args = _call_of(run, node, names)
        fields = {"tool": tool, "args": values.stow_each(args, node.name)}
        return fields | {"gated": True} if _gated(run, node, tool) else fields
    if node.kind == "each":
        return {"value": values.stow(_items(render(step.for_each, names)), f"the items of {node.name}")}
    if node.kind in ("block", "loop"):
        return {}
    if node.kind == "goal" and not briefing.may_nest(run, node.owner()[0]):
        raise PlanrayError("too_deep", f"sub-plans go at most {run.context.settings.planning.max_depth} levels deep")
    text = render(step.task or step.goal or step.ask, names)
    return {"value": values.stow(text if isinstance(text, str) else to_json(text), f"the text of {node.name}")}


def _items(value: Any) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, list):
        cure = "; for a mapping use .items() or .values()" if isinstance(value, dict) else ""
        raise PlanrayError("not_a_list", f"for_each needs a list, and got {preview(value, 60)}{cure}")
    if len(value) > MAX_STEPS:
        raise PlanrayError("too_many_items", f"for_each got {len(value):,} items, and the limit is {MAX_STEPS:,}")
    return value


def _call_of(run: ActiveRun, node: Node, names: Bindings) -> tuple[str, dict[str, Any]]:
    step, parent = node.step, node.parent
    if node.role == "inner":
        asked: AgentCall = node.value
        if asked.tool not in agents.tools_for(run, parent):
            raise PlanrayError("unknown_tool", f"{asked.tool} is not one of this task's tools")
        return asked.tool, asked.args
    if node.role == "undo":
        if step.undo and parent.role not in ("fallback", "inner"):
            return step.undo.tool, render(step.undo.args, run.names(parent, output=parent.output))
        assert parent.call
        return run.context.catalog[parent.call.tool].compensator or "", {"result": run.state.blobs.get(parent.output)}
    call = step.fallback if node.role == "fallback" else step
    assert call and call.tool
    return call.tool, render(call.args, names) if call.args else {}


def _gated(run: ActiveRun, node: Node, tool: str) -> bool:
    """Whether any step around the call asks for approval. A condition that cannot be evaluated asks."""
    if node.role == "undo":
        return False
    asking = [above for above in node.ancestry() if above.role in ("step", "item") and above.kind != "each"]
    try:
        if any(holds(above.step.approval, run.names(above)) for above in asking if above.step.approval):
            return True
    except PlanrayError:
        return True
    # A planner may keep an earlier plan's condition for this tool, but not drop or replace it.
    earlier = run.state.gated_tools.get(tool) if node.origin.by_planner else None
    return bool(earlier) and not any(above.step.approval == earlier for above in asking)


def _value(run: ActiveRun, node: Node) -> None:
    output = render(node.step.output, run.names(node))
    succeed(run, node, run.state.blobs.stow(output, f"the output of {node.name}"))


def _ask(run: ActiveRun, node: Node) -> None:
    choices = render(node.step.choices, run.names(node))
    if choices is not None and not isinstance(choices, list):
        raise PlanrayError("not_a_list", f"choices needs a list, and got {preview(choices, 60)}")
    run.open_wait(
        node, "question", {"message": node.value, "choices": choices or None, "untrusted": list(node.input_taint)}
    )


def _each(run: ActiveRun, node: Node) -> None:
    if node.open_children:
        return
    # The planner may yet mend an item that failed, so nothing should go on with a hole in the list.
    if any(trouble.failed and node in trouble.failed.ancestry() for trouble in node.owner()[1].replan_reasons):
        run.held[node] = None
    else:
        finish(run, node, "succeeded")


def _loop(run: ActiveRun, node: Node) -> None:
    step, rounds = node.step, node.children or []
    assert step.until is not None
    if node.open_children:
        return None
    if rounds:
        last = rounds[-1]
        if last.error:
            return pass_on(run, node, last)
        if holds(step.until, run.names(node, output=last.output)):
            return succeed(run, node, last.output)
        if len(rounds) >= step.max_iterations:
            raise PlanrayError("out_of_rounds", f"until: {step.until} is still false after {len(rounds)} rounds")
        if run.now < last.finished_at + step.interval:
            return run.sleep(node, last.finished_at + step.interval)
    return run.emit(ChildAdded, step=node.key, role="round")


def _block(run: ActiveRun, node: Node) -> None:
    if not node.open_children:
        _conclude(run, node, node.step.output)


def _conclude(run: ActiveRun, node: Node, template: Any) -> None:
    """A block fails if a failure reaches its end or its output; one that an `after: any` step dealt with does not."""
    assert node.graph and node.steps is not None
    ends = [node.steps[id] for id in (*node.graph.sinks, *node.graph.output_reads) if id in node.steps]
    if any(end.status in ("failed", "blocked") for end in ends):
        pass_on(run, node, next(step for step in node.steps.values() if step.error))
    else:
        succeed(run, node, run.state.blobs.stow(scope_output(run, node, template), f"the output of {node.name}"))


def scope_output(run: ActiveRun, node: Node, template: Any) -> Any:
    assert node.graph and node.steps is not None
    if template is None:
        return {id: output_of(run.state, node.steps[id]) for id in node.graph.sinks}
    return render(template, run.names(node, inside=True))


def _goal(run: ActiveRun, node: Node) -> None:
    scope = node.scope
    assert scope
    if node.wait and node.wait.error:
        return
    replanning.advance(run, node, scope)
    if not replanning.is_over(node, scope):
        return
    unmet = replanning.judge(run, node, scope)
    if scope.round:
        return
    fell_short = not scope.version or any(step.error for step in node.members())
    if error := (scope.gave_up if fell_short else None) or unmet:
        fail(run, node, error)
    else:
        assert scope.version
        _conclude(run, node, scope.version.plan.output)


def _wind_down(run: ActiveRun, node: Node) -> None:
    call, halt = node.call, run.state.halt
    asked = node.wait.error if node.wait else None
    if node.wait and node.wait.wait.kind != "outcome_unknown":
        run.close_wait(node)
    if node.open_children or (node.status == "pending" and node.unmet and node.attached):
        return
    members = node.members()
    broken = next((member for member in members if member.error and member.role != "inner"), None)
    if node.status == "pending" and not asked:
        blocked = node.step.after == "success" and not node.retired and _verdict_of_needs(node) == "blocked"
        finish(run, node, "blocked" if blocked else "skipped" if halt and halt.cause == "stop_when" else "cancelled")
    elif call and call.effect == "unknown":
        fail(run, node, Failure(code="outcome_unknown", message=f"{call.tool} may or may not have taken effect"))
    elif node.fallback and node.fallback.status != "cancelled":
        follow_fallback(run, node)
    elif call and (call.answered or call.exhausted):
        calls.advance(run, node)
    elif asked:
        fail(run, node, asked)
    elif broken:
        pass_on(run, node, broken)
    elif node.kind in ("each", "block") and all(member.status == "succeeded" for member in members):
        _BODIES[node.kind](run, node)
    else:
        finish(run, node, "cancelled")


_BODIES: dict[str, Callable[[ActiveRun, Node], None]] = {
    "call": calls.advance,
    "value": _value,
    "ask": _ask,
    "each": _each,
    "loop": _loop,
    "block": _block,
    "task": agents.advance,
    "goal": _goal,
}
