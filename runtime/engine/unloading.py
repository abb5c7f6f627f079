"""Decides when a run that only waits leaves memory, and knows when the first of those must come back.

An unloaded run keeps its owner. The journal has its wake time, from the commit of its last events, and the inbox is
read by owner. So no timer, signal or decision can fall between memory and the journal.
"""

import math
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush

from planray.runtime.engine.active_run import ActiveRun

LINGER = 1.0
"""Seconds for which an idle run stays, since one decision is often followed by another."""
LINGER_FOR_AN_EVENT = 0.001
"""A long history is slow to load again, so it stays longer."""
WORTH_UNLOADING = 30.0
"""A run that must wake sooner than this stays."""


class Unloading:
    def __init__(self, runs: Mapping[str, ActiveRun]) -> None:
        self.any = False
        """Whether this runtime may own runs that are not in memory."""
        self.wake_at = math.inf
        """None of those is due before this."""
        self.reloaded: dict[str, bool] = {}
        """The runs that have come back, each with whether an `Adopt` has named it since."""
        self._runs = runs
        self._idle: list[tuple[float, str, int]] = []
        """A heap: when each run may go, if it still has this many events."""

    @property
    def next_at(self) -> float:
        return self._idle[0][0] if self._idle else math.inf

    def consider(self, run: ActiveRun, now: float) -> None:
        if _may_unload(run, now):
            events = run.state.event_count
            heappush(self._idle, (now + LINGER + events * LINGER_FOR_AN_EVENT, run.state.id, events))

    def due(self, now: float) -> Iterator[ActiveRun]:
        """The runs to unload now."""
        while self._idle and self._idle[0][0] <= now:
            _, id, events = heappop(self._idle)
            run = self._runs.get(id)
            if run and run.state.event_count == events and _may_unload(run, now):
                yield run

    def drop_departed(self) -> None:
        """Call it when a run has left memory. An entry behind that of a run which stays is dropped later."""
        while self._idle and self._idle[0][1] not in self._runs:
            heappop(self._idle)

    def note_unloaded(self, run: ActiveRun) -> None:
        self.any = True
        if run.stored_wake is not None:
            self.wake_at = min(self.wake_at, run.stored_wake)


def _may_unload(run: ActiveRun, now: float) -> bool:
    # A write in doubt may yet be settled by a late result, which only a run in memory can take.
    if not run.is_idle or run.hold or run.state.unresolved or run.overdue:
        return False
    return run.stored_wake is None or run.stored_wake > now + WORTH_UNLOADING
