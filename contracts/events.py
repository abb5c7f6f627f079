"""The journal's vocabulary. A run's state is a fold over these, so a field's name and meaning never change.

`step` is a step's key: its name, with `@N` after the id in the Nth instance that replanning made of it.

    refunds[0].pay   a step in an item      poll/2         a round of `until`
    pay/fallback     a fallback             pay/undo       a compensation
    note/1           an agent's turn        note/1.2       a call that the turn asked for
    /plan1           a call to the planner  sub/plan1      the same, for the `goal` step `sub`
"""

import re
from typing import Any, Literal

from pydantic import Field

from planray.contracts.plan import PlanVersion, Step, Trigger
from planray.contracts.planning import Advice, Goal, Note, Rejection
from planray.contracts.records import Record
from planray.contracts.results import Effect, Failure, RunStatus, StepStatus, Wait
from planray.contracts.settings.core import Replan
from planray.contracts.threads import Doubt, InThread, Past
from planray.contracts.tools import Principal
from planray.contracts.units import EffectClass
from planray.contracts.usage import Budget, Usage
from planray.contracts.values import Ref

AttemptKind = Literal["call", "reconcile", "turn", "plan"]
Outcome = Literal[
    "returned",
    "unstorable",  # It returned, with a value that cannot be stored.
    "refused",  # ToolError, or arguments that do not convert: nothing was done.
    "transient",  # TransientError: nothing was done.
    "raised",  # Any other exception.
    "timeout",
    "lost",  # Its executor died.
    "interrupted",  # The run's owner died.
    "aborted",  # A read that was cancelled, or a call that never began.
    "asked",  # The tool needs a person's input. The output is its question.
    "not_applied",  # The answer of `reconcile`.
]
Limit = Literal["concurrency", "rate", "throttled"]
"""What holds back the calls of one tool or model. It is `throttled` while its service has asked for a pause."""
Ground = Literal["proof", "fence", "time_bound"]
"""Why a write that `reconcile` did not find cannot land later. See `runtime/engine/calls/doubt.py`."""
Verdict = Literal["approved", "denied", "answered", "applied", "not_applied", "expired", "superseded"]


def step_name(key: str) -> str:
    return re.sub(r"@\d+", "", key) if "@" in key else key


class Event(Record):
    at: float = 0
    """Seconds since 1970."""


class RunCreated(Event):
    type = "run_created"
    uid: str
    """32 random hex digits: the run's trace id, and the seed of its operation keys."""
    goal: Goal | None = None
    inputs: dict[str, Any] = Field(default_factory=dict)
    principal: Principal = Field(default_factory=Principal)
    deps: Any = None
    """What tools find in `ctx.deps`. No plan can read it, and no model is shown it."""
    priority: int = 0
    review: bool = False
    cache: bool = True
    """Whether reads may take their results from the cache."""
    budget: Budget = Field(default_factory=Budget)
    replan: Replan = Field(default_factory=Replan)
    advice: Advice | None = None
    tools: dict[str, dict[str, str]] | Ref = Field(default_factory=dict)
    """The signature of each tool that the run may call. All but a short list is stored once, for all runs."""
    submission: str = ""
    """A fingerprint of the plan or goal and the inputs, to tell a repeated submission from a clash of ids."""
    launch: dict[str, Any] = Field(default_factory=dict)
    """Where its tools, model and configuration came from, for `resume`."""
    thread: InThread | None = None


class RunAdopted(Event):
    """A new owner took the run. The time since the last event was downtime."""

    type = "run_adopted"


class RunForked(Event):
    """Ends the events that a fork copied from its parent."""

    type = "run_forked"
    parent: str
    uid: str
    by: str
    kept: list[str]
    usage: Usage
    retry: bool = False
    """Whether all that succeeded is kept, at any depth, in place of the top-level steps in `kept`."""


class StatusChanged(Event):
    type = "status_changed"
    status: RunStatus
    output: Any = None
    error: Failure | None = None


class RunHalted(Event):
    """Nothing new starts from here on, except compensation."""

    type = "run_halted"
    cause: Literal["cancel", "fail", "compensate", "rollback", "stop_when"]
    by: str | None = None
    error: Failure | None = None
    to: str | None = None


class RunPaused(Event):
    type = "run_paused"
    by: str | None = None
    error: Failure | None = None
    restored: bool = False
    """The journal came from a backup, so the run may have made writes that it does not show."""


class RunResumed(Event):
    type = "run_resumed"
    by: str
    budget: Budget | None = None
    tools: dict[str, dict[str, str]] | None = None


class RolledBack(Event):
    type = "rolled_back"
    kept: list[str]


class GoalAmended(Event):
    type = "goal_amended"
    goal: Goal
    by: str


class SignalReceived(Event):
    """The run keeps it until a `WaitClosed` names it."""

    type = "signal_received"
    name: str
    value: Any = None
    id: str | None = None
    by: str


class ThreadJoined(Event):
    """The earlier messages of the run's thread have all ended. No step starts before this."""

    type = "thread_joined"
    past: Past


class DoubtSettled(Event):
    """The outcome of a write of an earlier message is known."""

    type = "doubt_settled"
    doubt: Doubt
    applied: bool
    output: Any = None


class PlanningStarted(Event):
    type = "planning_started"
    scope: str = ""
    trigger: Trigger
    reason: str = ""


class StepDrafted(Event):
    """A read that the planner has written and that may start before its plan is whole."""

    type = "step_drafted"
    draft: Step


class PlanRejected(Event):
    type = "plan_rejected"
    scope: str = ""
    rejection: Rejection
    validation: float = 0
    """Seconds that validating the plan took."""


class PlanProposed(Event):
    """A valid version that waits for review."""

    type = "plan_proposed"
    version: PlanVersion
    validation: float = 0


class PlanCommitted(Event):
    type = "plan_committed"
    version: PlanVersion
    validation: float = 0


class PlanningEnded(Event):
    """Planning ended with no new version: the verdict was to carry on or, with `error`, the planner failed."""

    type = "planning_ended"
    scope: str = ""
    error: Failure | None = None
    again: bool = False
    """Whether the planner may be asked again after this error."""


class StepEvent(Event):
    step: str


class StepStarted(StepEvent):
    """The step's dependencies and conditions are met, and its templates are resolved."""

    type = "step_started"
    tool: str | None = None
    args: dict[str, Any] | None = None
    value: Any = None
    """The items of a `for_each`, the text of a `task`, a `goal` or an `ask`, a signal's name, or a `sleep`'s end."""
    gated: bool = False
    """Whether the plan asks for approval."""


class ChildAdded(StepEvent):
    """`step` gets one more child: the next round, turn or planner call, the calls of a turn, a fallback or an undo."""

    type = "child_added"
    role: Literal["round", "turn", "plan", "calls", "fallback", "undo"]
    tool: str | None = None


class AttemptStarted(StepEvent):
    """With `claimed`, this was on disk before the call began. Otherwise it was stored afterwards."""

    type = "attempt_started"
    attempt: int
    ticket: int
    kind: AttemptKind = "call"
    tool: str
    pool: str
    executor: str
    queued: float
    started: float
    held_by: Limit | None = None
    """What last kept it in the queue, unless that was a lack of slots or its own backoff."""
    rule: str | None = None
    """The policy rule that let the call through."""
    claimed: bool = False
    effect: EffectClass = "read"
    args: dict[str, Any] | None = None
    """The converted arguments, where they differ from the step's."""
    call: str | None = None
    """A fingerprint of the tool and the converted arguments."""
    reserved: Usage | None = None
    period: float | None = None
    """If `reserved` was drawn from its tenant's budget: when the period of that began."""
    untrusted: bool = False
    cached: bool = False
    """Whether its result is from the cache, so that the tool was not called."""
    fences: bool = False
    """Whether the tool's `reconcile` voids the operation key."""


class AttemptEnded(StepEvent):
    """One attempt can end twice: a timeout or a loss first, and its late result after."""

    type = "attempt_ended"
    attempt: int
    outcome: Outcome
    ended: float
    over: bool = True
    """Whether the function is known to have stopped."""
    late: bool = False
    """Whether this is the second end."""
    output: Any = None
    error: Failure | None = None
    traceback: str | None = None
    """Of an exception that the tool did not mean to raise. It is for people: no plan or model sees it."""
    usage: Usage | None = None
    input_tokens: int = 0
    notes: list[Note] = Field(default_factory=list)
    counted: bool = False
    """Whether it used up one of the step's attempts."""
    retry_at: float | None = None
    pause_until: float | None = None
    """Until when the tool's other calls wait, because of a `retry_after`."""


class ToolPaused(Event):
    """Calls of this run are held back, because a call to the same tool or model, in any run, was told to wait."""

    type = "tool_paused"
    tool: str
    scope: str = ""
    """The host, or other value of the tool's `pause_by`, to which the pause is confined."""
    until: float


class StateSaved(StepEvent):
    """The attempt called `ctx.save`."""

    type = "state_saved"
    attempt: int
    state: Any = None


class EffectChanged(StepEvent):
    type = "effect_changed"
    effect: Effect
    ground: Ground | None = None
    """If `reconcile` said that the write was not applied: why it was believed."""


class CallDenied(StepEvent):
    type = "call_denied"
    tool: str
    call: str
    rule: str
    reason: str


class CallMatched(StepEvent):
    """The step takes the outcome of an equal, earlier call, and sends nothing. With no `earlier`, it stops waiting."""

    type = "call_matched"
    earlier: str | None


class CallInherited(StepEvent):
    """The step sends nothing, and takes the output of an equal write that a `DoubtSettled` found applied."""

    type = "call_inherited"
    call: str


class EditRefused(StepEvent):
    """Arguments that a person edited did not convert, so the call asks for approval again as it was."""

    type = "edit_refused"
    error: Failure


class StepFinished(StepEvent):
    type = "step_finished"
    status: StepStatus
    output: Any = None
    """Absent where the output is an attempt's, a child's or the list of the items'."""
    error: Failure | None = None
    replan: bool = False
    """Whether this failure is one for the planner."""


class UndoSkipped(StepEvent):
    type = "undo_skipped"
    reason: str


class WaitOpened(StepEvent):
    type = "wait_opened"
    wait: Wait
    call: str | None = None
    rule: str | None = None
    parameters: dict[str, Any] | None = None
    """The tool's schema, to check edited arguments against."""
    error: Failure | None = None
    """The failure that `on_failure: ask` asks about."""
    price: list[float] | None = None
    """The least and the most that the call which waits for its tenant's budget may cost."""


class WaitClosed(StepEvent):
    type = "wait_closed"
    wait: str
    verdict: Verdict
    by: str | None = None
    value: Any = None
    """Edited arguments, an answer or an output."""
    signal: int | None = None
    """The number of the `SignalReceived` that the step took, counting the run's events from 1."""
    reason: str = ""
    skip: bool = False
    """For a denial: whether the rest of the run goes on, whatever the step's `on_failure`."""
