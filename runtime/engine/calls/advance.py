"""What a call does next. The rule it keeps: while a write's effect is unknown, that write is not sent again."""

from planray.contracts.events import CallMatched
from planray.contracts.results import Failure
from planray.contracts.tools import ToolSpec
from planray.contracts.units import Risk, higher
from planray.contracts.values import fingerprint
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.attempts import abort, dispatch, operation_key, recall
from planray.runtime.engine.planning import request as briefing
from planray.runtime.engine.steps import agent as agents
from planray.runtime.engine.steps.ending import fail, succeed
from planray.runtime.state.node import PLANNED_ROLES, CallState, Node

PATIENCE = 30.0
"""Seconds to wait for a timed-out write to stop before a person is asked."""


def occupied(run: ActiveRun, node: Node, call: CallState) -> bool:
    """See to an attempt in flight or an effect in doubt. True if the node can do nothing else yet."""
    if flight := run.in_flight.get(node):
        if call.writing:
            return True
        if flight.attempt.kind == "reconcile":
            needless = call.effect != "unknown"
        else:
            needless = call.answered or run.stops(node) or _out_of_time(run)
        if not needless:
            if run.suspended and flight.attempt.kind != "reconcile":
                recall(flight)
            return True
        abort(flight)
    elif call.current_attempt:
        return True  # Only a run with no actors gets here: its next owner will say how the attempt ended.

    if call.effect != "unknown":
        if node.wait and node.wait.wait.kind == "outcome_unknown":
            run.close_wait(node)
        return False
    if run.frozen and not run.stops(node):
        return True
    if _may_repeat(run, node, call):
        return False
    _inquire(run, node, call)
    return not (node.wait and node.wait.wait.kind == "outcome_unknown" and run.stops(node))


def _out_of_time(run: ActiveRun) -> bool:
    return run.state.pause is not None and run.state.account.left().time == 0


def _may_repeat(run: ActiveRun, node: Node, call: CallState) -> bool:
    spec = run.context.catalog.get(call.tool)
    idempotent = call.effect_class == "idempotent" and spec is not None and spec.effect == "idempotent"
    asked = node.wait is not None and node.wait.wait.kind == "outcome_unknown"
    return idempotent and not (call.exhausted or call.unconfirmed_attempt or asked or node.finished or run.stops(node))


def _inquire(run: ActiveRun, node: Node, call: CallState) -> None:
    """Find out what became of a write: from the tool if it can say, otherwise from a person."""
    spec = run.context.catalog.get(call.tool)
    can_ask = spec is not None and spec.reconciles and call.reconcile_at is not None
    if call.unconfirmed_attempt:
        repeatable = call.effect_class == "idempotent" and not call.exhausted
        if (can_ask or repeatable) and node in run.overdue and run.now < call.ended + PATIENCE:
            run.sleep(node, call.ended + PATIENCE)
            return
    elif spec and can_ask:
        if not run.frozen:
            earliest = max(call.ended + spec.settle, call.reconcile_at or 0)
            timeout = _timeout(node, spec)
            dispatch(run, node, "reconcile", pool=spec.specialist, args=call.args, not_before=earliest, timeout=timeout)
        return
    if not node.wait or node.wait.wait.kind != "outcome_unknown":
        run.close_wait(node)
        why = call.error.message if call.error else "it was interrupted"
        running = " It may still be running." if call.unconfirmed_attempt else ""
        message = f"{call.tool} may or may not have taken effect: {why}.{running}"
        shown = {"tool": call.tool, "args": call.args, "key": operation_key(node), "message": message}
        run.open_wait(node, "outcome_unknown", shown)


def advance(run: ActiveRun, node: Node) -> None:
    call = node.call
    assert call
    if call.answered:
        succeed(run, node, node.output, journalled=True)
    elif call.matched:
        _follow(run, node, call.matched)
    elif call.exhausted:
        assert call.error
        fail(run, node, call.error)
    elif run.suspended or node in run.overdue or node in run.starved:
        return
    elif call.kind == "turn":
        agents.dispatch_turn(run, node)
    elif call.kind == "plan":
        briefing.dispatch_planner(run, node)
    else:
        _call_tool(run, node, call)


def _follow(run: ActiveRun, node: Node, leader: Node) -> None:
    earlier = leader.call
    assert earlier
    if leader in run.state.unresolved:
        return
    if earlier.answered and earlier.effect != "compensated":
        succeed(run, node, leader.output)
    elif earlier.effect == "applied":
        assert earlier.error
        fail(run, node, earlier.error)
    else:
        run.emit(CallMatched, step=node.key, earlier=None)


def _call_tool(run: ActiveRun, node: Node, call: CallState) -> None:
    state, spec = run.state, run.context.catalog.get(call.tool)
    if spec is None:
        fail(run, node, Failure(code="tool_unavailable", message=f"this runtime has no tool called {call.tool}"))
        return
    risk = planned_risk(run, node, call.tool)
    if (call.tool, risk) not in run.rulings:
        run.rulings[call.tool, risk] = run.context.policy.foresee(spec, state.created.principal, risk)
    ruling = run.rulings[call.tool, risk]
    allowed = ruling is not None and ruling.action == "allow" and call.tool not in state.denied_tools
    free_read = spec.effect == "read" and allowed and not call.gated

    earlier = state.carried and free_read and state.carried.get((node.name, fingerprint([call.tool, call.args])))
    if earlier and not call.attempts:
        run.emit(CallMatched, step=node.key, earlier=earlier.key)
        return
    dispatch(
        run,
        node,
        "call",
        ruling.rule if ruling else None,
        pool=spec.specialist,
        args=call.args,
        claim=not free_read or state.account.budget.tool_calls is not None,
        timeout=_timeout(node, spec),
        observed=node.on_failure() == "replan",
    )


def _timeout(node: Node, spec: ToolSpec) -> float | None:
    own = node.step.timeout if node.role in (*PLANNED_ROLES, "fallback") else None
    return spec.timeout if own is None else own


def planned_risk(run: ActiveRun, node: Node, tool: str) -> Risk | None:
    """The risk that the plans put on this call, if any does."""
    if node.role == "undo":
        return None
    risk = run.state.raised_risks.get(tool) if node.origin.by_planner else None
    for above in node.ancestry():
        if above.step.risk:
            risk = higher(risk, above.step.risk)
    return risk
