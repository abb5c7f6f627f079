"""Reads the journal behind the Orchestrator, and tells a listener of each event that one runtime committed, once.

Events that other runtimes committed to the same run update its tracker, and are not passed to the listener.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Self

from planray.contracts.errors import PlanrayError
from planray.contracts.values import unpack
from planray.observability.open_spans import NULL_LISTENER, RunListener, RunTracker
from planray.runtime.journal.interface import Batch
from planray.runtime.journal.journal import Journal

INTERVAL = 0.25
_PAGE = 200
_QUICK_TO_CATCH_UP = 1000
"""Events. A waiting run with fewer is forgotten, and read again when it goes on."""

log = logging.getLogger("planray.observability")


class JournalTail:
    """Polls the journal, and passes each event that `writer` committed to `listener`."""

    def __init__(self, journal: Journal, writer: str, listener: RunListener) -> None:
        self._journal = journal
        self._writer = writer
        self._listener = listener
        self._trackers: dict[str, RunTracker] = {}
        self._position = 0
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def following(self) -> AsyncIterator[Self]:
        """Follow the events committed from now on. On exit, the listener is given all that remain."""
        self._position = await self._journal.feed.position()
        leaving = asyncio.Event()
        task = asyncio.create_task(self._follow(leaving))
        try:
            yield self
        finally:
            leaving.set()
            await task

    async def trackers_of(self, runs: Mapping[str, int]) -> list[RunTracker]:
        """Up-to-date trackers for `runs` (id to event count), whoever owns them. All other trackers are dropped."""
        async with self._lock:
            self._trackers = {run: tracker for run, tracker in self._trackers.items() if run in runs}
            await self._read_new()
            for run, events in runs.items():
                tracker = self._trackers.setdefault(run, RunTracker(run))
                if tracker.seen < events:
                    await self._catch_up(tracker)
            return [self._trackers[run] for run in runs]

    async def _follow(self, leaving: asyncio.Event) -> None:
        last = False
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(leaving.wait(), INTERVAL)
            last = leaving.is_set()
            try:
                async with self._lock:
                    await self._read_new()
            except Exception as error:
                # A fault in metrics, logs or traces must not stop the runtime, so log it and keep following.
                log.error("Some events were not observed: %s", error, exc_info=not isinstance(error, PlanrayError))

    async def _read_new(self) -> None:
        end = await self._journal.feed.position()
        while self._position < end:
            batches = await self._journal.feed.tail(self._writer, self._position, end, _PAGE)
            for batch in batches:
                await self._on_batch(batch)
            if len(batches) < _PAGE:
                self._position = end

    async def _on_batch(self, batch: Batch) -> None:
        tracker = self._trackers.get(batch.run) if batch.first else None
        if tracker is None:
            tracker = self._trackers[batch.run] = RunTracker(batch.run)
        if tracker.seen < batch.first:
            await self._catch_up(tracker, before=batch.position)
        self._position = batch.position
        if tracker.seen == batch.first:  # They differ if the run's earlier events were just pruned.
            await self._report(tracker, batch)
        if tracker.over or (tracker.resting and tracker.seen < _QUICK_TO_CATCH_UP):
            del self._trackers[batch.run]

    async def _report(self, tracker: RunTracker, batch: Batch) -> None:
        _extend(tracker, batch, self._listener)
        await asyncio.sleep(0)

    async def _catch_up(self, tracker: RunTracker, before: int | None = None) -> None:
        for batch in await self._journal.feed.history(tracker.run, tracker.seen, before or self._position + 1):
            await self._replay(tracker, batch)

    async def _replay(self, tracker: RunTracker, batch: Batch) -> None:
        _extend(tracker, batch, NULL_LISTENER)
        await asyncio.sleep(0)


def _extend(tracker: RunTracker, batch: Batch, listener: RunListener) -> None:
    try:
        tracker.extend(unpack(batch.packed), listener)
    except Exception:
        log.exception("Some events of run %s were not observed", batch.run)
        tracker.seen = batch.first + batch.length
