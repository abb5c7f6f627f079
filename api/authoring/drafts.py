"""The steps that a plan's function has recorded, before they have ids or are written as data."""

import sys
import traceback
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from planray.contracts.errors import InvalidPlan, Problem


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int


@dataclass(frozen=True)
class PythonProblem(Problem):
    """A problem whose `line` is a line of the Python file `file`."""

    file: str = ""

    def __str__(self) -> str:
        return f"{self.file}, {super().__str__()}"


def _is_the_users(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package not in ("planray", "pydantic") and package not in sys.stdlib_module_names


def calling_place() -> Place:
    """The innermost line that is running outside Planray, pydantic and the standard library."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and not _is_the_users(frame):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


def place_of(error: BaseException) -> Place | None:
    """The innermost line of the user's that an exception has passed through."""
    lines = traceback.walk_tb(error.__traceback__)
    places = [Place(frame.f_code.co_filename, line) for frame, line in lines if _is_the_users(frame)]
    return places[-1] if places else None


def mistake(message: str, cure: str | None = None, place: Place | None = None) -> InvalidPlan:
    """The error for a mistake in a plan's function, at `place` or at the line that is running."""
    file, line = place or calling_place()
    return InvalidPlan([PythonProblem("invalid_python", message, line=line, suggestion=cure, file=file)])


@dataclass(eq=False)
class Draft:
    """One step or, with no parent, the plan itself."""

    name: str
    """What its id is made from, unless `fields` has one."""
    place: Place
    parent: "Draft | None" = None
    fields: dict[str, Any] = field(default_factory=dict)
    """As in a plan file, but with references in place of expressions, and with no text escaped."""
    steps: "list[Draft] | None" = None
    merged_into: "Draft | None" = None
    """The step that has taken over its fields, as a loop does with its only step."""

    def current(self) -> "Draft":
        """The step that this one has become."""
        return self.merged_into.current() if self.merged_into else self

    def ancestors(self) -> "list[Draft]":
        """The blocks around it, innermost first, and then the plan."""
        return [self.parent, *self.parent.ancestors()] if self.parent else []
