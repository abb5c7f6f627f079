"""A task whose agent has a loop of its own, as a Pydantic AI agent has. Its turns and calls are ordinary nodes.

Any attempt may have to run the loop from its start, in the agent's pool. So each, a tool call too, is sent all the
results so far. The agent counts its own turns, and its tools are those that it was registered with.
"""

from typing import Any

from planray.contracts.tools import DEFAULT_POOL
from planray.contracts.values import fingerprint, refs_in
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.policy import matches
from planray.runtime.engine.steps.reply import earlier_exchanges, is_reply
from planray.runtime.state.node import Node


def has_own_loop(run: ActiveRun, node: Node) -> bool:
    """Whether the node is such a task, or one of its turns or calls."""
    task = node.parent if node.role in ("turn", "inner") else node
    specialist = run.context.settings.specialists.get(task.step.specialist or "") if task.kind == "task" else None
    return bool(specialist and specialist.agent)


def may_use(run: ActiveRun, task: Node, tool: str) -> bool:
    """Whether the tool is the agent's, and neither the task nor a `goal` step above it has left it out."""
    for node in task.ancestry():
        if node.kind in ("task", "goal"):
            step = node.step
            if step.tools is not None and not matches(tool, step.tools):
                return False
            if step.specialist not in (None, DEFAULT_POOL) and (node is task or step.tools is None):
                assert step.specialist
                own = run.context.settings.specialist(step.specialist).tools or ()
                if tool not in own and not matches(tool, own):
                    return False
    return tool in run.context.catalog


def request_for(run: ActiveRun, node: Node) -> dict[str, Any]:
    """The `TurnRequest` for a turn or a call, as data: what came before its turn and, for a call, that turn's reply."""
    task, state, once = node.parent, run.state, run.values.stow_once
    scope, specialist = task.owner()[1], run.context.settings.specialist(task.step.specialist or "")
    constraints = [*(scope.goal.constraints if scope.goal else ()), *(state.plan.constraints if state.plan else ())]
    history: list[dict[str, Any]] = []
    for child in task.children or ():
        if child.role == "turn" and child is not node:
            history.append({"reply": _output(run, child), "outcomes": []})
        elif child.index < node.index:
            ended = {"error": child.error.message, "code": child.error.code} if child.error else {}
            edits = child.call.edits if child.call else {}
            history[-1]["outcomes"].append((ended or {"output": _output(run, child)}) | {"edits": edits})
    request = {
        "id": fingerprint([task.origin.uid, task.key]),
        "task": once((task, "task"), lambda: task.text, f"the task of {task.name}"),
        "instructions": "\n".join(filter(None, [specialist.instructions, task.step.instructions])),
        "constraints": list(dict.fromkeys(constraints)),
        "context": once((task, "context"), lambda: run.values.context_of(task), f"the context of {task.name}"),
        "returns": task.step.returns,
        "history": history,
        "turns_left": min(specialist.max_turns, task.step.max_turns or specialist.max_turns),
    }
    if state.created.thread and state.past and is_reply(run, task):
        earlier = earlier_exchanges(run, state.past.shown)
        request |= {"said": state.created.thread.said, "news": state.past.news, "recap": state.past.recap.model_dump()}
        request |= {"history": [*earlier, *history], "earlier": len(earlier)}
    return request


def arguments_for_call(run: ActiveRun, node: Node) -> dict[str, Any]:
    """The arguments of an attempt at one of the agent's calls. Each reference in them is also an argument."""
    call = node.own_call
    assert node.agent_call
    args = {
        "request": request_for(run, node),
        "call": node.agent_call.id,
        "args": call.args,
        "edited": bool(call.edits),
    }
    return args | refs_in(args)


def _output(run: ActiveRun, node: Node) -> Any:
    return run.values.stow_once(node, lambda: node.output, node.name)
