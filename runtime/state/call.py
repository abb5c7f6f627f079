"""The life of a call: three state machines, and the tables of their legal moves.

A *call* is one request to a tool or a model, such as "refund order 7". It may take several *attempts*, and if it is a
write it has one *effect* in the outside world. Promise 4, "once, or said to be unknown", is a rule about these three.

The attempt
-----------
The Orchestrator keeps an attempt's phase in memory only, from the moment that it hands the attempt to the Scheduler.
The usual way is `queued -> started -> ended`, and `ATTEMPT_MOVES` has the others.

A write's function begins only after its claim is stored, which makes it `started`. So a write that is only `queued`
or `recalled` at a crash has done nothing. One that is `overdue` (timed out, and still running) or `lost` (its executor
died) is over as far as the step is concerned, but its result may yet arrive, and is believed if it does.

The effect
----------
The effect is stored, by `EffectChanged`, and says what is known of the outside world:

    none ---> applied ---> compensated
     ^  |        ^
     |  v        |
    unknown -----+

It becomes `unknown` when an attempt at a write ends without saying what it did: by an exception, a timeout or a crash.
Only evidence ends that: a late result, the tool's `reconcile`, a person, or a repeat of an `idempotent` call.

The call
--------
The call's phase is not stored. `call_phase` works it out from the fields below, so a restart cannot leave it stale, and
`engine/calls/advance.py` does the one thing that each phase calls for. A first attempt that succeeds is
`ready -> in_flight -> answered`. The rule that keeps the promise is in `call_phase`: a call whose effect is `unknown`
is `in_doubt`, never `ready`, however many attempts it has left.

Who changes what
----------------
`fold_calls.py` is the only code that changes a `CallState`. `engine/calls/` decides which events to give it: `claim.py`
before an attempt begins, `result.py` when one ends, and `doubt.py` while an effect is unknown.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from planray.contracts.events import AttemptKind, AttemptStarted
from planray.contracts.results import Effect, Failure
from planray.contracts.units import EffectClass

if TYPE_CHECKING:
    from planray.runtime.state.node import Node

AttemptPhase = Literal["queued", "recalled", "started", "overdue", "lost", "ended"]

ATTEMPT_MOVES: dict[AttemptPhase, tuple[AttemptPhase, ...]] = {
    # Sent to the Scheduler, where it may also be waiting out a backoff. It ends unstarted if its claim is refused.
    "queued": ("recalled", "started", "ended"),
    # The run was paused, so the Scheduler has been asked to give it back. It may have reached an executor first.
    "recalled": ("started", "ended"),
    # The journal has its `AttemptStarted`.
    "started": ("overdue", "lost", "ended"),
    # A write that timed out and has not stopped. Its executor says so again after each restart of the Orchestrator.
    "overdue": ("overdue", "lost", "ended"),
    # A write whose executor died. A result that it sent just before may still be on the way.
    "lost": ("ended",),
    "ended": (),
}

EFFECT_MOVES: dict[Effect, tuple[Effect, ...]] = {
    "none": ("applied", "unknown"),
    "unknown": ("applied", "none"),
    "applied": ("compensated",),
    "compensated": (),
}

CallPhase = Literal[
    "ready", "in_flight", "awaiting_approval", "following", "in_doubt", "reconciling", "answered", "exhausted"
]

CALL_MOVES: dict[CallPhase, tuple[CallPhase, ...]] = {
    # Nothing stands in the way of the next attempt, except perhaps a pause or the budget.
    "ready": ("in_flight", "following", "answered", "exhausted"),
    # An attempt is queued or running.
    "in_flight": ("ready", "awaiting_approval", "following", "in_doubt", "answered", "exhausted"),
    # Policy refused its claim until a person approves it.
    "awaiting_approval": ("ready", "in_doubt", "answered", "exhausted"),
    # An equal call was made under an earlier version, so this one sends nothing and takes that call's outcome.
    "following": ("ready", "answered"),
    # Its effect is unknown. It goes back `in_flight` only if its tool is `idempotent`, or to go on with a
    # call that is held open for a person's reply.
    "in_doubt": ("reconciling", "in_flight", "ready", "answered", "exhausted"),
    # The tool's `reconcile` is being asked what became of the write.
    "reconciling": ("in_doubt", "ready", "in_flight", "answered", "exhausted"),
    # It has its result. If that fails the step's `ensures`, a person may answer `retry`.
    "answered": ("ready",),
    # It has failed for good, unless a person answers `retry` or a late result arrives.
    "exhausted": ("ready", "answered"),
}

Phase = TypeVar("Phase")


def require_move(moves: Mapping[Phase, tuple[Phase, ...]], before: Phase, after: Phase, step: str) -> None:
    """Raises ValueError if the table has no such move."""
    if after not in moves[before]:
        raise ValueError(f"{step} cannot go from {before} to {after}")


EDITED = "edited"


@dataclass(slots=True)
class ApprovalState:
    """What the plan asked of a person, and what the person allowed."""

    required_by_plan: bool = False
    approved: str | None = None
    """The fingerprint of the call that was approved. It is `EDITED` from an approval with changed arguments until an
    executor has converted them, because only then is their fingerprint known."""
    unedited_args: dict[str, Any] | None = None
    """While `approved` is `EDITED`: the arguments to go back to if the changed ones do not convert."""
    planned_args: dict[str, Any] | None = None
    """The arguments as the plan or the agent gave them, once a person has edited any."""


@dataclass(slots=True)
class RetryState:
    """How the call's attempts have failed so far, and whether it gets another."""

    failures: int = 0
    """Attempts that count against the step's `retry`. One that a crash or a pause cut short does not."""
    waits: int = 0
    """Attempts at a model that met a rate limit or an outage, which is being waited out."""
    waited: float = 0
    """The seconds of backoff after those."""
    not_before: float = 0
    """When the backoff after the latest failure ends."""
    error: Failure | None = None
    raised: bool = False
    """Whether `error` was an exception that the code did not mean to raise."""
    exhausted: bool = False
    """Whether `error` is final."""


@dataclass(slots=True)
class EffectState:
    """What is known of the call's effect, and how the search for an unknown one is going."""

    status: Effect = "none"
    declared: EffectClass = "read"
    """The tool's effect class when the latest attempt was granted."""
    before_attempt: Effect = "none"
    """`status` when the latest attempt began. If that attempt turns out to have done nothing, this holds again."""
    fingerprint: str | None = None
    """For a write that has been granted: a digest of the tool and the converted arguments."""
    reconcile_attempts: int = 0
    inconclusive: int = 0
    """Attempts at `reconcile` that failed to say, since the write was last sent or the run last changed owner."""
    reconcile_at: float | None = 0
    """When `reconcile` may next be asked. None once it has shown that it cannot tell."""
    not_found: bool = False
    """Whether `reconcile` has said `NOT_APPLIED` since the write was last sent, believed or not."""
    overtaken: tuple[str, ...] = ()
    """The executors of earlier attempts at an `idempotent` write that was repeated while they might be running."""
    fences: bool = False
    """Whether the tool's `reconcile` voided operation keys when the latest attempt was granted."""
    voided_keys: int = 0
    checked_after: int = 0
    """The run's `restores` when a person last said that this write was not made."""


@dataclass(slots=True, eq=False)
class CallState:
    """One call, across all its attempts."""

    kind: AttemptKind
    tool: str
    args: dict[str, Any]
    approval: ApprovalState = field(default_factory=ApprovalState)
    retry: RetryState = field(default_factory=RetryState)
    effect: EffectState = field(default_factory=EffectState)

    attempts: int = 0
    """How many have started, not counting those at `reconcile`."""
    current_attempt: AttemptStarted | None = None
    """The attempt that has started and not ended."""
    unconfirmed_attempt: AttemptStarted | None = None
    """The latest attempt, if it has ended and nothing proves that its function has stopped."""
    ended_at: float = 0
    """When the Orchestrator heard that the latest attempt had ended. An executor's clock may be another machine's."""
    answered: bool = False
    """Whether the node's output is this call's result."""
    cached: bool = False
    """Whether the latest attempt took its result from the cache."""
    saved: Any = None
    """What an attempt last gave to `ctx.save`, perhaps a `Ref`. It is dropped once the tool has returned."""

    question: dict[str, Any] | None = None
    """What the tool has asked a person, until the reply. See `InputNeeded`."""
    reply: dict[str, Any] | None = None
    """The person's reply, with the question's `state` and `held`, until an attempt has used it."""

    matched: "Node | None" = None
    """The equal, earlier call whose outcome this one takes. See `engine/calls/matching.py`."""
    followers: tuple["Node", ...] = ()
    """The calls that are matched to this one."""
    inherited: bool = False
    """Whether its result is that of an equal write in an earlier message of the thread."""

    @property
    def edits(self) -> dict[str, Any]:
        """The arguments that a person has changed, with their new values."""
        planned = self.approval.planned_args
        if planned is None:
            return {}
        return {name: value for name, value in self.args.items() if name not in planned or planned[name] != value}

    @property
    def writing(self) -> bool:
        """Whether a write has been granted and has not ended."""
        return self.current_attempt is not None and self.current_attempt.effect != "read"


def call_phase(node: "Node", in_flight: AttemptKind | None) -> CallPhase:
    """`in_flight` is the kind of the attempt that the run has with the Scheduler for this node, if it has one."""
    call = node.own_call
    # A run that has just been loaded has nothing with the Scheduler, but the journal may show an attempt under way.
    if kind := in_flight or (call.current_attempt and call.current_attempt.kind):
        return "reconciling" if kind == "reconcile" else "in_flight"
    if call.effect.status == "unknown":
        return "in_doubt"
    if node.waits_for("approval"):
        return "awaiting_approval"
    if call.answered:
        return "answered"
    if call.matched:
        return "following"
    return "exhausted" if call.retry.exhausted else "ready"
