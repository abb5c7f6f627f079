"""All that the journal says about one run. Only `fold` changes it."""

from collections import deque
from collections.abc import Iterable, Iterator

from planray.contracts.events import RunCreated, RunHalted, RunPaused, StatusChanged
from planray.contracts.plan import Condition, Plan, PlanVersion, Step
from planray.contracts.planning import Goal
from planray.contracts.results import Checkpoint, RunStatus
from planray.contracts.units import Risk
from planray.runtime.language.graph import build
from planray.runtime.state.blobs import BlobCache
from planray.runtime.state.budget import BudgetAccount
from planray.runtime.state.node import Node, Origin, PlanScope

_ROOT = build([Step(id="root")]).vertices["root"]


class RunState:
    def __init__(self, id: str, created: RunCreated, blobs: BlobCache) -> None:
        self.id = id
        self.created = created
        self.uid = created.uid
        self.blobs = blobs
        self.tools = dict(created.tools)
        self.event_count = 1
        self.last_at = created.at

        self.scope = PlanScope(created.goal)
        self.root = Node("", None, "root", "goal", _ROOT, Origin(0, 0, "", created.uid))  # type: ignore[arg-type]
        self.root.parent, self.root.scope, self.root.steps, self.root.status = self.root, self.scope, {}, "running"
        self.nodes: dict[str, Node] = {"": self.root}
        self.versions: list[PlanVersion] = []
        self.checkpoints: dict[str, Checkpoint] = {}

        self.last_status = StatusChanged(status="planning")
        self.halt: RunHalted | None = None
        self.pause: RunPaused | None = None
        self.account = BudgetAccount(created.budget)
        self.concurrency: int | None = None
        self.replans = 0
        self.budget_reviewed = False
        self.throttles: dict[str, float] = {}

        self.waits: dict[str, Node] = {}
        """The open waits, by id."""
        self.waited: dict[str, str] = {}
        """The step's name for every wait that there has been."""
        self.denials: dict[str, str] = {}
        """Why each call, by fingerprint, was denied."""
        self.denied_tools: set[str] = set()
        self.gated_tools: dict[str, Condition] = {}
        self.raised_risks: dict[str, Risk] = {}
        """With `gated_tools`, the safeguards that a plan has asked for. A planner cannot take them back."""
        self.untrusted: tuple[str, ...] = ()

        self.replacements = 0
        """How often started work has been replaced: by a new version, a rollback or a fork."""
        self.writes: dict[str, list[Node]] = {}
        """The writes that were ever claimed, by fingerprint."""
        self.unresolved: dict[Node, None] = {}
        """The writes that are under way or unknown."""
        self.applied: dict[Node, None] = {}
        """This run's own applied writes, oldest first."""
        self.not_undone: dict[Node, str] = {}
        self.carried: dict[tuple[str, str], Node] = {}
        """Finished reads inside replaced steps, by name and fingerprint, until a write may have changed the world."""

        self.due: deque[Node] = deque()
        """The nodes that may have something new to do."""
        self.backlog: deque[Node] = deque()
        """Items not yet looked at. They come after `due`, so a wide fan-out does not delay what follows its first."""

    @property
    def status(self) -> RunStatus:
        return self.last_status.status

    @property
    def goal(self) -> Goal | None:
        return self.scope.goal

    @property
    def plan(self) -> Plan | None:
        return self.scope.version.plan if self.scope.version else None

    @property
    def in_doubt(self) -> bool:
        return bool(self.unresolved)

    def unknown(self) -> list[Node]:
        return [node for node in self.unresolved if node.call and node.call.effect == "unknown"]

    def claimants(self) -> set[str]:
        """The executors in which a write of this run may still be running."""
        calls = [node.call for node in self.unresolved if node.call]
        running = {call.current_attempt.executor for call in calls if call.current_attempt and call.writing}
        return running | {call.unconfirmed_attempt.executor for call in calls if call.unconfirmed_attempt}

    def tools_in_use(self) -> set[str]:
        """The tools that this run has called, or that its plans name."""
        named = {name for version in self.versions for step in every(version.plan.steps) for name in tools_of(step)}
        calls = [node.call for node in self.nodes.values() if node.call]
        return named | {call.tool for call in calls if call.kind == "call" and call.attempts}

    def touch(self, node: Node) -> None:
        # A scope goes first, since it may hold back the steps that the same event has released.
        if node.scope is None:
            self.due.append(node)
        elif not self.due or self.due[0] is not node:
            self.due.appendleft(node)

    def touch_all(self) -> None:
        self.due.clear()
        self.backlog.clear()
        for node in self.nodes.values():
            if node.role == "item" and node.status == "pending":
                self.backlog.append(node)
            elif not node.finished or node.wait or node in self.unresolved:
                self.touch(node)


def every(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from every(step.steps or ())


def tools_of(step: Step) -> list[str]:
    """The tools that the step itself names."""
    calls = [call.tool for call in (step.fallback, step.undo) if call]
    return [*([step.tool] if step.tool else []), *calls, *(step.tools or ())]
