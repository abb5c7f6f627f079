"""What the parts of the journal share: the database, who is alive, and the way to a run's row."""

from typing import Any

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.database import Database, Owners, storable

EACH = "(SELECT value FROM json_each(?))"
"""After `IN`: the members of a list that is passed as JSON, so that one statement takes any number."""


class Tables:
    def __init__(self, database: Database, owners: Owners) -> None:
        self._database = database
        self.owners = owners
        self.home = database.home

    async def _row(self, columns: str, run: str) -> Any:
        """Raises `unknown_run` if there is no such run."""
        rows = await self._database.rows(f"SELECT {columns} FROM runs WHERE id = ?", [storable(run)])
        if not rows:
            raise self.unknown(run)
        return rows[0]

    def unknown(self, run: str) -> PlanrayError:
        return PlanrayError("unknown_run", f"there is no run {run!r} in {self._database.name}")
