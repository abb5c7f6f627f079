"""What people tell a run. A decision goes through the journal's inbox, so it is durable and works from any process."""

from typing import Any

from pydantic import Field

from planray.contracts.plan import Plan
from planray.contracts.planning import Goal
from planray.contracts.usage import Budget
from planray.contracts.wire import Record


class Decision(Record):
    by: str


class Approve(Decision):
    waits: list[str]
    """All of them are approved, or none is."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Arguments to change first."""


class Deny(Decision):
    wait: str
    reason: str = ""


class Answer(Decision):
    wait: str
    value: Any


class Resolve(Decision):
    wait: str
    applied: bool
    output: Any = None


class Cancel(Decision):
    pass


class Pause(Decision):
    pass


class Resume(Decision):
    budget: Budget | None = None
    """Limits that replace the run's own."""
    tools: dict[str, dict[str, str]] | None = None
    """New signatures of changed tools. Accepting them voids their approvals."""


class Amend(Decision):
    plan: Plan | None = None
    """Already validated."""
    goal: Goal | None = None


class Rollback(Decision):
    to: str | None = None
