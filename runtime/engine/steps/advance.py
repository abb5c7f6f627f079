"""What any node does next: it passes the gates that every step has, does what its kind does, or winds down.

`advance_step` may be called on any node at any time. It acts only on what the state shows, and does nothing if the node
must wait. So once `recovery.py` has dealt with the attempts, a restart only has to advance every unfinished node.
"""

from planray.contracts.errors import PlanrayError
from planray.contracts.events import StepStarted
from planray.contracts.results import Failure, StepStatus
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.advance import advance_call, is_blocked, supervise
from planray.runtime.engine.evaluations import LONG, Postponed
from planray.runtime.engine.steps.ending import act_on_reply, fail, failure, finish, follow_fallback, pass_on
from planray.runtime.engine.steps.kinds import KINDS
from planray.runtime.state.lookup import needs
from planray.runtime.state.node import Node
from planray.runtime.state.retry import can_be_kept


def advance_step(run: ActiveRun, node: Node) -> None:
    run.sleeping.discard(node)
    if node.wait and (expires := node.wait.wait.expires) is not None:
        if expires <= run.now:
            run.close_wait(node, "superseded" if node.waits_for("budget") else "expired")
        else:
            run.revisit_at(node, expires)
    if node.call:
        supervise(run, node)
        if is_blocked(run, node):
            return
    if node.finished:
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
            KINDS[node.kind].advance(run, node)
    except Postponed:
        # A stop need not wait minutes for outputs and checks. What the step's call did stays on record.
        run.turns_while_stopping += run.stops(node)
        if not (run.stops(node) and run.turns_while_stopping >= LONG):
            raise
        finish(run, node, "cancelled")
    except PlanrayError as error:
        fail(run, node, failure(error))


def _start(run: ActiveRun, node: Node) -> bool:
    """Take a pending node through its dependencies, `when` and `requires`. True if it is through."""
    if node.unmet or run.suspended:
        return False
    if run.state.created.thread and run.state.past is None:
        run.open_wait(node, "earlier_message", {"message": "an earlier message of the thread has yet to be answered"})
        return False
    if node.role == "step" and not _dependencies_allow(run, node):
        return False
    if node.earlier and can_be_kept(node.earlier):
        finish(run, node, "succeeded", output=node.earlier.output)
        return False
    step, bindings = node.step, run.bindings(node)
    if node.role in ("step", "item"):
        # With `for_each`, a `when` that names the item is tested by each item, and any other once, by the step.
        mine = node.vertex.when_per_item == (node.role == "item")
        if step.when is not None and mine and not bindings.holds(step.when):
            finish(run, node, "skipped")
            return False
        if step.requires is not None and node.kind != "each" and not bindings.holds(step.requires):
            raise PlanrayError("precondition_failed", f"requires: {step.requires} is false")
    if resolve := KINDS[node.kind].resolve:
        run.emit(StepStarted, step=node.key, **resolve(run, node, bindings))
    return True


def _dependencies_allow(run: ActiveRun, node: Node) -> bool:
    scope = node.parent.scope
    verdict = _verdict_of_needs(node) if node.vertex.needs else None
    # The planner may be about to replace this step, or to mend the failure that would block it.
    if scope and not node.draft and (scope.planning or (scope.replan_reasons and verdict == "blocked")):
        run.awaiting_planner[node] = None
        return False
    if verdict and node.step.after == "success":
        finish(run, node, verdict)
        return False
    return True


def _verdict_of_needs(node: Node) -> StepStatus | None:
    """The status that the step inherits if not all its dependencies succeeded."""
    ends = {need.status for need in needs(node)}
    if ends & {"failed", "blocked"}:
        return "blocked"
    return "cancelled" if "cancelled" in ends else "skipped" if "skipped" in ends else None


def _wind_down(run: ActiveRun, node: Node) -> None:
    """End a node that must stop, once its children have. What it has already achieved, or failed at, still counts."""
    call, halt = node.call, run.state.halt
    asked = node.wait.error if node.wait else None
    if not node.waits_for("outcome_unknown"):
        run.close_wait(node)
    if node.open_children or (node.status == "pending" and node.unmet and node.attached):
        return
    members = node.members()
    broken = next((member for member in members if member.error and member.role != "inner"), None)
    if node.status == "pending" and not asked:
        blocked = node.step.after == "success" and not node.retired and _verdict_of_needs(node) == "blocked"
        finish(run, node, "blocked" if blocked else "skipped" if halt and halt.cause == "stop_when" else "cancelled")
    elif call and call.effect.status == "unknown":
        fail(run, node, Failure(code="outcome_unknown", message=f"{call.tool} may or may not have taken effect"))
    elif node.fallback and node.fallback.status != "cancelled":
        follow_fallback(run, node)
    elif call and (call.answered or call.retry.exhausted):
        advance_call(run, node)
    elif asked:
        fail(run, node, asked)
    elif broken:
        pass_on(run, node, broken)
    elif node.kind in ("each", "block") and all(member.status == "succeeded" for member in members):
        KINDS[node.kind].advance(run, node)
    else:
        finish(run, node, "cancelled")
