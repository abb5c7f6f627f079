"""Tells those who follow runs when to read again. One query looks at all their runs, so waiting costs them little."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.journal import Journal

INTERVAL = 0.025
"""Seconds between looks."""
MOST_LOOKS = 10
"""A follower reads again after this many even with no new event, since the death of a run's owner leaves none."""


class _Wait(NamedTuple):
    run: str
    seen: int
    has_news: Callable[[], bool]
    last_look: int


class Followers:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waits: dict[asyncio.Future[None], _Wait] = {}
        self._looks = 0
        self._looking: asyncio.Task[None] | None = None

    def next_read(self, run: str, seen: int, has_news: Callable[[], bool] = bool) -> "asyncio.Future[None]":
        """Done once the run has more than `seen` events, or `has_news` is true at a look, or a while has passed."""
        due = asyncio.get_running_loop().create_future()
        self._waits[due] = _Wait(run, seen, has_news, self._looks + MOST_LOOKS)
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._keep_looking())
        return due

    async def close(self) -> None:
        if self._looking and self._looking.cancel():
            await asyncio.wait([self._looking])
        self._release({})

    async def _keep_looking(self) -> None:
        while self._waits:
            await asyncio.sleep(INTERVAL)
            runs = {wait.run for wait in self._waits.values()}
            try:
                counts = await self._journal.index.event_counts(runs)
            except PlanrayError:
                counts = {}  # Each follower then meets the error in its own read.
            self._looks += 1
            self._release({wait.run: 0 for wait in self._waits.values() if wait.run not in runs} | counts)

    def _release(self, counts: dict[str, int]) -> None:
        """End the waits that are over, and those for a run that is not in `counts`."""
        for due, wait in list(self._waits.items()):
            has_events = wait.run not in counts or counts[wait.run] > wait.seen
            if not due.done() and (has_events or self._looks >= wait.last_look or wait.has_news()):
                due.set_result(None)
            if due.done():
                del self._waits[due]
