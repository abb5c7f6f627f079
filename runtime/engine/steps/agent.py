"""An agent's loop, as child steps: a turn, the calls that it asks for, the next turn.

A reply is in the journal before its calls exist, so a resumed agent is never asked the same thing twice.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.events import ChildAdded
from planray.contracts.planning import Recap, TurnReply
from planray.contracts.results import Failure
from planray.contracts.tools import DEFAULT_POOL, ToolSpec
from planray.contracts.values import preview, refs_in
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.attempts import dispatch
from planray.runtime.engine.policy import belongs_to, matches
from planray.runtime.engine.steps.ending import fail, failure, succeed
from planray.runtime.engine.steps.own_loop import has_own_loop, request_for
from planray.runtime.engine.steps.reply import earlier_exchanges, is_reply
from planray.runtime.state.node import Node

MAX_REMARKS = 50


def tools_for(run: ActiveRun, node: Node) -> dict[str, ToolSpec]:
    """The tools of a task, of a sub-plan or of the root's planner. Each level can only narrow the one above."""
    if node.role == "root":
        return run.usable
    if node.role == "inner":
        return tools_for(run, node.parent)
    outer, step = tools_for(run, node.owner()[0]), node.step
    if step.tools is not None:
        return {name: spec for name, spec in outer.items() if matches(name, step.tools)}
    if step.specialist not in (None, DEFAULT_POOL):
        assert step.specialist
        return {name: spec for name, spec in outer.items() if belongs_to(spec, step.specialist, run.context.settings)}
    return outer if node.kind == "goal" or is_reply(run, node) else {}


def may_nest(run: ActiveRun, owner: Node) -> bool:
    return sum(node.scope is not None for node in owner.ancestry()) < run.context.settings.planning.max_depth


def may_plan(run: ActiveRun, task: Node) -> bool:
    """A run under review has a person approve each plan first, and an agent's plan has no round in which to ask."""
    allowed = run.context.settings.specialist(_specialist(task)).plans
    return allowed and may_nest(run, task) and not run.state.created.review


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
        if reply.failure:
            fail(run, task, reply.failure)
            return
        if reply.calls and reply.kind == "calls" and _turns_left(run, task, last.index + 1):
            run.emit(ChildAdded, step=task.key, role="calls")
            return
    _next_turn(run, task, last.index + 1 if last else 0)


def _next_turn(run: ActiveRun, task: Node, taken: int) -> None:
    model = task.step.model or run.context.settings.executor_model(_specialist(task))
    if task.step.model and has_own_loop(run, task):
        fail(run, task, Failure(code="unknown_model", message=f"{_specialist(task)} has its own model; remove `model`"))
    elif task.step.model and model not in run.context.settings.task_models():
        fail(run, task, Failure(code="unknown_model", message=f"{model} is not a configured model"))
    elif model is None:
        fail(run, task, Failure(code="no_model", message="a task needs a model; give --model, or set [models]"))
    elif not _turns_left(run, task, taken):
        turns = taken - latest_recap(run, task).number
        fail(run, task, Failure(code="out_of_turns", message=f"the agent had no answer after {turns} turns"))
    else:
        run.emit(ChildAdded, step=task.key, role="turn", tool=model)


def _specialist(task: Node) -> str:
    return task.step.specialist or DEFAULT_POOL


def _turns_left(run: ActiveRun, task: Node, taken: int) -> int:
    """`taken` counts the recaps too, which are free."""
    if has_own_loop(run, task):
        return 1  # The agent counts its requests itself, and not every one of its turns makes one.
    allowed = run.context.settings.specialist(_specialist(task)).max_turns
    allowed = min(allowed, task.step.max_turns or allowed)
    return max(allowed + latest_recap(run, task).number - taken, 0)


def latest_recap(run: ActiveRun, task: Node) -> Recap:
    """The task's latest, or else its thread's, or else an empty one."""
    first = run.state.past.recap if run.state.past and is_reply(run, task) else Recap()
    turns = (child for child in reversed(task.children or ()) if child.role == "turn")
    return next((Recap.model_validate(data) for turn in turns if (data := _recap_in(run, turn))), first)


def _recap_in(run: ActiveRun, turn: Node) -> dict[str, Any] | None:
    recap: dict[str, Any] | None = (run.values.output_of(turn) or {}).get("recap")
    return recap


def _reply(run: ActiveRun, turn: Node) -> TurnReply:
    return TurnReply.model_validate(run.values.get(turn.output))


def dispatch_turn(run: ActiveRun, turn: Node) -> None:
    task = turn.parent
    observed = task.on_failure() == "replan"
    request = partial(request_for if has_own_loop(run, turn) else _request, run, turn)
    dispatch_model(run, turn, request, _specialist(task), task.step.timeout, observed=observed)


def _request(run: ActiveRun, turn: Node) -> dict[str, Any]:
    """A `TurnRequest` as data, with references in the place of its long parts."""
    task, state, once = turn.parent, run.state, run.values.stow_once
    scope, specialist = task.owner()[1], run.context.settings.specialist(_specialist(task))
    constraints = [*(scope.goal.constraints if scope.goal else ()), *(state.plan.constraints if state.plan else ())]
    history, earlier = shown_history(run, task)
    request = {
        "task": once((task, "task"), lambda: task.text, f"the task of {task.name}"),
        "instructions": "\n".join(filter(None, [specialist.instructions, task.step.instructions])),
        "constraints": list(dict.fromkeys(constraints)),
        "context": once((task, "context"), lambda: run.values.context_of(task), f"the context of {task.name}"),
        "tools": stored_tools(run, task),
        "returns": task.step.returns,
        "recap": latest_recap(run, task).model_dump(),
        "history": history,
        "turns_left": _turns_left(run, task, turn.index),
        "max_result": specialist.max_result,
    }
    if may_plan(run, task):
        request["plans"] = True
    if state.created.thread and state.past and is_reply(run, task):
        request |= {"said": state.created.thread.said, "news": state.past.news, "earlier": earlier}
    return request


def shown_history(run: ActiveRun, task: Node) -> tuple[list[dict[str, Any]], int]:
    """The `Exchange`s that no recap covers, and how many of them are from earlier messages of the task's thread.

    Each reply and result is stored once, however many turns are shown it.
    """
    history: list[dict[str, Any]] = []
    outcomes: list[dict[str, Any]] = []
    wanted = None
    for child in reversed(task.children or ()):
        if child.role != "turn":
            outcomes.append(_outcome(run, child))
        elif child.status != "succeeded":
            continue
        elif not (recap := _recap_in(run, child)):
            history.append({"reply": _message(run, child), "outcomes": outcomes[::-1]})
            outcomes = []
        elif wanted is None:
            wanted = len(history) + recap["kept"]
        if len(history) == wanted:
            break
    own, past = len(history), run.state.past
    if past and is_reply(run, task):
        history += reversed(earlier_exchanges(run, past.shown if wanted is None else wanted - own))
    return history[::-1], len(history) - own


def _outcome(run: ActiveRun, node: Node) -> dict[str, Any]:
    outcome: dict[str, Any] = {"error": node.error.message} if node.error else {"output": _message(run, node)}
    if node.status == "cancelled":
        outcome = {"error": "it was cancelled before it had a result"}
    elif node.call and node.call.inherited:
        outcome["inherited"] = True
    if node.scope and (remarks := _remarks_on_plan(node)):
        outcome["remarks"] = remarks
    return outcome | {"edits": node.call.edits if node.call else {}}


def _remarks_on_plan(plan: Node) -> list[str]:
    """If a part has failed, the plan's output does not show all that it did, and the agent might do that again."""
    nodes = list(plan.subtree())[1:]
    failed = [f"{node.name} failed: {node.error.message}" for node in nodes if node.error and not node.members()]
    if not failed and plan.status == "succeeded":
        return []
    calls = [node.call for node in nodes if node.call]
    writes = [
        f"{call.tool}({preview(call.args, 100)}): {'applied' if call.inherited else call.effect.status}"
        for call in calls
        if call.effect.status != "none" or call.inherited
    ]
    return [*_first_few(failed), *_first_few(writes)]


def _first_few(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MAX_REMARKS else [*lines[:MAX_REMARKS], f"and {len(lines) - MAX_REMARKS:,} more such"]


def _message(run: ActiveRun, node: Node) -> Any:
    return run.values.stow_once(node, lambda: node.output if node.status == "succeeded" else None, node.name)


def stored_tools(run: ActiveRun, node: Node) -> Any:
    """`tools_for` as data. Runs that have the same tools share one stored copy."""

    def stowed() -> Any:
        tools, blobs = run.context.stowed_tools(tuple(tools_for(run, node)))
        run.values.unsaved.update(blobs)
        return tools

    return run.values.stow_once((node, "tools"), stowed, "the tools")


def dispatch_model(
    run: ActiveRun,
    node: Node,
    request: Callable[[], dict[str, Any]],
    pool: str,
    timeout: float | None,
    *,
    observed: bool = False,
    **args: Any,
) -> None:
    """Queue an attempt at a turn or a planner call. `args` go with the request.

    The request is not stored, since it can be made again from the state. Each reference in it is also an argument,
    named by its digest, so the executor fetches those that it does not hold and then has all that `filled` needs.
    """
    try:
        args["request"] = request()
    except PlanrayError as error:
        fail(run, node, failure(error))
        return
    args |= refs_in(args["request"])
    timeout = timeout or run.context.settings.of_model(node.own_call.tool).timeout
    dispatch(run, node, node.own_call.kind, pool=pool, args=args, claim=True, timeout=timeout, observed=observed)
