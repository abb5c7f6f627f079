"""Reads the journal behind the Orchestrator, and tells a listener of each event that one runtime committed, once.

What others committed to a run, before or in between, only brings its trail up to date.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Self

from planray.contracts.values import unpack
from planray.observability.open_spans import NOBODY, Listener, Trail
from planray.runtime.journal.interface import Batch
from planray.runtime.journal.sqlite.journal import Journal

INTERVAL = 0.25
_PAGE = 200

log = logging.getLogger("planray.observability")


class Follower:
    def __init__(self, journal: Journal, writer: str, listener: Listener) -> None:
        self._journal = journal
        self._writer = writer
        self._listener = listener
        self._trails: dict[str, Trail] = {}
        self._position = 0
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def following(self) -> AsyncIterator[Self]:
        """From now on. On leaving, the listener hears of all that has been committed."""
        self._position = await self._journal.position()
        leaving = asyncio.Event()
        task = asyncio.create_task(self._follow(leaving))
        try:
            yield self
        finally:
            leaving.set()
            await task

    async def open_trails(self, runs: Mapping[str, int]) -> list[Trail]:
        """The trails of `runs`, each given with its number of events, whoever owns them. Others are forgotten."""
        async with self._turn:
            self._trails = {run: trail for run, trail in self._trails.items() if run in runs}
            await self._read_on()
            for run, events in runs.items():
                trail = self._trails.setdefault(run, Trail(run))
                if trail.seen < events:
                    await self._recall(trail)
            return [self._trails[run] for run in runs]

    async def _follow(self, leaving: asyncio.Event) -> None:
        last = False
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(leaving.wait(), INTERVAL)
            last = leaving.is_set()
            try:
                async with self._turn:
                    await self._read_on()
            except Exception:
                # Runs must not suffer for being watched.
                log.exception("Some events were not observed")

    async def _read_on(self) -> None:
        end = await self._journal.position()
        while self._position < end:
            batches = await self._journal.tail(self._writer, self._position, end, _PAGE)
            for batch in batches:
                await self._take(batch)
            if len(batches) < _PAGE:
                self._position = end

    async def _take(self, batch: Batch) -> None:
        trail = self._trails.get(batch.run) if batch.first else None
        if trail is None:
            trail = self._trails[batch.run] = Trail(batch.run)
        if trail.seen < batch.first:
            await self._recall(trail, before=batch.position)
        self._position = batch.position
        if trail.seen == batch.first:  # Unless it has just been pruned.
            await self._tell(trail, batch)
        if trail.over:
            del self._trails[batch.run]

    async def _tell(self, trail: Trail, batch: Batch) -> None:
        trail.extend(unpack(batch.packed), self._listener)
        await asyncio.sleep(0)

    async def _recall(self, trail: Trail, before: int | None = None) -> None:
        for batch in await self._journal.history(trail.run, trail.seen, before or self._position + 1):
            await self._remember(trail, batch)

    async def _remember(self, trail: Trail, batch: Batch) -> None:
        trail.extend(unpack(batch.packed), NOBODY)
        await asyncio.sleep(0)
