"""The `approval` and `risk` that plans put on a call. A planner cannot take back those of an earlier version."""

from planray.contracts.errors import PlanrayError
from planray.contracts.plan import Condition
from planray.contracts.units import Risk, higher
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.policy import belongs_to
from planray.runtime.state.lookup import lineage
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import Gate, Guarded


def plan_asks_for_approval(run: ActiveRun, node: Node, tool: str) -> bool:
    """Whether any step around the call has an `approval` that holds. One that cannot be evaluated is taken to."""
    if _is_a_trusted_undo(node):
        return False
    asking = [above for above in node.ancestry() if above.role in ("step", "item") and above.kind != "each"]
    try:
        if any(_asks(run, above, above.step.approval) for above in asking if above.step.approval):
            return True
    except PlanrayError:
        return True
    return node.origin.by_planner and any(
        _covers(run, guarded, tool) and not any(_upholds(above, gate) for above in asking)
        for guarded, gate in run.state.gated_tools.items()
    )


def _asks(run: ActiveRun, above: Node, condition: Condition) -> bool:
    """A person's condition cannot spare a call once a replanner has rewritten a step that leads up to it."""
    if run.bindings(above).holds(condition):
        return True
    origin = above.origin
    if origin.by_planner or origin.written_in == run.state.replacements:
        return False
    return any(step.origin.by_planner and step.origin.written_in > origin.written_in for step in lineage(above))


def _upholds(above: Node, gate: Gate) -> bool:
    """A planner may keep a condition of its own. Keeping a person's proves nothing, since the call may have changed."""
    return above.step.approval == gate.condition and (gate.by_planner or not above.origin.by_planner)


def planned_risk(run: ActiveRun, node: Node, tool: str) -> Risk | None:
    """The risk that the plans put on this call, if any does."""
    if _is_a_trusted_undo(node):
        return None
    risk: Risk | None = None
    for guarded, raised in run.state.raised_risks.items() if node.origin.by_planner else ():
        if _covers(run, guarded, tool):
            risk = higher(risk, raised)
    for above in node.ancestry():
        if above.step.risk:
            risk = higher(risk, above.step.risk)
    return risk


def _is_a_trusted_undo(node: Node) -> bool:
    """A tool's compensator, or an `undo` that a person wrote. One that a planner wrote can be any call at all."""
    return node.role == "undo" and not (node.origin.by_planner and node.step.undo)


def _covers(run: ActiveRun, guarded: Guarded, tool: str) -> bool:
    if guarded.specialist is None:
        return guarded.tool in (None, tool)
    spec = run.context.catalog.get(tool)
    return spec is None or belongs_to(spec, guarded.specialist, run.context.settings)
