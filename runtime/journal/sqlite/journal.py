"""The journal: all the SQL about runs, behind one interface.

Events are appended and never edited. A commit is on disk before it returns, and is stored whole or not at all. It
names the epoch in which its writer took each run; every change of owner starts a new epoch, which fences the old one.
"""

import asyncio
import json
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from planray.contracts.decisions import Decision
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event, RunCreated
from planray.contracts.records import decode, encode, in_bulk
from planray.contracts.results import ACTIVE, ENDED, Failure, Pruned, RunStatus, RunSummary
from planray.contracts.values import pack, unpack
from planray.runtime.journal.interface import Adopted, Append, Batch, Fenced, InboxEntry
from planray.runtime.journal.sqlite import locks as owners
from planray.runtime.journal.sqlite.connection import ROWS_IN_A_STATEMENT, Database, insert, storable, transaction

OWNER_PATIENCE = 2.0
"""Seconds to wait for a live owner to let go. One that only applies a decision does so at once."""

_EACH = "(SELECT value FROM json_each(?))"
_BATCHES = "SELECT position, run, first, writer, events FROM batches"


@dataclass(slots=True)
class NewRun:
    run: str
    events: list[Event]
    """The first is a `RunCreated`."""
    status: RunStatus
    owner: str | None
    objective: str | None = None
    blobs: Mapping[str, bytes] | None = None
    in_doubt: bool = False
    parent: str | None = None
    """A run whose large values this one shares."""
    served: bool = False
    """Whether a server answers for it, and so carries on with it after a restart."""


@dataclass(slots=True)
class Head:
    """Where a run stands."""

    status: RunStatus
    events: int
    tenant: str
    submission: str
    owner: str | None
    """Absent unless it is alive."""


class Journal:
    def __init__(self, home: Path, database: Database) -> None:
        self.home = home
        self._database = database

    @classmethod
    async def open(cls, home: Path) -> Self:
        return cls(home, await Database.open(home, "journal"))

    async def close(self) -> None:
        await self._database.close()

    # Writing

    async def create(self, runs: Sequence[NewRun]) -> set[str]:
        """Store new runs, each with a distinct id, in one commit. Returns the ids that were taken already."""
        now = time.time()
        prepared = [(new, _run_row(new, now), _append_row(_first_append(new), now)) for new in runs]

        def store(db: sqlite3.Connection) -> set[str]:
            ids = json.dumps([new.run for new in runs])
            taken = {run for (run,) in db.execute(f"SELECT id FROM runs WHERE id IN {_EACH}", [ids])}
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

    async def commit(self, appends: Sequence[Append], answers: Mapping[int, Failure | None] | None = None) -> None:
        """Append events and settle inbox rows. Raises `Fenced`, or `journal_failed`; then nothing is stored."""
        now = time.time()
        rows = [_append_row(append, now) for append in appends]
        large = [append for append in appends if append.blobs]

        def store(db: sqlite3.Connection) -> None:
            insert(db, "INSERT INTO appends", rows)
            for append in large:
                _keep(db, append.run, append.blobs)
            for row, failure in (answers or {}).items():
                settle = "UPDATE inbox SET answered = 1, failure = ? WHERE id = ? AND NOT answered"
                db.execute(settle, [failure and pack(failure), row])

        def attempt(db: sqlite3.Connection) -> None:
            try:
                if answers or large or len(rows) > ROWS_IN_A_STATEMENT:
                    transaction(db, store)
                else:
                    store(db)
            except sqlite3.IntegrityError:
                if stale := _stale(db, appends):
                    raise Fenced(stale) from None
                raise

        await self._database.call(attempt)

    # Owning

    async def adopt(self, owner: str, runs: Collection[str]) -> dict[str, Adopted]:
        """Start a new epoch for those of `runs` that `owner` owns, and read them."""
        ids = json.dumps(list(runs))
        return await self._begin_epoch(
            f"UPDATE runs SET epoch = epoch + 1 WHERE id IN {_EACH} AND owner = ? RETURNING id, epoch", [ids, owner]
        )

    async def take(self, owner: str, run: str, patience: float | None = None) -> Adopted:
        """Make `owner` the owner of a run that has no other live one. Raises `run_busy` if it has."""
        deadline = time.monotonic() + (OWNER_PATIENCE if patience is None else patience)
        while True:
            holder, epoch = await self._row("owner, epoch", run)
            if holder in (None, owner) or not owners.alive(self.home, [holder]):
                swap = "UPDATE runs SET owner = ?, epoch = epoch + 1 WHERE id = ? AND epoch = ? RETURNING id, epoch"
                if taken := await self._begin_epoch(swap, [owner, run, epoch]):
                    return taken[run]
            elif time.monotonic() >= deadline:
                raise PlanrayError(
                    "run_busy",
                    f"the run {run} belongs to process {owners.process_of(holder)}, which is still alive; "
                    "let it finish, or stop it first",
                )
            else:
                await asyncio.sleep(0.05)

    async def _begin_epoch(self, update: str, parameters: list[Any]) -> dict[str, Adopted]:
        epochs = dict(await self._database.rows(update, parameters))
        adopted = {run: Adopted(epoch, []) for run, epoch in epochs.items()}
        # The fence is up, so nothing can be appended to these runs between the two statements, except by a newer owner.
        read = f"SELECT run, events FROM batches WHERE run IN {_EACH} ORDER BY run, first"
        rows = await self._database.rows(read, [json.dumps(list(epochs))])
        with in_bulk():
            for run, events in rows:
                adopted[run].events += decode(events)
        return adopted

    async def release(self, owner: str, runs: Collection[str] | None = None) -> None:
        """Give up `runs` or, without them, all that `owner` has."""
        update = "UPDATE runs SET owner = NULL, epoch = epoch + 1 WHERE owner = ?"
        if runs is None:
            await self._database.rows(update, [owner])
        else:
            await self._database.rows(f"{update} AND id IN {_EACH}", [owner, json.dumps(list(runs))])

    async def serve(self, run: str) -> None:
        """From now on a server answers for the run."""
        await self._database.rows("UPDATE runs SET served = 1 WHERE id = ? AND NOT served", [run])

    async def served(self, except_of: str) -> list[tuple[str, str, RunStatus]]:
        """The id, tenant and stored status of each unfinished run that a server answers for, but for one owner's."""
        return await self._database.rows(
            "SELECT id, tenant, status FROM runs INDEXED BY served_unfinished WHERE served "
            "AND status IN ('planning', 'running', 'waiting', 'paused') AND owner IS NOT ? ORDER BY number",
            [except_of],
        )

    # The inbox

    async def post(self, run: str, decision: Decision) -> int:
        post = "INSERT INTO inbox (run, decision) SELECT id, ? FROM runs WHERE id = ? RETURNING id"
        rows = await self._database.rows(post, [encode([decision]), run])
        if not rows:
            raise self.unknown(run)
        return int(rows[0][0])

    async def inbox(self, owner: str) -> list[InboxEntry]:
        """The unanswered decisions about `owner`'s runs, oldest first. The cost does not depend on how many it has."""
        rows = await self._database.rows(
            "SELECT inbox.id, run, decision FROM inbox INDEXED BY unanswered CROSS JOIN runs ON runs.id = run "
            "WHERE NOT answered AND owner = ? ORDER BY inbox.id",
            [owner],
        )
        return [InboxEntry(row, run, decode(decision)[0]) for row, run, decision in rows]

    async def answer(self, posted: int) -> tuple[bool, Failure | None]:
        """Whether a decision has been settled, and its refusal if it was refused."""
        rows = await self._database.rows("SELECT answered, failure FROM inbox WHERE id = ?", [posted])
        answered, failure = rows[0] if rows else (True, None)
        return bool(answered), failure and Failure.model_validate(unpack(failure))

    # Reading

    def value(self, digest: str) -> bytes:
        """The bytes behind a `Ref`. It blocks, because the pure core cannot await; readers never wait for a lock."""
        try:
            with closing(sqlite3.connect(self._database.path)) as db:
                row = db.execute("SELECT data FROM blobs WHERE digest = ?", [digest]).fetchone()
        except sqlite3.Error as error:
            raise self._database.failure(error) from error
        if row is None:
            raise PlanrayError("value_missing", f"the journal in {self.home} has no value {digest}")
        data: bytes = row[0]
        return data

    async def has(self, run: str) -> bool:
        return bool(await self._database.rows("SELECT 1 FROM runs WHERE id = ?", [run]))

    async def ended(self, runs: Collection[str]) -> list[str]:
        """Those of `runs` that have ended or are gone, in the order in which they ended."""
        rows = await self._database.rows(
            "SELECT value FROM json_each(?) LEFT JOIN runs ON runs.id = value "
            f"WHERE status IS NULL OR status IN {_EACH} ORDER BY updated",
            [json.dumps(list(runs)), json.dumps(list(ENDED))],
        )
        return [run for (run,) in rows]

    async def head(self, run: str) -> Head:
        status, events, tenant, submission, owner = await self._row("status, events, tenant, submission, owner", run)
        if owner and owners.alive(self.home, [owner]):
            return Head(status, events, tenant, submission, owner)
        # An owner may commit the run's end and die between the two looks; its last word is what counts.
        if owner and (owner, events) != tuple(await self._row("owner, events", run)):
            return await self.head(run)
        return Head("interrupted" if status in ACTIVE else status, events, tenant, submission, None)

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

    async def position(self) -> int:
        """Where to `tail` from, to see only what is committed from now on."""
        return int((await self._database.rows("SELECT coalesce(max(position), 0) FROM batches"))[0][0])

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

    async def census(self) -> tuple[dict[str, int], dict[str, int]]:
        """How many runs have each status, and how many events each run has that is unfinished or in doubt."""
        alive = owners.all_alive(self.home)
        statuses: Counter[str] = Counter()
        open_runs = {}
        for status, owner, count, runs in await self._database.rows(
            "SELECT status, owner, count(*), "
            f"json_group_object(id, events) FILTER (WHERE in_doubt OR status NOT IN {_EACH}) FROM runs GROUP BY 1, 2",
            [json.dumps(list(ENDED))],
        ):
            statuses["interrupted" if status in ACTIVE and owner not in alive else status] += count
            open_runs.update(json.loads(runs))
        return statuses, open_runs

    async def traced(self, run: str) -> int:
        """How many of the run's events have been exported as spans."""
        return int((await self._database.rows("SELECT total(traced) FROM runs WHERE id = ?", [run]))[0][0])

    async def set_traced(self, events: Mapping[str, int]) -> None:
        update = "UPDATE runs SET traced = max(traced, value) FROM json_each(?) WHERE runs.id = key"
        await self._database.rows(update, [json.dumps(events)])

    async def runs(
        self,
        status: Collection[str] = (),
        tenant: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[RunSummary]:
        """Newest first. `after` is the last run of the page before."""
        rows = await self._database.rows(
            """
            SELECT id, CASE WHEN status IN (SELECT value FROM json_each(:active))
                             AND coalesce(owner, '') NOT IN (SELECT value FROM json_each(:alive))
                            THEN 'interrupted' ELSE status END AS shown,
                   objective, tenant, principal, created, updated, in_doubt
            FROM runs
            WHERE number < :before AND (:tenant IS NULL OR tenant = :tenant)
              AND (:status = '[]' OR shown IN (SELECT value FROM json_each(:status)))
            ORDER BY number DESC LIMIT :limit
            """,
            {
                "active": json.dumps(list(ACTIVE)),
                "alive": json.dumps(list(owners.all_alive(self.home))),
                "before": 2**63 - 1 if after is None else (await self._row("number", after))[0],
                "tenant": tenant,
                "status": json.dumps(list(status)),
                "limit": -1 if limit is None else limit,
            },
        )
        return [RunSummary(**dict(zip(RunSummary.model_fields, row, strict=True))) for row in rows]

    async def _row(self, columns: str, run: str) -> Any:
        rows = await self._database.rows(f"SELECT {columns} FROM runs WHERE id = ?", [storable(run)])
        if not rows:
            raise self.unknown(run)
        return rows[0]

    def unknown(self, run: str) -> PlanrayError:
        return PlanrayError("unknown_run", f"there is no run {run!r} in {self.home}")

    # Forgetting

    async def prune(self, before: float, tenant: str | None = None) -> Pruned:
        """Delete the runs that ended before `before`, except those that are in doubt or have a live owner."""
        size = self._size()

        def delete(db: sqlite3.Connection) -> list[str]:
            # Under the write lock no run can change hands, so an owner that is not alive now owns nothing.
            alive = json.dumps(list(owners.all_alive(self.home)))
            gone = db.execute(
                f"DELETE FROM runs WHERE status IN {_EACH} AND NOT in_doubt AND updated <= ? "
                f"AND coalesce(owner, '') NOT IN {_EACH} AND tenant = coalesce(?, tenant) "
                "AND id NOT IN (SELECT run FROM inbox WHERE NOT answered) RETURNING id",
                [json.dumps(list(ENDED)), before, alive, tenant],
            )
            runs = sorted(run for (run,) in gone)
            for table in ("batches", "inbox", "links"):
                db.execute(f"DELETE FROM {table} WHERE run IN {_EACH}", [json.dumps(runs)])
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
    return Append(new.run, 0, 0, new.events, new.status, new.in_doubt)


def _append_row(append: Append, now: float) -> tuple[Any, ...]:
    events = append.events
    return append.run, append.epoch, append.first, len(events), encode(events), append.status, append.in_doubt, now


def _keep(db: sqlite3.Connection, run: str, blobs: Mapping[str, bytes]) -> None:
    for digest, data in blobs.items():
        db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [digest, data])
        db.execute("INSERT OR IGNORE INTO links VALUES (?, ?)", [run, digest])


def _stale(db: sqlite3.Connection, appends: Sequence[Append]) -> list[str]:
    expected = {append.run: (append.epoch, append.first) for append in reversed(appends)}
    rows = db.execute(f"SELECT id, epoch, events FROM runs WHERE id IN {_EACH}", [json.dumps(list(expected))])
    found = {run: (epoch, events) for run, epoch, events in rows}
    return sorted(run for run in expected if found.get(run) != expected[run])
