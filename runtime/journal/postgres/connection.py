"""One connection to PostgreSQL, opened again whenever it breaks.

It keeps nothing in the session: no prepared statement, setting or advisory lock. So it works through a pooler in
transaction mode, and after a failover. Work that gets no answer raises `journal_failed`, and may have been stored.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.database import Connection, Parameters, Retry
from planray.runtime.journal.postgres.session import SLOW_PATIENCE, Session
from planray.runtime.journal.postgres.suspending import current_stack, on_own_stack

T = TypeVar("T")

_DEFAULTS = {
    "connect_timeout": "5",
    "application_name": "planray",
    "client_encoding": "UTF8",
    "target_session_attrs": "read-write",
}
# A process that is paused in the middle of a transaction would hold back the feed's position for everyone.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'"
_MIGRATIONS = files(__package__) / "migrations"


def options_in(url: str) -> dict[str, Any]:
    """Raises `invalid_config`, with a message that quotes no part of the URL."""
    with contextlib.suppress(psycopg.Error):
        options = _DEFAULTS | conninfo_to_dict(url)
        # If a password holds a bare `@` or `/`, the rest of it is taken for one of these, which errors name.
        if not any("@" in str(options.get(part, "")) for part in ("host", "port", "dbname")):
            return options
    message = "the database's URL cannot be read; write postgresql://USER:PASSWORD@HOST/NAME, with % escapes"
    raise PlanrayError("invalid_config", message)


class Postgres:
    shared: ClassVar[bool] = True
    Conflict: ClassVar[type[Exception]] = psycopg.IntegrityError
    # Transactions become visible out of order. A position is made from its transaction's id, and all that are older
    # than the oldest one still running have ended.
    POSITION: ClassVar[str] = "SELECT first_position(pg_snapshot_xmin(pg_current_snapshot())) - 1"
    SIMILAR: ClassVar[str] = (
        "SELECT rowid AS id, -ts_rank(search, query) AS rank "
        "FROM goals, websearch_to_tsquery('english', ?) AS query WHERE search @@ query"
    )

    def __init__(self, home: Path, url: str) -> None:
        self.home = home
        options = options_in(url)
        self.name = f"the database {options.get('dbname', '')}".rstrip()
        self._password = str(options.get("password") or "")
        self._session, self._reader = Session(options), Session(options)
        self._reading = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "planray-journal")
        self._closed = False
        self._failed = 0.0, "the connection to the database has been closed"
        """When the connection last failed, and why."""

    @classmethod
    async def open(cls, home: Path, url: str) -> Self:
        """Connect, and apply each migration that the database has not had."""
        database = cls(home, url)
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            await database.call(database._prepare)
        except BaseException:
            await database.close()
            raise
        return database

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._session.cut()
            await asyncio.wrap_future(self._thread.submit(self._session.close))
            self._thread.shutdown(wait=False)
            self._reader.close()

    async def call(self, work: Callable[[Session], T]) -> T:
        if self._closed:
            raise PlanrayError("closed", f"the Home or Runtime that opened {self.name} has been closed")
        return await asyncio.wrap_future(self._thread.submit(self._do, work, time.monotonic()))

    def _do(self, work: Callable[[Session], T], asked_at: float) -> T:
        # Work that waited behind a failure would meet the same, and each caller would wait for all before it.
        if self._closed or asked_at < self._failed[0]:
            raise PlanrayError("journal_failed", self._failed[1])
        try:
            self._session.check()
            if self._session.was_broken:
                # A commit that was cut short while it waited for the synchronous standby is visible here, and would be
                # lost by a promotion. Any later write waits until the standby has it, so make one before reading.
                self._session.execute("UPDATE probe SET count = count + 1")
                self._session.was_broken = False
            return work(self._session)
        except psycopg.Error as error:
            failure = self.failure(error)
            if isinstance(error, psycopg.OperationalError):
                self._failed = time.monotonic(), failure.message
            raise failure from None

    async def transact(self, work: Callable[[Connection], T]) -> T:
        return await self.call(partial(self.transaction, work=work))

    async def rows(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        return await self.call(lambda session: session.execute(sql, parameters))

    def transaction(self, connection: Session, work: Callable[[Any], T]) -> T:
        connection.execute(_BEGIN)
        try:
            result = work(connection)
        except BaseException:
            connection.roll_back()
            raise
        connection.execute("COMMIT")
        return result

    async def unblocked(self, work: Awaitable[T], retry: Retry | None = None) -> T:
        return await on_own_stack(work, retry)

    def read_now(self, sql: str, parameters: Parameters) -> list[Any]:
        if stack := current_stack():
            read = partial(self.rows, sql, parameters)
            return stack.wait(stack.retry(read) if stack.retry else read())
        with self._reading:
            try:
                self._reader.check()
                return self._reader.execute(sql, parameters)
            except psycopg.Error as error:
                raise self.failure(error) from None

    async def size(self) -> int:
        """Of the rows. PostgreSQL uses the space of deleted ones again, and does not give it back."""
        values, events = "SELECT sum(length(data)) FROM blobs", "SELECT sum(length(events)) FROM batches"
        return int((await self.rows(f"SELECT coalesce(({values}), 0) + coalesce(({events}), 0)"))[0][0])

    async def shrink(self) -> None:
        pass

    def failure(self, error: Exception) -> PlanrayError:
        reason = str(error).strip().partition("\n")[0]
        return PlanrayError(
            "journal_failed", f"cannot use {self.name}: {reason.replace(self._password or chr(0), '…')}"
        )

    def _prepare(self, session: Session) -> None:
        ((release, durable, has_standby, encoding, ready),) = session.execute(
            "SELECT CAST(current_setting('server_version_num') AS integer), current_setting('synchronous_commit'), "
            "current_setting('synchronous_standby_names') != '', "
            "current_setting('server_encoding'), to_regclass('planray_format') IS NOT NULL"
        )
        for fault, needed in (
            (release < 150_000, "PostgreSQL 15 or later"),
            (durable == "off", "synchronous_commit on, or a crash could lose the record of a write"),
            (
                durable == "local" and has_standby,
                "synchronous_commit on, or its standby could lack the record of a write",
            ),
            (encoding != "UTF8", "the encoding UTF8"),
        ):
            if fault:
                raise PlanrayError("invalid_config", f"{self.name} cannot be used: Planray needs {needed}")
        scripts = [file.read_text() for file in sorted(_MIGRATIONS.iterdir(), key=lambda file: file.name)]
        if not ready:
            # Of two servers that start together, one finds that the other has made it.
            with contextlib.suppress(
                psycopg.errors.UniqueViolation, psycopg.errors.DuplicateTable, psycopg.errors.DuplicateObject
            ):
                session.execute("CREATE TABLE IF NOT EXISTS planray_format (version integer PRIMARY KEY)")
        if self._version(session, len(scripts)) < len(scripts):
            self.transaction(session, partial(self._migrate, scripts=scripts))

    def _migrate(self, session: Session, scripts: list[str]) -> None:
        session.execute("LOCK TABLE planray_format")
        for version in range(self._version(session, len(scripts)), len(scripts)):
            with session.limited(SLOW_PATIENCE):
                session.raw.execute(scripts[version].encode())
            session.execute("INSERT INTO planray_format VALUES (?)", [version + 1])

    def _version(self, session: Session, known: int) -> int:
        version: int = session.execute("SELECT coalesce(max(version), 0) FROM planray_format")[0][0]
        if version > known:
            message = f"{self.name} was written by a newer release of Planray (format {version}); upgrade Planray"
            raise PlanrayError("journal_too_new", message)
        return version
