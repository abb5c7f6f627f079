"""What a command is asked to run: a plan or a goal, never both, with its inputs."""

import re
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planray.cli import remote
from planray.cli.assignments import assigned
from planray.contracts.errors import PlanrayError
from planray.contracts.plan import PLAN_NAME
from planray.contracts.planning import Goal

if TYPE_CHECKING:
    from planray.authoring.built import BuiltPlan
    from planray.runtime.language.source import Source


@dataclass(frozen=True)
class PlanOrGoal:
    """The plan or the goal that a command line names, with its inputs."""

    plan: "Source | BuiltPlan | str | None"
    """Text is the name of one of a server's plans."""
    goal: Goal | None
    inputs: dict[str, Any]
    name: str | None = None
    """What a plan in Python is imported by, such as `flows.py:refunds`."""


def submission(
    plan: str | None,
    goal: str | None = None,
    inputs: list[str] | None = None,
    constraints: list[str] | None = None,
    successes: list[str] | None = None,
    priority: int = 0,
    config: Path | None = None,
) -> PlanOrGoal:
    if (plan is None) == (goal is None):
        raise PlanrayError("invalid_argument", "give a plan file or --goal TEXT" + (", not both" if plan else ""))
    if plan is not None:
        if constraints or successes:
            raise PlanrayError("invalid_argument", "--constraint and --success go with --goal; a plan states its own")
        if re.fullmatch(PLAN_NAME, plan) and not Path(plan).is_file():
            from planray.config import load_settings

            if remote.server.get():
                return PlanOrGoal(plan, None, assigned(inputs, {}, "--input"))
            plan = load_settings(config).plans.get(plan, plan)
        if python := _built(plan, config):
            return PlanOrGoal(python, None, assigned(inputs, _defaults(python.data()), "--input"), name=plan)
        source = _read(plan)
        return PlanOrGoal(source, None, assigned(inputs, _defaults(source.data), "--input"))
    if not goal or goal.isspace():
        raise PlanrayError("invalid_argument", "--goal is empty")
    wanted = Goal(objective=goal, constraints=constraints or [], success=successes or [], priority=priority)
    return PlanOrGoal(None, wanted, assigned(inputs, {}, "--input"))


def _built(plan: str, config: Path | None) -> "BuiltPlan | None":
    """The plan in Python that `plan` names, if it names one."""
    from planray.authoring.loading import load_plan, split_name
    from planray.config import load_settings

    if named := split_name(plan):
        with redirect_stdout(sys.stderr):
            return load_plan(*named, load_settings(config))
    if plan.endswith(".py"):
        raise PlanrayError("invalid_argument", f"name one of the file's plans, as in {plan}:NAME")
    return None


def _read(plan: str) -> "Source":
    from planray.runtime.language import source

    return source.read_stream(sys.stdin.buffer) if plan == "-" else source.read_file(plan)


def _defaults(plan: Any) -> dict[str, Any]:
    """The plan is not yet validated, so it may be anything."""
    defaults = plan.get("inputs") if isinstance(plan, dict) else None
    return defaults if isinstance(defaults, dict) else {}
