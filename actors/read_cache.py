"""The Orchestrator's I/O for the cache of reads. `runtime/engine/calls/caching.py` decides when a hit is used.

A cache may lose anything, so a journal that fails here only causes a miss.
"""

from collections.abc import Sequence
from contextlib import suppress

from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import Claim, Finished, Message
from planray.contracts.values import pack
from planray.runtime import clock
from planray.runtime.journal.interface import CacheEntry
from planray.runtime.journal.journal import Journal


async def use_cache(journal: Journal, batch: Sequence[tuple[str, Message]]) -> None:
    """Keep the results in `batch` that are to be cached, and give each claim in it the result that is kept for it."""
    messages = [each for _, each in batch if isinstance(each, Claim | Finished) and each.cache]
    if not messages:
        return
    now = clock.now()
    results = [
        CacheEntry(each.cache.key, each.cache.run, now + each.cache.lifetime, pack([each.output, each.blobs]))
        for each in messages
        if isinstance(each, Finished) and each.cache
    ]
    claims = [(each.cache.key, each) for each in messages if isinstance(each, Claim) and each.cache]
    with suppress(PlanrayError):
        if results:
            await journal.cache.put(results, now)
        found = await journal.cache.get([key for key, _ in claims], now) if claims else {}
        for key, claim in claims:
            claim.cached = found.get(key)
