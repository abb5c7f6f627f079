"""A run in its owner's hands: the state, what is in flight, and what has been decided since the last commit.

All that is not in `state` can be lost at any moment. It is rebuilt by looking at every unfinished node again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from random import Random
from typing import Any

from planray.contracts.events import Event, WaitClosed, WaitOpened
from planray.contracts.protocol import Attempt, Message
from planray.contracts.results import Wait, WaitKind
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog, ToolSpec
from planray.runtime.engine.policy import Policy, Ruling
from planray.runtime.state.bindings import Bindings
from planray.runtime.state.fold import apply
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState

SCHEDULER = "scheduler"
"""Stands for the Scheduler's address in a command."""


@dataclass(slots=True, eq=False)
class InFlightAttempt:
    """An attempt that has been handed to the Scheduler."""

    run: "ActiveRun"
    node: Node
    attempt: Attempt
    rule: str | None = None
    started: bool = False
    """Whether the journal has its `AttemptStarted`."""
    ended: bool = False
    """Whether the journal has an `AttemptEnded`, so that only a late result can follow."""
    recalled: bool = False


@dataclass(eq=False)
class EngineContext:
    """What the runs of one runtime share."""

    settings: Settings = field(default_factory=Settings)
    catalog: Catalog = field(default_factory=dict)
    custom_planner: bool = False
    random: Random = field(default_factory=Random)
    tickets: Iterator[int] = field(default_factory=count)
    in_flight: dict[int, InFlightAttempt] = field(default_factory=dict)
    now: float = 0
    stopwatch: Callable[[], float] = float
    """Times work for the record. No decision depends on it."""

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.settings)


class ActiveRun:
    def __init__(self, state: RunState, context: EngineContext, epoch: int = 0) -> None:
        self.state = state
        self.context = context
        self.epoch = epoch
        self.events: list[Event] = []
        self.outbox: list[tuple[str, Message]] = []
        self.alarms: list[tuple[float, Node]] = []

        self.frozen = False
        """Nothing may start: a cancel is on its way, the runtime is draining, or there are no actors. With no actors
        the tools and settings are unknown too, so whatever rests on them is left for the next owner."""
        self.in_flight: dict[Node, InFlightAttempt] = {}
        self.overdue: dict[Node, InFlightAttempt] = {}
        """Writes that timed out and have not stopped."""
        self.lost: list[int] = []
        """The tickets of writes whose executor died. Their results may still be on the way."""
        self.sleeping: dict[Node, float] = {}
        self.timed: dict[Node, float] = {}
        self.held: dict[Node, None] = {}
        """Nodes that wait for the planner."""
        self.starved: dict[Node, None] = {}
        """Model calls that wait for others to give back what they reserved."""
        self.undoing: list[Node] | None = None
        self.rulings: dict[tuple[str, str | None], Ruling | None] = {}

    @property
    def now(self) -> float:
        return self.context.now

    @cached_property
    def usable(self) -> dict[str, ToolSpec]:
        return self.context.policy.usable(self.context.catalog, self.state.created.principal)

    def emit(self, kind: type[Event], /, **fields: Any) -> None:
        fields["at"] = self.context.now
        event = kind.__pydantic_validator__.validate_python(fields)  # As `kind(**fields)`, in half the time.
        self.events.append(event)
        apply(self.state, event)

    def send(self, message: Message, to: str = SCHEDULER) -> None:
        self.outbox.append((to, message))

    def names(self, node: Node, **options: Any) -> Bindings:
        return Bindings(self.state, node, self.context.now, **options)

    def stops(self, node: Node) -> bool:
        """Whether the node must wind down."""
        halt = self.state.halt
        return node.retired or (halt is not None and not (node.role == "undo" and self.compensating))

    @property
    def compensating(self) -> bool:
        return self.state.halt is not None and self.state.halt.cause in ("compensate", "rollback")

    @property
    def suspended(self) -> bool:
        return self.frozen or self.state.pause is not None

    def alarm(self, node: Node, at: float) -> None:
        """Look at the node again at `at`."""
        if self.timed.get(node) != at:
            self.timed[node] = at
            self.alarms.append((at, node))

    def sleep(self, node: Node, until: float) -> None:
        """As `alarm`, and the run counts as running meanwhile."""
        self.sleeping[node] = until
        self.alarm(node, until)

    def ring(self, node: Node) -> None:
        self.timed.pop(node, None)
        self.state.touch(node)

    def wake(self, waiting: dict[Node, None]) -> None:
        self.state.due.extend(waiting)
        waiting.clear()

    def open_wait(self, node: Node, kind: WaitKind, shown: dict[str, Any], **kept: Any) -> None:
        wait = Wait(id=f"w{len(self.state.waited) + 1}", kind=kind, step=node.name, opened=self.now, **shown)
        self.emit(WaitOpened, step=node.key, wait=wait, **kept)

    def close_wait(self, node: Node, verdict: str = "superseded", **fields: Any) -> None:
        if node.wait:
            self.emit(WaitClosed, step=node.key, wait=node.wait.wait.id, verdict=verdict, **fields)
