"""Large values, each stored once under its hash."""

from collections.abc import Awaitable
from typing import TypeVar

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.checks import checked_value
from planray.runtime.journal.database import Retry
from planray.runtime.journal.tables import Tables

T = TypeVar("T")


class Blobs(Tables):
    """They are written by the commit whose events name them, and deleted with the last run that does."""

    async def unblocked(self, work: Awaitable[T], retry: Retry | None = None) -> T:
        """Await `work`, in which `read` then waits for a database as an `await` does, and tries again by `retry`."""
        return await self._database.unblocked(work, retry)

    def read(self, digest: str) -> bytes:
        """The bytes behind a `Ref`. It is a plain call, because the pure core cannot await."""
        rows = self._database.read_now("SELECT data FROM blobs WHERE digest = ?", [digest])
        if not rows:
            raise PlanrayError("value_missing", f"the journal has no value {digest}")
        return checked_value(digest, rows[0][0])

    async def of(self, run: str) -> list[str]:
        """The digests of the values that the run names."""
        return [digest for (digest,) in await self._database.rows("SELECT digest FROM links WHERE run = ?", [run])]
