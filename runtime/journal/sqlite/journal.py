"""The journal: the one door for writing events, and the parts that do all else.

Events are appended and never edited. A commit is on disk before it returns, and is stored whole or not at all.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from planray.contracts.events import RunCreated
from planray.contracts.records import encode
from planray.contracts.results import ENDED, Pruned
from planray.contracts.values import pack
from planray.runtime import clock
from planray.runtime.journal.interface import Append, Commit, Fenced, NewRun
from planray.runtime.journal.sqlite import locks
from planray.runtime.journal.sqlite.blobs import Blobs
from planray.runtime.journal.sqlite.connection import ROWS_IN_A_STATEMENT, Database, insert, storable, transaction
from planray.runtime.journal.sqlite.feed import Feed
from planray.runtime.journal.sqlite.inbox import Inbox
from planray.runtime.journal.sqlite.index import Index
from planray.runtime.journal.sqlite.leases import Leases
from planray.runtime.journal.sqlite.log import Log
from planray.runtime.journal.sqlite.tables import EACH, Tables


class Journal(Tables):
    """One process's connection to a home's `journal.db`. Any method may raise `journal_failed`."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.log, self.blobs, self.index = Log(database), Blobs(database), Index(database)
        self.leases, self.inbox, self.feed = Leases(database), Inbox(database), Feed(database)

    @classmethod
    async def open(cls, home: Path) -> Self:
        return cls(await Database.open(home, "journal"))

    async def close(self) -> None:
        await self._database.close()

    async def create(self, runs: Sequence[NewRun]) -> set[str]:
        """Store new runs, each with a distinct id, in one commit. Returns the ids that were taken already."""
        now = clock.now()
        prepared = [(new, _run_row(new, now), _append_row(_first_append(new), now)) for new in runs]

        def store(db: sqlite3.Connection) -> set[str]:
            ids = json.dumps([new.run for new in runs])
            taken = {run for (run,) in db.execute(f"SELECT id FROM runs WHERE id IN {EACH}", [ids])}
            fresh = [entry for entry in prepared if entry[0].run not in taken]
            columns = "id, tenant, principal, objective, submission, created, updated, status, owner, served"
            insert(db, f"INSERT INTO runs ({columns})", [row for _, row, _ in fresh])
            insert(db, "INSERT INTO appends", [row for _, _, row in fresh])
            for new, _, _ in fresh:
                _keep(db, new.run, new.blobs or {})
                if new.parent:
                    shared = "INSERT OR IGNORE INTO links SELECT ?, digest FROM links WHERE run = ?"
                    db.execute(shared, [new.run, new.parent])
            return taken

        return await self._database.transact(store)

    async def commit(self, commit: Commit) -> None:
        """Raises `Fenced` if any append's run has changed hands, or `journal_failed`. Then nothing is stored."""
        now = clock.now()
        rows = [_append_row(append, now) for append in commit.appends]
        large = [append for append in commit.appends if append.blobs]

        def store(db: sqlite3.Connection) -> None:
            insert(db, "INSERT INTO appends", rows)
            for append in large:
                _keep(db, append.run, append.blobs)
            for entry, _, refusal in commit.answers:
                answer = "UPDATE inbox SET answered = 1, failure = ? WHERE id = ? AND NOT answered"
                db.execute(answer, [refusal and pack(refusal), entry])
            if commit.releases:
                release = "UPDATE runs SET owner = NULL, epoch = epoch + 1 FROM json_each(?) "
                db.execute(f"{release} WHERE runs.id = key AND epoch = value", [json.dumps(dict(commit.releases))])

        def attempt(db: sqlite3.Connection) -> None:
            try:
                # Most commits are one statement, which is atomic by itself and quicker without BEGIN and COMMIT.
                if commit.answers or commit.releases or large or len(rows) > ROWS_IN_A_STATEMENT:
                    transaction(db, store)
                else:
                    store(db)
            except sqlite3.IntegrityError:
                if stale := _stale(db, commit.appends):
                    raise Fenced(stale) from None
                raise

        if not commit.empty:
            await self._database.call(attempt)

    async def prune(self, before: float, tenant: str | None = None) -> Pruned:
        """Delete the runs that ended before `before`, except those that are in doubt or have a live owner."""
        size = self._size()

        def delete(db: sqlite3.Connection) -> list[str]:
            # Under the write lock no run can change hands, so an owner that is not alive now owns nothing.
            alive = json.dumps(list(locks.all_alive(self.home)))
            gone = db.execute(
                f"DELETE FROM runs WHERE status IN {EACH} AND NOT in_doubt AND updated <= ? "
                f"AND coalesce(owner, '') NOT IN {EACH} AND tenant = coalesce(?, tenant) "
                "AND id NOT IN (SELECT run FROM inbox WHERE NOT answered) RETURNING id",
                [json.dumps(list(ENDED)), before, alive, tenant],
            )
            runs = sorted(run for (run,) in gone)
            for table in ("batches", "inbox", "links"):
                db.execute(f"DELETE FROM {table} WHERE run IN {EACH}", [json.dumps(runs)])
            db.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM links)")
            return runs

        runs = await self._database.transact(delete)
        await self._database.shrink()
        return Pruned(runs=runs, bytes=max(size - self._size(), 0))

    def _size(self) -> int:
        return sum(path.stat().st_size for path in self.home.glob(f"{self._database.path.name}*"))


def _run_row(new: NewRun, now: float) -> tuple[Any, ...]:
    created = new.events[0]
    assert isinstance(created, RunCreated)
    objective = new.objective and storable(new.objective[:200])
    submission = "" if new.parent else created.submission
    principal = created.principal
    return new.run, principal.tenant, principal.name, objective, submission, now, now, new.status, new.owner, new.served


def _first_append(new: NewRun) -> Append:
    return Append(new.run, 0, 0, len(new.events), encode(new.events), new.status, new.in_doubt, {})


def _append_row(append: Append, now: float) -> tuple[Any, ...]:
    return append.run, append.epoch, append.first, append.length, append.events, append.status, append.in_doubt, now


def _keep(db: sqlite3.Connection, run: str, blobs: Mapping[str, bytes]) -> None:
    for digest, data in blobs.items():
        db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [digest, data])
        db.execute("INSERT OR IGNORE INTO links VALUES (?, ?)", [run, digest])


def _stale(db: sqlite3.Connection, appends: Sequence[Append]) -> list[str]:
    expected = {append.run: (append.epoch, append.first) for append in reversed(appends)}
    rows = db.execute(f"SELECT id, epoch, events FROM runs WHERE id IN {EACH}", [json.dumps(list(expected))])
    found = {run: (epoch, events) for run, epoch, events in rows}
    return sorted(run for run in expected if found.get(run) != expected[run])
