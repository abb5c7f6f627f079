"""A run's state, with what the fold does not keep: every attempt, every wait, and what the planner got wrong."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from planray.contracts import events as ev
from planray.contracts.records import in_bulk
from planray.contracts.results import ACTIVE, FOR_PEOPLE, Failure, StepStatus
from planray.runtime.state.fold import apply, replay
from planray.runtime.state.node import PLANNED_ROLES, Node
from planray.runtime.state.report import status_of

ShownStatus = StepStatus | Literal["in_doubt", "not_undone", "undone"]
"""A step's status or, once it has finished, what has since become of its write."""

URGENCY: tuple[ShownStatus, ...] = (
    "in_doubt",
    "failed",
    "not_undone",
    "waiting",
    "running",
    "pending",
    "cancelled",
    "blocked",
    "undone",
    "succeeded",
    "skipped",
)
"""The most urgent first."""

_NOTICEABLE = 0.5
"""Seconds."""


@dataclass(slots=True)
class AttemptRecord:
    """The events that started and ended one attempt."""

    start: ev.AttemptStarted
    end: ev.AttemptEnded | None = None


@dataclass(slots=True)
class WaitRecord:
    """The events that opened and closed one wait."""

    opened: ev.WaitOpened
    closed: ev.WaitClosed | None = None
    refusal: Failure | None = None
    """Why the tool would not take the arguments that this wait was approved with."""
    before: "WaitRecord | None" = None
    """The wait whose refused edit made the call ask again."""
    after: "WaitRecord | None" = None

    @property
    def for_people(self) -> bool:
        return self.opened.wait.kind in FOR_PEOPLE


class Gap(NamedTuple):
    """A stretch between two events in which the run could only wait, was paused, or lost its owner."""

    start: float
    end: float
    cause: Literal["waiting", "paused", "restart"]


class History:
    """Replays a run's events, and keeps the attempts, waits and times that the page shows."""

    def __init__(self, run: str, events: Iterable[ev.Event], load: Callable[[str], bytes]) -> None:
        rest = iter(events)
        self.state = replay(run, [next(rest)], load)
        self.attempts: dict[str, list[AttemptRecord]] = {}
        self.waits: dict[str, list[WaitRecord]] = {}
        """By the key of their step."""
        self.waits_by_id: dict[str, WaitRecord] = {}
        self.faults: dict[str, str] = {}
        """For each call to the planner that gave no plan, why not."""
        self.proposals: dict[str, str] = {}
        """What the planner wrote, where it was rejected."""
        self.gaps: list[Gap] = []
        self.forked_from: str | None = None
        """The id of the run that this one is a fork of. A retry of a fork has the fork's."""
        self.children: dict[Node, list[Node]] = {}
        """Unlike a node's members, these include replaced steps, calls to the planner and compensations."""
        self._began: dict[str, float] = {}
        self._planner_calls: dict[str, str] = {}
        self._statuses: dict[Node, ShownStatus] = {}
        self.extend(rest)

    @in_bulk()
    def extend(self, events: Iterable[ev.Event]) -> None:
        """Take in the events that follow those it has."""
        state, known = self.state, len(self.state.nodes)
        for event in events:
            if event.at > state.last_at + _NOTICEABLE:
                self._note_gap(event)
            apply(state, event)
            self._note(event)
        for node in islice(state.nodes.values(), known, None):
            self.children.setdefault(node.parent, []).append(node)
        self._statuses.clear()

    def _note_gap(self, event: ev.Event) -> None:
        state = self.state
        if state.status not in ACTIVE:
            self.gaps.append(Gap(state.last_at, event.at, "paused" if state.status == "paused" else "waiting"))
        elif type(event) is ev.RunAdopted:
            self.gaps.append(Gap(state.last_at, event.at, "restart"))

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
            record = self.waits_by_id[event.wait.id] = WaitRecord(event)
            records = self.waits.setdefault(event.step, [])
            if records and records[-1].refusal:
                record.before, records[-1].after = records[-1], record
            records.append(record)
            self._began.setdefault(event.step, event.at)
        elif type(event) is ev.WaitClosed:
            self.waits_by_id[event.wait].closed = event
        elif type(event) is ev.RunForked and not event.retry:
            self.forked_from = event.parent.rpartition("/")[2]
        elif type(event) is ev.EditRefused:
            self.waits[event.step][-1].refusal = event.error
        elif type(event) is ev.PlanRejected and (call := self._planner_calls.get(event.scope)):
            self.faults[call], self.proposals[call] = "\n".join(event.rejection.problems), event.rejection.proposal
        elif type(event) is ev.PlanningEnded and event.error and (call := self._planner_calls.pop(event.scope, None)):
            self.faults.setdefault(call, event.error.message)
        elif type(event) is ev.PlanCommitted:
            self._planner_calls.pop(event.version.scope, None)

    def status(self, node: Node) -> ShownStatus:
        if node not in self._statuses:
            self._statuses[node] = self._status(node)
        return self._statuses[node]

    def _status(self, node: Node) -> ShownStatus:
        if node.key in self.faults:
            return "failed"
        if node in self.state.not_undone:
            return "not_undone"
        if node.call and node.call.effect.status == "compensated":
            return "undone"
        if node.call and node.call.effect.status == "unknown" and node.finished:
            return "in_doubt"
        status = status_of(node)
        inside = {*map(self.status, node.members())}
        if status == "running" and inside & {"running", "waiting"} == {"waiting"}:
            return "waiting"
        if status == "succeeded" and inside & {"not_undone", "undone"}:
            return "not_undone" if "not_undone" in inside else "undone"
        return status

    def tally(self, nodes: Iterable[Node]) -> dict[str, int]:
        """How many have each status, the most urgent first."""
        counts = Counter(map(self.status, nodes))
        return {status: counts[status] for status in URGENCY if counts[status]}

    def span(self, node: Node, now: float) -> tuple[float, float] | None:
        """From when it was ready until it finished, or until now. None if it never became ready."""
        began = self._began.get(node.key)
        if began is None:
            return (node.finished_at,) * 2 if node.status in ("succeeded", "failed", "skipped") else None
        return began, max(began, node.finished_at if node.finished else now)


def is_counted(node: Node) -> bool:
    """Whether the node is one of the run's steps. A loop or a block is counted as its items or its steps instead."""
    if node.role not in PLANNED_ROLES:
        return False
    return not (node.steps or (node.children and node.children[0].role in PLANNED_ROLES))


def is_replaced(node: Node) -> bool:
    return node.retired and node.role != "plan"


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
    does = step.tool or {"goal": "sub-plan", "ask": "question", "wait_for": "signal"}.get(step.kind, step.kind)
    return {"each": f"{does}, for each", "loop": f"{does}, until"}.get(node.kind, does)


def phase(node: Node) -> str:
    return "planning" if node.role == "plan" else node.error.phase if node.error else "execution"
