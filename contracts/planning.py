"""What a planner or an agent is told, and what it may answer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from planray.contracts.files import File
from planray.contracts.plan import Plan, Trigger
from planray.contracts.records import Model
from planray.contracts.results import Effect, Failure, StepStatus
from planray.contracts.tools import ToolSpec
from planray.contracts.units import Texts
from planray.contracts.usage import Budget


class Goal(Model):
    objective: str
    constraints: Texts = Field(default_factory=list)
    success: Texts = Field(default_factory=list)
    """What must be true at the end, in words."""
    priority: int = 0

    if TYPE_CHECKING:

        def __init__(
            self, *, objective: str, constraints: Sequence[str] = ..., success: Sequence[str] = ..., priority: int = ...
        ) -> None: ...


class Note(Model):
    """What a tool says beside its result, with `ctx.observe`."""

    text: str
    refutes: str | None = None
    """The assumption that this shows to be false."""


class Observation(Model):
    """An Executor's account of one attempt, sent to the Replanner."""

    run: str
    step: str
    tool: str
    attempt: int
    seconds: float
    preview: str | None = None
    error: Failure | None = None
    notes: list[Note] = Field(default_factory=list)


class StepSummary(Model):
    step: str
    status: StepStatus
    effect: Effect = "none"
    tool: str | None = None
    args: str | None = None
    edits: str | None = None
    """What a person changed in the call before approving it. `args` has the changed values."""
    preview: str | None = None
    error: Failure | None = None


class Rejection(Model):
    """A proposal that was not committed, and why."""

    proposal: str
    problems: list[str]


class Advice(Model):
    """What plan memory knows that bears on a goal."""

    examples: list[Plan] = Field(default_factory=list)
    lessons: list[str] = Field(default_factory=list)
    preferences: list[str] = Field(default_factory=list)


class PlanRequest(Model):
    """All that a planner sees. Its size is bounded, however long the run."""

    run: str
    goal: Goal
    tools: list[ToolSpec]
    inputs: dict[str, Any] = Field(default_factory=dict)
    """What the plan can read as `inputs.NAME`. A large value is replaced by its preview."""
    specialists: dict[str, str] = Field(default_factory=dict)
    """Who can take a `task` or `goal` step, with a description. Empty when there is no model for them."""
    instructions: str = ""
    may_nest: bool = False
    """Whether the plan may have `goal` steps."""
    max_steps: int
    horizon: int | None = None
    """Plan only this many steps ahead; the planner is asked again when they are done."""
    budget_left: Budget = Field(default_factory=Budget)
    advice: Advice = Field(default_factory=Advice)
    answers: list[tuple[str, str]] = Field(default_factory=list)
    """The planner's earlier questions, with their answers."""
    rejections: list[Rejection] = Field(default_factory=list)
    """Earlier proposals for this same request."""
    searches: list[str] = Field(default_factory=list)
    """The words with which a model, shown only some of `tools`, has asked for others."""
    searches_left: int = 0

    trigger: Trigger = "initial"
    reason: str = ""
    plan: Plan | None = None
    version: int = 0
    revision: int = 0
    """How many events the run had when this was asked."""
    steps: list[StepSummary] = Field(default_factory=list)
    failures: list[StepSummary] = Field(default_factory=list)
    effects: list[StepSummary] = Field(default_factory=list)
    """Writes that are running, applied or unknown, under any version."""
    denials: list[str] = Field(default_factory=list)
    history: list[str] = Field(default_factory=list)
    """A line for each earlier replan."""
    observations: list[Observation] = Field(default_factory=list)


class Question(Model):
    """A planner's answer when it must ask a person first."""

    text: str
    choices: list[str] = Field(default_factory=list)


class Impossible(Model):
    """A planner's answer when the tools cannot reach the goal."""

    reason: str


class Proposal(Model):
    """A planner's answer as it reaches the Orchestrator, not yet validated."""

    kind: Literal["plan", "patch", "carry_on", "question", "impossible", "search", "unreadable"]
    body: Any = None
    """A plan, a `Patch` or a `Question` as plain data; for `unreadable`, the reply's text."""
    reason: str = ""
    """For `search`, the words to look for among the tools."""


class AgentCall(Model):
    id: str
    tool: str
    args: dict[str, Any] = Field(default_factory=dict)
    gated: bool = False
    """Whether the agent itself asks for a person's approval."""
    plan: bool = False
    """Whether `args` is a plan to run, and `tool` only the name under which that was offered."""


class Recap(Model):
    """What stands for an agent's older turns, and what its provider's refusals have shown of its model."""

    text: str = ""
    """The model's summary of those turns."""
    writes: str = ""
    """A line for each write in them, taken from the calls and not from the model."""
    kept: int = 0
    """How many of the exchanges just before this recap it does not cover."""
    number: int = 0
    """How many recaps the agent has had, with this one. They do not count against `max_turns`."""
    room: int | None = None
    """The most tokens for a prompt, once a longer one has been refused."""
    files: bool = True
    """False once a prompt with files has been refused."""


class TurnReply(Model):
    """One reply of an agent's model."""

    kind: Literal["calls", "answer", "missing", "invalid", "recap", "failed"]
    text: str = ""
    calls: list[AgentCall] = Field(default_factory=list)
    answer: Any = None
    problem: str = ""
    """For `missing`, the data that the agent lacks; for `invalid`, what it must mend."""
    recap: Recap | None = None
    native: str = ""
    """For `calls`, the reply in its provider's own form, if that has reasoning to go back with the results."""

    # Only from an agent that has its own loop. See `specialists/agents/hosted`.
    failure: Failure | None = None
    """For `failed`."""
    units: dict[str, Any] = Field(default_factory=dict)
    """What its loop must be given when it runs again: the model's response, and smaller results."""
    messages: list[Any] = Field(default_factory=list)
    """With the answer, the task's whole conversation in Pydantic AI's form, for the `messages` of a later request."""

    @property
    def spoken(self) -> str:
        """What the model wrote. An answer that is text is stored only once, as `answer`."""
        return self.text or (self.answer if isinstance(self.answer, str) else "")


class CallOutcome(Model):
    output: Any = None
    error: str | None = None
    code: str | None = None
    edits: dict[str, Any] = Field(default_factory=dict)
    """The arguments that a person changed before approving the call, with the values that were used."""
    inherited: bool = False
    """Whether it was not sent, because the same write in an earlier message turned out to have been made."""
    remarks: list[str] = Field(default_factory=list)
    """For a plan that did not wholly succeed: its failures, and the writes that it made."""


class UserMessage(Model):
    text: str
    files: list[File] = Field(default_factory=list)


class Exchange(Model):
    reply: TurnReply
    outcomes: list[CallOutcome] = Field(default_factory=list)
    said: UserMessage | None = None
    """In a thread, the earlier message that this reply was the first to follow."""
    news: list[str] = Field(default_factory=list)
    """What the agent was told with that message: see `Past.news`."""


class TurnRequest(Model):
    """All that an agent sees."""

    task: str
    instructions: str = ""
    constraints: list[str] = Field(default_factory=list)
    context: dict[str, Any] = Field(default_factory=dict)
    """The outputs of the step's direct dependencies."""
    tools: list[ToolSpec] = Field(default_factory=list)
    returns: dict[str, Any] | None = None
    recap: Recap = Field(default_factory=Recap)
    history: list[Exchange] = Field(default_factory=list)
    """The exchanges that `recap` does not cover."""
    turns_left: int
    max_result: int = 16_000
    plans: bool = False
    """Whether it may answer a turn with a plan."""

    # Only in a thread.
    said: UserMessage | None = None
    """The message to answer, in the place of `task`."""
    news: list[str] = Field(default_factory=list)
    earlier: int = 0
    """How many exchanges of `history` came before it."""

    # Only for an agent that has its own loop. Its `turns_left` counts from the task's start.
    id: str = ""
    """The same in every request of one task."""
    messages: list[Any] = Field(default_factory=list)
    """The conversation before this task, in Pydantic AI's form."""
