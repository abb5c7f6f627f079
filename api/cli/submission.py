"""What a command is asked to run: a plan or a goal, never both, with its inputs."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from planray.cli.assignments import assigned
from planray.contracts.errors import PlanrayError
from planray.contracts.planning import Goal

if TYPE_CHECKING:
    from planray.runtime.language.source import Source


@dataclass(frozen=True)
class PlanOrGoal:
    """The parsed plan file or the goal that a command line names, with its inputs."""

    plan: "Source | None"
    goal: Goal | None
    inputs: dict[str, Any]


def submission(
    plan: str | None,
    goal: str | None = None,
    inputs: list[str] | None = None,
    constraints: list[str] | None = None,
    successes: list[str] | None = None,
    priority: int = 0,
) -> PlanOrGoal:
    if (plan is None) == (goal is None):
        raise PlanrayError("invalid_argument", "give a plan file or --goal TEXT" + (", not both" if plan else ""))
    if plan is not None:
        if constraints or successes:
            raise PlanrayError("invalid_argument", "--constraint and --success go with --goal; a plan states its own")
        source = _read(plan)
        return PlanOrGoal(source, None, assigned(inputs, _defaults(source.data), "--input"))
    if not goal or goal.isspace():
        raise PlanrayError("invalid_argument", "--goal is empty")
    wanted = Goal(objective=goal, constraints=constraints or [], success=successes or [], priority=priority)
    return PlanOrGoal(None, wanted, assigned(inputs, {}, "--input"))


def _read(plan: str) -> "Source":
    from planray.runtime.language import source

    return source.read_stream(sys.stdin.buffer) if plan == "-" else source.read_file(plan)


def _defaults(plan: Any) -> dict[str, Any]:
    """The plan is not yet validated, so it may be anything."""
    defaults = plan.get("inputs") if isinstance(plan, dict) else None
    return defaults if isinstance(defaults, dict) else {}
