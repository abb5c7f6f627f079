"""The alarms of all active runs, in the order in which they go off."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count

from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.state.node import Node


class Timers:
    """An alarm cannot be taken out, so one may go off for a run that has gone, or a node that no longer wants it."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, str, Node]] = []
        self._order = count()

    @property
    def next_at(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def collect(self, run: ActiveRun) -> None:
        """Take over the alarms that the run has set since the last call."""
        for at, node in run.new_alarms:
            heappush(self._heap, (at, next(self._order), run.state.id, node))
        run.new_alarms.clear()

    def due(self, now: float) -> Iterator[tuple[str, Node]]:
        while self._heap and self._heap[0][0] <= now:
            _, _, run, node = heappop(self._heap)
            yield run, node
