"""All that the journal says about one run. Only the fold changes it: `fold.py`, and the modules that it calls."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from planray.contracts.events import RunCreated, RunHalted, RunPaused, SignalReceived, StatusChanged
from planray.contracts.plan import Condition, Plan, PlanVersion, Step
from planray.contracts.planning import Goal
from planray.contracts.results import Checkpoint, RunCounts, RunStatus
from planray.contracts.threads import Doubt, Past
from planray.contracts.units import Risk
from planray.runtime.language.graph import build
from planray.runtime.state.blobs import BlobCache
from planray.runtime.state.budget import BudgetAccount
from planray.runtime.state.node import Node, Origin
from planray.runtime.state.planning import PlanScope

_ROOT = build([Step(id="root")]).vertices["root"]


class Guarded(NamedTuple):
    """What a plan has put `approval` or `risk` on: one tool, a specialist's tools or, with neither, every tool."""

    tool: str | None = None
    specialist: str | None = None


class Gate(NamedTuple):
    """The first `approval` that was put on something, and who wrote that plan."""

    condition: Condition
    by_planner: bool


class RunState:
    """The result of folding a run's events. A `dict[Node, None]` here is a set that keeps its order."""

    def __init__(self, id: str, created: RunCreated, blobs: BlobCache) -> None:
        self.id = id
        self.created = created
        self.uid = created.uid
        self.blobs = blobs
        self.changed_tools: dict[str, dict[str, str]] = {}
        """The signatures that have been accepted since the start, by tool."""
        self.event_count = 1
        self.last_at = created.at
        self.affected: list[Node] = []
        """The nodes for which the latest event may have made something new to do."""
        self.all_affected = False
        """Whether an event may have done so for every node. They are too many to list. The engine clears this."""

        self.scope = PlanScope(created.goal)
        self.root = Node("", None, "root", "goal", _ROOT, Origin(0, 0, "", created.uid))  # type: ignore[arg-type]
        self.root.parent, self.root.scope, self.root.steps, self.root.status = self.root, self.scope, {}, "running"
        self.nodes: dict[str, Node] = {"": self.root}
        """Every node that there has been, by key, the replaced ones too."""
        self.versions: list[PlanVersion] = []
        """Every committed version of the plan and of its sub-plans, oldest first."""
        self.checkpoints: dict[str, Checkpoint] = {}
        """The top-level `checkpoint` steps of the current plan that have succeeded."""
        self.replacements = 0
        """How many later versions, rollbacks and forks there have been. Each can replace work that has started."""

        self.last_status = StatusChanged(status="planning")
        self.halt: RunHalted | None = None
        self.cancel: RunHalted | None = None
        """The halt that cancelled the run. It stays here while a rollback takes its place in `halt`."""
        self.pause: RunPaused | None = None
        self.account = BudgetAccount(created.budget)
        self.concurrency: int | None = None
        """The lowest limit that any version has set."""
        self.replans = 0
        self.budget_reviewed = False
        """Whether the planner has been told that the budget is low. It is told once."""
        self.throttles: dict[Node, float] = {}
        """For each call that got a `retry_after`, until when it has paused its tool."""
        self.pauses_met: dict[tuple[str, str], float] = {}
        """By tool and scope, the end of the latest pause that has held up calls of this run."""

        self.waits: dict[str, Node] = {}
        """The open waits, by id. Exactly these nodes have a `wait`."""
        self.waited: dict[str, str] = {}
        """The step's name for every wait that there has been, by the wait's id."""
        self.last_budget_wait = ""
        """The id of the latest wait for the tenant's budget. A run has one at a time."""
        self.listening: dict[str, dict[Node, None]] = {}
        """By a signal's name, the nodes whose open wait is for it, oldest first."""
        self.signals: dict[int, SignalReceived] = {}
        """The signals that no step has taken, by the number of their event."""
        self.signal_ids: set[str] = set()
        self.last_signals: dict[str, int] = {}
        """By name, the number of the event of the latest signal."""
        self.denials: dict[str, str] = {}
        """Why each call, by fingerprint, was denied."""
        self.denied_tools: set[str] = set()
        """The tools of those calls. Even a read of one needs a claim, so that a denied call is recognised."""
        self.gated_tools: dict[Guarded, Gate] = {}
        self.raised_risks: dict[Guarded, Risk] = {}
        """With `gated_tools`, the safeguards that a plan has asked for. A planner cannot take them back."""
        self.untrusted: tuple[str, ...] = ()
        """Some of the steps that have had untrusted results. While it is empty, no taint needs following."""

        self.writes: dict[str, list[Node]] = {}
        """The writes that were ever granted, by fingerprint, oldest first. One is listed again whenever a call might
        newly be matched to it: when it is sent again, when its effect changes, and when it loses a follower."""
        self.unresolved: dict[Node, None] = {}
        """The writes that are under way or whose effect is unknown."""
        self.applied: dict[Node, None] = {}
        """The writes whose effect is `applied`, oldest first, except compensations and those of a fork's parent."""
        self.not_undone: dict[Node, str] = {}
        """Those of `applied` that the latest compensation left in place, each with the reason."""
        self.restores = 0
        """How often the run has been restored from a backup."""
        self.ensures_failed = False
        """Whether a step has failed its `ensures`. What a cache holds may be the cause, so none is used after that."""
        self.reusable_reads: dict[tuple[str, str], Node] = {}
        """Finished reads inside replaced steps, by name and fingerprint. Any write empties it, since that may have
        changed what they would find."""

        self.past: Past | None = None
        """For a message of a thread, once the earlier ones have ended."""
        self.earlier_denials: dict[str, str] = {}
        """As `denials`, in those messages. `denied_tools` has their tools too."""
        self.doubts: list[Doubt] = []
        """Those of the past's that have not been settled."""
        self.made_earlier: dict[str, Any] = {}
        """By fingerprint, the outputs of those that were settled as applied, and of the past's `made`."""

    @property
    def tools(self) -> Mapping[str, dict[str, str]]:
        """The signature of each tool, as it was at the start or when a change was last accepted."""
        return ChainMap(self.changed_tools, self.blobs.get(self.created.tools))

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
    def budget_wait(self) -> Node | None:
        return self.waits.get(self.last_budget_wait)

    @property
    def in_doubt(self) -> bool:
        return bool(self.unresolved)

    def counts(self) -> RunCounts:
        waits: dict[str, tuple[int, float]] = {}
        for wait in (node.wait.wait for node in self.waits.values() if node.wait):
            count, oldest = waits.get(wait.kind, (0, wait.opened))
            waits[wait.kind] = count + 1, oldest
        statuses = Counter(node.status for node in self.nodes.values() if node.role not in ("root", "plan", "turn"))
        pending = sum(node.status == "pending" for node in self.root.members())
        finished = statuses.total() - statuses["pending"] - statuses["running"]
        return RunCounts(waits, {"pending": pending, "started": statuses["running"], "finished": finished})

    def unknown(self) -> list[Node]:
        """The writes whose effect is unknown."""
        return [node for node in self.unresolved if node.own_call.effect.status == "unknown"]

    def claimants(self) -> set[str]:
        """The executors in which a write of this run may still be running."""
        calls = [node.own_call for node in self.unresolved]
        running = {call.current_attempt.executor for call in calls if call.current_attempt and call.writing}
        return running | {call.unconfirmed_attempt.executor for call in calls if call.unconfirmed_attempt}

    def tools_in_use(self) -> set[str]:
        """The tools that this run has called or is about to call, or that its plans name."""
        named = {name for version in self.versions for step in all_steps(version.plan.steps) for name in tools_of(step)}
        calls = [node.call for node in self.nodes.values() if node.call and (node.call.attempts or not node.finished)]
        return named | {call.tool for call in calls if call.kind == "call"}

    def is_open(self, node: Node) -> bool:
        """Whether the node may still have something to do."""
        return not node.finished or node.wait is not None or node in self.unresolved

    def affect_all(self) -> None:
        self.all_affected = True
        self.affected.append(self.root)


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """These steps, and those in their blocks at any depth."""
    for step in steps:
        yield step
        yield from all_steps(step.steps or ())


def tools_of(step: Step) -> list[str]:
    """The tools that the step itself names."""
    calls = [call.tool for call in (step.fallback, step.undo) if call]
    return [*([step.tool] if step.tool else []), *calls, *(step.tools or ())]
