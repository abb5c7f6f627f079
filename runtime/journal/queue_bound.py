"""Holds each tenant's unfinished served runs to a bound, over all servers, in the transaction that stores new ones.

Counting a long queue is slow, and must be done under a lock. So far from the bound it is not done: every run has a
rising number, and a tenant cannot have gained more runs since its last count than that number has risen.
"""

from collections import defaultdict
from collections.abc import Sequence

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.database import Connection
from planray.runtime.journal.index import SERVED_COUNT

MARGIN = 10_000
"""Within this many runs of the bound, every transaction takes the lock and counts.

A transaction that skipped the count holds no lock, and until it commits no other count sees its runs. So the bound can
be passed only if such a transaction stays open while this many more runs are stored."""


class QueueFull(PlanrayError):
    """There is no room for `runs`. Nothing was stored."""

    def __init__(self, tenant: str, most: int, runs: Sequence[str] = ()) -> None:
        message = f"the tenant {tenant} has {most:,} unfinished runs; try again when one has ended"
        super().__init__("queue_full", message)
        self.runs = runs


class QueueBound:
    def __init__(self, most: int) -> None:
        self.most = most
        self._counted: dict[str, tuple[int, int]] = {}
        """By tenant, its last count and the latest run's number at that time."""

    def check(self, db: Connection, inserted: Sequence[tuple[int, str, str]]) -> None:
        """`inserted` has the number, tenant and id of each served run that this transaction has added."""
        of_tenant = defaultdict(list)
        for _, tenant, run in sorted(inserted):
            of_tenant[tenant].append(run)
        for tenant, runs in sorted(of_tenant.items()):
            latest = max(inserted)[0]
            count, then = self._counted.get(tenant, (self.most, 0))
            # SQLite gives the numbers of pruned runs again.
            if latest > then and count + latest - then + MARGIN <= self.most:
                continue
            db.execute(
                "INSERT INTO queues VALUES (?) ON CONFLICT (tenant) DO UPDATE SET tenant = queues.tenant", [tenant]
            )
            ((count,),) = db.execute(SERVED_COUNT, [tenant]).fetchall()
            self._counted[tenant] = count, latest
            if count > self.most:
                raise QueueFull(tenant, self.most, runs[self.most - count :])
