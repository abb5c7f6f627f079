"""The forms in which the public API accepts a plan, a goal and other arguments, and the defaults that they share."""

import getpass
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic import PydanticUserError, TypeAdapter, ValidationError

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


@dataclass(frozen=True)
class Returns:
    """What an answer must be, from a type or a JSON Schema."""

    schema: Mapping[str, Any] | None
    adapter: TypeAdapter[Any] | None = None

    @classmethod
    def of(cls, given: Any) -> "Returns":
        if given is None or isinstance(given, Mapping):
            return cls(given)
        try:
            adapter = TypeAdapter(given)
            return cls(adapter.json_schema(), adapter)
        except PydanticUserError:
            problem = f"returns is a type that describes plain data, or a JSON Schema, and not {given!r:.80}"
            raise PlanrayError("invalid_argument", problem) from None

    def _typed(self, output: Any) -> Any:
        """An answer that fits the schema may still fail one of the type's own validators. It then stays plain data."""
        try:
            return self.adapter.validate_python(output) if self.adapter else output
        except ValidationError as error:
            warnings.warn(f"the answer is left as plain data: {error.errors()[0]['msg']}", stacklevel=2)
            return output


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
