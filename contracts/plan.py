"""Plans, their steps, and their versions. These models fix the shape; `runtime.language.validator` checks the sense."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from planray.contracts.records import Model
from planray.contracts.units import AnyCase, Duration, OneOrMany, Risk, Texts
from planray.contracts.usage import Budget
from planray.contracts.values import pack, unpack

PLAN_NAME = r"^[A-Za-z][A-Za-z0-9_-]{0,63}$"
"""What a named plan may be called. It is also a tool's name for MCP clients."""

ID_PUNCTUATION = "./[]@"
"""What an id cannot hold, because the names of child steps are built with it."""

StepId = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Condition = str | bool
OnFailure = Annotated[Literal["fail", "replan", "continue", "ask", "compensate"], AnyCase]
StepKind = Literal["tool", "task", "block", "value", "goal", "ask", "sleep", "wait_for"]


class Document(Model):
    def data(self) -> dict[str, Any]:
        """As plain data, with only the fields that were written."""
        fields: dict[str, Any] = unpack(pack(self))
        return fields


class Call(Model):
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)


class Retry(Model):
    attempts: PositiveInt = 3
    """Attempts in all, the first included."""
    backoff: Duration = 0.5
    """The wait after the first failure. It doubles each time, with jitter, up to 5 minutes."""


class Estimate(Model):
    time: Duration | None = None
    tokens: NonNegativeInt | None = None
    cost: NonNegativeFloat | None = None


class Step(Document):
    id: StepId
    description: str | None = None

    tool: str | None = None
    args: dict[str, Any] = Field(default_factory=dict)
    task: str | None = None
    specialist: str | None = None
    tools: Texts | None = None
    returns: dict[str, Any] | None = None
    instructions: str | None = None
    model: str | None = None
    max_turns: PositiveInt | None = None
    steps: "list[Step] | None" = None
    output: Any = None
    goal: str | None = None
    ask: str | None = None
    choices: list[Any] | str | None = None
    sleep: Any = None
    """A duration or a time, or a template that gives one."""
    wait_for: str | None = None

    depends_on: Annotated[list[StepId], OneOrMany] = Field(default_factory=list)
    after: Annotated[Literal["success", "any"], AnyCase] = "success"
    for_each: Any = None
    when: Condition | None = None
    until: Condition | None = None
    max_iterations: PositiveInt = 10
    interval: Duration = 0
    requires: Condition | None = None
    ensures: Condition | None = None
    retry: Retry | None = None
    timeout: Duration | None = None
    fallback: Call | None = None
    undo: Call | None = None
    on_failure: OnFailure | None = None
    risk: Risk | None = None
    approval: Condition | None = None
    estimate: Estimate | None = None
    checkpoint: bool = False
    repeat: bool = False

    # The fields above are what a step holds. A type checker needs what it accepts, which is more.
    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            id: str | int,
            description: str | None = ...,
            tool: str | None = ...,
            args: Mapping[str, Any] = ...,
            task: str | None = ...,
            specialist: str | None = ...,
            instructions: str | None = ...,
            model: str | None = ...,
            max_turns: int | None = ...,
            tools: Sequence[str] | None = ...,
            returns: Mapping[str, Any] | None = ...,
            steps: "Sequence[Step | Mapping[str, Any]] | None" = ...,
            output: Any = ...,
            goal: str | None = ...,
            ask: str | None = ...,
            choices: Sequence[Any] | None = ...,
            sleep: Any = ...,
            wait_for: str | None = ...,
            depends_on: Sequence[str | int] | int | None = ...,
            after: Literal["success", "any"] = ...,
            for_each: Any = ...,
            when: Condition | None = ...,
            until: Condition | None = ...,
            max_iterations: int = ...,
            interval: float | str = ...,
            requires: Condition | None = ...,
            ensures: Condition | None = ...,
            retry: Retry | Mapping[str, Any] | None = ...,
            timeout: float | str | None = ...,
            fallback: Call | Mapping[str, Any] | None = ...,
            undo: Call | Mapping[str, Any] | None = ...,
            on_failure: OnFailure | None = ...,
            risk: Risk | None = ...,
            approval: Condition | None = ...,
            estimate: Estimate | Mapping[str, Any] | None = ...,
            checkpoint: bool = ...,
            repeat: bool = ...,
        ) -> None: ...

    @property
    def kind(self) -> StepKind:
        if self.tool is not None:
            return "tool"
        if self.steps is not None:
            return "block"
        if self.task is not None:
            return "task"
        if self.goal is not None:
            return "goal"
        if self.sleep is not None:
            return "sleep"
        if self.wait_for is not None:
            return "wait_for"
        return "ask" if self.ask is not None else "value"


class Plan(Document):
    format: Literal[1] = 1
    objective: str | None = None
    assumptions: Texts = Field(default_factory=list)
    constraints: Texts = Field(default_factory=list)
    inputs: dict[str, Any] = Field(default_factory=dict)
    steps: list[Step]
    output: Any = None
    success: Condition | None = None
    stop_when: Condition | None = None
    budget: Budget | None = None
    concurrency: PositiveInt | None = None

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            format: Literal[1] = ...,
            objective: str | None = ...,
            assumptions: Sequence[str] | None = ...,
            constraints: Sequence[str] | None = ...,
            inputs: Mapping[str, Any] = ...,
            steps: Sequence[Step | Mapping[str, Any]],
            output: Any = ...,
            success: Condition | None = ...,
            stop_when: Condition | None = ...,
            budget: Budget | Mapping[str, Any] | None = ...,
            concurrency: int | None = ...,
        ) -> None: ...


class Patch(Document):
    """A local repair of a plan. What it does not name stays as it is."""

    steps: list[dict[str, Any]] = Field(default_factory=list)
    """Top-level steps, whole. Each replaces the step with its id, or is added."""
    drop: Annotated[list[StepId], OneOrMany] = Field(default_factory=list)
    output: Any = None
    assumptions: Texts | None = None
    reason: str = ""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            steps: Sequence[Mapping[str, Any]] = ...,
            drop: Sequence[str | int] | int | None = ...,
            output: Any = ...,
            assumptions: Sequence[str] | None = ...,
            reason: str = ...,
        ) -> None: ...


class Change(Model):
    """One difference between two versions: in a top-level step or, with no `step`, in a field of the plan."""

    action: Literal["added", "dropped", "changed"]
    step: str | None = None
    field: str | None = None
    before: Any = None
    after: Any = None


Trigger = Literal[
    "initial",
    "retries_exhausted",
    "precondition_failed",
    "postcondition_failed",
    "success_failed",
    "assumption_refuted",
    "data_missing",
    "call_denied",
    "tool_unavailable",
    "budget_low",
    "steps_unneeded",
    "every_step",
    "periodic",
    "horizon",
    "amended",
    "rollback",
    "fork",
]


class PlanVersion(Model):
    """A plan as committed. It never changes."""

    plan: Plan
    version: int = 1
    parent: int | None = None
    scope: str = ""
    """The key of the `goal` step that this is the sub-plan of. Each scope numbers its own versions."""
    author: str
    by_planner: bool = False
    at: float
    trigger: Trigger = "initial"
    reason: str = ""
    diff: list[Change] = Field(default_factory=list)
    untrusted: list[str] = Field(default_factory=list)
    """The steps whose untrusted results the planner had read."""
