"""Evaluates a run's templates and conditions a slice of time at a time, so that a costly one holds up no other run.

Nearly all end within their first slice, and are plain calls. One that does not is begun again in a greenlet, which can
stop in the middle. Then `Postponed` is raised: what the engine was doing is abandoned, and is done again from its start
in the run's next turn. That is safe, because a node can be advanced at any time. It makes progress, because each
evaluation that it asks for again gives its earlier result, or goes on from where it stopped.
"""

from collections.abc import Callable, Hashable
from typing import Any, ParamSpec

from greenlet import greenlet

from planray.contracts.errors import PlanrayError
from planray.runtime.language.meter import CHECKPOINT

P = ParamSpec("P")

SLICE = 0.01
"""Seconds of evaluating that a run gets for each of its turns."""
LONG = 200
"""After this many slices, evaluating is given up where the run can do without it."""


class Postponed(Exception):
    def __init__(self, slices: int = 0) -> None:
        self.long = slices >= LONG


class _Unfinished:
    """An evaluation that has stopped in the middle."""

    def __init__(self, evaluate: Callable[[], Any], is_overdue: Callable[[], bool]) -> None:
        def checkpoint() -> None:
            if is_overdue():
                caller = greenlet.getcurrent().parent
                assert caller
                caller.switch()

        def run() -> Any:
            CHECKPOINT.set(checkpoint)
            return evaluate()

        self._greenlet = greenlet(run)
        self._slices = 0

    def go_on(self) -> Any:
        self._slices += 1
        value = self._greenlet.switch()
        if not self._greenlet.dead:
            raise Postponed(self._slices)
        return value


class Evaluations:
    """Those of one run."""

    def __init__(self, stopwatch: Callable[[], float]) -> None:
        self._stopwatch = stopwatch
        self._time_left = SLICE
        self._deadline = 0.0
        self._results: dict[Hashable, Any] = {}
        """Of the action under way: each evaluation's value or error, or the `_Unfinished` evaluation itself."""
        self._postponed: dict[Hashable, dict[Hashable, Any]] = {}
        """The same, for each action that is to be done again."""

    def begin_turn(self) -> None:
        self._time_left = SLICE

    def attempt(self, name: Hashable, action: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Do something that may evaluate. If it raises `Postponed`, do it again later under the same `name`."""
        self._results = self._postponed.pop(name, {})
        try:
            action(*args, **kwargs)
        except Postponed:
            self._postponed[name] = self._results
            raise

    def forget(self, name: Hashable) -> None:
        self._postponed.pop(name, None)

    def close(self) -> None:
        """The collector never frees a greenlet that has stopped in the middle, so one would keep its run for ever."""
        self._results, self._postponed = {}, {}

    def result(self, key: Hashable, evaluate: Callable[[], Any]) -> Any:
        """What `evaluate` returns or raises. Within one action, equal keys mean the same evaluation."""
        if key not in self._results or type(self._results[key]) is _Unfinished:
            if self._time_left <= 0:
                raise Postponed
            self._deadline = self._stopwatch() + self._time_left
            try:
                self._results[key] = self._go_on(key, evaluate)
            except PlanrayError as error:
                self._results[key] = error
            finally:
                self._time_left = self._deadline - self._stopwatch()
        if isinstance(result := self._results[key], PlanrayError):
            raise result
        return result

    def _go_on(self, key: Hashable, evaluate: Callable[[], Any]) -> Any:
        if key in self._results:
            return self._results[key].go_on()
        token = CHECKPOINT.set(self._give_way)
        try:
            return evaluate()
        except Postponed:
            self._results[key] = _Unfinished(evaluate, self._is_overdue)
            raise
        finally:
            CHECKPOINT.reset(token)

    def _is_overdue(self) -> bool:
        return self._stopwatch() > self._deadline

    def _give_way(self) -> None:
        if self._is_overdue():
            raise Postponed
