"""What requests and replies hold. No request has a field for a principal, a path or code."""

from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictInt, StrictStr

from planray.contracts.errors import Problem
from planray.contracts.planning import Goal
from planray.contracts.records import Model
from planray.contracts.results import RunSummary
from planray.contracts.settings.server import Action
from planray.contracts.threads import Saying
from planray.contracts.units import Duration
from planray.contracts.usage import Budget

GivenPlan = Annotated[StrictStr | dict[Any, Any] | list[Any], Field(description="YAML or JSON text, data, or a name.")]


class Check(Model):
    """A plan to validate without running it."""

    plan: GivenPlan
    inputs: dict[str, Any] = Field(default_factory=dict)


class Propose(Model):
    """A goal to plan for, without running the plan."""

    goal: Goal | str
    inputs: dict[str, Any] = Field(default_factory=dict)


class Amendment(Model):
    """Either a new plan or a new goal for a run."""

    plan: GivenPlan | None = None
    goal: Goal | str | None = None


class Submission(Amendment):
    """Either a plan or a goal to run, with the run's inputs and limits."""

    inputs: dict[str, Any] = Field(default_factory=dict)
    id: str | None = None
    review: StrictBool = False
    budget: Budget | None = None
    priority: StrictInt = 0
    deps: Any = None
    cache: StrictBool = True


class SentMessage(Saying):
    """A message for a thread, with its run's limits."""

    id: str | None = None
    budget: Budget | None = None
    deps: Any = None


class Approval(Model):
    """The waits to approve, and any changes to the call's arguments."""

    waits: Annotated[list[str], Field(min_length=1)]
    args: dict[str, Any] = Field(default_factory=dict)


class Denial(Model):
    """The wait to refuse, and why."""

    wait: str
    reason: str = ""
    skip: StrictBool = False


class Reply(Model):
    """The answer to a question."""

    wait: str
    value: Any


class Resolution(Model):
    """Whether a write of unknown outcome took effect and, if it did, what it returned."""

    wait: str
    applied: StrictBool
    output: Any = None


class Resumption(Model):
    """New budget limits for a run, and whether to accept that its tools have changed."""

    budget: Budget | None = None
    accept_changes: StrictBool = False


class Rewind(Model):
    """The checkpoint to roll back to; by default the latest."""

    to: str | None = None


class Fork(Model):
    """The checkpoint to copy a run up to, and the id of the copy."""

    at: str | None = None
    id: str | None = None


class Prune(Model):
    """How long ago a run must have ended to be deleted."""

    older_than: Duration


class Size(Model):
    """The number of executors that a pool is to have."""

    executors: StrictInt


class Accepted(Model):
    """The id of the run that was stored."""

    run: str


class Page(Model):
    """One page of runs, newest first."""

    runs: list[RunSummary]
    next: str | None
    """The `after` of the next page, if there is one."""


class Identity(Model):
    """Whose token this is, and what it may do."""

    name: str
    tenant: str
    may: list[Action]
    permissions: list[str]


class Fault(Model):
    """An error's code and message and, for an invalid plan, each problem."""

    code: str
    message: str
    problems: list[Problem] = Field(default_factory=list)


class Refusal(Model):
    """The body of every error response."""

    error: Fault
