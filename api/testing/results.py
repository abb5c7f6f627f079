"""What a test is told about its run."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from planray.contracts import results


@dataclass(frozen=True)
class Call:
    """One call of a tool. Two are equal if their tools and arguments are. Among `replies`, a model asks for it."""

    tool: str
    args: dict[str, Any] = field(default_factory=dict)
    step: str = field(default="", compare=False)


class Result(results.Result):
    """A run's result, with the calls that it made."""

    calls: list[Call] = Field(default_factory=list)
    """Every attempt that reached a tool or its fake, in the order in which they began."""
