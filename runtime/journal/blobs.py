"""Large values, each stored once under its hash."""

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.checks import checked_value
from planray.runtime.journal.tables import Tables


class Blobs(Tables):
    """They are written by the commit whose events name them, and deleted with the last run that does."""

    def read(self, digest: str) -> bytes:
        """The bytes behind a `Ref`. It blocks, because the pure core cannot await; readers never wait for a lock."""
        rows = self._database.read_now("SELECT data FROM blobs WHERE digest = ?", [digest])
        if not rows:
            raise PlanrayError("value_missing", f"the journal has no value {digest}")
        return checked_value(digest, rows[0][0])

    async def of(self, run: str) -> list[str]:
        """The digests of the values that the run names."""
        return [digest for (digest,) in await self._database.rows("SELECT digest FROM links WHERE run = ?", [run])]
