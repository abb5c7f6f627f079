"""Copies a home's journal and plan memory into an empty database, and back.

To migrate, the home is closed first, by a format number that no release opens, and the copy is one transaction. So
whenever this is cut short, its runs can be run from at most one place, and doing it again finishes the work.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.values import pack
from planray.runtime.journal.postgres.connection import Postgres
from planray.runtime.journal.postgres.session import SLOW_PATIENCE, Session, sendable
from planray.runtime.journal.sqlite import connection as sqlite
from planray.runtime.journal.sqlite import locks

_TABLES = {
    "journal": (
        "runs",
        "batches",
        "blobs",
        "links",
        "inbox",
        "cache",
        "schedules",
        "signing",
        "threads",
        "messages",
        "awaited",
        "spend",
        "budget_waits",
    ),
    "memory": ("expected", "memories", "goals"),
}
_COUNTERS = {"runs": "number", "inbox": "id", "memories": "id"}


async def migrate(home: Path, url: str) -> int:
    """Returns how many runs the database has. Nothing may be using the home."""
    if not (home / "journal.db").exists():
        raise PlanrayError("invalid_argument", f"there is no journal in {home}")
    try:
        for name in _TABLES:
            await (await sqlite.Database.open(home, name)).close()
    except PlanrayError as error:
        if error.code != "journal_moved":
            raise
    database = await Postgres.open(home, url)
    try:
        return await database.call(partial(_migrate, home, database))
    finally:
        await database.close()


async def fill(home: Path, url: str) -> None:
    """Copy a home that nothing else knows of into an empty database, all or nothing."""
    for name in _TABLES:
        await (await sqlite.Database.open(home, name)).close()
    database = await Postgres.open(home, url)

    def copy(session: Session) -> None:
        session.execute("LOCK TABLE runs, owners")
        _require_empty(database, session)
        _copy(home, database, session)

    try:
        await database.call(partial(database.transaction, work=copy))
    finally:
        await database.close()


async def dump(home: Path, url: str) -> None:
    """Copy the database, as it is at one moment, into a new home. Servers may go on working."""
    for name in _TABLES:
        await (await sqlite.Database.open(home, name)).close()
    database = await Postgres.open(home, url)
    try:
        await database.call(partial(_dump, home))
    finally:
        await database.close()


def _dump(home: Path, session: Session) -> None:
    session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    for name, tables in _TABLES.items():
        with closing(sqlite3.connect(home / f"{name}.db")) as target, target:
            for table in tables:
                # A batch's position means something only in its own PostgreSQL cluster, so SQLite numbers them afresh.
                columns = [column for column in _columns(target, table) if (table, column) != ("batches", "position")]
                listed, order = ", ".join(columns), " ORDER BY run, first" * (table == "batches")
                target.execute(f"DELETE FROM {table}")
                with session.limited(24 * SLOW_PATIENCE):
                    rows = session.raw.cursor(binary=True).stream(f"SELECT {listed} FROM {table}{order}".encode())
                    with closing(rows):  # type: ignore[type-var]
                        places = ", ".join("?" * len(columns))
                        target.executemany(f"INSERT INTO {table} ({listed}) VALUES ({places})", rows)
    session.execute("COMMIT")


def _columns(home: sqlite3.Connection, table: str) -> list[str]:
    return ["rowid"] * (table == "goals") + [row[1] for row in home.execute(f"PRAGMA table_info({table})")]


def _migrate(home: Path, database: Postgres, session: Session) -> int:
    with closing(sqlite3.connect(home / "journal.db", isolation_level=None)) as journal:
        ours, theirs = (
            journal.execute("SELECT key FROM signing").fetchone()[0],
            session.execute("SELECT key FROM signing")[0][0],
        )
        # The signing key is copied too, so a database that has this home's has all of it.
        if ours != theirs:
            _require_empty(database, session)
            sqlite.transaction(journal, partial(_close_home, home, theirs))
            try:
                database.transaction(session, partial(_copy, home, database))
            except PlanrayError:
                # The copy was refused before its commit, so the home is still the only one. After any other error the
                # commit may have been stored, and the home stays closed.
                sqlite.transaction(journal, _reopen_home)
                raise
    return int(session.execute("SELECT count(*) FROM runs")[0][0])


def _require_empty(database: Postgres, session: Session) -> None:
    if session.execute("SELECT 1 FROM runs UNION ALL SELECT 1 FROM schedules UNION ALL SELECT 1 FROM memories LIMIT 1"):
        raise PlanrayError("database_not_empty", f"{database.name} is in use already; name an empty one")
    if session.execute("SELECT 1 FROM owners WHERE expires > clock()"):
        raise PlanrayError("database_not_empty", f"a server is running on {database.name}; stop it first")


def _close_home(home: Path, target: bytes, journal: sqlite3.Connection) -> None:
    version = journal.execute("PRAGMA user_version").fetchone()[0]
    if version > sqlite.MOVED:
        if journal.execute("SELECT target FROM moved").fetchone()[0] != target:
            raise PlanrayError("journal_moved", f"{home} has been migrated to another database")
        return
    if locks.all_alive(home):
        raise PlanrayError("run_busy", f"a server or a run is using {home}; stop it first")
    journal.execute("CREATE TABLE moved AS SELECT ? AS target", [target])
    # A process that had only read until now still has the file open.
    for table, change in (("runs", "INSERT"), ("runs", "UPDATE"), ("inbox", "INSERT")):
        refuse = "BEGIN SELECT RAISE(ABORT, 'it has been migrated'); END"
        journal.execute(f"CREATE TRIGGER moved_{table}_{change} BEFORE {change} ON {table} {refuse}")
    journal.execute(f"PRAGMA user_version = {sqlite.MOVED + version}")


def _reopen_home(journal: sqlite3.Connection) -> None:
    for (trigger,) in journal.execute("SELECT name FROM sqlite_schema WHERE name GLOB 'moved_*'").fetchall():
        journal.execute(f"DROP TRIGGER {trigger}")
    journal.execute("DROP TABLE moved")
    journal.execute(f"PRAGMA user_version = {journal.execute('PRAGMA user_version').fetchone()[0] - sqlite.MOVED}")


def _copy(home: Path, database: Postgres, session: Session) -> None:
    session.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    session.execute("LOCK TABLE runs, owners")
    session.execute("DELETE FROM signing")
    for name, tables in _TABLES.items():
        with closing(sqlite3.connect(home / f"{name}.db")) as source:
            for table in tables:
                _copy_table(source, session, table)
    for table, column in _COUNTERS.items():
        session.execute(f"SELECT setval(pg_get_serial_sequence('{table}', '{column}'), max({column})) FROM {table}")


def _copy_table(source: sqlite3.Connection, session: Session, table: str) -> None:
    """Raises `journal_damaged` unless what is read back is what was sent."""
    columns = ", ".join(_columns(source, table))

    def sent() -> Iterator[list[Any]]:
        for row in source.execute(f"SELECT {columns} FROM {table}"):
            yield [sendable(cell) for cell in row]

    with session.limited(24 * SLOW_PATIENCE):
        with session.raw.cursor().copy(f"COPY {table} ({columns}) FROM STDIN".encode()) as copy:
            for row in sent():
                copy.write_row(row)
        stored = _digest(session.raw.cursor(binary=True).stream(f"SELECT {columns} FROM {table}".encode()))
    if stored != _digest(sent()):
        raise PlanrayError(
            "journal_damaged", f"the copy of the table {table} differs from the home's; nothing was moved"
        )


def _digest(rows: Iterable[Iterable[Any]]) -> int:
    """Of the rows in any order. SQLite has 0 and 1 for truths."""
    cells = ([int(cell) if type(cell) is bool else cell for cell in row] for row in rows)
    return sum(int.from_bytes(hashlib.sha256(pack(row)).digest()) for row in cells)
