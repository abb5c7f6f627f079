"""What was last made of each long run, so that it can be shown at once though reading its events takes seconds.

A snapshot is only ever shown: no run acts on it. It is kept in the journal's cache, and goes with its run.
"""

import asyncio
from contextlib import suppress
from functools import cache
from typing import Any, Literal, NamedTuple

from planray.contracts.errors import PlanrayError
from planray.contracts.records import in_bulk
from planray.contracts.values import pack, unpack
from planray.runtime import clock
from planray.runtime.journal.interface import CacheEntry, Mark
from planray.runtime.journal.journal import Journal

LONG_RUN = 30_000
"""Events."""
LIFETIME = 30 * 86400
MAX_BYTES = 32 * 2**20


class Snapshot(NamedTuple):
    events: int
    """How many of the run's events it was made from."""
    value: Any


class Snapshots:
    def __init__(self, journal: Journal, kind: Literal["page", "status"]) -> None:
        self._cache, self._index, self._kind = journal.cache, journal.index, kind

    async def get(self, mark: Mark) -> Snapshot | None:
        found = await self._cache.get([key := self._key(mark)], clock.now())
        return Snapshot(*await asyncio.to_thread(in_bulk()(unpack), found[key])) if found else None

    async def put(self, mark: Mark, snapshot: Snapshot) -> None:
        """Stores nothing if it is too large or the journal cannot be written. The run can be shown without it."""
        key, data, now = self._key(mark), await asyncio.to_thread(pack, list(snapshot)), clock.now()
        if len(data) > MAX_BYTES:
            return
        with suppress(PlanrayError):
            await self._cache.put([CacheEntry(key, mark.run, now + LIFETIME, data)], now)
            # A long run takes a while to read. If it was pruned meanwhile, none of its values may stay behind.
            if not await self._index.has(mark.run):
                await self._cache.put([CacheEntry(key, mark.run, now, b"")], now)

    def _key(self, mark: Mark) -> str:
        return f"{self._kind} {_release()} {mark.created!r} {mark.run}"


@cache
def _release() -> str:
    """What is shown may change with any release."""
    from importlib.metadata import version  # It is slow to import, and most commands need no snapshot.

    return version("planray")
