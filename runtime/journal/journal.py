"""The journal: the one door for writing events, and the parts that do all else.

Events are appended and never edited. A commit is on disk before it returns, and is stored whole or not at all.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunCreated
from planray.contracts.records import encode
from planray.contracts.results import ENDED, Pruned
from planray.contracts.retry_ids import LIKE_A_RETRY, retried_id, retry_number
from planray.contracts.settings.server import DEFAULT_LEASE
from planray.contracts.values import pack
from planray.runtime import clock
from planray.runtime.journal.blobs import Blobs
from planray.runtime.journal.cache import Cache
from planray.runtime.journal.checks import checksum
from planray.runtime.journal.database import ROWS_IN_A_STATEMENT, SLOW, Connection, Database, Owners, insert, storable
from planray.runtime.journal.feed import Feed
from planray.runtime.journal.inbox import ANSWER, Inbox
from planray.runtime.journal.index import Index
from planray.runtime.journal.interface import FORMAT, UNLISTED, Append, Commit, Fenced, NewRun
from planray.runtime.journal.leased_owners import LeasedOwners
from planray.runtime.journal.leases import Leases
from planray.runtime.journal.limits import Limits
from planray.runtime.journal.log import Log
from planray.runtime.journal.plan_memory import Memories
from planray.runtime.journal.queue_bound import QueueBound
from planray.runtime.journal.schedules import Schedules
from planray.runtime.journal.servers import Servers
from planray.runtime.journal.spending import Spending, store_spending
from planray.runtime.journal.sqlite import connection as sqlite
from planray.runtime.journal.sqlite.locks import LockedOwners
from planray.runtime.journal.tables import EACH, Tables
from planray.runtime.journal.threads import Threads, add_message
from planray.runtime.messaging.listeners import Listeners

if TYPE_CHECKING:
    from planray.runtime.journal.postgres.relay import Relay

LATE_ANSWER = 0.5
"""Seconds. A commit whose answer took longer may have been followed by a takeover."""

_RELEASE = """
UPDATE runs SET owner = NULL, epoch = epoch + 1, quarantine = json_extract(value, '$[1]')
FROM json_each(?) WHERE runs.id = key AND epoch = CAST(json_extract(value, '$[0]') AS bigint)
"""


class Journal(Tables):
    """One process's connection to a home's `journal.db`, or to a database. Any method may raise `journal_failed`."""

    def __init__(self, database: Database, owners: Owners, url: str | None = None) -> None:
        super().__init__(database, owners)
        self.url = url
        self.new_relay: Callable[[Listeners], Relay | None] = lambda listeners: None
        """Joins a process's listeners to those of the others, if the database can."""
        self.log, self.blobs, self.index = Log(database, owners), Blobs(database, owners), Index(database, owners)
        self.leases, self.inbox, self.feed = Leases(database, owners), Inbox(database, owners), Feed(database, owners)
        self.cache, self.schedules = Cache(database, owners), Schedules(database, owners)
        self.threads, self.limits = Threads(database, owners), Limits(database, owners)
        self.servers, self.spending = Servers(database, owners), Spending(database, owners)
        self.queue_bound: QueueBound | None = None
        self._writer = clock.token(6) if database.shared else ""

    @classmethod
    async def open(cls, home: Path, url: str | None = None, lease: float = DEFAULT_LEASE) -> Self:
        """With the `url` of a PostgreSQL database, the home holds only what is this machine's own."""
        if not url:
            return cls(await sqlite.Database.open(home, "journal"), LockedOwners(home))
        from planray.runtime.journal.postgres.connection import Postgres, options_in
        from planray.runtime.journal.postgres.relay import Relay

        database = await Postgres.open(home, url)
        journal = cls(database, LeasedOwners(database, partial(Postgres, home, url), lease), url)
        journal.new_relay = partial(Relay, database, options_in(url))
        return journal

    async def close(self) -> None:
        await self._database.close()

    def has_memories(self) -> bool:
        return bool(self.url) or (self.home / "memory.db").exists()

    async def open_memories(self) -> Memories:
        if self.url:
            return Memories((await self.open(self.home, self.url))._database)
        return Memories(await sqlite.Database.open(self.home, "memory"))

    async def create(self, runs: Sequence[NewRun]) -> set[str]:
        """Store new runs, each with a distinct id, in one commit. Returns the ids that were taken already.

        A message whose thread has had another since it was read is not stored either, and its id is among them.
        Raises `QueueFull` if some of them would pass the `queue_bound`.
        """
        now = clock.now()
        prepared = [(new, _run_row(new, now), _append_row(_first_append(new), now)) for new in runs]

        def store(db: Connection) -> set[str]:
            columns = "id, tenant, principal, objective, submission, created, updated, status, owner, served, format"
            rows, unless_taken = [row for _, row, _ in prepared], "ON CONFLICT (id) DO NOTHING RETURNING id, number"
            numbers = dict(insert(db, f"INSERT INTO runs ({columns})", rows, unless_taken))
            stored = set(numbers)
            for new in runs:
                if new.message and new.run in stored and not add_message(db, new.run, new.message, now):
                    db.execute("DELETE FROM runs WHERE id = ?", [new.run])
                    stored.remove(new.run)
            fresh = [entry for entry in prepared if entry[0].run in stored]
            insert(db, "INSERT INTO appends", [row for _, _, row in fresh])
            for new, _, _ in fresh:
                _keep(db, new.run, new.blobs or {})
                if new.parent:
                    shared = "INSERT INTO links SELECT ?, digest FROM links WHERE run = ? ON CONFLICT DO NOTHING"
                    db.execute(shared, [new.run, new.parent])
            if self.queue_bound:
                self.queue_bound.check(db, [(numbers[new.run], row[1], new.run) for new, row, _ in fresh if new.served])
            return {new.run for new in runs} - stored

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
        """Raises `Fenced` if any append's run has changed hands, and then nothing is stored after that change.

        After either that or `journal_failed` the commit may have been stored before. It is safe to send again: no part
        is stored twice.
        """
        now = clock.now()
        releases = json.dumps({run: [epoch, reason and storable(reason)] for run, epoch, reason in commit.releases})

        def store(db: Connection, appends: Sequence[Append]) -> None:
            insert(db, "INSERT INTO appends", [_append_row(append, now) for append in appends])
            for append in appends:
                _keep(db, append.run, append.blobs)
            store_spending(db, appends, self._writer)
            for entry, _, refusal in commit.answers:
                db.execute(ANSWER, [refusal and pack(refusal), entry])
            if commit.releases:
                db.execute(_RELEASE, [releases])

        def attempt(db: Connection, appends: Sequence[Append] = commit.appends) -> None:
            large = len(appends) > ROWS_IN_A_STATEMENT or any(append.blobs or append.spending for append in appends)
            try:
                # Most commits are one statement, which is atomic by itself and quicker without BEGIN and COMMIT.
                if commit.answers or commit.releases or large:
                    self._database.transaction(db, partial(store, appends=appends))
                else:
                    store(db, appends)
            except self._database.Conflict:
                new = [append for append in appends if not _is_stored(db, append)]
                if len(new) < len(appends):
                    _require_epochs(db, commit)
                    return attempt(db, new)
                if stale := _stale(db, appends):
                    raise Fenced(stale) from None
                raise

        if not commit.empty:
            began = clock.monotonic()
            await self._database.call(attempt)
            if self._database.shared and clock.monotonic() - began > LATE_ANSWER:
                await self._database.call(partial(_require_epochs, commit=commit))

    async def probe(self) -> None:
        """Make the smallest possible commit. Raises `journal_failed` if even that cannot be stored."""
        await self._database.rows("UPDATE probe SET count = count + 1")

    async def signing_key(self) -> bytes:
        return bytes((await self._database.rows("SELECT key FROM signing"))[0][0])

    async def prune(self, before: float, tenant: str | None = None) -> Pruned:
        """Delete the runs that ended before `before`, except those in doubt, in a thread, or with a live owner."""
        size = await self._database.size()
        # Those that are known to be dead, and not all but the living: a new owner may take a run at any moment.
        owners = {
            owner for (owner,) in await self._database.rows("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL")
        }
        dead = json.dumps(list(owners - await self.owners.alive(owners)))

        def delete(db: Connection) -> list[str]:
            due = (
                f"FROM runs WHERE status IN {EACH} AND NOT in_doubt AND updated <= ? "
                f"AND (owner IS NULL OR owner IN {EACH}) AND tenant = coalesce(?, tenant) "
                "AND id NOT IN (SELECT run FROM messages) "
                "AND id NOT IN (SELECT run FROM inbox WHERE NOT answered)"
            )
            given = [json.dumps(list(ENDED)), before, dead, tenant]
            gone = db.execute(f"{SLOW}DELETE {due} AND id NOT LIKE ? RETURNING id", [*given, LIKE_A_RETRY])
            runs = [run for (run,) in gone]
            # A retry stays as long as the run before it, which could otherwise be retried again and repeat its writes.
            retries = db.execute(f"{SLOW}SELECT id {due} AND id LIKE ?", [*given, LIKE_A_RETRY])
            for retry in sorted((run for (run,) in retries), key=retry_number):
                last = f"DELETE {due} AND id = ? AND NOT EXISTS (SELECT 1 FROM runs WHERE id = ?) RETURNING id"
                runs += [run for (run,) in db.execute(last, [*given, retry, retried_id(retry) or ""])]
            _delete_parts(db, runs)
            return sorted(runs)

        runs = await self._database.transact(delete)
        await self._database.shrink()
        listed = [run for run in runs if not run.startswith(UNLISTED)]
        return Pruned(runs=listed, bytes=max(size - await self._database.size(), 0))

    async def delete_thread(self, thread: str) -> bool:
        """Delete it with its runs. False, with nothing deleted, if one of them is unfinished or in doubt."""

        def delete(db: Connection) -> bool:
            # This locks the row, so that no message is added meanwhile.
            db.execute("UPDATE threads SET length = length WHERE id = ?", [thread])
            read = "SELECT id, status, in_doubt FROM messages JOIN runs ON runs.id = run WHERE thread = ?"
            rows = db.execute(read, [thread]).fetchall()
            if any(in_doubt or status not in ENDED for _, status, in_doubt in rows):
                return False
            runs = [run for run, _, _ in rows]
            db.execute("DELETE FROM threads WHERE id = ?", [thread])
            db.execute(f"DELETE FROM runs WHERE id IN {EACH}", [json.dumps(runs)])
            _delete_parts(db, runs)
            return True

        return await self._database.transact(delete)


def _delete_parts(db: Connection, runs: Sequence[str]) -> None:
    for table in ("awaited", "batches", "budget_waits", "cache", "inbox", "links", "messages", "portions", "refusals"):
        db.execute(f"{SLOW}DELETE FROM {table} WHERE run IN {EACH}", [json.dumps(runs)])
    db.execute(f"{SLOW}DELETE FROM blobs WHERE digest IN (SELECT digest FROM blobs EXCEPT SELECT digest FROM links)")


def _run_row(new: NewRun, now: float) -> tuple[Any, ...]:
    created = new.events[0]
    assert isinstance(created, RunCreated)
    objective = new.objective and storable(new.objective[:200])
    submission = "" if new.parent else created.submission
    tenant, principal = created.principal.tenant, created.principal.name
    return new.run, tenant, principal, objective, submission, now, now, new.status, new.owner, new.served, FORMAT


def _first_append(new: NewRun) -> Append:
    return Append(new.run, 0, 0, len(new.events), encode(new.events), new.status, new.in_doubt, {})


def _append_row(append: Append, now: float) -> tuple[Any, ...]:
    run, epoch, first, length, events, status, in_doubt, _, wake, counts, _ = append
    summary = counts and json.dumps(counts._asdict())
    return run, epoch, first, length, events, checksum(events, first), status, in_doubt, wake, summary, now


def _keep(db: Connection, run: str, blobs: Mapping[str, bytes]) -> None:
    for digest, data in blobs.items():
        db.execute("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", [digest, data])
        db.execute("INSERT INTO links VALUES (?, ?) ON CONFLICT DO NOTHING", [run, digest])


def _is_stored(db: Connection, append: Append) -> bool:
    same = "SELECT 1 FROM batches WHERE run = ? AND first = ? AND epoch = ? AND events = ?"
    return bool(db.execute(same, [append.run, append.first, append.epoch, append.events]).fetchall())


def _require_epochs(db: Connection, commit: Commit) -> None:
    """For a commit that was stored a while ago. Its grants must not leave if a new owner has put them in doubt."""
    released = {release.run for release in commit.releases}
    epochs = {append.run: append.epoch for append in commit.appends if append.run not in released}
    found = dict(db.execute(f"SELECT id, epoch FROM runs WHERE id IN {EACH}", [json.dumps(list(epochs))]).fetchall())
    if taken := sorted(run for run, epoch in epochs.items() if found.get(run) != epoch):
        raise Fenced(taken)


def _stale(db: Connection, appends: Sequence[Append]) -> list[str]:
    expected = {append.run: (append.epoch, append.first) for append in reversed(appends)}
    rows = db.execute(f"SELECT id, epoch, events FROM runs WHERE id IN {EACH}", [json.dumps(list(expected))])
    found = {run: (epoch, events) for run, epoch, events in rows}
    return sorted(run for run in expected if found.get(run) != expected[run])
