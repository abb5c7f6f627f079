"""Pairs what a run's events open with what they close: steps, attempts, waits, rounds of planning and the run itself.

Events stay as the journal packed them, because building models would cost more than all the rest. So a field that has
its default value is absent.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from planray.contracts.events import step_name
from planray.contracts.results import ENDED

Fields = dict[str, Any]

_MODEL_CALL = re.compile(r"/(plan)?\d+(@\d+)?$")


class RunListener:
    """Callbacks for a `RunTracker`, which do nothing unless overridden.

    During a callback the tracker still holds what encloses the thing that ended, such as an attempt's step.
    """

    def on_event(self, tracker: "RunTracker", type: str, event: Fields) -> None:
        """Called for every event, before the tracker applies it."""

    def step_ended(self, tracker: "RunTracker", start: Fields, end: Fields) -> None:
        """For a step that never started, `start` is `end`. A call to a model is an attempt, and not a step."""

    def attempt_started(self, tracker: "RunTracker", start: Fields) -> None:
        """`queued` is when it could first have started, which for a retry is after its backoff."""

    def attempt_ended(self, tracker: "RunTracker", start: Fields, end: Fields) -> None:
        """Called once for an attempt. A result that arrives after its timeout goes only to `on_event`."""

    def wait_ended(self, tracker: "RunTracker", start: Fields, end: Fields) -> None:
        pass

    def planning_ended(self, tracker: "RunTracker", start: Fields, end: Fields, outcome: str) -> None:
        """The outcome is `committed`, `unchanged`, `failed` or `abandoned`."""

    def run_ended(self, tracker: "RunTracker", end: Fields) -> None:
        pass


NULL_LISTENER = RunListener()


class RunTracker:
    """Follows one run's events, and holds the steps, attempts, waits and planning rounds that are open."""

    def __init__(self, run: str) -> None:
        self.run = run
        self.seen = 0
        self.uid = ""
        self.tenant = "default"
        self.forked_from: str | None = None
        """The uid of the run that this one was forked from."""
        self.began = 0.0
        self.ended = False
        self.resting = False
        """Whether it is waiting or paused, and so may have no event for days."""
        self.endings = 0
        """How many times the run has ended. A rollback reopens an ended run, so this can exceed one."""
        self.pending: set[str] = set()
        """The top-level steps that have not started."""
        self.finished = 0
        self.steps: dict[str, Fields] = {}
        self.attempts: dict[str, Fields] = {}
        self.waits: dict[str, Fields] = {}
        self.planning: dict[str, Fields] = {}
        self.unknown: set[str] = set()
        self._planned: set[str] = set()
        self._backoffs: dict[str, float] = {}

    @property
    def over(self) -> bool:
        return self.ended and not (self.waits or self.unknown)

    def extend(self, events: Iterable[tuple[str, Fields]], listener: RunListener) -> None:
        for type, event in events:
            self.seen += 1
            if type == "run_created":
                self.uid, self.began = event["uid"], event["at"]
                self.tenant = event.get("principal", {}).get("tenant", self.tenant)
            listener.on_event(self, type, event)
            if handler := _HANDLERS.get(type):
                handler(self, event, listener)

    def _run_forked(self, event: Fields, listener: RunListener) -> None:
        self.forked_from, self.uid, self.began, self.endings = self.uid, event["uid"], event["at"], 0
        self._rewound(event, listener)

    def _rewound(self, event: Fields, listener: RunListener) -> None:
        self.ended, self.pending = False, self._planned - set(event["kept"])
        self._abandon_planning(event, listener)

    def _status_changed(self, event: Fields, listener: RunListener) -> None:
        self.resting = event["status"] in ("waiting", "paused")
        was_ended, self.ended = self.ended, event["status"] in ENDED
        if self.ended and not was_ended:
            self._abandon_planning(event, listener)
            listener.run_ended(self, event)
            self.endings += 1

    def _planning_started(self, event: Fields, listener: RunListener) -> None:
        scope = event.get("scope", "")
        self._end_planning(scope, event, "abandoned", listener)
        self.planning[scope] = event

    def _step_drafted(self, event: Fields, listener: RunListener) -> None:
        self._planned.add(event["draft"]["id"])

    def _plan_committed(self, event: Fields, listener: RunListener) -> None:
        version = event["version"]
        scope = version.get("scope", "")
        if not scope:
            earlier, self._planned = self._planned, {step["id"] for step in version["plan"].get("steps", ())}
            changed = {change.get("step") for change in version.get("diff", ())}
            self.pending = self._planned - (earlier - self.pending - changed)
        self._end_planning(scope, event, "committed", listener)

    def _planning_ended(self, event: Fields, listener: RunListener) -> None:
        scope = event.get("scope", "")
        if event.get("error"):
            # With no replans left, planning fails without having started.
            self.planning.setdefault(scope, event)
        self._end_planning(scope, event, "failed" if event.get("error") else "unchanged", listener)

    def _abandon_planning(self, event: Fields, listener: RunListener) -> None:
        self._end_planning("", event, "abandoned", listener)

    def _end_planning(self, scope: str, event: Fields, outcome: str, listener: RunListener) -> None:
        if start := self.planning.get(scope):
            listener.planning_ended(self, start, event, outcome)
            del self.planning[scope]

    def _step_started(self, event: Fields, listener: RunListener) -> None:
        self.steps[event["step"]] = event
        if self.pending:
            self.pending.discard(step_name(event["step"]))

    def _step_finished(self, event: Fields, listener: RunListener) -> None:
        step = event["step"]
        if self.planning:
            self._end_planning(step, event, "abandoned", listener)
        start = self.steps.pop(step, None)
        if start is None:
            if _MODEL_CALL.search(step):
                return
            self.pending.discard(step_name(step))
        self.finished += 1
        listener.step_ended(self, start or event, event)

    def _attempt_started(self, event: Fields, listener: RunListener) -> None:
        self.attempts[event["step"]] = event
        if self._backoffs:
            event["queued"] = max(event["queued"], self._backoffs.pop(event["step"], 0))
        listener.attempt_started(self, event)

    def _attempt_ended(self, event: Fields, listener: RunListener) -> None:
        if event.get("late"):
            return
        if retry_at := event.get("retry_at"):
            self._backoffs[event["step"]] = retry_at
        listener.attempt_ended(self, self.attempts.pop(event["step"]), event)

    def _effect_changed(self, event: Fields, listener: RunListener) -> None:
        (self.unknown.add if event["effect"] == "unknown" else self.unknown.discard)(event["step"])

    def _wait_opened(self, event: Fields, listener: RunListener) -> None:
        self.waits[event["wait"]["id"]] = event

    def _wait_closed(self, event: Fields, listener: RunListener) -> None:
        listener.wait_ended(self, self.waits.pop(event["wait"]), event)


_HANDLERS: dict[str, Callable[[RunTracker, Fields, RunListener], None]] = {
    "run_forked": RunTracker._run_forked,
    "rolled_back": RunTracker._rewound,
    "status_changed": RunTracker._status_changed,
    "goal_amended": RunTracker._abandon_planning,
    "planning_started": RunTracker._planning_started,
    "step_drafted": RunTracker._step_drafted,
    "plan_committed": RunTracker._plan_committed,
    "planning_ended": RunTracker._planning_ended,
    "step_started": RunTracker._step_started,
    "step_finished": RunTracker._step_finished,
    "attempt_started": RunTracker._attempt_started,
    "attempt_ended": RunTracker._attempt_ended,
    "effect_changed": RunTracker._effect_changed,
    "wait_opened": RunTracker._wait_opened,
    "wait_closed": RunTracker._wait_closed,
}


def phase_of(event: Fields) -> str:
    """`planning` or `execution` for an event with an error, and otherwise `none`."""
    error = event.get("error")
    return error.get("phase", "execution") if error else "none"


def charged(start: Fields, end: Fields) -> Fields:
    """What an attempt cost the budget. A model call that reported no usage costs all that was reserved for it."""
    usage = end.get("usage")
    return (start.get("reserved") or {}) if usage is None else usage
