"""What a call does next, by its phase. `state/call.py` describes the phases.

`steps/advance.py` looks at a call twice. First `supervise` sees to an attempt in flight or an effect in doubt, which
must happen even if the step has been cancelled or replaced. Then, unless that blocks it, `advance_call` takes it on.
"""

from planray.contracts.events import CallMatched
from planray.contracts.results import Failure
from planray.contracts.values import fingerprint
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls import doubt
from planray.runtime.engine.calls.attempts import abort, dispatch, recall, timeout_of
from planray.runtime.engine.calls.matching import follow
from planray.runtime.engine.calls.questions import put_to_a_person
from planray.runtime.engine.calls.result import interrupt
from planray.runtime.engine.calls.safeguards import planned_risk
from planray.runtime.engine.planning.request import dispatch_planner
from planray.runtime.engine.steps.agent import dispatch_turn
from planray.runtime.engine.steps.ending import fail, succeed
from planray.runtime.engine.steps.own_loop import arguments_for_call, has_own_loop
from planray.runtime.state.call import CallState
from planray.runtime.state.node import Node

LONG_BACKOFF = 60.0
"""A shorter wait before a retry is spent in the Scheduler's queue. After a longer one the run may be unloaded."""


def supervise(run: ActiveRun, node: Node) -> None:
    """Take back an attempt that is no longer wanted, and look into an effect that is unknown."""
    if sent := run.in_flight.get(node):
        if _is_needless(run, sent):
            abort(sent)
        elif run.suspended and sent.attempt.kind != "reconcile":
            recall(sent)
    elif run.hold == "offline" and (started := node.own_call.current_attempt) and started.reserved and run.stops(node):
        # The run may end here and never be loaded again, which would leave this model call reserved for good.
        interrupt(run, node, started, over=False)
    match run.phase_of(node):
        case "in_flight" | "reconciling":
            pass
        case "in_doubt":
            doubt.investigate(run, node)
        case _ if node.waits_for("outcome_unknown"):
            # A late result or `reconcile` has answered the question before the person did.
            run.close_wait(node)
        case "answered" if node.wait and node.wait.error and node.wait.error == node.own_call.retry.error:
            # The person is being asked whether to retry after a timeout, and the result has now arrived after all.
            run.close_wait(node)


def _is_needless(run: ActiveRun, sent: InFlightAttempt) -> bool:
    call = sent.node.own_call
    if call.writing:
        return False  # A write that has its grant is always seen to its end.
    if sent.attempt.kind == "reconcile":
        return call.effect.status != "unknown"
    out_of_time = run.state.pause is not None and run.state.account.left().time == 0
    return call.answered or call.effect.status == "applied" or run.stops(sent.node) or out_of_time


def is_blocked(run: ActiveRun, node: Node) -> bool:
    """Whether the step can do nothing, not even wind down, until it hears of its attempt or its effect."""
    phase = run.phase_of(node)
    return doubt.blocks_step(run, node) if phase == "in_doubt" else phase in ("in_flight", "reconciling")


def advance_call(run: ActiveRun, node: Node) -> None:
    call = node.own_call
    match run.phase_of(node):
        case "answered":
            succeed(run, node, node.output, journalled=True)
        case "following":
            follow(run, node)
        case "exhausted":
            assert call.retry.error
            fail(run, node, call.retry.error)
        case "ready":
            _send_attempt(run, node, call)
        case "in_doubt" if doubt.may_repeat(run, node):
            _send_attempt(run, node, call)
        case "in_doubt" | "in_flight" | "reconciling" | "awaiting_approval":
            pass


def _send_attempt(run: ActiveRun, node: Node, call: CallState) -> None:
    if run.suspended or node in run.overdue or node in run.awaiting_budget:
        return
    if call.effect.status == "applied":
        # A late result showed that the write was made, but that result could not be kept.
        fail(
            run, node, Failure(code="already_applied", message=f"{call.tool} has taken effect, so it is not sent again")
        )
    elif call.question:
        put_to_a_person(run, node)
    elif call.retry.not_before > run.now + LONG_BACKOFF:
        run.sleep(node, call.retry.not_before)
    elif call.kind == "turn":
        dispatch_turn(run, node)
    elif call.kind == "plan":
        dispatch_planner(run, node)
    else:
        _call_tool(run, node, call)


def _call_tool(run: ActiveRun, node: Node, call: CallState) -> None:
    state, spec = run.state, run.context.catalog.get(call.tool)
    if spec is None:
        fail(run, node, Failure(code="tool_unavailable", message=f"this runtime has no tool called {call.tool}"))
        return
    risk = planned_risk(run, node, call.tool)
    if (call.tool, risk) not in run.rulings:
        run.rulings[call.tool, risk] = run.context.policy.foresee(spec, state.created.principal, risk)
    ruling = run.rulings[call.tool, risk]
    # A read that policy allows whatever its arguments needs no claim, which saves it a round trip and a commit.
    allowed = ruling is not None and ruling.action == "allow" and call.tool not in state.denied_tools
    free_read = spec.effect == "read" and allowed and not call.approval.required_by_plan

    reusable = state.reusable_reads if free_read and not call.attempts else None
    if earlier := reusable and reusable.get((node.name, fingerprint([call.tool, call.args]))):
        run.emit(CallMatched, step=node.key, earlier=earlier.key)
        return
    pool, args = spec.specialist, call.args
    if node.role == "inner" and has_own_loop(run, node):
        pool, args = node.step.specialist or pool, arguments_for_call(run, node)
    dispatch(
        run,
        node,
        "call",
        ruling.rule if ruling else None,
        pool=pool,
        args=args,
        claim=not free_read or spec.cache is not None or state.account.budget.tool_calls is not None,
        timeout=timeout_of(node, spec),
        observed=node.on_failure() == "replan",
    )
