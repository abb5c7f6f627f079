"""Errors as data: a stable code, and a message that says what to do next."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final


class PlanrayError(Exception):
    """A request that Planray refuses or cannot carry out."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Problem:
    """One fault in a plan. `path` is where it stands, such as `steps[2].args.order`."""

    code: str
    message: str
    path: str = ""
    line: int | None = None
    suggestion: str | None = None

    def __str__(self) -> str:
        place = [f"line {self.line}" if self.line else "", self.path]
        text = ": ".join(filter(None, [*place, self.message]))
        return f"{text} ({self.suggestion})" if self.suggestion else text


class InvalidPlan(PlanrayError):
    """A plan with problems, all of them listed."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("invalid_plan", "\n".join(map(str, problems)))
        self.problems = list(problems)

    def __reduce__(self) -> tuple[Any, ...]:
        return InvalidPlan, (self.problems,)


class ToolError(Exception):
    """A tool's word that this attempt did nothing, and that trying again will not help."""

    def __init__(self, message: str = "", *, code: str = "tool_error") -> None:
        super().__init__(message)
        self.code = code


class TransientError(Exception):
    """A tool's word that this attempt did nothing, and that a later one may work.

    The call waits `retry_after` seconds, and so do the tool's other calls, up to 30.
    """

    def __init__(self, message: str = "", retry_after: float | None = None, *, code: str = "transient_error") -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.code = code


class InputNeeded(Exception):
    """A tool's question for a person. The call's next attempt gets the reply, with `state`.

    With `held`, the call is still open at its service, which may act on it. That attempt must then go on with the open
    call or fail, and never make a new one.
    """

    def __init__(self, message: str, choices: list[Any] | None, state: dict[str, Any], *, held: bool) -> None:
        super().__init__(message)
        self.question = {"message": message, "choices": choices, "state": state, "held": held}


class NotApplied(Enum):
    NOT_APPLIED = "NOT_APPLIED"


NOT_APPLIED: Final = NotApplied.NOT_APPLIED
"""What a tool's `reconcile` returns when the write never happened."""
