"""The tree that a run grows into. Steps, items, rounds, sub-plans, turns and compensations are all nodes.

What a node does as a call is in `call.py`, and as the owner of a plan in `planning.py`. How it finds the steps that its
expressions name is in `lookup.py`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from planray.contracts.events import WaitClosed, WaitOpened, step_name
from planray.contracts.plan import OnFailure, Step
from planray.contracts.planning import AgentCall
from planray.contracts.results import Failure, StepStatus, WaitKind
from planray.runtime.language.graph import Graph, Vertex
from planray.runtime.state.call import CallState
from planray.runtime.state.planning import PlanScope

Role = Literal["root", "step", "item", "round", "turn", "inner", "plan", "fallback", "undo"]
"""What a node is to its parent: a step of a plan or a block, an item of a `for_each`, a round of an `until`, an agent's
turn, a call that a turn asked for (`inner`), a call to the planner, a fallback or a compensation."""

Kind = Literal["call", "block", "value", "task", "goal", "ask", "sleep", "wait_for", "each", "loop"]
"""What a node does. A step with `for_each` is an `each`, and its items have the step's own kind; so too for `until`.
A plan that an agent wrote is an `inner` node of kind `goal`."""

PLANNED_ROLES = ("step", "item", "round")
"""The nodes that stand for a step as the plan has it. The others are calls that the runtime added."""

STEP_MOVES: dict[StepStatus, tuple[StepStatus, ...]] = {
    "pending": ("running", "succeeded", "failed", "skipped", "blocked", "cancelled"),
    "running": ("succeeded", "failed", "skipped", "cancelled"),
}


class Origin(NamedTuple):
    """Where a top-level step, and all beneath it, came from.

    `created_in` and `written_in` are values of `RunState.replacements`. They differ when an unchanged step is run
    again, as after a failure or a rollback. Write matching rests on them: see `engine/calls/matching.py`.
    """

    created_in: int
    """When this node was made."""
    written_in: int
    """When its step was last added or changed."""
    step: str
    """The top-level step's name."""
    uid: str
    """The run that made it, which for a fork's kept steps is the parent."""
    by_planner: bool = False
    untrusted: tuple[str, ...] = ()
    """The steps whose untrusted results the planner had read when it wrote this one."""


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One thing that a run does, with its place in the tree and how far it has got."""

    key: str
    """Unique in the run. `contracts/events.py` shows the forms."""
    parent: "Node"
    """The root is its own parent."""
    role: Role
    kind: Kind
    vertex: Vertex
    """Its step, as a place in the plan's graph."""
    origin: Origin
    index: int = 0
    """Which item, round or turn it is."""

    # How far it has got.
    status: StepStatus = "pending"
    output: Any = None
    """Perhaps a `Ref`. An `each` has none here, since its output is the list of its items'."""
    error: Failure | None = None
    finished_at: float = 0
    retired: bool = False
    """Whether a later version has replaced it, so that it only winds down."""
    draft: bool = False
    """Whether it is a read that started while the planner was still writing the plan."""
    skipped_by_person: bool = False
    """Whether it was denied with `skip`, which stands in for its `on_failure`."""
    wait: WaitOpened | None = None
    """What a person has been asked about it."""
    reply: tuple[WaitOpened, WaitClosed] | None = None
    """A question with its answer, until the node has acted on that."""

    # The nodes around it.
    unmet: int = 0
    """Dependencies that have not finished."""
    pinned: dict[str, "Node"] | None = None
    """Dependencies that were replaced after this step had started. It goes on seeing the old ones."""
    open_children: int = 0
    """The `members` that have not finished."""
    fallback: "Node | None" = None
    undo: "Node | None" = None
    earlier: "Node | None" = None
    """The node in whose place a retry made this one. See `retry.py`."""
    kept_from: "Node | None" = None
    """The same, once this one has taken its output instead of running."""

    # What only some kinds have, from their start.
    call: CallState | None = None
    """Of a `call`."""
    scope: PlanScope | None = None
    """Of a `goal`, as the root is."""
    graph: Graph | None = None
    steps: dict[str, "Node"] | None = None
    """With `graph`, of a `block` or a `goal`: its steps by id."""
    children: list["Node"] | None = None
    """The items of an `each`, the rounds of a `loop`, or the turns of a `task` with their calls."""
    items: list[Any] | None = None
    """Of an `each`: the list that it goes through."""
    text: str = ""
    """Of a `task`, a `goal` or an `ask`, with its templates filled in. Of a `wait_for`, the signal's name."""
    until: float = 0
    """Of a `sleep`: when it ends."""
    agent_call: AgentCall | None = None
    """Of an `inner` node: the call that the agent asked for."""

    # See `taint.py`.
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
    def own_call(self) -> CallState:
        """`call`, where the node is known to have one."""
        assert self.call
        return self.call

    @property
    def own_scope(self) -> PlanScope:
        """`scope`, where the node is known to have one."""
        assert self.scope
        return self.scope

    @property
    def finished(self) -> bool:
        return self.status not in STEP_MOVES

    @property
    def attached(self) -> bool:
        """Whether its parent waits for it."""
        if self.role == "step":
            return self.parent.steps is not None and self.parent.steps.get(self.step.id) is self
        return self.role not in ("root", "plan", "undo")

    def become(self, status: StepStatus) -> None:
        """Raises ValueError if `STEP_MOVES` has no such move."""
        if status not in STEP_MOVES.get(self.status, ()):
            raise ValueError(f"{self.key} cannot go from {self.status} to {status}")
        self.status = status

    def waits_for(self, kind: WaitKind) -> bool:
        return self.wait is not None and self.wait.wait.kind == kind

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
        return node, node.own_scope

    def on_failure(self) -> OnFailure:
        """The nearest `on_failure` at or above it. Without one, a plan that has a goal is replanned.

        What fails in an agent's plan is for the agent to deal with.
        """
        if self.skipped_by_person or self.owner()[0].role == "inner":
            return "continue"
        chosen = next((node.step.on_failure for node in self.ancestry() if node.step.on_failure), None)
        return chosen or ("replan" if self.owner()[1].goal else "fail")
