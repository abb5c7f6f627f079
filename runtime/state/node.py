"""The tree that a run grows into. Steps, items, rounds, sub-plans, turns and compensations are all nodes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from planray.contracts.events import AttemptKind, AttemptStarted, WaitClosed, WaitOpened, step_name
from planray.contracts.plan import OnFailure, PlanVersion, Step, Trigger
from planray.contracts.planning import Goal, Rejection
from planray.contracts.results import Effect, Failure, StepStatus
from planray.contracts.units import EffectClass
from planray.runtime.language.graph import Graph, Vertex

Role = Literal["root", "step", "item", "round", "turn", "inner", "plan", "fallback", "undo"]
"""What a node is to its parent."""

Kind = Literal["call", "block", "value", "task", "goal", "ask", "each", "loop"]
"""What a node does."""

PLANNED_ROLES = ("step", "item", "round")

TRANSITIONS: dict[StepStatus, tuple[StepStatus, ...]] = {
    "pending": ("running", "succeeded", "failed", "skipped", "blocked", "cancelled"),
    "running": ("succeeded", "failed", "skipped", "cancelled"),
}


class Origin(NamedTuple):
    """Where a top-level step and all beneath it came from. `born` and `written` count a run's revisions."""

    born: int
    """When this instance was made."""
    written: int
    """When the step was last added or changed."""
    step: str
    uid: str
    by_planner: bool = False
    untrusted: tuple[str, ...] = ()


@dataclass(slots=True, eq=False)
class CallState:
    """One logical call, across all its attempts."""

    kind: AttemptKind
    tool: str
    args: dict[str, Any]
    gated: bool = False
    fingerprint: str | None = None
    approved: str | None = None
    """The fingerprint that a person approved, or `EDITED` until edited arguments have been converted."""
    unedited: dict[str, Any] | None = None

    attempts: int = 0
    failures: int = 0
    losses: int = 0
    current_attempt: AttemptStarted | None = None
    """The attempt that has started and not ended."""
    retry_at: float = 0
    answered: bool = False
    """Whether the node's output is this call's result."""
    error: Failure | None = None
    raised: bool = False
    """Whether `error` was an exception that the code did not mean to raise."""
    exhausted: bool = False
    """Whether `error` is final."""

    effect: Effect = "none"
    effect_class: EffectClass = "read"
    earlier_effect: Effect = "none"
    """The effect before the latest attempt, which that attempt's word cannot clear."""
    unconfirmed_attempt: AttemptStarted | None = None
    """The latest attempt, if it has ended and its function may still be running."""
    ended: float = 0
    reconcile_attempts: int = 0
    """Attempts at `reconcile`."""
    inconclusive: int = 0
    reconcile_at: float | None = 0
    """When to ask `reconcile`; None once it has shown that it cannot tell."""

    matched: "Node | None" = None
    """The equal, earlier call whose outcome this one takes."""
    followers: tuple["Node", ...] = ()

    @property
    def writing(self) -> bool:
        return self.current_attempt is not None and self.current_attempt.effect != "read"


EDITED = "edited"


class ReplanReason(NamedTuple):
    """A reason to ask the planner."""

    trigger: Trigger
    reason: str
    failed: "Node | None" = None


@dataclass(eq=False)
class PlanningRound:
    """One round of planning, from its trigger to a version or a verdict."""

    trigger: Trigger
    reason: str
    reasons_seen: int = 0
    call: "Node | None" = None
    rejections: list[Rejection] = field(default_factory=list)
    repairs: int = 0
    proposed: PlanVersion | None = None
    review: WaitClosed | None = None


@dataclass(eq=False)
class PlanScope:
    """The planning state of the root or of a `goal` step."""

    goal: Goal | None
    version: PlanVersion | None = None
    inputs: dict[str, Any] | None = None
    """A cache."""
    round: PlanningRound | None = None
    replan_reasons: list[ReplanReason] = field(default_factory=list)
    unreviewed: int = 0
    """Steps that have succeeded since the planner was last asked."""
    accepted: bool = False
    """Whether the planner has seen this version's `success` fail, and left it so."""
    gave_up: Failure | None = None
    shapes: dict[str, int] = field(default_factory=dict)
    """For each plan that was revised, the run's progress at that moment."""
    answers: list[tuple[str, str]] = field(default_factory=list)
    history: list[str] = field(default_factory=list)
    calls: int = 0


@dataclass(slots=True, eq=False, repr=False)
class Node:
    key: str
    parent: "Node"
    """The root is its own parent."""
    role: Role
    kind: Kind
    vertex: Vertex
    origin: Origin
    index: int = 0

    status: StepStatus = "pending"
    output: Any = None
    error: Failure | None = None
    finished_at: float = 0
    value: Any = None
    """The items of a `for_each`, or the text of a task or a goal."""
    retired: bool = False
    """A later version has replaced it. It only winds down."""
    draft: bool = False

    unmet: int = 0
    """Dependencies that have not finished."""
    open_children: int = 0
    """Children that have not finished."""
    graph: Graph | None = None
    steps: dict[str, "Node"] | None = None
    children: list["Node"] | None = None
    """Items, rounds, or turns with their calls."""
    fallback: "Node | None" = None
    undo: "Node | None" = None
    pinned: dict[str, "Node"] | None = None
    """Dependencies that were replaced after this step had started."""

    call: CallState | None = None
    scope: PlanScope | None = None
    wait: WaitOpened | None = None
    reply: tuple[WaitOpened, WaitClosed] | None = None
    """A person's answer that the node has yet to act on."""

    input_taint: tuple[str, ...] = ()
    """The steps whose untrusted results decided whether and how this node runs."""
    output_taint: tuple[str, ...] = ()
    """The steps whose untrusted results are in its output."""

    def __repr__(self) -> str:
        return f"<{self.role} {self.key!r} {self.status}>"

    @property
    def name(self) -> str:
        return step_name(self.key)

    @property
    def step(self) -> Step:
        return self.vertex.step

    @property
    def finished(self) -> bool:
        return self.status not in TRANSITIONS

    @property
    def attached(self) -> bool:
        """Whether its parent waits for it."""
        if self.role == "step":
            return self.parent.steps is not None and self.parent.steps.get(self.step.id) is self
        return self.role not in ("root", "plan", "undo")

    def become(self, status: StepStatus) -> None:
        if status not in TRANSITIONS.get(self.status, ()):
            raise ValueError(f"{self.key} cannot go from {self.status} to {status}")
        self.status = status

    def needs(self) -> list["Node"]:
        """The siblings that this step waits for."""
        siblings = {**self.parent.steps, **self.pinned} if self.pinned and self.parent.steps else self.parent.steps
        return [siblings[id] for id in self.vertex.needs if id in siblings] if siblings and self.role == "step" else []

    def members(self) -> list["Node"]:
        """The nodes directly beneath this one, in plan order."""
        found = list(self.steps.values()) if self.steps else list(self.children or ())
        return [*found, self.fallback] if self.fallback else found

    def subtree(self) -> Iterator["Node"]:
        yield self
        for member in self.members():
            yield from member.subtree()

    def ancestry(self) -> Iterator["Node"]:
        """This node, then each above it, short of the root."""
        node = self
        while node.role != "root":
            yield node
            node = node.parent

    def top(self) -> "Node":
        """The top-level step, in its plan or sub-plan, that this node belongs to."""
        node = self
        while node.parent.scope is None:
            node = node.parent
        return node

    def owner(self) -> tuple["Node", PlanScope]:
        """The root or the `goal` step whose plan this node belongs to."""
        node = self.top().parent
        assert node.scope
        return node, node.scope

    def on_failure(self) -> OnFailure:
        chosen = next((node.step.on_failure for node in self.ancestry() if node.step.on_failure), None)
        return chosen or ("replan" if self.owner()[1].goal else "fail")

    def lineage(self) -> set["Node"]:
        """Every step that had to finish before this node could start."""
        found: set[Node] = set()
        todo = list(self.ancestry())
        while todo:
            fresh = [need for need in todo.pop().needs() if need not in found]
            found.update(fresh)
            todo += fresh
        return found
