"""What goes into the journal and what comes out, as plain records. The pure core uses these without SQLite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from planray.contracts.decisions import Decision
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event
from planray.contracts.results import ACTIVE, Failure, RunCounts, RunStatus
from planray.contracts.tools import Principal
from planray.runtime.journal.checks import StoredEvents

FORMAT = 4
"""Of the events that this release writes: the number of the journal's last SQLite migration."""
UNLISTED = "/"
"""A run whose name starts with this is in no list, and no id leads to it over HTTP."""
_SERVER_PATIENCE = 3.0
"""A served run that nobody has taken up this long after its time has no server."""


class Charge(NamedTuple):
    """A change to the spend of a run's tenant. The table `spend` says what each field means."""

    since: float
    model: str
    calls: int
    tokens: int
    cost: float
    reserved: float


class Price(NamedTuple):
    """What a model call may cost."""

    least: float
    most: float


class Draw(NamedTuple):
    """One call's request for a portion of its tenant's budget."""

    run: str
    epoch: int
    price: Price


class RunSpending(NamedTuple):
    tenant: str
    charges: Sequence[Charge]
    settles: bool
    """Whether the run returns its portion, and says anew what it waits for."""
    waits_for: Price | None


class Append(NamedTuple):
    """One run's share of a commit. It is stored only if the run still has this `epoch` and `first` events."""

    run: str
    epoch: int
    first: int
    """How many events the run had before these."""
    length: int
    events: bytes
    """`length` events, encoded."""
    status: RunStatus
    in_doubt: bool
    blobs: Mapping[str, bytes]
    """The large values that the events name, by digest, unless the journal has them already."""
    wake: float | None = None
    """If nothing is in flight: when the run next has something to do by itself."""
    summary: RunCounts | None = None
    """If it is waiting or paused, so that metrics need not load it."""
    spending: RunSpending | None = None


class InboxAnswer(NamedTuple):
    entry: int
    run: str
    refusal: Failure | None


class Ownership(NamedTuple):
    run: str
    epoch: int
    quarantine: str | None = None
    """The reason, if the run must not be taken up again until someone resumes it."""


@dataclass(frozen=True, slots=True)
class Commit:
    """One transaction: all of it is stored, or none."""

    appends: tuple[Append, ...] = ()
    answers: tuple[InboxAnswer, ...] = ()
    releases: tuple[Ownership, ...] = ()
    """The runs that are left with no owner, after their appends. One that has changed hands since is left as it is."""

    @property
    def empty(self) -> bool:
        return not (self.appends or self.answers or self.releases)

    def runs(self) -> set[str]:
        """The runs that it stores events or answers for."""
        return {append.run for append in self.appends} | {answer.run for answer in self.answers}


class NewMessage(NamedTuple):
    """A new run's place in a thread. The run is stored only if the thread's latest is still `after`."""

    thread: str
    name: str
    principal: Principal
    after: str | None
    joined: bool
    """Whether its events give it its past."""
    awaits: Sequence[str]
    """The earlier runs of which it needs news."""


@dataclass(slots=True)
class NewRun:
    """A run with its first events, before it is stored."""

    run: str
    events: list[Event]
    """The first is a `RunCreated`."""
    status: RunStatus
    owner: str | None
    objective: str | None = None
    blobs: Mapping[str, bytes] | None = None
    in_doubt: bool = False
    parent: str | None = None
    """A run whose large values this one shares."""
    served: bool = False
    """Whether a server answers for it, and so carries on with it after a restart."""
    message: NewMessage | None = None


@dataclass(slots=True)
class Head:
    """Where a run stands."""

    status: RunStatus
    events: int
    tenant: str
    submission: str
    owner: str | None
    """Absent unless it is alive."""
    quarantine: str | None = None
    served: bool = False
    wake: float | None = None
    has_timer: bool = False
    adopted: bool = False
    """Whether the owner's Orchestrator has had it."""
    behind: bool = False
    """Whether it waits for an earlier message of its thread. `StoredRuns.head` leaves this true only if news of that
    message will come without anyone's decision."""
    format: int = 0
    """That of the newest release that may have written its events."""

    def has_own_work(self, now: float) -> bool:
        """Whether it is waiting, but needs no decision or signal to get further."""
        due = self.wake is not None and self.wake <= now
        return self.status == "waiting" and (self.has_timer or self.behind or due)

    def needs_a_server(self, now: float) -> bool:
        return self.served and not self.owner and (self.status == "interrupted" or self.has_own_work(now))

    def goes_on(self, now: float) -> bool:
        """Whether the run is active, or has work of its own and a process that will do it."""
        awaited_by_a_server = self.served and (
            self.behind or (self.wake is not None and now < self.wake + _SERVER_PATIENCE)
        )
        return self.status in ACTIVE or (self.has_own_work(now) and bool(self.owner or awaited_by_a_server))


class Mark(NamedTuple):
    """Enough of a run's row to tell whether what was read of the run is still current."""

    run: str
    created: float
    """With `run` it names one run for good, though a pruned run's id can be used again."""
    events: int
    status: RunStatus
    """As stored, so never `interrupted`."""
    attended: bool
    """Whether a live process owns the run, or a server answers for it."""
    quarantine: str | None


@dataclass(slots=True)
class Adopted:
    """A run as its new owner finds it."""

    epoch: int
    events: list[Event] | StoredEvents
    quarantine: str | None = None
    wake: float | None = None


@dataclass(slots=True)
class InboxEntry:
    """A decision in the inbox."""

    id: int
    run: str
    decision: Decision


@dataclass(slots=True)
class Batch:
    """The events that one commit gave one run."""

    position: int
    """Grows with each batch in the journal, and is never used again."""
    run: str
    first: int
    length: int
    writer: str | None
    """The owner that committed it. A fork's copy of its parent's events has none."""
    packed: bytes


class Fenced(PlanrayError):
    """Someone else has taken these runs. Nothing that rests on the commit may be sent."""

    def __init__(self, runs: list[str]) -> None:
        super().__init__("fenced", f"another process has taken over the run {', '.join(runs)}")
        self.runs = runs

    def __reduce__(self) -> tuple[Any, ...]:
        return Fenced, (self.runs,)


class CacheEntry(NamedTuple):
    """The result of a read, whole, with the run that made it."""

    key: str
    run: str
    expires: float
    result: bytes


class Place(NamedTuple):
    """One server's permits of a shared limit."""

    held: int
    wanted: int

    @property
    def starves(self) -> bool:
        return self.wanted > 0 and not self.held


class LimitRow(NamedTuple):
    revision: int
    line: dict[str, Place]
    """By owner, in the order of their turns."""
    free_at: float
    """For a rate: when the permits that have been given back can be used again, by the database's clock."""


Pauses = dict[tuple[str, str], float]
"""By tool and scope, the seconds that are left of each pause."""


@dataclass(slots=True)
class LimitsRead:
    """Some shared limits, and what else a server must know to use them, at one moment."""

    now: float
    """By the database's clock."""
    rows: dict[str, LimitRow]
    leases: dict[str, float]
    """By owner, the seconds that are left of its lease. Negative once that has run out."""
    pauses: Pauses
    """Those that other servers were asked for."""
    steady_for: float = 0
    """For how many seconds this server's own lease has been renewed with no gap of half its length."""


def too_new(run: str) -> PlanrayError:
    return PlanrayError("run_too_new", f"the run {run} has been written by a newer release of Planray than this one")


def process_of(owner: str) -> str:
    """For messages: an owner's name begins with its process id and, if it may be on another machine, ends with that."""
    _, elsewhere, machine = owner.partition("@")
    return owner.partition("-")[0] + (f" on {machine}" if elsewhere else "")
