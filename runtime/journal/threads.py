"""The threads' rows: which runs are a thread's messages, and which of them wait for news of an earlier one."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from planray.contracts.results import ENDED, RunStatus
from planray.contracts.threads import ThreadSummary
from planray.contracts.tools import Principal
from planray.runtime.journal.database import Connection, insert
from planray.runtime.journal.interface import NewMessage
from planray.runtime.journal.tables import EACH, Tables


class MessageRow(NamedTuple):
    number: int
    """From 1."""
    run: str
    status: RunStatus
    """As stored."""
    events: int


_MESSAGES = "SELECT messages.number, run, status, events FROM messages JOIN runs ON runs.id = run WHERE thread = :id"


class Threads(Tables):
    async def of(self, principal: Principal, limit: int) -> list[ThreadSummary]:
        """The one that last had a message first."""
        rows = await self._database.rows(
            "SELECT name, length, latest, created, updated FROM threads WHERE tenant = ? AND principal = ? "
            "ORDER BY updated DESC LIMIT ?",
            [principal.tenant, principal.name, limit],
        )
        return [ThreadSummary(**dict(zip(ThreadSummary.model_fields, row, strict=True))) for row in rows]

    async def messages(self, thread: str, last: int) -> list[MessageRow]:
        rows = await self._database.rows(
            f"{_MESSAGES} ORDER BY messages.number DESC LIMIT :last", {"id": thread, "last": last}
        )
        return [MessageRow(*row) for row in reversed(rows)]

    async def tail(self, thread: str) -> list[MessageRow]:
        """The messages from one that has its past on. All before it have ended."""
        tail = "AND messages.number >= (SELECT joined FROM threads WHERE id = :id) ORDER BY messages.number"
        return [MessageRow(*row) for row in await self._database.rows(f"{_MESSAGES} {tail}", {"id": thread})]

    async def place(self, run: str) -> tuple[str, int] | None:
        """The thread and the number of the message that this run is, if it is one."""
        rows = await self._database.rows("SELECT thread, number FROM messages WHERE run = ?", [run])
        return (rows[0][0], rows[0][1]) if rows else None

    async def of_others(self, runs: Collection[str], principal: str | None) -> set[str]:
        """Those of the runs that are the messages of a principal with another name. With no name, none."""
        if principal is None:
            return set()
        read = f"SELECT run FROM messages JOIN threads ON threads.id = thread WHERE run IN {EACH} AND principal != ?"
        return {run for (run,) in await self._database.rows(read, [json.dumps(list(runs)), principal])}

    async def awaited_by(self, run: str) -> dict[str, int]:
        """The earlier runs of which it needs news, each with how many of its events have been looked at."""
        return dict(await self._database.rows("SELECT earlier, seen FROM awaited WHERE run = ?", [run]))

    async def awaiting(self, owner: str, served: bool) -> dict[str, bool]:
        """The runs of `owner`, and perhaps the served ones, that need news, each with whether there is any."""
        rows = await self._database.rows(
            f"SELECT run, earlier.status IN {EACH} AND earlier.events != seen, later.status IN {EACH} FROM awaited "
            "CROSS JOIN runs AS later ON later.id = run CROSS JOIN runs AS earlier ON earlier.id = awaited.earlier "
            f"WHERE (later.owner = ? OR later.status IN {EACH} {'OR later.served' if served else ''})",
            [json.dumps(list(ENDED)), json.dumps(list(ENDED)), owner, json.dumps(list(ENDED))],
        )
        due = {run for run, news, ended in rows if news or ended}
        return {run: run in due for run, _, _ in rows}

    async def await_news(self, run: str, earlier: Mapping[str, int], joined: tuple[str, int] | None = None) -> None:
        """Replace what the run awaits. `joined` is its place, if it has its past."""

        def store(db: Connection) -> None:
            db.execute("DELETE FROM awaited WHERE run = ?", [run])
            _await(db, run, earlier)
            if joined:
                thread, number = joined
                db.execute("UPDATE threads SET joined = ? WHERE id = ? AND joined < ?", [number, thread, number])

        await self._database.transact(store)


def add_message(db: Connection, run: str, new: NewMessage, now: float) -> bool:
    """Make the run its thread's latest. False, with nothing changed, if another has become that since it was read."""
    if new.after is None:
        swapped = db.execute(
            "INSERT INTO threads VALUES (?, ?, ?, ?, ?, 1, 1, ?, ?) ON CONFLICT DO NOTHING RETURNING length",
            [new.thread, new.principal.tenant, new.principal.name, new.name, run, now, now],
        ).fetchall()
    else:
        swapped = db.execute(
            f"UPDATE threads SET latest = ?, length = length + 1, joined = {'length + 1' if new.joined else 'joined'}, "
            "updated = ? WHERE id = ? AND latest = ? RETURNING length",
            [run, now, new.thread, new.after],
        ).fetchall()
    if swapped:
        db.execute("INSERT INTO messages VALUES (?, ?, ?)", [new.thread, swapped[0][0], run])
        _await(db, run, dict.fromkeys(new.awaits, 0))
    return bool(swapped)


def _await(db: Connection, run: str, earlier: Mapping[str, int]) -> None:
    insert(db, "INSERT INTO awaited", [(run, each, seen) for each, seen in earlier.items()], "ON CONFLICT DO NOTHING")
