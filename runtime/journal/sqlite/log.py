"""Reads one run's events."""

import asyncio
import json
from collections.abc import Collection, Mapping

from planray.contracts.events import Event, RunCreated
from planray.contracts.records import decode, decode_only, in_bulk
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

    async def select(
        self, spans: Mapping[str, tuple[int, int]], kinds: Collection[type[Event]]
    ) -> dict[str, list[Event]]:
        """The events of these kinds in many runs. A span is two counts of a run's events, as commits left them."""
        types = [kind.type for kind in kinds]
        # A batch holds the name of each of its events as plain bytes, so most batches need not leave the database.
        named = " OR ".join(["instr(batches.events, ?)"] * len(types))
        rows = await self._database.rows(
            "SELECT run, batches.events FROM json_each(?) AS span CROSS JOIN batches ON run = span.key "
            "AND first >= json_extract(span.value, '$[0]') AND first < json_extract(span.value, '$[1]') "
            f"WHERE {named} ORDER BY position",
            [json.dumps(spans), *(name.encode() for name in types)],
        )

        @in_bulk()
        def decoded() -> dict[str, list[Event]]:
            found: dict[str, list[Event]] = {run: [] for run in spans}
            for run, events in rows:
                found[run] += decode_only(events, types)
            return found

        return await asyncio.to_thread(decoded)

    async def created(self, run: str) -> RunCreated:
        rows = await self._database.rows("SELECT events FROM batches WHERE run = ? AND first = 0", [run])
        if not rows:
            raise self.unknown(run)
        created: RunCreated = decode(rows[0][0])[0]
        return created
