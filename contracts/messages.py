"""What actors say to each other.

An actor's address names one incarnation. Between two incarnations, messages arrive once and in order; between
different pairs there is no order. The host starts a new *generation* whenever it replaces the Orchestrator or the
Scheduler. What was said in an earlier generation is dropped, and everyone says again what still holds:

1. The host sends `Adopt` with all its runs, and each request that has had no `Reply`.
2. Each Executor ends the attempts whose function has not begun as `aborted`, which proves that a committed claim was
   never acted on. It sends `Holding`, then its latest `Finished` for each.
3. Once it has heard from them all, the Orchestrator sends the Scheduler `Reset` and the frontier.

An attempt goes round: Orchestrator → Scheduler → Executor (→ `Claim` → `Grant`) → `Finished` → commit → `Release` →
`Forget`. So its slot is taken, and its result kept, until the result is on disk.
"""

from dataclasses import field
from typing import Any, Literal

from planray.contracts.events import AttemptKind, Outcome
from planray.contracts.packing import Message, message
from planray.contracts.planning import Note, Observation
from planray.contracts.reports import Failure, Result
from planray.contracts.usage import Usage
from planray.contracts.wire import Model

HOST = "host"
PLANNER_POOL = "(planner)"
"""The pool whose one member is the Replanner."""

Role = Literal["orchestrator", "scheduler", "executor", "replanner"]


class Member(Model):
    address: str
    """Unique among all runtimes, for ever."""
    role: Role
    pool: str | None = None
    slots: int = 0
    draining: bool = False


@message
class Roster(Message):
    """Host to all: who is alive. An actor leaves the roster only when it is known to be dead."""

    version: int
    generation: int
    members: list[Member]

    def address(self, role: Role) -> str | None:
        return next((member.address for member in self.members if member.role == role), None)

    def executors(self) -> dict[str, Member]:
        """All that run attempts, the Replanner included."""
        return {member.address: member for member in self.members if member.pool is not None}


@message
class Attempt(Message):
    """Orchestrator to Scheduler, and on to an Executor: one try at one call."""

    ticket: int
    """Names this dispatch. It is never used again in the runtime."""
    run: str
    step: str
    number: int
    tool: str
    """For `turn` and `plan`, the model's name; empty for a planner written in Python."""
    pool: str
    args: dict[str, Any]
    """Any of them may be a `Ref`. For `turn` and `plan` there is one, `request`."""
    kind: AttemptKind = "call"
    key: str = ""
    uid: str = ""
    claim: bool = False
    """Whether the call needs a `Grant` before it begins."""
    timeout: float | None = None
    observed: bool = False
    """Whether the Replanner wants to hear how it went."""
    queued: float = 0

    tenant: str = "default"
    priority: int = 0
    run_limit: int | None = None
    rank: float = 0
    """The length of the longest path that this step starts."""
    not_before: float = 0
    alone: bool = False
    """Suspected of killing executors, so it must have one to itself."""


@message
class Placement(Message):
    attempt: Attempt
    executor: str


@message
class Reset(Message):
    """Orchestrator to Scheduler, first in each generation: the attempts that hold slots."""

    running: list[Placement]


@message
class Release(Message):
    """Orchestrator to Scheduler: the attempt's result is committed, or its claim refused. Free its slot."""

    ticket: int


@message
class Withdraw(Message):
    """Orchestrator to Scheduler: drop the attempt if it is still queued, and say `Withdrawn`.

    With `abort`, one that is already placed gets an `Abort`.
    """

    ticket: int
    abort: bool = False


@message
class Throttle(Message):
    """Orchestrator to Scheduler: dispatch nothing to this tool or model before `until`."""

    tool: str
    until: float


@message
class Barrier(Message):
    """Orchestrator to Scheduler and back: all that was sent before this has been applied."""

    token: int


@message
class Withdrawn(Message):
    ticket: int


@message
class Lost(Message):
    """Scheduler to Orchestrator: the attempt's executor died. Its slot is already free."""

    ticket: int
    executor: str


@message
class Abort(Message):
    """Scheduler to Executor: cancel the attempt. It still ends with a `Finished`."""

    ticket: int


@message
class Forget(Message):
    """Scheduler to Executor: drop the attempt's result or, if it waits for a `Grant`, the attempt."""

    ticket: int


@message
class Stuck(Message):
    """Executor to Scheduler: these attempts will not stop. It lists them all each time, and asks to be replaced."""

    tickets: list[int]


@message
class Holding(Message):
    """Executor to Orchestrator, first in each generation: the attempts that are not forgotten, less `args`."""

    attempts: list[Attempt]


@message
class Claim(Message):
    """Executor to Orchestrator: may this call begin?"""

    ticket: int
    args: dict[str, Any] = field(default_factory=dict)
    """The converted arguments as plain data, large ones stowed."""
    blobs: dict[str, bytes] = field(default_factory=dict)
    most: Usage | None = None
    """For a model call, the most that it can cost."""
    least: Usage | None = None
    """For a model call, the smallest allowance that is of use."""


@message
class Grant(Message):
    ticket: int
    allowance: Usage | None = None


@message
class Running(Message):
    """Executor to Orchestrator: an attempt that needed no claim has lasted long enough to be worth showing."""

    ticket: int
    started: float


@message
class Drafted(Message):
    """Replanner to Orchestrator: the planner has finished writing this top-level step."""

    ticket: int
    step: dict[str, Any]


@message
class Finished(Message):
    """Executor to Orchestrator. One with `over` false is followed by another when the function stops."""

    ticket: int
    outcome: Outcome
    started: float
    ended: float
    over: bool = True
    output: Any = None
    """Plain data or a `Ref`. For `turn` a `TurnReply`, and for `plan` a `Proposal`, as plain data."""
    blobs: dict[str, bytes] = field(default_factory=dict)
    error: Failure | None = None
    retry_after: float | None = None
    usage: Usage | None = None
    """What a model call really cost. Without it, all that was reserved is charged."""
    input_tokens: int = 0
    notes: list[Note] = field(default_factory=list)


@message
class Observed(Message):
    """Executor to Replanner."""

    observation: Observation


@message
class Fetch(Message):
    """Executor to Orchestrator: send the value behind a `Ref`."""

    digest: str


@message
class Blob(Message):
    digest: str
    data: bytes


@message
class Adopt(Message):
    """Host to Orchestrator: these runs are this runtime's. Sent at least once in each generation."""

    runs: list[str]
    unconfirmed: list[str] = field(default_factory=list)
    """Executors of earlier owners that may still be alive."""


@message
class Nudge(Message):
    """Host to Orchestrator: the inbox has something new."""


@message
class Request(Message):
    """Host to Orchestrator, answered by a `Reply` with the same id."""

    id: int = 0


@message
class Watch(Request):
    """Reply with the run's result once it has ended, or can only wait. Decisions already in the inbox come first."""

    run: str = ""


@message
class Drain(Request):
    """Start nothing more, and reply when no write is under way."""


@message
class Probe(Request):
    """Reply with the journal commits since the last probe."""


@message
class Reply(Message):
    id: int
    result: Result | None = None
    """Outputs and arguments in it may be `Ref`s. Absent if the Orchestrator does not hold the run: read the journal."""
    error: Failure | None = None
    commits: list[tuple[float, int]] = field(default_factory=list)
    """Seconds and events for each commit."""


@message
class Dismissed(Message):
    """Orchestrator to host: the run is no longer held. It ended or, with `error`, had to be given up."""

    run: str
    error: Failure | None = None


class Load(Model):
    queued: int = 0
    running: int = 0
    ready: int = 0
    """Those of the queued attempts that more executors could start now."""


@message
class Loads(Message):
    """Scheduler to host, when they have changed: the load of each pool, and the attempts on each busy executor."""

    pools: dict[str, Load]
    busy: dict[str, int]


@message
class Jammed(Message):
    """Scheduler to host: this executor said `Stuck`, and should be replaced."""

    executor: str


@message
class Emptied(Message):
    """Scheduler to host: this draining executor holds nothing now, apart from its stuck attempts."""

    executor: str
