"""What goes into the journal and what comes out, as plain records. The pure core uses these without SQLite."""

from dataclasses import dataclass, field
from typing import Any

from planray.contracts.decisions import Decision
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event
from planray.contracts.results import RunStatus


@dataclass(slots=True)
class Append:
    """One run's share of a commit."""

    run: str
    epoch: int
    first: int
    """How many events the run had before these."""
    events: list[Event]
    status: RunStatus
    in_doubt: bool = False
    blobs: dict[str, bytes] = field(default_factory=dict)


@dataclass(slots=True)
class Adopted:
    epoch: int
    events: list[Event]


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
    writer: str | None
    """The owner that committed it. A fork's copy of its parent's events has none."""
    packed: bytes


class Fenced(PlanrayError):
    """Someone else has taken these runs. Nothing of the commit was stored."""

    def __init__(self, runs: list[str]) -> None:
        super().__init__("fenced", f"another process has taken over the run {', '.join(runs)}")
        self.runs = runs

    def __reduce__(self) -> tuple[Any, ...]:
        return Fenced, (self.runs,)
