"""Decisions on their way to a run's owner, from any process."""

import json
from typing import Any

from planray.contracts.decisions import Decision
from planray.contracts.errors import PlanrayError
from planray.contracts.records import encode
from planray.contracts.results import Failure
from planray.contracts.values import pack, unpack
from planray.runtime.journal.checks import checked_records, checksum
from planray.runtime.journal.interface import InboxEntry, Pauses
from planray.runtime.journal.limits import OTHERS_PAUSES
from planray.runtime.journal.tables import Tables

ANSWER = "UPDATE inbox SET answered = TRUE, failure = ? WHERE id = ? AND NOT answered"
_UNANSWERED = (
    "SELECT inbox.id, run, decision, checksum FROM inbox INDEXED BY unanswered "
    "CROSS JOIN runs ON runs.id = run WHERE NOT answered AND owner = ?"
)
_PAUSES = f"SELECT 0, calls, NULL, CAST(1000 * (max(until) - clock()) + 1 AS bigint) {OTHERS_PAUSES}"


class Inbox(Tables):
    """An entry is answered in the same commit as the events that it causes, so it is applied exactly once."""

    async def post(self, run: str, decision: Decision) -> int:
        post = "INSERT INTO inbox (run, decision, checksum) SELECT id, ?, ? FROM runs WHERE id = ? RETURNING id"
        packed = encode([decision])
        rows = await self._database.rows(post, [packed, checksum(packed), run])
        if not rows:
            raise self.unknown(run)
        return int(rows[0][0])

    async def unanswered(self, owner: str) -> list[InboxEntry]:
        """The unanswered decisions about `owner`'s runs, oldest first. A damaged one is refused here, and left out.

        The cost does not depend on how many runs the owner has.
        """
        return await self._entries(await self._database.rows(f"{_UNANSWERED} ORDER BY 1", [owner]))

    async def with_pauses(self, owner: str) -> tuple[list[InboxEntry], Pauses]:
        """`unanswered`, and other servers' pauses. One statement reads both, so a tool with no limit costs none."""
        rows = await self._database.rows(f"{_UNANSWERED} UNION ALL {_PAUSES} ORDER BY 1", [owner, owner])
        pauses = {tuple(json.loads(calls)): milliseconds / 1000 for id, calls, _, milliseconds in rows if not id}
        return await self._entries([row for row in rows if row[0]]), pauses

    async def _entries(self, rows: list[Any]) -> list[InboxEntry]:
        entries = []
        for id, run, packed, expected in rows:
            try:
                entries.append(InboxEntry(id, run, checked_records("this decision", packed, expected)[0]))
            except PlanrayError as error:
                await self._database.rows(ANSWER, [pack(Failure(code=error.code, message=error.message)), id])
        return entries

    async def answer(self, entry: int) -> tuple[bool, Failure | None]:
        """Whether a decision has been answered, and its refusal if it was refused."""
        rows = await self._database.rows("SELECT answered, failure FROM inbox WHERE id = ?", [entry])
        answered, failure = rows[0] if rows else (True, None)
        return bool(answered), failure and Failure.model_validate(unpack(failure))
