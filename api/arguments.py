"""The forms in which the public API accepts a plan, a goal and other arguments, and the defaults that they share."""

import getpass
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from planray.contracts.errors import PlanrayError
from planray.contracts.plan import Plan
from planray.contracts.planning import Goal
from planray.contracts.tools import Principal
from planray.contracts.usage import Budget
from planray.validation_errors import checked

if TYPE_CHECKING:
    from planray.authoring.built import PythonPlan
    from planray.runtime.language.source import Source

PlanLike: TypeAlias = "Plan | PythonPlan | Mapping[str, Any] | list[Any] | str | Path | Source"
"""A plan, one written in Python, a plan's data, or the path of its file."""
GoalLike: TypeAlias = Goal | Mapping[str, Any] | str
BudgetLike: TypeAlias = Budget | Mapping[str, Any]
PrincipalLike: TypeAlias = Principal | Mapping[str, Any]


def one_of(plan: object, goal: GoalLike | None) -> Goal | None:
    """Require exactly one of `plan` and `goal`. Returns the goal, checked, or None if a plan was given."""
    if (plan is None) == (goal is None):
        raise PlanrayError("invalid_argument", "give either a plan or a goal")
    if goal is None:
        return None
    goal = checked(Goal, {"objective": goal} if isinstance(goal, str) else goal, "goal")
    if not goal.objective.strip():
        raise PlanrayError("invalid_argument", "the goal is empty")
    return goal


def os_user() -> str:
    """The name of the operating system's user, for the audit trail."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container often runs under a user id that has no name.
        return f"uid {os.getuid()}"
