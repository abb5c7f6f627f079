"""The bound on unfinished runs. Each tenant has its own, so one that fills it holds up nobody else."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from planray.runtime.journal.journal import Journal
from planray.runtime.journal.queue_bound import QueueBound, QueueFull


class RunQuota:
    """Counts each tenant's unfinished runs, and refuses a new one when the tenant has `most`.

    This refuses early, on what one server knows. The journal has the last word, for all servers, as it stores the run.
    """

    def __init__(self, journal: Journal, most: int) -> None:
        self._journal = journal
        self._most = most
        journal.queue_bound = QueueBound(most)
        self._counts: dict[str, int] = {}
        """With `_added`, at least as many as each tenant has. To save a query for each submission, they are counted
        again only when the quota looks full."""
        self._added: Counter[str] = Counter()
        self._reserved: Counter[str] = Counter()

    def add(self, tenant: str) -> None:
        self._added[tenant] += 1

    @asynccontextmanager
    async def reserve(self, tenant: str, *, recount: bool = False) -> AsyncIterator[None]:
        """Holds room for one run while it is checked and stored, or raises `queue_full`.

        The journal does not check a run that is served only after it is stored, so that needs a `recount`.
        """
        if recount or tenant not in self._counts or self._is_full(tenant):
            added = self._added[tenant]
            self._counts[tenant] = await self._journal.index.served_count(tenant) - added
        if self._is_full(tenant):
            raise QueueFull(tenant, self._most)
        self._reserved[tenant] += 1
        try:
            yield
        except QueueFull:
            self._counts.pop(tenant, None)
            raise
        finally:
            self._reserved[tenant] -= 1

    def _is_full(self, tenant: str) -> bool:
        return self._counts[tenant] + self._added[tenant] + self._reserved[tenant] >= self._most
