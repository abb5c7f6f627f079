"""The bound on unfinished runs. Each tenant has its own, so one that fills it holds up nobody else."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.sqlite.journal import Journal


class RunQuota:
    """Counts each tenant's unfinished runs, and refuses a new one when the tenant has `most`."""

    def __init__(self, journal: Journal, most: int) -> None:
        self._journal = journal
        self._most = most
        self._runs: defaultdict[str, set[str]] = defaultdict(set)
        """Each tenant's unfinished runs, and some that have ended. To save a query for each submission, the ended
        ones are removed only when the quota looks full."""
        self._reserved: Counter[str] = Counter()

    def add(self, tenant: str, run: str) -> None:
        self._runs[tenant].add(run)

    @asynccontextmanager
    async def reserve(self, tenant: str) -> AsyncIterator[None]:
        """Holds room for one run while it is checked and stored, or raises `queue_full`."""
        runs = self._runs[tenant]
        if self._is_full(tenant):
            runs.difference_update(await self._journal.index.ended(runs))
        if self._is_full(tenant):
            raise PlanrayError(
                "queue_full", f"the tenant {tenant} has {self._most:,} unfinished runs; try again when one has ended"
            )
        self._reserved[tenant] += 1
        try:
            yield
        finally:
            self._reserved[tenant] -= 1

    def _is_full(self, tenant: str) -> bool:
        return len(self._runs[tenant]) + self._reserved[tenant] >= self._most
