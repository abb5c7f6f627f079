"""Who is alive, when owners are on several machines: each renews a row, on the database's clock.

A lease only decides when to take a run over. What keeps that safe is the run's epoch, which refuses a stale owner's
commits, and the rule that an executor is not taken for stopped on silence (`engine/calls/doubt.py`).
"""

import asyncio
import contextlib
import json
import logging
import math
import os
import socket
from collections.abc import Callable, Collection

from planray.contracts.errors import PlanrayError
from planray.runtime import clock
from planray.runtime.journal.database import Database

RENEWALS = 5
"""How often a lease is renewed within its length."""

_RENEW = """
INSERT INTO owners VALUES (:name, clock() + :length, :length, clock())
ON CONFLICT (name) DO UPDATE SET expires = excluded.expires,
    steady_since = CASE WHEN owners.expires - clock() > owners.length / 2 THEN owners.steady_since ELSE clock() END
"""
_ALIVE = """
SELECT name FROM owners WHERE (expires > clock() OR :trouble_since < length OR uptime() < length)
AND (:names = 'null' OR name IN (SELECT value FROM json_each(:names)))
"""

log = logging.getLogger("planray.journal")


class LeasedOwners:
    """`connect` gives a connection for one owner's renewals, which must not wait behind other work."""

    def __init__(self, database: Database, connect: Callable[[], Database], length: float) -> None:
        self._database = database
        self._connect = connect
        self.length = length
        """Of the leases of those who join from now on."""
        self.here: set[str] = set()
        """The owners that have joined through this connection. To itself a process is always alive."""
        self.trouble_at = -math.inf
        """When an owner in this process last failed to renew in time."""

    async def join(self) -> "Lease":
        lease = Lease(self._connect(), self)
        await lease.begin()
        self.here.add(lease.name)
        return lease

    async def alive(self, owners: Collection[str] | None = None) -> set[str]:
        # If the database has just come back, or we have just found it again, the others had no chance to renew.
        since = min(clock.monotonic() - self.trouble_at, 1e9)
        names = json.dumps(None if owners is None else list(owners))
        here = set(self.here) if owners is None else self.here.intersection(owners)
        if owners is not None and here.issuperset(owners):
            return here
        return here.union(*await self._database.rows(_ALIVE, {"trouble_since": since, "names": names}))


class Lease:
    def __init__(self, database: Database, owners: LeasedOwners) -> None:
        self.name = f"{os.getpid()}-{clock.token(8)}@{socket.gethostname()}"
        self.length = owners.length
        self.renewed_at = clock.monotonic()
        """When the last renewal that worked was sent. Nobody takes this owner for dead until `length` after that."""
        self.is_working: Callable[[], bool] = lambda: True
        """While this is false the lease is left to run out, so that others take the runs."""
        self.on_lapse: Callable[[], None] = lambda: None
        """Called, again and again, while others may take this owner for dead, and once when that is over."""
        self._database = database
        self._owners = owners

    async def begin(self) -> None:
        try:
            await self._database.rows("DELETE FROM owners WHERE expires < clock() - 86400")
            await self._renew()
        except BaseException:
            await self._database.close()
            raise
        self._renewing = asyncio.create_task(self._keep_renewing())

    async def close(self) -> None:
        self._renewing.cancel()
        self._owners.here.discard(self.name)
        try:
            with contextlib.suppress(PlanrayError):  # Then it runs out by itself.
                await self._database.rows("DELETE FROM owners WHERE name = ?", [self.name])
        finally:
            await self._database.close()

    async def _renew(self) -> None:
        sent = clock.monotonic()
        await self._database.rows(_RENEW, {"name": self.name, "length": self.length})
        self._check_lapse()
        self.renewed_at = sent

    async def _keep_renewing(self) -> None:
        interval = self.length / RENEWALS
        while True:
            await asyncio.sleep(interval)
            self._check_lapse()
            if not self.is_working():
                continue
            # Until this renewal is known to have been quick, our own view of the others' leases is not to be trusted.
            late = asyncio.get_running_loop().call_later(interval, self._note_trouble)
            began = clock.monotonic()
            try:
                # Python 3.11's `wait_for` can swallow a cancellation, and this would then go on after `close`.
                async with asyncio.timeout(self.length / 2):
                    await self._renew()
            except (PlanrayError, TimeoutError) as error:
                log.warning("The lease could not be renewed: %s", str(error) or "the database does not answer")
                self._note_trouble()
            finally:
                late.cancel()
            if clock.monotonic() - began > interval:
                self._note_trouble()

    def _check_lapse(self) -> None:
        if clock.monotonic() - self.renewed_at > self.length:
            self._note_trouble()
            self.on_lapse()

    def _note_trouble(self) -> None:
        self._owners.trouble_at = clock.monotonic()
