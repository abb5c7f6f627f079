"""What a test knows of one run across its crash: the calls, what became of each write, and the points passed."""

import asyncio
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

from planray.contracts.errors import NOT_APPLIED, ToolError, TransientError
from planray.contracts.events import AttemptEnded, Event, StepEvent, WaitOpened, step_name
from planray.contracts.protocol import Attempt
from planray.specialists.threads import tell
from planray.testing.replies import Script
from planray.testing.results import Call

UNKNOWN = object()
"""In place of the result of a call that has not ended, or that raised without saying that it did nothing."""


class Observer:
    """The test's actors report to it, and it decides when they crash. `ended` may be called on any thread.

    A crash point is named by what happens there, not by a count, so it means the same when threads take other turns.
    """

    def __init__(self, script: Script, crash_at: str | None) -> None:
        self.script = script
        self.calls: list[Call] = []
        self.call_points: list[str] = []
        self.commit_points: list[str] = []
        """One for each commit, named by its last event."""
        self.failure: AssertionError | None = None
        """The first assertion that failed in a tool or a fake. The runtime would take it for the tool's error."""
        self.calls_before_crash: int | None = None
        """None until the crash."""
        self.frozen = False
        """True from the crash until the next runtime opens. No actor may then send, store or begin anything."""
        self.crashed = asyncio.Event()
        self.wait_opened = asyncio.Event()
        self._crash_at = crash_at
        self._results: dict[str, Any] = {}
        """By operation key, the result of each call that did something, or `UNKNOWN`."""
        self._passed: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._loop = asyncio.get_running_loop()

    def begins(self, attempt: Attempt, args: dict[str, Any]) -> bool:
        """Whether the attempt's function may be called."""
        if not self.frozen:
            self.call_points.append(self._pass(f"before {_described(attempt)}"))
        if not self.frozen and attempt.kind == "call":
            self.calls.append(Call(attempt.tool, args, step_name(attempt.step)))
            self._results[attempt.key] = UNKNOWN
        return not self.frozen

    def ended(self, attempt: Attempt, value: Any, error: BaseException | None) -> None:
        if isinstance(error, AssertionError):
            self.failure = self.failure or error
        if attempt.kind == "call":
            did_nothing = isinstance(error, ToolError | TransientError)
            self._results[attempt.key] = value if error is None else NOT_APPLIED if did_nothing else UNKNOWN
        self.call_points.append(self._pass(f"after {_described(attempt)}"))

    def stored(self, events: Sequence[Event]) -> None:
        points = []
        for event in events:
            step = f" of {event.step}" if isinstance(event, StepEvent) and event.step else ""
            points.append(self._pass(f"after {event.type}{step} is stored"))
            if isinstance(event, WaitOpened):
                self.wait_opened.set()
            elif isinstance(event, AttemptEnded) and event.outcome not in ("interrupted", "aborted"):
                self.script.stored(event.step)
        self.commit_points += points[-1:]

    def result_of(self, key: str | None) -> Any:
        """What the call with this operation key returned, `NOT_APPLIED`, or `UNKNOWN`."""
        return self._results.get(key or "", NOT_APPLIED)

    def recall(self, key: str) -> Any:
        """The reconciler of a fake."""
        if (result := self.result_of(key)) is UNKNOWN:
            raise ToolError("the fake did not return, so nobody knows what it did")
        return result

    def disarm(self) -> bool:
        """Let no crash happen from now on. False if the run has crashed already, and is not yet resumed."""
        with self._lock:
            self._crash_at = None
            return not self.frozen

    def _pass(self, point: str) -> str:
        with self._lock:
            self._passed[point] += 1
            if self._passed[point] > 1:
                point = f"{point}, time {self._passed[point]}"
            if point == self._crash_at:
                self.frozen, self.calls_before_crash = True, len(self.calls)
                tell(self._loop, self.crashed.set)
        return point


def _described(attempt: Attempt) -> str:
    callee = {"call": attempt.tool, "reconcile": f"the reconciler of {attempt.tool}", "plan": "the planner"}
    return f"the call to {callee.get(attempt.kind, 'the model')} in {attempt.step}"
