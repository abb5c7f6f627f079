"""A run's state, with what the fold does not keep: every attempt, every wait, and what the planner got wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from planray.contracts import events as ev
from planray.contracts.results import ACTIVE, StepStatus
from planray.runtime.state.fold import replay
from planray.runtime.state.node import Node
from planray.runtime.state.report import status_of

URGENCY: tuple[StepStatus, ...] = (
    "failed",
    "waiting",
    "running",
    "pending",
    "cancelled",
    "blocked",
    "succeeded",
    "skipped",
)
"""Step statuses, the most urgent first."""

_NOTICEABLE = 0.5
"""Seconds."""


@dataclass(slots=True)
class AttemptRecord:
    """The events that started and ended one attempt."""

    start: ev.AttemptStarted
    end: ev.AttemptEnded | None = None


@dataclass(slots=True)
class WaitRecord:
    """The events that opened and closed one wait for a person."""

    opened: ev.WaitOpened
    closed: ev.WaitClosed | None = None


class History:
    """Replays a run's events, and keeps the attempts, waits and times that the page shows."""

    def __init__(self, run: str, events: Sequence[ev.Event], load: Callable[[str], bytes], now: float) -> None:
        self.state = replay(run, events, load)
        self.now = max(now, self.state.last_at) if self.state.status in ACTIVE else self.state.last_at
        self.attempts: dict[str, list[AttemptRecord]] = {}
        self.waits: dict[str, list[WaitRecord]] = {}
        self.faults: dict[str, str] = {}
        """For each call to the planner that gave no plan, why not."""
        self.proposals: dict[str, str] = {}
        """What the planner wrote, where it was rejected."""
        self._began: dict[str, float] = {}
        self._planner_calls: dict[str, str] = {}
        self._statuses: dict[Node, StepStatus] = {}
        self.idle: list[tuple[float, float]] = []
        """The stretches in which the run could only wait, was paused, or had no owner."""
        active, last = True, events[0].at
        for event in events:
            if event.at > last + _NOTICEABLE and (not active or type(event) is ev.RunAdopted):
                self.idle.append((last, event.at))
            active, last = event.status in ACTIVE if type(event) is ev.StatusChanged else active, max(last, event.at)
            self._note(event)
        self.children: defaultdict[Node, list[Node]] = defaultdict(list)
        """Unlike a node's members, these include replaced steps, calls to the planner and compensations."""
        for node in self.state.nodes.values():
            if node.role != "root":
                self.children[node.parent].append(node)

    def _note(self, event: ev.Event) -> None:
        if type(event) is ev.StepStarted:
            self._began[event.step] = event.at
        elif type(event) is ev.AttemptStarted:
            self.attempts.setdefault(event.step, []).append(AttemptRecord(event))
            self._began.setdefault(event.step, event.queued)
            if event.kind == "plan":
                self._planner_calls[self.state.nodes[event.step].parent.key] = event.step
        elif type(event) is ev.AttemptEnded:
            # A timed-out call can end after attempts at `reconcile` have started, so the attempt that this event ends
            # may not be the latest.
            earlier = reversed(self.attempts[event.step])
            next(each for each in earlier if not event.late or each.start.kind != "reconcile").end = event
        elif type(event) is ev.WaitOpened:
            self.waits.setdefault(event.step, []).append(WaitRecord(event))
            self._began.setdefault(event.step, event.at)
        elif type(event) is ev.WaitClosed:
            self.waits[event.step][-1].closed = event
        elif type(event) is ev.PlanRejected and (call := self._planner_calls.get(event.scope)):
            self.faults[call], self.proposals[call] = "\n".join(event.rejection.problems), event.rejection.proposal
        elif type(event) is ev.PlanningEnded and event.error and (call := self._planner_calls.pop(event.scope, None)):
            self.faults.setdefault(call, event.error.message)
        elif type(event) is ev.PlanCommitted:
            self._planner_calls.pop(event.version.scope, None)

    def status(self, node: Node) -> StepStatus:
        """As `planray status` has it, except that a call to the planner has failed if its plan was no good."""
        if node not in self._statuses:
            status = "failed" if node.key in self.faults else status_of(node)
            if status == "running" and {*map(self.status, node.members())} & {"running", "waiting"} == {"waiting"}:
                status = "waiting"
            self._statuses[node] = status
        return self._statuses[node]

    def tally(self, nodes: Iterable[Node]) -> dict[str, int]:
        """How many have each status, the most urgent first."""
        counts = Counter(map(self.status, nodes))
        return {status: counts[status] for status in URGENCY if counts[status]}

    def span(self, node: Node) -> tuple[float, float] | None:
        """From when it was ready until it finished, or until now. None if it never became ready."""
        began = self._began.get(node.key)
        if began is None:
            return (node.finished_at,) * 2 if node.status in ("succeeded", "failed", "skipped") else None
        return began, max(began, node.finished_at if node.finished else self.now)


def label(node: Node) -> str:
    if node.role != "plan":
        return node.name or "the plan"
    call = f"planner call {node.key.rpartition('/plan')[2]}"
    return f"{node.parent.name}: {call}" if node.parent.key else call


def activity(node: Node) -> str:
    """What the node does, in a word or two."""
    if node.call:
        return node.call.tool
    step = node.step
    does = step.tool or {"goal": "sub-plan", "ask": "question"}.get(step.kind, step.kind)
    return {"each": f"{does}, for each", "loop": f"{does}, until"}.get(node.kind, does)


def phase(node: Node) -> str:
    return "planning" if node.role == "plan" else node.error.phase if node.error else "execution"
