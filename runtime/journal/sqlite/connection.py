"""One SQLite file that many processes share: opening, migrating, and waiting for its lock.

A piece of work runs whole on the connection's thread. So a transaction never holds the lock across a turn of the
event loop, and cancelling the task that asked for it cannot leave it half done.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import aiosqlite

from planray.contracts.errors import PlanrayError
from planray.runtime import clock
from planray.runtime.journal.database import Parameters, Retry

T = TypeVar("T")

LOCK_PATIENCE = 120.0
"""Seconds to wait for another process's lock."""

MOVED = 1_000_000
"""Added to the format of a journal that has been copied into a database, so that no release opens it."""

# The wait is cut into slices, so that reads get through in between and the caller can be cancelled.
_SLICE = 0.2
_WAL_BYTES_KEPT = 16 * 2**20


class Database(aiosqlite.Connection):
    shared: ClassVar[bool] = False
    Conflict: ClassVar[type[Exception]] = sqlite3.IntegrityError
    POSITION: ClassVar[str] = "SELECT coalesce(max(position), 0) FROM batches"
    SIMILAR: ClassVar[str] = "SELECT rowid AS id, rank FROM goals WHERE goals MATCH ?"

    def __init__(self, path: Path) -> None:
        super().__init__(partial(sqlite3.connect, path, timeout=_SLICE, isolation_level=None), iter_chunk_size=64)
        self.path = path
        self._reader: sqlite3.Connection | None = None
        """For `read_now`, on any thread. Opening a connection takes many times as long as reading a value."""
        self._reading = threading.Lock()

    @property
    def home(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return str(self.home)

    @classmethod
    async def open(cls, home: Path, name: str) -> Self:
        """Open `NAME.db`, and apply each `migrations/NAME_NNN.sql` that it has not had."""
        if sqlite3.sqlite_version_info < (3, 37):  # The tables are STRICT.
            found = f"this Python has SQLite {sqlite3.sqlite_version}"
            raise PlanrayError("journal_failed", f"Planray needs SQLite 3.37 or later, and {found}")
        database = cls(home / f"{name}.db")
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with clock.working():
                await database
        except (OSError, sqlite3.Error) as error:
            raise database.failure(error) from error
        try:
            await database.call(partial(_prepare, path=database.path))
        except BaseException:
            await database.close()
            raise
        return database

    async def close(self) -> None:
        try:
            with clock.working():
                await super().close()
        finally:
            self._close_reader()

    def _close_reader(self) -> None:
        with self._reading:
            if self._reader:
                self._reader.close()
            self._reader = None

    async def call(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` on the connection's thread, again for as long as the file is locked."""
        deadline = time.monotonic() + LOCK_PATIENCE
        while True:
            if not self._running:
                raise PlanrayError("closed", f"the Home or Runtime that opened {self.path} has been closed")
            try:
                with clock.working():
                    result: T = await self._execute(work, self._conn)  # type: ignore[no-untyped-call]
                return result
            except sqlite3.Error as error:
                locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not locked or time.monotonic() > deadline:
                    raise self.failure(error) from error
            await asyncio.sleep(0.005)

    async def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self.call(partial(transaction, work=work))

    async def rows(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        return await self.call(lambda connection: connection.execute(sql, parameters).fetchall())

    def transaction(self, connection: sqlite3.Connection, work: Callable[[Any], T]) -> T:
        return transaction(connection, work)

    @contextmanager
    def blocking(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._reading:
                self._reader = self._reader or sqlite3.connect(self.path, check_same_thread=False)
                yield self._reader
        finally:
            if not self._running:
                self._close_reader()

    async def unblocked(self, work: Awaitable[T], retry: Retry | None = None) -> T:
        return await work

    def read_now(self, sql: str, parameters: Parameters) -> list[Any]:
        try:
            with self.blocking() as connection:
                return connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self.failure(error) from error

    async def size(self) -> int:
        return sum(path.stat().st_size for path in self.home.glob(f"{self.path.name}*"))

    async def shrink(self) -> None:
        """Give the pages that deleted rows left empty back to the file system."""
        await self.call(lambda db: db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);"))

    def failure(self, error: Exception) -> PlanrayError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        cure = "; free some space there and try again" if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else ""
        return PlanrayError("journal_failed", f"cannot use {self.path}: {error}{cure}")


def transaction(connection: sqlite3.Connection, work: Callable[[sqlite3.Connection], T]) -> T:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        return work(connection)


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    migrations = _migrations(path.stem)
    version = _version(connection, path)
    connection.executescript(f"PRAGMA synchronous = FULL; PRAGMA journal_size_limit = {_WAL_BYTES_KEPT};")
    # On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore this.
    connection.executescript("PRAGMA fullfsync = ON;")
    if version == 0:
        connection.executescript("PRAGMA auto_vacuum = INCREMENTAL;")
    # A copy made by VACUUM INTO, as a backup is, has lost this mode.
    connection.executescript("PRAGMA journal_mode = WAL;")
    if version == len(migrations):
        return

    def migrate(connection: sqlite3.Connection) -> None:
        # Another process may have got there first. `executescript` is of no use here, because it commits.
        for script in migrations[_version(connection, path) :]:
            statement = ""
            for line in script.splitlines(keepends=True):
                statement += line
                if sqlite3.complete_statement(statement):
                    connection.execute(statement)
                    statement = ""
        connection.execute(f"PRAGMA user_version = {len(migrations)}")

    transaction(connection, migrate)


def _version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    known = len(_migrations(path.stem))
    if version > MOVED:
        raise PlanrayError("journal_moved", f"{path} has been migrated to a database; name that with --database")
    if version > known:
        raise PlanrayError(
            "journal_too_new",
            f"{path} was written by a newer release of Planray (format {version}; this one reads up to {known}). "
            "Upgrade Planray, or use another home",
        )
    return version


@cache
def _migrations(name: str) -> list[str]:
    scripts = {
        file.name: file for file in (files(__package__) / "migrations").iterdir() if file.name.startswith(f"{name}_")
    }
    return [scripts[script].read_text() for script in sorted(scripts)]
