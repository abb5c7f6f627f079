"""An agent's loop, as child steps: a turn, the calls that it asks for, the next turn.

A reply is in the journal before its calls exist, so a resumed agent is never asked the same thing twice.
"""

from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.events import ChildAdded
from planray.contracts.planning import CallOutcome, Exchange, TurnReply, TurnRequest
from planray.contracts.records import Model
from planray.contracts.results import Failure
from planray.contracts.settings.core import ModelSettings
from planray.contracts.tools import DEFAULT_POOL, ToolSpec
from planray.contracts.values import pack, unpack
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.attempts import dispatch
from planray.runtime.engine.policy import matches
from planray.runtime.engine.steps.ending import fail, failure, succeed
from planray.runtime.state.node import Node


def tools_for(run: ActiveRun, node: Node) -> dict[str, ToolSpec]:
    """The tools of a task, of a sub-plan or of the root's planner. Each level can only narrow the one above."""
    if node.role == "root":
        return run.usable
    outer, step = tools_for(run, node.owner()[0]), node.step
    if step.tools is not None:
        return {name: spec for name, spec in outer.items() if matches(name, step.tools)}
    if step.specialist not in (None, DEFAULT_POOL):
        assert step.specialist
        patterns = run.context.settings.specialist(step.specialist).tools or ()
        return {
            name: spec for name, spec in outer.items() if spec.specialist == step.specialist or matches(name, patterns)
        }
    return outer if node.kind == "goal" else {}


def advance_task(run: ActiveRun, task: Node) -> None:
    if task.open_children or run.hold:
        return
    last = task.children[-1] if task.children else None
    if last and last.role == "turn":
        if last.error:
            fail(run, task, last.error)
            return
        reply = _reply(run, last)
        if reply.kind == "answer":
            succeed(run, task, run.values.stow(reply.answer, f"the answer of {task.name}"))
            return
        if reply.kind == "missing":
            fail(run, task, Failure(code="data_missing", message=reply.problem))
            return
        if reply.calls and reply.kind == "calls" and _turns_left(run, task, last.index + 1):
            run.emit(ChildAdded, step=task.key, role="calls")
            return
    _next_turn(run, task, last.index + 1 if last else 0)


def _next_turn(run: ActiveRun, task: Node, taken: int) -> None:
    model = run.context.settings.executor_model(_specialist(task))
    if model is None:
        fail(run, task, Failure(code="no_model", message="a task needs a model; give --model, or set [models]"))
    elif not _turns_left(run, task, taken):
        fail(run, task, Failure(code="out_of_turns", message=f"the agent had no answer after {taken} turns"))
    else:
        run.emit(ChildAdded, step=task.key, role="turn", tool=model)


def _specialist(task: Node) -> str:
    return task.step.specialist or DEFAULT_POOL


def _turns_left(run: ActiveRun, task: Node, taken: int) -> int:
    return max(run.context.settings.specialist(_specialist(task)).max_turns - taken, 0)


def _reply(run: ActiveRun, turn: Node) -> TurnReply:
    return TurnReply.model_validate(run.values.get(turn.output))


def dispatch_turn(run: ActiveRun, turn: Node) -> None:
    task, state = turn.parent, run.state
    history: list[Exchange] = []
    for child in (task.children or [])[:-1]:
        if child.role == "turn":
            history.append(Exchange(reply=_reply(run, child), outcomes=[]))
        else:
            error = child.error.message if child.error else None
            history[-1].outcomes.append(CallOutcome(output=run.values.output_of(child), error=error))
    scope = task.owner()[1]
    constraints = [*(scope.goal.constraints if scope.goal else ()), *(state.plan.constraints if state.plan else ())]
    request = TurnRequest(
        task=task.text,
        instructions=run.context.settings.specialist(_specialist(task)).instructions,
        constraints=list(dict.fromkeys(constraints)),
        context=run.values.context_of(task),
        tools=list(tools_for(run, task).values()),
        returns=task.step.returns,
        history=history,
        turns_left=_turns_left(run, task, turn.index),
        max_result=run.context.settings.specialist(_specialist(task)).max_result,
    )
    dispatch_model(run, turn, request, _specialist(task), task.step.timeout, observed=task.on_failure() == "replan")


def dispatch_model(
    run: ActiveRun, node: Node, request: Model, pool: str, timeout: float | None, *, observed: bool = False, **args: Any
) -> None:
    """Queue an attempt at a turn or a planner call. `args` go with the request."""
    try:
        args["request"] = run.values.stow(unpack(pack(request)), f"the prompt of {node.name}")
    except PlanrayError as error:
        fail(run, node, failure(error))
        return
    timeout = timeout or (run.context.settings.model.get(node.own_call.tool) or ModelSettings()).timeout
    dispatch(run, node, node.own_call.kind, pool=pool, args=args, claim=True, timeout=timeout, observed=observed)
