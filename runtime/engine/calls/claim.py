"""The one gate before a call begins: stop, policy, write matching, approval, the cache and budget, in that order.

An executor sends a `Claim` with the converted arguments, and calls the tool only on a `Grant`. The grant leaves only
after the `AttemptStarted` that records it is on disk. So after a crash the journal shows every write that may have
begun, and a claim that was refused leaves nothing in doubt.
"""

from typing import Any

from planray.contracts.events import CallDenied, CallInherited, CallMatched, RunPaused
from planray.contracts.protocol import Claim, Finished, Grant, Release
from planray.contracts.results import Failure
from planray.contracts.tools import ToolSpec
from planray.contracts.usage import Usage
from planray.contracts.values import fingerprint
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt, ShownInWait
from planray.runtime.engine.calls.attempts import StartFields, leave_flight, record_start
from planray.runtime.engine.calls.caching import may_use_cache
from planray.runtime.engine.calls.doubt import may_be_forgotten
from planray.runtime.engine.calls.matching import equal_writes, restated_write
from planray.runtime.engine.calls.result import on_finished
from planray.runtime.engine.calls.safeguards import planned_risk
from planray.runtime.engine.calls.spending import charge_start, wait_for_budget
from planray.runtime.engine.invariants import check_call_move
from planray.runtime.engine.policy import Circumstances, Ruling
from planray.runtime.journal.interface import Price
from planray.runtime.state.budget import NOTHING, ONE_TOOL_CALL
from planray.runtime.state.call import EDITED, CallState
from planray.runtime.state.node import PLANNED_ROLES, Node


def on_claim(sent: InFlightAttempt, executor: str, claim: Claim, portion: float | None = None) -> None:
    """Grant the claim, or refuse it and free its slot.

    One that needs a `portion` of its tenant's budget is put in `context.drawing`, and comes here again with that.
    """
    run, node, call = sent.run, sent.node, sent.node.own_call
    if sent.started:
        return
    # While this attempt was queued, the late result of an earlier one may have shown that the write was made.
    done = call.answered or call.effect.status == "applied"
    if not (run.stops(node) or run.suspended or done):
        if call.kind == "call":
            _claim_tool(sent, call, executor, claim)
        else:
            _claim_model(sent, call, executor, claim, portion)
    if not sent.started and sent not in run.context.drawing:
        leave_flight(sent)
        run.send(Release(ticket=claim.ticket))
        run.revisit(node)


def on_portion(sent: InFlightAttempt, executor: str, claim: Claim, portion: float) -> None:
    """The journal has given the claim this much of its tenant's budget. The next commit returns what it leaves."""
    sent.run.settles_budget = True
    if sent.run.context.attempts.get(claim.ticket) is sent:
        on_claim(sent, executor, claim, portion)
        if sent.run.context.validate:
            check_call_move(sent.run, sent.node)


def _claim_tool(sent: InFlightAttempt, call: CallState, executor: str, claim: Claim) -> None:
    run, node, state = sent.run, sent.node, sent.run.state
    spec = run.context.catalog[call.tool]
    run.values.unsaved.update(claim.blobs)
    known_as_former = claim.former in state.writes or claim.former in state.denials
    call_fingerprint = claim.former if known_as_former else claim.fingerprint or fingerprint([call.tool, claim.args])
    approved = call.approval.approved in (call_fingerprint, claim.fingerprint, claim.former)
    repeat = node.step.repeat and node.role in (*PLANNED_ROLES, "fallback")
    ruling = _rule(run, node, spec, claim.args, repeat)
    if call_fingerprint in state.denials and not approved and ruling.action != "deny":
        ruling = Ruling(
            "deny", "earlier denial", f"the same call was denied before ({state.denials[call_fingerprint]})"
        )
    elif call_fingerprint in state.earlier_denials and ruling.action != "deny":
        reason = f"the same call was denied in an earlier message ({state.earlier_denials[call_fingerprint]})"
        expires = run.context.settings.approval_expires if ruling.expires is None else ruling.expires
        ruling = Ruling("approve", "earlier denial", reason, expires)

    # Only a new version, a rollback or a fork can restate a write, so until there is one no match is looked for.
    may_match = (
        state.replacements
        and call_fingerprint in state.writes
        and spec.effect != "read"
        and call.effect.status == "none"
        and not repeat
        and node.role != "undo"
    )
    if ruling.action == "deny":
        run.emit(
            CallDenied, step=node.key, tool=call.tool, call=call_fingerprint, rule=ruling.rule, reason=ruling.reason
        )
    elif doubt := next((doubt for doubt in state.doubts if doubt.call == call_fingerprint), None):
        message = f"{doubt.shown} may or may not have taken effect in the run {doubt.run.rpartition('/')[2]}"
        shown: ShownInWait = {"tool": call.tool, "args": claim.args, "message": f"{message}; resolve it there"}
        run.open_wait(node, "earlier_message", shown, call=call_fingerprint)
    elif call_fingerprint in state.made_earlier:
        run.emit(CallInherited, step=node.key, call=call_fingerprint)
    elif may_match and (earlier := restated_write(equal_writes(run, node, call_fingerprint), node)):
        run.emit(CallMatched, step=node.key, earlier=earlier.key)
    elif ruling.action == "approve" and not approved and call.approval.approved != EDITED:
        _ask_approval(run, node, spec, claim.args, ruling, call_fingerprint)
    elif claim.cached and may_use_cache(run, node):
        sent.rule = ruling.rule
        record_start(sent, executor, run.now, cached=True)
        run.send(Release(ticket=claim.ticket, unused=True))
    elif node.role != "undo" and (meter := state.account.shortfall(ONE_TOOL_CALL)):
        pause_for_budget(run, meter)
    else:
        sent.rule = ruling.rule
        fields: StartFields = {"claimed": True, "effect": spec.effect, "call": call_fingerprint}
        if claim.args != call.args:
            fields["args"] = claim.args
        record_start(sent, executor, run.now, **fields)
        if spec.effect != "read" and may_be_forgotten(run, call):
            _take_as_unknown(sent, executor)
        else:
            run.send(Grant(ticket=claim.ticket), executor)


def _take_as_unknown(sent: InFlightAttempt, executor: str) -> None:
    """The attempt gets no grant. It stands for one that the journal may have lost, and ends as a crash would end it."""
    run, ticket = sent.run, sent.attempt.ticket
    error = Failure(code="restored", message="the run was restored from a backup, and may have made it since")
    on_finished(sent, executor, Finished(ticket, "interrupted", started=run.now, ended=run.now, error=error))
    run.send(Release(ticket=ticket, unused=True))
    run.revisit(sent.node)


def _rule(run: ActiveRun, node: Node, spec: ToolSpec, args: dict[str, Any], repeat: bool) -> Ruling:
    # A step that a person wrote can get its arguments from a step that a planner rewrote. So once a planner has made
    # the current version, any step that untrusted content has reached counts as the model's.
    call, version = node.own_call, node.owner()[1].version
    influenced = bool(version and version.by_planner and node.input_taint)
    by_model = node.role == "inner" or node.origin.by_planner or influenced
    gated = call.approval.required_by_plan
    circumstances = Circumstances(run.values.get_each(args), node.input_taint, by_model, gated, repeat)
    risk = planned_risk(run, node, call.tool)
    return run.context.policy.decide(spec, run.state.created.principal, risk, circumstances)


def _ask_approval(
    run: ActiveRun, node: Node, spec: ToolSpec, args: dict[str, Any], ruling: Ruling, call_fingerprint: str
) -> None:
    error = node.own_call.retry.error
    edit = f" (the last edit was refused: {error.message})" if error and error.code == "invalid_arguments" else ""
    shown: ShownInWait = {
        "tool": spec.name,
        "args": args,
        "message": ruling.reason + edit,
        "untrusted": list(node.input_taint),
        "expires": None if ruling.expires is None else run.now + ruling.expires,
    }
    run.open_wait(node, "approval", shown, call=call_fingerprint, rule=ruling.rule, parameters=spec.parameters)


def _claim_model(sent: InFlightAttempt, call: CallState, executor: str, claim: Claim, portion: float | None) -> None:
    run, account = sent.run, sent.run.state.account
    most, least = (_as_model_call(call, usage) for usage in (claim.most, claim.least or claim.most))
    if sent.attempt.own_loop and claim.most == NOTHING:
        most = least = NOTHING  # This turn only lets the agent's loop go on, and makes no request.
    if account.shortfall(most) not in (None, "model_calls") and account.reservations:
        # The calls under way have each reserved their most, and will probably give back tokens and cost.
        run.awaiting_budget[sent.node] = None
        return
    if meter := account.shortfall(least):
        pause_for_budget(run, meter)
        return
    allowance = account.capped(most)
    fields: StartFields = {"claimed": True}
    if budget := run.context.tenant_budgets.get(sent.attempt.tenant):
        price = Price(min(least.cost, allowance.cost), allowance.cost)
        if price.most and portion is None and not run.state.budget_wait:
            run.context.drawing[sent] = executor, claim, price
            return
        if price.most and not portion:
            wait_for_budget(run, sent.node, budget, price)
            return
        fields["period"], allowance.cost = budget.period(run.now), min(allowance.cost, portion or 0)
    fields["reserved"] = allowance
    record_start(sent, executor, run.now, **fields)
    assert call.current_attempt
    charge_start(run, call.current_attempt)
    run.send(Grant(ticket=claim.ticket, allowance=allowance), executor)


def _as_model_call(call: CallState, usage: Usage | None) -> Usage:
    """A planner written in Python has no model's name, and costs nothing."""
    return (usage or NOTHING).model_copy(update={"model_calls": 1}) if call.tool else NOTHING


def pause_for_budget(run: ActiveRun, meter: str) -> None:
    limit = getattr(run.state.account.budget, meter)
    message = f"the budget {meter} = {limit:g} does not cover what is left to do; resume with a larger one"
    run.emit(RunPaused, error=Failure(code="budget_exhausted", message=message))
