"""Large values, each stored once under its hash."""

import sqlite3

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.checks import checked_value
from planray.runtime.journal.sqlite.tables import Tables


class Blobs(Tables):
    """They are written by the commit whose events name them, and deleted with the last run that does."""

    def read(self, digest: str) -> bytes:
        """The bytes behind a `Ref`. It blocks, because the pure core cannot await; readers never wait for a lock."""
        try:
            with self._database.blocking() as db:
                row = db.execute("SELECT data FROM blobs WHERE digest = ?", [digest]).fetchone()
        except sqlite3.Error as error:
            raise self._database.failure(error) from error
        if row is None:
            raise PlanrayError("value_missing", f"the journal has no value {digest}")
        return checked_value(digest, row[0])

    async def of(self, run: str) -> list[str]:
        """The digests of the values that the run names."""
        return [digest for (digest,) in await self._database.rows("SELECT digest FROM links WHERE run = ?", [run])]
