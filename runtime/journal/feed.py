"""The events of all runs in the order of their commits, for metrics, traces and logs."""

import json
from collections.abc import Mapping

from planray.runtime.journal.interface import Batch
from planray.runtime.journal.tables import Tables

_BATCHES = "SELECT position, run, first, count, writer, events FROM batches"


class Feed(Tables):
    """A reader keeps a position, and asks for what has been committed since."""

    async def position(self) -> int:
        """Where to `tail` from, to see only what is committed from now on."""
        return int((await self._database.rows(self._database.POSITION))[0][0])

    async def tail(self, writer: str, after: int, until: int, limit: int = 1000) -> list[Batch]:
        """The batches that `writer` committed past the position `after` and up to `until`, in that order."""
        rows = await self._database.rows(
            f"{_BATCHES} WHERE position > ? AND position <= ? AND writer = ? ORDER BY position LIMIT ?",
            [after, until, writer, limit],
        )
        return [Batch(*row) for row in rows]

    async def history(self, run: str, first: int, before: int) -> list[Batch]:
        """The run's batches, from the one that starts at its event `first` until the position `before`."""
        read = f"{_BATCHES} WHERE run = ? AND first >= ? AND position < ? ORDER BY first"
        return [Batch(*row) for row in await self._database.rows(read, [run, first, before])]

    async def traced(self, run: str) -> int:
        """How many of the run's events have been exported as spans."""
        return int((await self._database.rows("SELECT coalesce(max(traced), 0) FROM runs WHERE id = ?", [run]))[0][0])

    async def set_traced(self, events: Mapping[str, int]) -> None:
        update = (
            "UPDATE runs SET traced = CAST(value AS bigint) FROM json_each(?) "
            "WHERE runs.id = key AND traced < CAST(value AS bigint)"
        )
        await self._database.rows(update, [json.dumps(events)])
