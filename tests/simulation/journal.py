"""The shipped journal and its SQL, on one in-memory database whose statements are slow, fail, or lose their answer."""

import asyncio
import re
import sqlite3
from contextlib import closing, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files

from planray.contracts.errors import PlanrayError
from planray.contracts.records import decode
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.leased_owners import LeasedOwners
from planray.runtime.journal.sqlite import connection
from planray.runtime.journal.sqlite.connection import Database
from planray.runtime.journal.sqlite.locks import LockedOwners
from planray.runtime.state.fold import replay
from simulation.broken import ONCE, require
from simulation.loop import HOME, current

_PATH = HOME / "journal.db"
_committing = ContextVar("committing", default=None)
"""Within `Journal.commit`, what it was given."""


class _Connection(Database):
    """Runs each piece of work at once, with no thread."""

    _running = True

    def __init__(self, sqlite):
        self._connection, self.path = sqlite, _PATH

    async def _execute(self, work, sqlite):
        return work(sqlite)

    def blocking(self):
        return nullcontext(self._connection)

    async def close(self):
        self._running = False

    def __del__(self):
        pass


class _FaultyConnection(_Connection):
    """One process's connection. Like the real one, it does one piece of work at a time, in order."""

    def __init__(self, process):
        super().__init__(process.sim.journal.sqlite)
        self._process, self.path = process, process.machine.home / _PATH.name
        self._turn = asyncio.Lock()
        self.shared = bool(process.sim.fleet)

    async def _execute(self, work, sqlite):
        process, commit = self._process, _committing.get()
        kind = commit and ("commit" if commit.runs() else "release")
        sim, faults = process.sim, process.sim.faults
        async with self._turn:
            if kind or sim.random.random() < 0.1:
                await asyncio.sleep(faults.disk_latency(kind))
            if kind:
                await process.may_crash("before a commit")
            if sim.over:
                raise asyncio.CancelledError
            if sim.fleet:
                await self._cross_the_network(partial(self._do, work, sqlite, commit), _is_transaction(work))
            changes = sqlite.total_changes
            if faults.disk_is_full or faults.would_strike(f"failed {kind or 'write'}"):
                result = self._read_only(work, sqlite, kind or "write")
            else:
                result = self._do(work, sqlite, commit)
            if sqlite.total_changes == changes:
                return result
            await process.may_crash("between commit and send" if kind else "after a write")
            if faults.strikes(f"{'commit' if kind else 'write'} stored but reported as an error"):
                sim.note(process.name, "is told that what it stored has failed")
                raise sqlite3.OperationalError("disk I/O error")
            if kind:
                await asyncio.sleep(faults.disk_latency(kind) / 10)
            return result

    def _do(self, work, sqlite, commit):
        sim = self._process.sim
        changes, before = sqlite.total_changes, sim.journal.rows
        result = work(sqlite)
        if sqlite.total_changes != changes:
            if sim.fleet:
                sim.fleet.look()
            sim.journal.look()
            if sim.scheduled:
                sim.check(sim.scheduled.look)
            for append in commit.appends if commit else ():
                was, now = before[append.run], sim.journal.rows[append.run]
                fenced = was.epoch == append.epoch or now.length == was.length
                sim.check(require, fenced, ONCE, append.run, "a former owner's commit was stored")
        return result

    async def _cross_the_network(self, do, in_transaction):
        """Raises unless the database can be reached. A lone statement whose sender has given up may still arrive.

        A transaction cannot: its COMMIT is sent only once its rows are locked, so nothing overtakes it.
        """
        process, sim = self._process, self._process.sim

        def arrive():
            changes, before = sim.journal.sqlite.total_changes, sim.journal.rows
            with suppress(sqlite3.Error, PlanrayError):
                do()
            sim.fleet.lapsed.update(was.owner for run, was in before.items() if was.epoch < sim.journal.rows[run].epoch)
            if sim.journal.sqlite.total_changes != changes:
                sim.note(process.name, "has a write stored after its error", "fault: write stored after its error")

        if not in_transaction and sim.faults.would_strike("write stored after its error"):
            sim.world.later(sim.random.random(), arrive)
            raise sqlite3.OperationalError("the connection was lost")
        if sim.now < process.machine.cut_until:
            await asyncio.sleep(sim.random.choice([0.01, 1.5]))
            if sim.now < process.machine.cut_until:
                raise sqlite3.OperationalError("the database does not answer")

    def _read_only(self, work, sqlite, kind):
        sqlite.execute("PRAGMA query_only = ON")
        try:
            return work(sqlite)
        except sqlite3.OperationalError:
            self._process.sim.note(self._process.name, f"has a failed {kind}", count=f"fault: failed {kind}")
            raise
        finally:
            sqlite.execute("PRAGMA query_only = OFF")


def _is_transaction(work):
    return getattr(work, "func", None) is connection.transaction


class _FaultyJournal(Journal):
    async def commit(self, commit, *args, **kwargs):
        token = _committing.set(commit)
        try:
            return await super().commit(commit, *args, **kwargs)
        finally:
            _committing.reset(token)


async def open_journal(home, *_):
    """In place of `Journal.open`."""
    process = current()
    database = _FaultyConnection(process)
    if not process.sim.fleet:
        return _FaultyJournal(database, LockedOwners(HOME))
    owners = LeasedOwners(database, partial(_FaultyConnection, process), process.sim.settings.server.lease)
    return _FaultyJournal(database, owners, "postgresql:///simulated")


@cache
def _empty_journal(migrations):
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as sqlite:
        connection._prepare(sqlite, _PATH)
        return sqlite.serialize()


def _now(coroutine):
    """The result of a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it waited")


@dataclass
class Row:
    owner: str | None
    epoch: int
    status: str
    in_doubt: bool
    length: int
    quarantine: str | None


class StoredRuns:
    """What the database holds, for people and checks. `on_stored` is given each run's new events as they are stored."""

    def __init__(self, on_stored):
        self.sqlite = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self.sqlite.deserialize(_empty_journal(tuple(connection._migrations("journal"))))
        self.rows = {}
        self.unanswered = {}
        """By inbox entry, the run and the decision."""
        self._events = {}
        self._journal = Journal(_Connection(self.sqlite), LockedOwners(HOME))
        self._on_stored = on_stored
        self.value = cache(self._journal.blobs.read)

    def share(self, clock, uptime):
        """Add what only PostgreSQL has: the leases, the shared limits, and the clock that they go by."""
        script = (files("planray.runtime.journal.postgres") / "migrations" / "001.sql").read_text()
        for table in re.findall(r"CREATE TABLE (?:owners|limits|pauses) .*?;", script, re.DOTALL):
            self.sqlite.execute(table.replace(' COLLATE "C"', ""))
        self.sqlite.create_function("clock", 0, clock)
        self.sqlite.create_function("uptime", 0, uptime)

    def __del__(self):
        self.sqlite.close()

    def look(self):
        """Catch up with a write."""
        waiting = self.sqlite.execute("SELECT id, run, decision FROM inbox WHERE NOT answered")
        self.unanswered = {id: self.unanswered.get(id) or (run, decode(data)[0]) for id, run, data in waiting}
        columns = "id, owner, epoch, status, in_doubt, events, quarantine"
        rows = self.sqlite.execute(f"SELECT {columns} FROM runs ORDER BY number")
        self.rows = {run: Row(*fields) for run, *fields in rows}
        for run, row in self.rows.items():
            known = self._events.setdefault(run, [])
            if row.length > len(known):
                fresh = _now(self._journal.log.events(run, len(known)))
                known += fresh
                self._on_stored(run, fresh)

    def events(self, run):
        return list(self._events[run])

    def batches(self, run):
        return [batch.packed for batch in _now(self._journal.feed.history(run, 0, 2**62))]

    def state(self, run):
        return replay(run, self._events[run], self.value)

    def decisions(self, run):
        return [decision for other, decision in self.unanswered.values() if other == run]
