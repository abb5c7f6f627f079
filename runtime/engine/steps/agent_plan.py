"""A plan with which an agent answered a turn. It runs as a sub-plan, with the agent's tools, and is never replanned.

The agent is told its result or why it was invalid, and decides what comes next. So a failure in it stops nothing else.
"""

from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.events import PlanCommitted
from planray.contracts.planning import Proposal
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.planning import versions
from planray.runtime.engine.planning.rounds import MAX_PROBLEMS
from planray.runtime.engine.steps.agent import may_plan
from planray.runtime.state.node import Node


def commit_agents_plan(run: ActiveRun, node: Node) -> None:
    """Raises PlanrayError if the plan cannot run."""
    task = node.parent
    assert node.agent_call and task.children
    if not may_plan(run, task):
        raise PlanrayError("unknown_tool", "this task may not answer with a plan")
    began = run.context.stopwatch()
    try:
        plan = versions.validated(run, node, node.own_scope, Proposal(kind="plan", body=node.agent_call.args))
    except InvalidPlan as error:
        problems = "; ".join(map(str, error.problems[:MAX_PROBLEMS]))
        raise PlanrayError("invalid_plan", f"the plan is not valid, and none of it ran: {problems}") from None
    model = task.children[0].own_call.tool
    version = versions.successor(run, node, plan, author=model, trigger="initial", reason="", by_planner=True)
    run.emit(PlanCommitted, version=version, validation=run.context.stopwatch() - began)
