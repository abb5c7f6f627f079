"""The journal: the one door for writing events, and the parts that do all else.

Events are appended and never edited. A commit is on disk before it returns, and is stored whole or not at all.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunCreated
from planray.contracts.records import encode
from planray.contracts.results import ENDED, Pruned
from planray.contracts.values import pack
from planray.runtime import clock
from planray.runtime.journal.checks import checksum
from planray.runtime.journal.interface import Append, Commit, Fenced, NewRun
from planray.runtime.journal.sqlite import locks
from planray.runtime.journal.sqlite.blobs import Blobs
from planray.runtime.journal.sqlite.cache import Cache
from planray.runtime.journal.sqlite.connection import ROWS_IN_A_STATEMENT, Database, insert, storable, transaction
from planray.runtime.journal.sqlite.feed import Feed
from planray.runtime.journal.sqlite.inbox import ANSWER, Inbox
from planray.runtime.journal.sqlite.index import Index
from planray.runtime.journal.sqlite.leases import Leases
from planray.runtime.journal.sqlite.log import Log
from planray.runtime.journal.sqlite.schedules import Schedules
from planray.runtime.journal.sqlite.tables import EACH, Tables

_RELEASE = """
UPDATE runs SET owner = NULL, epoch = epoch + 1, quarantine = json_extract(value, '$[1]')
FROM json_each(?) WHERE runs.id = key AND epoch = json_extract(value, '$[0]')
"""


class Journal(Tables):
    """One process's connection to a home's `journal.db`. Any method may raise `journal_failed`."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.log, self.blobs, self.index = Log(database), Blobs(database), Index(database)
        self.schedules = Schedules(database)
        self.leases, self.inbox, self.feed = Leases(database), Inbox(database), Feed(database)
        self.cache = Cache(database)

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

        try:
            return await self._database.transact(store)
        except PlanrayError:
            # The commit may be stored although it failed. Its runs would then have a live owner that never starts them.
            firsts = [_first_append(new) for new in runs]
            ours = await self._database.call(lambda db: {first.run for first in firsts if _is_stored(db, first)})
            if not ours:
                raise
            return {new.run for new in runs} - ours

    async def commit(self, commit: Commit) -> None:
        """Raises `Fenced` if any append's run has changed hands, and then nothing is stored.

        After `journal_failed` the commit may be stored or not. It is safe to send again: no part is stored twice.
        """
        now = clock.now()
        releases = json.dumps({run: [epoch, reason and storable(reason)] for run, epoch, reason in commit.releases})

        def store(db: sqlite3.Connection, appends: Sequence[Append]) -> None:
            insert(db, "INSERT INTO appends", [_append_row(append, now) for append in appends])
            for append in appends:
                _keep(db, append.run, append.blobs)
            for entry, _, refusal in commit.answers:
                db.execute(ANSWER, [refusal and pack(refusal), entry])
            if commit.releases:
                db.execute(_RELEASE, [releases])

        def attempt(db: sqlite3.Connection, appends: Sequence[Append] = commit.appends) -> None:
            large = len(appends) > ROWS_IN_A_STATEMENT or any(append.blobs for append in appends)
            try:
                # Most commits are one statement, which is atomic by itself and quicker without BEGIN and COMMIT.
                if commit.answers or commit.releases or large:
                    transaction(db, partial(store, appends=appends))
                else:
                    store(db, appends)
            except sqlite3.IntegrityError:
                new = [append for append in appends if not _is_stored(db, append)]
                if len(new) < len(appends):
                    return attempt(db, new)
                if stale := _stale(db, appends):
                    raise Fenced(stale) from None
                raise

        if not commit.empty:
            await self._database.call(attempt)

    async def probe(self) -> None:
        """Make the smallest possible commit. Raises `journal_failed` if even that cannot be stored."""
        await self._database.rows("UPDATE probe SET count = count + 1")

    async def signing_key(self) -> bytes:
        return bytes((await self._database.rows("SELECT key FROM signing"))[0][0])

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
            for table in ("batches", "cache", "inbox", "links"):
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
    run, epoch, first, length, events, status, in_doubt, _, wake, counts = append
    summary = counts and json.dumps(counts._asdict())
    return run, epoch, first, length, events, checksum(events, first), status, in_doubt, wake, summary, now


def _keep(db: sqlite3.Connection, run: str, blobs: Mapping[str, bytes]) -> None:
    for digest, data in blobs.items():
        db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [digest, data])
        db.execute("INSERT OR IGNORE INTO links VALUES (?, ?)", [run, digest])


def _is_stored(db: sqlite3.Connection, append: Append) -> bool:
    same = "SELECT 1 FROM batches WHERE run = ? AND first = ? AND epoch = ? AND events = ?"
    return bool(db.execute(same, [append.run, append.first, append.epoch, append.events]).fetchall())


def _stale(db: sqlite3.Connection, appends: Sequence[Append]) -> list[str]:
    expected = {append.run: (append.epoch, append.first) for append in reversed(appends)}
    rows = db.execute(f"SELECT id, epoch, events FROM runs WHERE id IN {EACH}", [json.dumps(list(expected))])
    found = {run: (epoch, events) for run, epoch, events in rows}
    return sorted(run for run in expected if found.get(run) != expected[run])
