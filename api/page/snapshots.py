"""The stored page of each long run, so that it opens at once though reading its events takes seconds.

A snapshot is only ever shown: nothing is decided from it. It is kept in the journal's cache, and goes with its run.
"""

from importlib.metadata import version
from typing import Any

from planray.contracts.values import pack, unpack
from planray.runtime import clock
from planray.runtime.journal.interface import CacheEntry, Mark
from planray.runtime.journal.journal import Journal

_RELEASE = version("planray")

LONG_RUN = 30_000
"""Events."""
LIFETIME = 30 * 86400


class Snapshots:
    def __init__(self, journal: Journal) -> None:
        self._cache, self._index = journal.cache, journal.index

    async def get(self, mark: Mark) -> dict[str, Any] | None:
        """The run's page as it was at some moment. Its `events` says when."""
        found = await self._cache.get([_key(mark)], clock.now())
        return unpack(found[_key(mark)]) if found else None

    async def put(self, mark: Mark, page: dict[str, Any]) -> None:
        now = clock.now()
        await self._cache.put([CacheEntry(_key(mark), mark.run, now + LIFETIME, pack(page))], now)
        # A long run takes a while to read. If it was pruned meanwhile, none of its values may stay behind.
        if not await self._index.has(mark.run):
            await self._cache.put([CacheEntry(_key(mark), mark.run, now, b"")], now)


def _key(mark: Mark) -> str:
    # The shape of a page may change with any release.
    return f"page {_RELEASE} {mark.created!r} {mark.run}"
