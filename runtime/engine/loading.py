"""Rebuilds a run from its events, a few at a time, so that a long history does not hold up the other runs."""

from collections.abc import Callable
from functools import partial
from itertools import islice

from planray.contracts.records import in_bulk
from planray.runtime.engine.active_run import ActiveRun, EngineContext
from planray.runtime.journal.interface import Adopted
from planray.runtime.state.fold import apply

EVENTS_AT_ONCE = 2000


class Loading:
    def __init__(
        self, id: str, stored: Adopted, load: Callable[[str], bytes], context: EngineContext, reloaded: bool
    ) -> None:
        self.stored = stored
        self.reloaded = reloaded
        """Whether this runtime unloaded it, so that the time since was no downtime."""
        self._events = iter(stored.events)
        self._begin = partial(ActiveRun, id, islice(self._events, 1), stored.epoch, load, context)
        self._run: ActiveRun | None = None

    @in_bulk()
    def go_on(self) -> ActiveRun | None:
        """The run, once all its events are in. Raises whatever reading or folding them does."""
        run = self._run = self._run or self._begin()
        before = run.state.event_count
        for event in islice(self._events, EVENTS_AT_ONCE):
            apply(run.state, event)
        return run if run.state.event_count - before < EVENTS_AT_ONCE else None
