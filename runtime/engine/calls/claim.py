"""The one gate before a call: stop, policy, matching, approval and budget, in that order.

A grant is sent only after the event that records it is on disk, and a refused claim leaves nothing in doubt.
"""

from typing import Any

from planray.contracts.events import CallDenied, CallMatched, RunPaused
from planray.contracts.protocol import Claim, Grant, Release
from planray.contracts.results import Failure
from planray.contracts.tools import ToolSpec
from planray.contracts.usage import Usage
from planray.contracts.values import fingerprint
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls.advance import planned_risk
from planray.runtime.engine.calls.attempts import land, record_start
from planray.runtime.engine.policy import Circumstances, Ruling
from planray.runtime.state.budget import NOTHING, ONE_TOOL_CALL
from planray.runtime.state.node import EDITED, PLANNED_ROLES, CallState, Node


def on_claim(flight: InFlightAttempt, executor: str, claim: Claim) -> None:
    run, node, call = flight.run, flight.node, flight.node.call
    assert call
    if flight.started:
        return
    if not (run.stops(node) or run.suspended or call.answered):
        (_claim_tool if call.kind == "call" else _claim_model)(flight, call, executor, claim)
    if not flight.started:
        land(flight)
        run.send(Release(ticket=claim.ticket))
        run.state.touch(node)


def _claim_tool(flight: InFlightAttempt, call: CallState, executor: str, claim: Claim) -> None:
    run, node, state = flight.run, flight.node, flight.run.state
    spec = run.context.catalog[call.tool]
    state.blobs.unsaved.update(claim.blobs)
    identity = fingerprint([call.tool, claim.args])
    repeat = node.step.repeat and node.role in (*PLANNED_ROLES, "fallback")
    ruling = _rule(run, node, call, spec, claim.args, repeat)
    approved = call.approved in (identity, EDITED)
    if identity in state.denials and call.approved != identity and ruling.action != "deny":
        ruling = Ruling("deny", "earlier denial", f"the same call was denied before ({state.denials[identity]})")

    may_match = spec.effect != "read" and call.effect == "none" and not repeat and node.role != "undo"
    if ruling.action == "deny":
        run.emit(CallDenied, step=node.key, tool=call.tool, call=identity, rule=ruling.rule, reason=ruling.reason)
    elif may_match and state.replacements and (earlier := _equal_write(state.writes.get(identity, []), node)):
        run.emit(CallMatched, step=node.key, earlier=earlier.key)
    elif ruling.action == "approve" and not approved:
        _ask_approval(run, node, spec, claim.args, ruling, identity)
    elif node.role != "undo" and (meter := state.account.shortfall(ONE_TOOL_CALL)):
        exhaust(run, meter)
    else:
        flight.rule = ruling.rule
        converted = {} if claim.args == call.args else {"args": claim.args}
        record_start(flight, executor, run.now, claimed=True, effect=spec.effect, call=identity, **converted)
        run.send(Grant(ticket=claim.ticket), executor)


def _rule(run: ActiveRun, node: Node, call: CallState, spec: ToolSpec, args: dict[str, Any], repeat: bool) -> Ruling:
    # A planner that rewrites one step can steer another that a person wrote, so its version counts too.
    version = node.owner()[1].version
    by_model = (
        node.role == "inner" or node.origin.by_planner or bool(version and version.by_planner and node.input_taint)
    )
    circumstances = Circumstances(run.state.blobs.get_each(args), node.input_taint, by_model, call.gated, repeat)
    return run.context.policy.decide(
        spec, run.state.created.principal, planned_risk(run, node, call.tool), circumstances
    )


def _equal_write(writes: list[Node], node: Node) -> Node | None:
    """The write that `node` restates. Each stands in for at most one call of each version."""
    mine = node.origin
    for write in writes:
        call, theirs = write.call, write.origin
        assert call
        if write is node or not (call.writing or call.effect in ("unknown", "applied")):
            continue
        twins = theirs.written == mine.written and theirs.step != mine.step
        if not twins and all(other.origin.born != mine.born for other in (write, *call.followers)):
            return write
    return None


def _ask_approval(
    run: ActiveRun, node: Node, spec: ToolSpec, args: dict[str, Any], ruling: Ruling, identity: str
) -> None:
    assert node.call
    error = node.call.error
    edit = f" (the last edit was refused: {error.message})" if error and error.code == "invalid_arguments" else ""
    shown = {
        "tool": spec.name,
        "args": args,
        "message": ruling.reason + edit,
        "untrusted": list(node.input_taint),
        "expires": None if ruling.expires is None else run.now + ruling.expires,
    }
    run.open_wait(node, "approval", shown, call=identity, rule=ruling.rule, parameters=spec.parameters)


def _claim_model(flight: InFlightAttempt, call: CallState, executor: str, claim: Claim) -> None:
    run, ledger = flight.run, flight.run.state.account
    most, least = (_as_model_call(call, usage) for usage in (claim.most, claim.least or claim.most))
    if ledger.shortfall(most) not in (None, "model_calls") and ledger.reservations:
        run.starved[flight.node] = None
    elif meter := ledger.shortfall(least):
        exhaust(run, meter)
    else:
        allowance = ledger.capped(most)
        record_start(flight, executor, run.now, claimed=True, reserved=allowance)
        run.send(Grant(ticket=claim.ticket, allowance=allowance), executor)


def _as_model_call(call: CallState, usage: Usage | None) -> Usage:
    """A planner written in Python has no model's name, and costs nothing."""
    return (usage or NOTHING).model_copy(update={"model_calls": 1}) if call.tool else NOTHING


def exhaust(run: ActiveRun, meter: str) -> None:
    limit = getattr(run.state.account.budget, meter)
    message = f"the budget {meter} = {limit:g} does not cover what is left to do; resume with a larger one"
    run.emit(RunPaused, error=Failure(code="budget_exhausted", message=message))
