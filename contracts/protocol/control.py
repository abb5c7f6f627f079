"""What the host says to the actors: who is alive, which runs are held, and what it wants to know."""

from dataclasses import field
from typing import Literal

from planray.contracts.protocol.codec import Message, message
from planray.contracts.records import Model
from planray.contracts.results import Failure, Result

HOST = "host"
PLANNER_POOL = "(planner)"
"""The pool whose one member is the Replanner."""

Role = Literal["orchestrator", "scheduler", "executor", "replanner"]
Unproven = Literal["unbounded", "within_bound", "assumed_stopped"]
"""For an executor that is taken for dead without proof: no time bound applies, it has yet to pass, or it has passed."""


class Member(Model):
    address: str
    """Unique among all runtimes, for ever."""
    role: Role
    pool: str | None = None
    slots: int = 0
    draining: bool = False


@message
class Roster(Message):
    """Host to all: who is alive. An actor leaves the roster when it is known to be dead, or is in `unproven`."""

    version: int
    generation: int
    members: list[Member]
    unproven: dict[str, Unproven] = field(default_factory=dict)
    """By address, the executors of this runtime and of its runs' earlier owners that are gone but may be writing."""

    def address(self, role: Role) -> str | None:
        return next((member.address for member in self.members if member.role == role), None)

    def executors(self) -> dict[str, Member]:
        """All that run attempts, the Replanner included."""
        return {member.address: member for member in self.members if member.pool is not None}


@message
class Adopt(Message):
    """Host to Orchestrator: these runs are this runtime's. Sent at least once in each generation."""

    runs: list[str]
    unconfirmed: list[str] = field(default_factory=list)
    """Executors of earlier owners that may still be alive."""
    number: int = 0
    """How many times the host has adopted runs. With `Dismissed.after`, it shows which of the two came first."""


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
    load: bool = False
    """Whether to load the run if it has been unloaded, and so wait for it."""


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
    """Orchestrator to host: the run is no longer in memory. It ended, was unloaded or, with `error`, was given up."""

    run: str
    error: Failure | None = None
    writers: list[str] = field(default_factory=list)
    """The executors that hold writes of it whose results are not stored."""
    after: int = 0
    """The number of the last `Adopt` that the Orchestrator had heard."""
    again: bool = False
    """Whether it had reloaded the run, which the host is not told, when an `Adopt` named it."""


@message
class JournalTrouble(Message):
    """Orchestrator to host, again and again while it can store nothing, and once with no `error` when it can."""

    error: Failure | None = None
