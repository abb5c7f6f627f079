"""A run in its owner's hands: its state, what is in flight, and what has been decided since the last commit.

Only `state` comes from the journal. All else here may be lost at any moment, and is rebuilt by `recovery.py` and by
advancing every unfinished node again. `invariants.py` checks what the comments below say of each collection.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count
from random import Random
from typing import Any, Literal, ParamSpec, TypedDict, Unpack

from planray.contracts.events import Event, Ground, Limit, Verdict, WaitClosed, WaitOpened
from planray.contracts.limits import INLINE_REPEATED_BYTES
from planray.contracts.plan import Change, Plan
from planray.contracts.protocol import Attempt, Claim, Finished, Message, Suspicion, Unproven
from planray.contracts.records import encode
from planray.contracts.results import ACTIVE, ENDED, Failure, Wait, WaitKind
from planray.contracts.settings.core import Settings, TenantBudget
from planray.contracts.signal_urls import key_of_run
from planray.contracts.tools import Catalog, Principal, ToolSpec
from planray.contracts.units import Risk
from planray.contracts.values import pack, stow, unpack
from planray.runtime.engine.agenda import SWEPT_AT_ONCE, Agenda
from planray.runtime.engine.bindings import NO_OUTPUT, Bindings
from planray.runtime.engine.calls.write_index import WriteIndex
from planray.runtime.engine.evaluations import Evaluations
from planray.runtime.engine.faults import read_value
from planray.runtime.engine.policy import Policy, Ruling
from planray.runtime.engine.undo_queue import UndoQueue
from planray.runtime.engine.values import RunValues
from planray.runtime.journal.interface import Append, Charge, Price, RunSpending
from planray.runtime.state.call import ATTEMPT_MOVES, AttemptPhase, CallPhase, call_phase, require_move
from planray.runtime.state.fold import apply, replay
from planray.runtime.state.node import Node

P = ParamSpec("P")

SCHEDULER = "scheduler"
"""Stands for the Scheduler's address in an outbox. The real one is filled in when the message leaves."""

Hold = Literal["cancelling", "draining", "offline"]
"""Why a run that is not paused may start nothing: a cancel is about to be stored, the runtime is shutting down, or
there are no actors. Offline, the tools and settings are unknown too, so what needs them is left to the next owner."""


@dataclass(slots=True, eq=False)
class InFlightAttempt:
    """An attempt that has been handed to the Scheduler. `state/call.py` describes its phases."""

    run: "ActiveRun"
    node: Node
    attempt: Attempt
    rule: str | None = None
    """The policy rule that lets it through."""
    phase: AttemptPhase = "queued"
    held_by: Limit | None = None
    ground: Ground | None = None
    """For `reconcile`: the ground that there was, before it looked, for believing `NOT_APPLIED`."""

    @property
    def started(self) -> bool:
        """Whether the journal has its `AttemptStarted`."""
        return self.phase not in ("queued", "recalled")

    def move(self, phase: AttemptPhase) -> None:
        require_move(ATTEMPT_MOVES, self.phase, phase, self.node.key)
        self.phase = phase


@dataclass(eq=False)
class EngineContext:
    """What the runs of one runtime share. The time and the randomness come from here, so a simulation can fix both."""

    settings: Settings = field(default_factory=Settings)
    catalog: Catalog = field(default_factory=dict)
    custom_planner: bool = False
    random: Random = field(default_factory=Random)
    now: float = 0
    stopwatch: Callable[[], float] = float
    """Times work for the record, and ends a run's slice of evaluating. No outcome depends on it."""
    signing_key: bytes = b""
    """The journal's, for signal URLs."""
    drawing: dict[InFlightAttempt, tuple[str, Claim, Price]] = field(default_factory=dict)
    """The claims, each with its executor, that can be answered once the driver has drawn on their tenants' budgets."""
    tickets: Iterator[int] = field(default_factory=count)
    attempts: dict[int, InFlightAttempt] = field(default_factory=dict)
    """By ticket, every attempt that has not `ended`: those in each run's `in_flight`, `overdue` and `lost`."""
    unproven: dict[str, Unproven] = field(default_factory=dict)
    """The roster's `unproven`."""
    pauses: dict[tuple[str, str], float] = field(default_factory=dict)
    """By tool and scope, when each pause that the Scheduler was told of ends."""
    new_pauses: dict[tuple[str, str], float] = field(default_factory=dict)
    """Those that this runtime's own calls have met since the last commit, for other servers to be told of."""
    validate: bool = False
    """Whether to check `invariants.py` as runs go. It is slow, and the simulator turns it on."""

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.settings)

    @cached_property
    def usable(self) -> Callable[[str, str, tuple[str, ...]], dict[str, ToolSpec]]:
        """By a principal's name, tenant and permissions, the tools that its planner and agents may be shown."""

        @lru_cache(maxsize=1024)
        def usable(name: str, tenant: str, permissions: tuple[str, ...]) -> dict[str, ToolSpec]:
            return self.policy.usable(self.catalog, Principal(name=name, tenant=tenant, permissions=permissions))

        return usable

    @cached_property
    def stowed_tools(self) -> Callable[[tuple[str, ...]], tuple[Any, dict[str, bytes]]]:
        """By their names, some tools as data or as a reference, and the large value that the reference needs."""

        @lru_cache(maxsize=64)
        def stowed(names: tuple[str, ...]) -> tuple[Any, dict[str, bytes]]:
            blobs, specs = dict[str, bytes](), unpack(pack([self.catalog[name] for name in names]))
            return stow(specs, blobs, "the tools", INLINE_REPEATED_BYTES), blobs

        return stowed

    @cached_property
    def tenant_budgets(self) -> dict[str, TenantBudget]:
        return self.settings.tenant_budgets()


class ShownInWait(TypedDict, total=False):
    """The fields of a `Wait` that depend on its kind."""

    tool: str
    args: dict[str, Any]
    message: str
    choices: list[Any] | None
    returns: dict[str, Any]
    signal: str
    key: str
    untrusted: list[str]
    plan: Plan
    diff: list[Change]
    expires: float | None


class KeptWithWait(TypedDict, total=False):
    """The fields of a `WaitOpened` that the engine needs when the answer comes."""

    call: str
    rule: str
    parameters: dict[str, Any]
    error: Failure
    price: list[float]


class WaitAnswer(TypedDict, total=False):
    by: str
    value: Any
    reason: str
    skip: bool
    signal: int


class ActiveRun:
    """A run that can be decided for. Every change to its state goes through `emit`."""

    def __init__(
        self, id: str, events: Iterable[Event], epoch: int, load: Callable[[str], bytes], context: EngineContext
    ) -> None:
        """`epoch` is the one in which its owner took it, and `load` reads a large value from the journal."""
        unsaved: dict[str, bytes] = {}
        self.state = replay(id, events, lambda digest: unsaved.get(digest) or read_value(load, digest))
        self.values = RunValues(self.state, unsaved)
        self.context = context
        self.epoch = epoch
        self.stored_wake: float | None = None
        """The `wake_at` that the journal has."""
        self.check_epoch = False
        """Whether the next commit must show that the run has not changed hands, even if it has nothing to store."""
        self.hold: Hold | None = None
        self.settled = False
        """Whether all that follows from its events so far has been done, so that its status is true."""
        self.agenda = Agenda(self.state.is_open)
        self.evaluations = Evaluations(context.stopwatch)
        self.turns_while_stopping = 0
        """Those that have gone to the evaluations of steps that must stop, since it last had nothing to do."""
        self.postponed_results: dict[InFlightAttempt, tuple[str, Finished]] = {}
        """Results of reads, each with its executor, whose `ensures` has yet to be evaluated. Their attempts stay."""
        self.revisit_all()

        # Decided, and waiting for the next commit.
        self.events: list[Event] = []
        self.outbox: list[tuple[str, Message]] = []
        self.answers: dict[int, Failure | None] = {}
        """The inbox entries that have been applied or, with the reason, refused."""
        self.new_alarms: list[tuple[float, Node]] = []
        self.charges: list[Charge] = []
        self.settles_budget = False
        """Whether it has drawn on its tenant's budget, or has begun or ceased to wait for it."""

        # Attempts. Each is in exactly one of these three, and in `context.attempts`, until it has `ended`.
        self.in_flight: dict[Node, InFlightAttempt] = {}
        """Those that are `queued`, `recalled` or `started`. A node has at most one."""
        self.overdue: dict[Node, InFlightAttempt] = {}
        """Those that are `overdue`. Such a node is not called again until that attempt has stopped."""
        self.lost: dict[int, InFlightAttempt] = {}
        """Those that are `lost`, by ticket. They stay until their result arrives or the run is let go."""
        self.to_recall: list[InFlightAttempt] = []
        """Those that were in flight when a hold began and have yet to be asked back, last first."""
        self.suspicions: dict[Node, Suspicion] = {}
        """For each call whose executor has died, what the Scheduler said of it last."""

        # Nodes that are not on the agenda, by what will put them back on it.
        self.alarms: dict[Node, float] = {}
        """When to revisit each: at its wait's expiry, at the end of its sleep or, for the root, of the time budget."""
        self.sleeping: set[Node] = set()
        """Those of `alarms` that keep the run `running` meanwhile, such as a loop between its rounds."""
        self.awaiting_planner: dict[Node, None] = {}
        """The end of a round of planning: steps that would start or finish if the planner might not replace them."""
        self.awaiting_budget: dict[Node, None] = {}
        """The end of any attempt, or of the wait for the tenant's budget: model calls that cannot be afforded now."""

        # Caches.
        self.undoing: UndoQueue | None = None
        """While compensating: the writes that have yet to be undone or skipped."""
        self.write_indexes: dict[tuple[str, int], WriteIndex] = {}
        """For write matching, by fingerprint and by the `created_in` of the calls that look for a match."""
        self.rulings: dict[tuple[str, Risk | None], Ruling | None] = {}
        """What policy says of every call to a tool at a risk, or None if that depends on the arguments."""
        self.seen_phases: dict[Node, CallPhase] = {}
        """Only with `context.validate`: each call's phase when it was last checked."""

    @property
    def now(self) -> float:
        return self.context.now

    @cached_property
    def usable(self) -> dict[str, ToolSpec]:
        """The tools that this run's planner and agents may be shown."""
        principal = self.state.created.principal
        return self.context.usable(principal.name, principal.tenant, tuple(principal.permissions))

    @cached_property
    def caller(self) -> bytes:
        """What each of the run's calls is told of it: see `Attempt.caller`."""
        created = self.state.created
        return pack([created.principal, created.deps])

    @cached_property
    def signal_key(self) -> bytes:
        return key_of_run(self.context.signing_key, self.state.uid)

    def emit(self, kind: Callable[P, Event], /, *args: P.args, **fields: P.kwargs) -> None:
        """Make an event, apply it to the state, and keep it for the next commit. Only the given fields are stored."""
        fields["at"] = self.context.now
        # The same as `kind(**fields)`, in half the time.
        event = kind.__pydantic_validator__.validate_python(fields)  # type: ignore[attr-defined]
        self.events.append(event)
        self.settled = False
        apply(self.state, event)
        if self.state.affected:
            self.agenda.add(self.state.affected)
            if self.state.all_affected:
                self.state.all_affected = False
                self.agenda.sweep(self.state.nodes.values())

    def send(self, message: Message, to: str = SCHEDULER) -> None:
        """The message leaves only when all that has been emitted is stored."""
        self.outbox.append((to, message))

    @property
    def is_idle(self) -> bool:
        """Whether nothing will happen in the run before an alarm, a decision or a signal."""
        return (
            self.settled
            and not (self.in_flight or self.agenda)
            and (self.state.status not in ACTIVE or bool(self.sleeping))
        )

    @property
    def wake_at(self) -> float | None:
        """When the run should next be loaded if it is not in memory. An active one is loaded whatever this says."""
        status = self.state.status
        if status in ENDED:
            return None
        if self.is_idle:
            return min(self.alarms.values(), default=None)
        return None if status in ACTIVE else 0

    def take_append(self) -> Append | None:
        """The events and large values since the last call, as this run's share of a commit."""
        state, events, unsaved = self.state, self.events, self.values.unsaved
        wake = self.wake_at
        if not (events or unsaved or wake != self.stored_wake or self.settles_budget or self.check_epoch):
            return None
        first, count = state.event_count - len(events), len(events)
        # Counting goes through every node, so a large run that is still at work is left for its readers to count.
        resting = state.status in ("waiting", "paused") and not (self.agenda and len(state.nodes) > SWEPT_AT_ONCE)
        counts = state.counts() if resting else None
        packed, blobs = encode(events), dict(unsaved)
        append = Append(state.id, self.epoch, first, count, packed, state.status, state.in_doubt, blobs, wake, counts)
        if self.charges or self.settles_budget:
            append = append._replace(spending=self._take_spending())
        self.stored_wake, self.check_epoch = wake, False
        events.clear()
        unsaved.clear()
        return append

    def _take_spending(self) -> RunSpending:
        node = self.state.budget_wait
        price = Price(*node.wait.price) if node and node.wait and node.wait.price else None
        spending = RunSpending(self.state.created.principal.tenant, self.charges, self.settles_budget, price)
        self.charges, self.settles_budget = [], False
        return spending

    def bindings(self, node: Node, *, inside: bool = False, output: Any = NO_OUTPUT) -> Bindings:
        return Bindings(self, node, inside, output)

    def phase_of(self, node: Node) -> CallPhase:
        sent = self.in_flight.get(node)
        return call_phase(node, sent.attempt.kind if sent else None)

    def stops(self, node: Node) -> bool:
        """Whether the node must wind down, because it has been replaced or the run is halting."""
        halt = self.state.halt
        return node.retired or (halt is not None and not (node.role == "undo" and self.compensating))

    @property
    def compensating(self) -> bool:
        return self.state.halt is not None and self.state.halt.cause in ("compensate", "rollback")

    @property
    def suspended(self) -> bool:
        """Whether nothing may start for now."""
        return self.hold is not None or self.state.pause is not None

    def revisit(self, node: Node) -> None:
        self.agenda.add((node,))

    def revisit_all(self) -> None:
        self.state.all_affected = False
        self.agenda.sweep(self.state.nodes.values())

    def revisit_at(self, node: Node, at: float) -> None:
        if self.alarms.get(node) != at:
            self.alarms[node] = at
            self.new_alarms.append((at, node))

    def sleep(self, node: Node, until: float) -> None:
        self.sleeping.add(node)
        self.revisit_at(node, until)

    def on_alarm(self, node: Node) -> None:
        del self.alarms[node]
        self.revisit(node)

    def wake(self, waiting: dict[Node, None]) -> None:
        """Put all of `awaiting_planner` or `awaiting_budget` back on the agenda."""
        self.agenda.add(waiting)
        waiting.clear()

    def open_wait(self, node: Node, kind: WaitKind, shown: ShownInWait, **kept: Unpack[KeptWithWait]) -> None:
        wait = Wait(id=f"w{len(self.state.waited) + 1}", kind=kind, step=node.name, opened=self.now, **shown)
        self.emit(WaitOpened, step=node.key, wait=wait, **kept)
        self.settles_budget |= kind == "budget"

    def close_wait(self, node: Node, verdict: Verdict = "superseded", **answer: Unpack[WaitAnswer]) -> None:
        """Close the node's wait, if it has one."""
        if node.wait:
            if node.wait.wait.expires is not None:
                self.alarms.pop(node, None)
            if node.waits_for("budget"):
                self.settles_budget = True
                self.wake(self.awaiting_budget)
            self.emit(WaitClosed, step=node.key, wait=node.wait.wait.id, verdict=verdict, **answer)
