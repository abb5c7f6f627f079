"""The ways to attempt a task. All get the same model, tools, constraints, policy and budget, and none has a memory."""

from typing import Any

from planray.contracts.planning import Goal
from planray.contracts.settings.core import Settings
from planray.contracts.tools import DEFAULT_POOL
from planray.evaluation.suite import Task
from planray.run_handle import Run
from planray.runtime_api import Runtime

PLANRAY, REACT, CHAIN = APPROACHES = ("planray", "react", "chain")

_WHOLE_RESULT = 1_000_000
"""A plan's expressions can read the whole of a tool's result. To compare fairly, ReAct is shown the whole of it too."""


def settings_for(approach: str, settings: Settings, max_turns: int) -> Settings:
    planning: dict[str, Any] = {"memory": False}
    changes: dict[str, Any] = {}
    if approach == REACT:
        agent = {"max_turns": max_turns, "max_result": _WHOLE_RESULT, "model": settings.models.planner}
        pool = settings.specialist(DEFAULT_POOL).model_copy(update=agent)
        changes = {"specialists": settings.specialists | {DEFAULT_POOL: pool}}
    elif approach == CHAIN:
        planning |= {"max_depth": 0, "stream": False}
        never = settings.replan.model_copy(update={"strategy": "on_failure", "max": 0})
        changes = {"replan": never, "run_concurrency": 1}
    return settings.model_copy(update=changes | {"planning": settings.planning.model_copy(update=planning)})


def settings_for_thread(approach: str, settings: Settings, max_turns: int, task: Task) -> Settings:
    """In a conversation both approaches are the same agent, and only `planray`'s may answer with a plan."""
    settings = settings_for(REACT, settings, max_turns)
    pool = settings.specialist(DEFAULT_POOL)
    instructions = "\n".join(filter(None, [pool.instructions, *task.constraints]))
    pool = pool.model_copy(update={"plans": approach == PLANRAY, "instructions": instructions})
    return settings.model_copy(update={"specialists": settings.specialists | {DEFAULT_POOL: pool}})


async def begin(approach: str, runtime: Runtime, task: Task) -> Run:
    if approach != REACT:
        return await runtime.submit(goal=Goal(objective=task.goal, constraints=task.constraints))
    agent = {"id": "agent", "task": task.goal.replace("${", "$${"), "tools": [spec.name for spec in runtime.tools()]}
    return await runtime.submit({"constraints": task.constraints, "steps": [agent], "output": "${agent}"})
