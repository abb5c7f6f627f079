"""Runs the journal's statements on PostgreSQL, each within a time limit."""

import contextlib
import os
import re
import select
import socket
import threading
import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg

from planray.runtime.journal.database import SLOW, Parameters, storable

PATIENCE = 15.0
"""Seconds for which one statement may go unanswered, plus one for each `_BYTES_A_SECOND` that it sends."""
_BYTES_A_SECOND = 2**20
SLOW_PATIENCE = 600.0


class Rows(list[Any]):
    def fetchall(self) -> list[Any]:
        return self


class Session:
    """A `Connection` for one thread at a time."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._raw: psycopg.Connection[Any] | None = None
        self.was_broken = False
        """Set whenever the connection is found to have broken."""

    def check(self) -> None:
        """Between pieces of work. The server says nothing unasked, unless it is ending the connection."""
        if self._raw and not self._raw.closed:
            news = select.poll()
            news.register(self._raw, select.POLLIN)
            if news.poll(0):
                self._raw.close()
        self.was_broken |= self._raw is not None and self._raw.closed

    @property
    def raw(self) -> psycopg.Connection[Any]:
        if self._raw is None or self._raw.closed:
            self._raw = psycopg.connect(**self._options, autocommit=True, prepare_threshold=None)
            # The usual kind would parse each long statement again, in Python, and a new one would look up its adapters.
            self._cursor = psycopg.RawCursor(self._raw)
        return self._raw

    def execute(self, sql: str, parameters: Parameters = (), /) -> Rows:
        statement, names = _translated(sql)
        values = [parameters[name] for name in names] if isinstance(parameters, dict) else parameters
        given = [sendable(value) if type(value) is str else value for value in values]
        sent = sum([len(value) for value in given if type(value) is bytes])
        with self.limited(SLOW_PATIENCE if sql.startswith(SLOW) else PATIENCE + sent / _BYTES_A_SECOND):
            # Text would double the size of each value and batch that is read.
            cursor = self._cursor.execute(statement, given or None, binary=bool(given))
            return Rows(() if cursor.rownumber is None else cursor.fetchall())

    @contextlib.contextmanager
    def limited(self, seconds: float) -> Iterator[None]:
        """A link that has stalled gives no error by itself, so the connection is cut when its time is up."""
        self.raw  # noqa: B018
        _watchdog.deadlines[self] = time.monotonic() + seconds
        try:
            yield
        finally:
            _watchdog.deadlines.pop(self, None)

    def cut(self) -> None:
        """From any thread: make the statement under way fail."""
        with contextlib.suppress(OSError, psycopg.Error):
            if self._raw:
                with socket.socket(fileno=os.dup(self._raw.fileno())) as link:
                    link.shutdown(socket.SHUT_RDWR)

    def roll_back(self) -> None:
        if self._raw and not self._raw.closed:
            self.execute("ROLLBACK")

    def close(self) -> None:
        if self._raw:
            self._raw.close()


class _Watchdog:
    """One thread for the process, which cuts the sessions whose statements are overdue."""

    def __init__(self) -> None:
        self.deadlines: dict[Session, float] = {}
        threading.Thread(target=self._watch, name="planray-postgres", daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(0.5)
            for session, deadline in list(self.deadlines.items()):
                if time.monotonic() > deadline:
                    session.cut()


_watchdog = _Watchdog()


@lru_cache(maxsize=256)
def _translated(sql: str) -> tuple[bytes, list[str]]:
    """A statement with PostgreSQL's placeholders and without SQLite's hints, and its parameters' names in order."""
    sql = re.sub(r" INDEXED BY \w+|CROSS (?=JOIN)|\+(?=owner)", "", sql)
    names, numbers = list(dict.fromkeys(re.findall(r":([a-z_]+)", sql))), count(1)
    sql = re.sub(r"\?|:([a-z_]+)", lambda found: f"${names.index(found[1]) + 1 if found[1] else next(numbers)}", sql)
    return sql.encode(), names


def sendable(value: Any) -> Any:
    """PostgreSQL's text cannot hold NUL."""
    return storable(value).replace("\0", "\\x00") if type(value) is str else value
