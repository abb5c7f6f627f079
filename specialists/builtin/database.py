"""SQLite and PostgreSQL through SQLAlchemy. Each call has a connection and a transaction of its own.

So no setting or temporary table outlives a call, and any failure before the commit means that nothing was changed.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from planray.contracts.errors import PlanrayError, ToolError, TransientError
from planray.contracts.settings.integrations import Sql
from planray.specialists.extras import missing
from planray.specialists.variables import expanded

Row = dict[str, Any]

# A deadlock, a failure to serialise, a lock that is held.
_CONTENDED = {"40P01", "40001", "55P03", "SQLITE_BUSY", "SQLITE_BUSY_SNAPSHOT"}


class SqlDatabase:
    """The database behind the `sql.*` tools, with one engine for reading and one for writing."""

    def __init__(self, options: Sql) -> None:
        self._options = options
        url = sa.make_url(options.url)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._reader, self._writer = (self._engine(url, mode) for mode in ("ro", "rw"))

    @staticmethod
    def check(options: Sql) -> str:
        """The name of the database's dialect, if it can be used."""
        try:
            url = sa.make_url(options.url)
        except (sa.exc.ArgumentError, ValueError):
            raise _invalid("write it as sqlite:///FILE or postgresql://USER@HOST/DATABASE") from None
        if url.password is not None or "password" in url.query:
            raise _invalid("take the password out of it, and name the variable that holds it in password_env")
        if url.get_backend_name() == "sqlite":
            if not Path(url.database or "").is_file():
                raise _invalid(f"there is no SQLite file {url.database or ''!r}")
            return "SQLite"
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise _invalid(f"only SQLite and PostgreSQL are supported, not {url.get_backend_name()}")
        if not find_spec("psycopg"):
            raise missing("PostgreSQL needs a driver", ["psycopg[binary]"])
        return "PostgreSQL"

    def schema(self) -> dict[str, Any]:
        with self._transaction(self._reader) as connection, _declared():
            catalog = sa.inspect(connection)
            return {
                table: {
                    "columns": {column["name"]: str(column["type"]) for column in catalog.get_columns(table)},
                    "primary_key": catalog.get_pk_constraint(table)["constrained_columns"],
                    "references": [
                        {
                            "from": key["constrained_columns"],
                            "table": key["referred_table"],
                            "to": key["referred_columns"],
                        }
                        for key in catalog.get_foreign_keys(table)
                    ],
                }
                for table in sorted(catalog.get_table_names() + catalog.get_view_names())
            }

    def query(self, sql: str, params: Row) -> list[Row]:
        with self._transaction(self._reader) as connection, _declared():
            return self._rows(connection.execute(self._bound(sql, params), execution_options={"stream_results": True}))

    def execute(self, sql: str, params: Row) -> tuple[int, list[Row]]:
        with self._transaction(self._writer) as connection:
            with _declared():
                result = connection.execute(self._bound(sql, params))
                rows = self._rows(result)
            try:
                connection.commit()
            except sa.exc.DBAPIError as error:
                refused = isinstance(error, sa.exc.IntegrityError) or _state(error) in _CONTENDED
                raise (_verdict(error) if refused else error) from None
            return len(rows) or max(result.rowcount, 0), rows

    def _engine(self, url: sa.URL, mode: str) -> sa.Engine:
        timeout = self._options.timeout
        if self._is_sqlite:
            file = f"{Path(url.database or '').absolute().as_uri()}?mode={mode}"
            return sa.create_engine(
                "sqlite://",
                creator=lambda: sqlite3.connect(file, uri=True, timeout=timeout, isolation_level=None),
                poolclass=sa.NullPool,
            )
        variable = self._options.password_env
        password = expanded(f"${{{variable}}}", "the database") if variable else None
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg", password=password),
            # Prepare every statement. PostgreSQL then refuses several in one string, such as `COMMIT; DELETE ...`,
            # which would escape the transaction.
            connect_args={"prepare_threshold": 0, "connect_timeout": max(2, round(timeout))},
            execution_options={"postgresql_readonly": mode == "ro"},
            poolclass=sa.NullPool,
        )

    @contextmanager
    def _transaction(self, engine: sa.Engine) -> Iterator[sa.Connection]:
        try:
            connection = engine.connect()
        except sa.exc.DBAPIError as error:
            raise TransientError(f"cannot connect to the database: {error.orig}", code="tool_unavailable") from None
        with connection:
            with _declared():
                self._begin(connection)
            yield connection

    def _begin(self, connection: sa.Connection) -> None:
        if not self._is_sqlite:
            connection.exec_driver_sql(f"SET LOCAL statement_timeout = {max(1, round(self._options.timeout * 1000))}")
            return
        sqlite: Any = connection.connection.driver_connection
        deadline = time.monotonic() + self._options.timeout
        sqlite.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        # Forbid ATTACH, with which a statement could open other database files.
        sqlite.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.exec_driver_sql("PRAGMA foreign_keys = ON")
        connection.exec_driver_sql("BEGIN")

    def _bound(self, sql: str, params: Row) -> sa.TextClause:
        values = {name: _for_sqlite(value) for name, value in params.items()} if self._is_sqlite else params
        # Untyped, so that PostgreSQL reads text as whatever the column holds, as it does a literal.
        return sa.text(sql).bindparams(
            *(
                sa.bindparam(name, value, type_=_Untyped(), expanding=isinstance(value, list))
                for name, value in values.items()
            )
        )

    def _rows(self, result: sa.CursorResult[Any]) -> list[Row]:
        if not result.returns_rows:
            return []
        with result:
            names, limit = list(result.keys()), self._options.max_rows
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ToolError(f"two columns are called {repeated[0]}; rename one with AS", code="sql_error")
            rows = result.fetchmany(limit + 1)
        if len(rows) > limit:
            raise ToolError(f"the result has more than {limit:,} rows; aggregate it, or add LIMIT", code="too_large")
        return [dict(zip(names, row, strict=True)) for row in rows]


class _Untyped(sa.types.UserDefinedType[Any]):
    cache_ok = True


def _for_sqlite(value: Any) -> Any:
    if isinstance(value, list):
        return [_for_sqlite(member) for member in value]
    return float(value) if isinstance(value, Decimal) else str(value) if isinstance(value, date) else value


@contextmanager
def _declared() -> Iterator[None]:
    try:
        yield
    except sa.exc.SQLAlchemyError as error:
        raise _verdict(error) from None


def _verdict(error: sa.exc.SQLAlchemyError) -> Exception:
    message = str(getattr(error, "orig", None) or error).partition(" (Background on")[0]
    if _state(error) in ("SQLITE_INTERRUPT", "57014"):
        return ToolError("the statement ran past the timeout of [builtin.sql], or was cancelled", code="timeout")
    if _state(error) in _CONTENDED or getattr(error, "connection_invalidated", False):
        return TransientError(message, code="sql_error")
    return ToolError(message, code="sql_error")


def _state(error: Exception) -> str | None:
    cause = getattr(error, "orig", None)
    return getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)


def _invalid(reason: str) -> PlanrayError:
    return PlanrayError("invalid_config", f"builtin.sql.url: {reason}")
