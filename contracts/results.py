"""What a reader is told about a run: the object behind `--json`."""

from typing import Any, Literal, NamedTuple

from pydantic import Field

from planray.contracts.plan import Change, Plan
from planray.contracts.records import Model
from planray.contracts.usage import Usage

RunStatus = Literal[
    "planning",
    "running",
    "waiting",
    "paused",
    "interrupted",
    "quarantined",
    "succeeded",
    "partial",
    "failed",
    "cancelled",
]
StepStatus = Literal["pending", "running", "waiting", "succeeded", "failed", "skipped", "blocked", "cancelled"]
Effect = Literal["none", "applied", "unknown", "compensated"]
WaitKind = Literal[
    "approval", "plan_review", "question", "outcome_unknown", "timer", "signal", "earlier_message", "budget"
]

ENDED = frozenset({"succeeded", "partial", "failed", "cancelled"})
ACTIVE = frozenset({"planning", "running"})
FOR_PEOPLE = frozenset({"approval", "plan_review", "question", "outcome_unknown"})
"""The kinds of wait that a person decides."""
TIMED: tuple[WaitKind, ...] = ("timer", "budget")
"""Those that end by themselves, so that whoever waits for the run's result stays through them."""


class Failure(Model):
    code: str
    phase: Literal["planning", "execution"] = "execution"
    message: str


class Wait(Model):
    id: str
    kind: WaitKind
    step: str
    tool: str | None = None
    args: dict[str, Any] | None = None
    message: str = ""
    """The question, or why the run waits."""
    choices: list[Any] | None = None
    returns: dict[str, Any] | None = None
    """The JSON Schema that an answer or a signal must fit."""
    signal: str | None = None
    """The name of the signal that is waited for."""
    key: str | None = None
    """The operation key of a write whose outcome is unknown."""
    untrusted: list[str] = Field(default_factory=list)
    """The steps whose untrusted results shaped this call."""
    plan: Plan | None = None
    diff: list[Change] | None = None
    opened: float
    expires: float | None = None
    """For a timer, when it fires. For a budget, when its next period begins."""


class StepReport(Model):
    status: StepStatus
    effect: Effect = "none"
    attempts: int = 0
    output: Any = None
    error: Failure | None = None
    note: str | None = None


class Result(Model):
    run: str
    status: RunStatus
    output: Any = None
    error: Failure | None = None
    plan_version: int = 0
    steps: dict[str, StepReport] = Field(default_factory=dict)
    waiting: list[Wait] = Field(default_factory=list)
    usage: Usage = Field(default_factory=Usage)
    not_undone: dict[str, str] = Field(default_factory=dict)
    """The writes that the last compensation left in place, each with the reason."""


class RunCounts(NamedTuple):
    """The waits and steps of one run, or of many."""

    waits: dict[str, tuple[int, float]]
    """For each kind of open wait, how many there are and when the oldest was opened."""
    steps: dict[str, int]
    """How many top-level steps are `pending`, and how many at any depth have `started` and `finished`."""


class Checkpoint(Model):
    step: str
    version: int
    at: float
    usage: Usage


class RunSummary(Model):
    run: str
    status: RunStatus
    objective: str | None
    tenant: str
    principal: str
    created: float
    updated: float
    in_doubt: bool
    """Whether it has a write whose outcome is unknown."""


class Pruned(Model):
    runs: list[str]
    bytes: int
    """How much smaller the journal became."""
