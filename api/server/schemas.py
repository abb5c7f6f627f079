"""What requests and replies hold. No request has a field for a principal, a path or code."""

from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictInt, StrictStr

from planray.contracts.errors import Problem
from planray.contracts.planning import Goal
from planray.contracts.records import Model
from planray.contracts.results import RunSummary
from planray.contracts.settings.server import Action
from planray.contracts.units import Duration
from planray.contracts.usage import Budget

GivenPlan = Annotated[StrictStr | dict[Any, Any] | list[Any], Field(description="YAML or JSON text, or a plan's data.")]


class Check(Model):
    plan: GivenPlan
    inputs: dict[str, Any] = Field(default_factory=dict)


class Propose(Model):
    goal: Goal | str
    inputs: dict[str, Any] = Field(default_factory=dict)


class Amendment(Model):
    plan: GivenPlan | None = None
    goal: Goal | str | None = None


class Submission(Amendment):
    inputs: dict[str, Any] = Field(default_factory=dict)
    id: str | None = None
    review: StrictBool = False
    budget: Budget | None = None
    priority: StrictInt = 0


class Approval(Model):
    waits: Annotated[list[str], Field(min_length=1)]
    args: dict[str, Any] = Field(default_factory=dict)


class Denial(Model):
    wait: str
    reason: str = ""


class Reply(Model):
    wait: str
    value: Any


class Resolution(Model):
    wait: str
    applied: StrictBool
    output: Any = None


class Resumption(Model):
    budget: Budget | None = None
    accept_changes: StrictBool = False


class Rewind(Model):
    to: str | None = None


class Fork(Model):
    at: str | None = None
    id: str | None = None


class Prune(Model):
    older_than: Duration


class Size(Model):
    executors: StrictInt


class Accepted(Model):
    run: str


class Page(Model):
    runs: list[RunSummary]
    next: str | None
    """The `after` of the next page, if there is one."""


class Identity(Model):
    name: str
    tenant: str
    may: list[Action]
    permissions: list[str]


class Fault(Model):
    code: str
    message: str
    problems: list[Problem] = Field(default_factory=list)


class Refusal(Model):
    error: Fault
