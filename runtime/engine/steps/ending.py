"""How a node ends: its postcondition, then the ladder of fallback, replan, question and halt.

A failure climbs the ladder once, where it happens. The containers that fail because of it only pass it on.
"""

from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.events import ChildAdded, RunHalted, StepFinished
from planray.contracts.plan import Condition, OnFailure
from planray.contracts.results import Failure, StepStatus
from planray.contracts.values import preview
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.language.expressions import holds
from planray.runtime.state.node import PLANNED_ROLES, Node

REFUSALS = ("denied", "approval_expired")
"""A refusal is an answer, so neither a fallback nor a retry may stand in for it."""


def failure(error: PlanrayError) -> Failure:
    return Failure(code=error.code, message=error.message)


def finish(run: ActiveRun, node: Node, status: StepStatus, **fields: Any) -> None:
    run.emit(StepFinished, step=node.key, status=status, **fields)


def postcondition(run: ActiveRun, node: Node, output: Any) -> Failure | None:
    ensures: Condition | None = node.step.ensures
    if ensures is None or node.role not in ("step", "item"):
        return None
    try:
        if holds(ensures, run.names(node, output=output)):
            return None
        why = f"is false; the output was {preview(run.state.blobs.get(output), 120)}"
    except PlanrayError as error:
        why = f"cannot be evaluated: {error}"
    return Failure(code="postcondition_failed", message=f"ensures: {ensures} {why}")


def succeed(run: ActiveRun, node: Node, output: Any, *, journalled: bool = False) -> None:
    """`output` is already stowed. If it is `journalled`, an earlier event has it."""
    if error := postcondition(run, node, output):
        fail(run, node, error)
    elif journalled:
        finish(run, node, "succeeded")
    else:
        finish(run, node, "succeeded", output=output)


def fail(run: ActiveRun, node: Node, error: Failure) -> None:
    if node.role not in PLANNED_ROLES or node.draft or run.stops(node):
        finish(run, node, "failed", error=error)
    elif _may_fall_back(node, error):
        run.emit(ChildAdded, step=node.key, role="fallback")
    elif node.on_failure() == "ask":
        again = node.status == "pending" or (node.call and _untouched(node) and error.code not in REFUSALS)
        choices = ["retry", "skip", "fail"] if again else ["skip", "fail"]
        shown = {"message": f"{node.name} failed: {error.message}", "choices": choices}
        run.open_wait(node, "question", shown, error=error)
    else:
        _escalate(run, node, error, node.on_failure())


def _untouched(node: Node) -> bool:
    return all(not part.call or (part.call.effect == "none" and not part.call.matched) for part in node.subtree())


def _may_fall_back(node: Node, error: Failure) -> bool:
    tried = node.kind in ("call", "task") and node.status == "running"
    return bool(node.step.fallback) and tried and not node.fallback and error.code not in REFUSALS and _untouched(node)


def _escalate(run: ActiveRun, node: Node, error: Failure, mode: OnFailure) -> None:
    if mode == "replan" and not node.owner()[1].gave_up:
        finish(run, node, "failed", error=error, replan=True)
        return
    finish(run, node, "failed", error=error)
    if mode in ("fail", "compensate"):
        run.emit(RunHalted, cause=mode, error=located(node, error))


def located(node: Node, error: Failure) -> Failure:
    return Failure(code=error.code, phase=error.phase, message=f"{node.name}: {error.message}")


def pass_on(run: ActiveRun, node: Node, member: Node) -> None:
    """Fail a container because of the member that did."""
    assert member.error
    finish(run, node, "failed", error=member.error if member.members() else located(member, member.error))


def follow_fallback(run: ActiveRun, node: Node) -> None:
    fallback = node.fallback
    assert fallback
    if fallback.status == "succeeded":
        succeed(run, node, fallback.output, journalled=True)
    elif fallback.error:
        first = f" (after: {node.call.error.message})" if node.call and node.call.error else ""
        message = f"the fallback failed: {fallback.error.message}{first}"
        fail(run, node, Failure(code=fallback.error.code, message=message))


def act_on_reply(run: ActiveRun, node: Node) -> None:
    assert node.reply
    asked, reply = node.reply
    if asked.error:
        _escalate(run, node, asked.error, "continue" if reply.value == "skip" or run.stops(node) else "fail")
    elif reply.verdict == "answered":
        succeed(run, node, reply.value)
    else:
        fail(run, node, Failure(code="denied", message=f"{reply.by} would not answer. {reply.reason}".strip()))
