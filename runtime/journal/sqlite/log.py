"""Reads one run's events."""

from planray.contracts.events import Event, RunCreated
from planray.contracts.records import decode, in_bulk
from planray.runtime.journal.sqlite.tables import Tables


class Log(Tables):
    """Events are stored in batches, one for each run in each commit, and are numbered from 0 in each run."""

    async def events(self, run: str, after: int = 0) -> list[Event]:
        """The run's events, less the first `after`."""
        rows = await self._database.rows(
            "SELECT first, events FROM batches WHERE run = :run AND first + count > :after AND first >= "
            "(SELECT max(first) FROM batches WHERE run = :run AND first <= :after) ORDER BY first",
            {"run": run, "after": after},
        )
        with in_bulk():
            return [event for first, events in rows for event in decode(events)[max(after - first, 0) :]]

    async def created(self, run: str) -> RunCreated:
        rows = await self._database.rows("SELECT events FROM batches WHERE run = ? AND first = 0", [run])
        if not rows:
            raise self.unknown(run)
        created: RunCreated = decode(rows[0][0])[0]
        return created
