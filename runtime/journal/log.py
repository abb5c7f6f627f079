"""Reads one run's events."""

import asyncio
import json
from collections.abc import Collection, Mapping
from functools import partial

from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event, RunCreated
from planray.contracts.records import decode_only, in_bulk
from planray.runtime.journal.checks import StoredBatch, StoredEvents, checked_records
from planray.runtime.journal.tables import Tables


class Log(Tables):
    """Events are stored in batches, one for each run in each commit, and are numbered from 0 in each run."""

    async def events(self, run: str, after: int = 0) -> list[Event]:
        """The run's events, less the first `after`. Raises `journal_damaged` if they are not as they were stored."""
        stored = await self.stored(run, after)
        with in_bulk():
            return list(stored)

    async def stored(self, run: str, after: int = 0) -> StoredEvents:
        """The same, not yet decoded."""
        rows = await self._database.rows(
            "SELECT runs.events, first, batches.events, checksum FROM runs LEFT JOIN batches ON run = id "
            "AND first + count > :after "
            "AND first >= (SELECT max(first) FROM batches WHERE run = :run AND first <= :after) "
            "WHERE id = :run ORDER BY first",
            {"run": run, "after": after},
        )
        batches = [StoredBatch(*row[1:]) for row in rows if row[1] is not None]
        return StoredEvents(run, batches, rows[0][0] if rows else 0, after)

    async def select(
        self, spans: Mapping[str, tuple[int, int]], kinds: Collection[type[Event]]
    ) -> dict[str, list[Event]]:
        """The events of these kinds in many runs. A span is two counts of a run's events, as commits left them.

        A run in which one of them is damaged is left out.
        """
        types = [kind.type for kind in kinds]
        # A batch holds the name of each of its events as plain bytes, so most batches need not leave the database.
        named = " OR ".join(["instr(batches.events, ?) > 0"] * len(types))
        rows = await self._database.rows(
            "SELECT run, first, events, checksum FROM json_each(?) AS span CROSS JOIN batches ON run = span.key "
            "AND first >= CAST(json_extract(span.value, '$[0]') AS bigint) "
            "AND first < CAST(json_extract(span.value, '$[1]') AS bigint) "
            f"WHERE {named} ORDER BY position",
            [json.dumps(spans), *(name.encode() for name in types)],
        )

        @in_bulk()
        def decoded() -> dict[str, list[Event]]:
            found: dict[str, list[Event]] = {run: [] for run in spans}
            damaged = set()
            for run, first, events, expected in rows:
                try:
                    found[run] += checked_records("a batch", events, expected, first, partial(decode_only, types=types))
                except PlanrayError:
                    damaged.add(run)
            return {run: events for run, events in found.items() if run not in damaged}

        return await asyncio.to_thread(decoded)

    async def created(self, run: str) -> RunCreated:
        read = "SELECT first, events, checksum FROM batches WHERE run = ? AND first = 0"
        rows = await self._database.rows(read, [run])
        if not rows:
            raise self.unknown(run)
        created = StoredBatch(*rows[0]).events(run)[0]
        assert isinstance(created, RunCreated)
        return created
