"""What people tell a run. A decision goes through the journal's inbox, so it is durable and works from any process."""

from typing import Any

from pydantic import Field

from planray.contracts.events import Outcome
from planray.contracts.plan import Plan
from planray.contracts.planning import Goal
from planray.contracts.records import Record
from planray.contracts.results import Failure
from planray.contracts.threads import Doubt, Past
from planray.contracts.usage import Budget


class Decision(Record):
    by: str


class Approve(Decision):
    type = "approve"
    waits: list[str]
    """All of them are approved, or none is."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Arguments to change first."""


class Deny(Decision):
    type = "deny"
    wait: str
    reason: str = ""
    skip: bool = False
    """Fail only this step, as `on_failure: continue` would."""


class Answer(Decision):
    type = "answer"
    wait: str
    value: Any


class Signal(Decision):
    type = "signal"
    name: str
    value: Any = None
    id: str | None = None
    """If the run has seen it, the signal is accepted and ignored."""
    uid: str | None = None
    """From a signal URL: the one run that it was made for, since a pruned run's name can be used again."""
    after: int | None = None
    """How many of the run's events its sender had seen. It is refused if a signal of this name has come since."""


class Resolve(Decision):
    type = "resolve"
    wait: str
    applied: bool
    output: Any = None


class LateResult(Decision):
    """No person's: a former owner, which has come back, tells how one of its writes ended. `by` is the executor."""

    type = "late_result"
    uid: str
    step: str
    attempt: int
    ticket: int
    outcome: Outcome
    ended: float
    output: Any = None
    blobs: dict[str, bytes] = Field(default_factory=dict)
    error: Failure | None = None


class Cancel(Decision):
    type = "cancel"


class Pause(Decision):
    type = "pause"


class Restore(Decision):
    """The journal has been restored from a backup."""

    type = "restore"


class Resume(Decision):
    type = "resume"
    budget: Budget | None = None
    """Limits that replace the run's own."""
    tools: dict[str, dict[str, str]] | None = None
    """New signatures of changed tools. Accepting them voids their approvals."""


class Amend(Decision):
    type = "amend"
    plan: Plan | None = None
    """Already validated."""
    goal: Goal | None = None


class Rollback(Decision):
    type = "rollback"
    to: str | None = None


class Join(Decision):
    """Planray's own, for a queued message: the earlier ones have ended."""

    type = "join"
    past: Past
    blobs: dict[str, bytes]
    """The large values that `past` names and that may not be stored yet."""


class Settle(Decision):
    """Planray's own: what became of a write of an earlier message."""

    type = "settle"
    doubt: Doubt
    applied: bool
    output: Any = None
