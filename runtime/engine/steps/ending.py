"""How a node ends. A success must pass `ensures`. A failure tries the step's fallback, and then its `on_failure`.

That happens once, at the node that failed. A block or a loop that fails because of it only passes the error on.
"""

from typing import Any, TypedDict, Unpack

from planray.contracts.errors import PlanrayError
from planray.contracts.events import ChildAdded, RunHalted, StepFinished
from planray.contracts.plan import Condition, OnFailure
from planray.contracts.results import Failure, StepStatus
from planray.contracts.values import preview
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.state.node import PLANNED_ROLES, Node

REFUSALS = ("denied", "approval_expired")
"""The codes that mean "no". A fallback or a retry would be a way round that, so neither is offered."""


def failure(error: PlanrayError) -> Failure:
    return Failure(code=error.code, message=error.message)


class _Details(TypedDict, total=False):
    output: Any
    error: Failure
    replan: bool


def finish(run: ActiveRun, node: Node, status: StepStatus, **fields: Unpack[_Details]) -> None:
    run.emit(StepFinished, step=node.key, status=status, **fields)


def postcondition(run: ActiveRun, node: Node, output: Any) -> Failure | None:
    """Why `output` fails the step's `ensures`, if it does."""
    ensures: Condition | None = node.step.ensures
    if ensures is None or node.role not in ("step", "item"):
        return None
    try:
        if run.bindings(node, output=output).holds(ensures):
            return None
        why = f"is false; the output was {preview(run.values.get(output), 120)}"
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
        again = node.status == "pending" or (node.call and _had_no_effect(node) and error.code not in REFUSALS)
        choices = ["retry", "skip", "fail"] if again else ["skip", "fail"]
        message = f"{node.name} failed: {error.message}"
        run.open_wait(node, "question", {"message": message, "choices": choices}, error=error)
    else:
        _escalate(run, node, error, node.on_failure())


def _had_no_effect(node: Node) -> bool:
    """Whether it is certain that nothing in or beneath the node has changed the outside world."""
    calls = (part.call for part in node.subtree() if part.call)
    return all(call.effect.status == "none" and not call.matched for call in calls)


def _may_fall_back(node: Node, error: Failure) -> bool:
    tried = node.kind in ("call", "task") and node.status == "running"
    return (
        bool(node.step.fallback) and tried and not node.fallback and error.code not in REFUSALS and _had_no_effect(node)
    )


def _escalate(run: ActiveRun, node: Node, error: Failure, mode: OnFailure) -> None:
    if mode == "replan" and not node.owner()[1].gave_up:
        finish(run, node, "failed", error=error, replan=True)
        return
    finish(run, node, "failed", error=error)
    if mode == "fail" or mode == "compensate":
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
        first = f" (after: {node.call.retry.error.message})" if node.call and node.call.retry.error else ""
        message = f"the fallback failed: {fallback.error.message}{first}"
        fail(run, node, Failure(code=fallback.error.code, message=message))


def act_on_reply(run: ActiveRun, node: Node) -> None:
    """End a step whose wait has been closed: one that only waits, or a failed one with `on_failure: ask`."""
    assert node.reply
    asked, reply = node.reply
    if asked.error:
        _escalate(
            run, node, asked.error, "continue" if reply.value == "skip" or reply.skip or run.stops(node) else "fail"
        )
    elif reply.verdict == "answered":
        succeed(run, node, reply.value)
    elif asked.wait.kind == "timer":
        succeed(run, node, None)
    elif reply.verdict == "expired":
        what = "no answer" if asked.wait.signal is None else f"no signal {asked.wait.signal}"
        fail(run, node, Failure(code="timeout", message=f"{what} came within {node.step.timeout:g} s"))
    else:
        fail(run, node, Failure(code="denied", message=f"{reply.by} would not answer. {reply.reason}".strip()))
