"""Decisions on their way to a run's owner, from any process."""

from planray.contracts.decisions import Decision
from planray.contracts.records import decode, encode
from planray.contracts.results import Failure
from planray.contracts.values import unpack
from planray.runtime.journal.interface import InboxEntry
from planray.runtime.journal.sqlite.tables import Tables


class Inbox(Tables):
    """An entry is answered in the same commit as the events that it causes, so it is applied exactly once."""

    async def post(self, run: str, decision: Decision) -> int:
        post = "INSERT INTO inbox (run, decision) SELECT id, ? FROM runs WHERE id = ? RETURNING id"
        rows = await self._database.rows(post, [encode([decision]), run])
        if not rows:
            raise self.unknown(run)
        return int(rows[0][0])

    async def unanswered(self, owner: str) -> list[InboxEntry]:
        """The unanswered decisions about `owner`'s runs, oldest first. The cost does not depend on how many it has."""
        rows = await self._database.rows(
            "SELECT inbox.id, run, decision FROM inbox INDEXED BY unanswered CROSS JOIN runs ON runs.id = run "
            "WHERE NOT answered AND owner = ? ORDER BY inbox.id",
            [owner],
        )
        return [InboxEntry(row, run, decode(decision)[0]) for row, run, decision in rows]

    async def answer(self, entry: int) -> tuple[bool, Failure | None]:
        """Whether a decision has been answered, and its refusal if it was refused."""
        rows = await self._database.rows("SELECT answered, failure FROM inbox WHERE id = ?", [entry])
        answered, failure = rows[0] if rows else (True, None)
        return bool(answered), failure and Failure.model_validate(unpack(failure))
