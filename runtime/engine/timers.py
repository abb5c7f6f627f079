"""The alarms of all active runs, in the order in which they go off."""

import math
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush

from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.state.node import Node

DUE_AT_ONCE = 10_000
_SWEEP_FROM = 1000


class Timers:
    """An alarm is not taken out when it is no longer wanted, so it names its node, and keeps no ended run alive."""

    def __init__(self, runs: Mapping[str, ActiveRun]) -> None:
        self._runs = runs
        self._heap: list[tuple[float, str, str]] = []
        self._sweep_at = _SWEEP_FROM

    @property
    def next_at(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def collect(self, run: ActiveRun) -> None:
        """Take over the alarms that the run has set since the last call."""
        for at, node in run.new_alarms:
            heappush(self._heap, (at, run.state.id, node.key))
        run.new_alarms.clear()
        if len(self._heap) >= self._sweep_at:
            # A sorted list is a heap. Sweeping only when it has doubled keeps the cost of an alarm constant.
            self._heap = sorted(alarm for alarm in self._heap if self._wanted(*alarm))
            self._sweep_at = max(2 * len(self._heap), _SWEEP_FROM)

    def due(self, now: float) -> Iterator[tuple[ActiveRun, Node]]:
        """The earliest of those that are due. If there are more, `next_at` stays in the past."""
        for _ in range(DUE_AT_ONCE):
            if not self._heap or self._heap[0][0] > now:
                return
            if wanted := self._wanted(*heappop(self._heap)):
                yield wanted

    def _wanted(self, at: float, id: str, key: str) -> tuple[ActiveRun, Node] | None:
        run = self._runs.get(id)
        node = run.state.nodes.get(key) if run else None
        return (run, node) if run and node and run.alarms.get(node) == at else None
