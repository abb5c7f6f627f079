"""What the journal needs of a database. `sqlite/` and `postgres/` each provide it.

The journal's statements are written once, in the SQL that both understand. Parameters are `?` or `:name`. A list is
passed as JSON and read with `json_each`. SQLite's hints (`INDEXED BY`, `CROSS JOIN`, `+owner`) mean nothing elsewhere.
"""

from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

T = TypeVar("T")
Parameters = Sequence[Any] | dict[str, Any]
Retry = Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Makes a read, again and again until it works."""

ROWS_IN_A_STATEMENT = 2000
SLOW = "/* slow */ "
"""Begins a statement that may take minutes. Any other that takes long is taken for a stalled link."""


class Cursor(Protocol):
    def __iter__(self) -> Iterator[Any]: ...
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, parameters: Parameters = ..., /) -> Cursor: ...


class Database(Protocol):
    """One connection. A piece of work runs whole on its thread. Every method may raise `journal_failed`."""

    shared: ClassVar[bool]
    """Whether other machines may use it."""
    Conflict: ClassVar[type[Exception]]
    """What a statement raises when a constraint or the fence refuses it."""
    POSITION: ClassVar[str]
    """Selects a position such that every batch up to it is visible, and every later one will be past it."""
    SIMILAR: ClassVar[str]
    """Selects `id` and `rank`, lowest best, of the remembered goals that match a query such as `"a" OR "b"`."""

    @property
    def home(self) -> Path: ...
    @property
    def name(self) -> str:
        """For messages. It holds no password."""

    async def call(self, work: Callable[[Connection], T]) -> T: ...
    async def transact(self, work: Callable[[Connection], T]) -> T: ...
    async def rows(self, sql: str, parameters: Parameters = ()) -> list[Any]: ...
    def transaction(self, connection: Any, work: Callable[[Connection], T]) -> T:
        """Within `call`: do `work` whole or not at all."""

    def read_now(self, sql: str, parameters: Parameters) -> list[Any]:
        """`rows`, for a read that cannot be awaited."""

    async def unblocked(self, work: Awaitable[T], retry: Retry | None = None) -> T:
        """Await `work`, and let the event loop go on whenever `read_now` waits for another machine within it."""

    async def size(self) -> int:
        """Bytes."""

    async def shrink(self) -> None:
        """After rows have been deleted."""

    async def close(self) -> None: ...


class Owner(Protocol):
    """A live owner of runs, until `close` or the death of its process."""

    name: str

    async def close(self) -> None:
        """It may be called twice."""


class Owners(Protocol):
    """Who is alive: by OS locks on one machine, and by leases on several."""

    async def join(self) -> Owner: ...
    async def alive(self, owners: Collection[str] | None = None) -> set[str]:
        """Those of `owners`, or of all, that live."""


def insert(connection: Connection, into: str, rows: Sequence[Sequence[Any]], then: str = "") -> list[Any]:
    """Insert many rows with few statements: `executemany` would wait for the GIL after every row."""
    returned: list[Any] = []
    for start in range(0, len(rows), ROWS_IN_A_STATEMENT):
        chunk = rows[start : start + ROWS_IN_A_STATEMENT]
        values = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
        returned += connection.execute(f"{into} VALUES {values} {then}", [cell for row in chunk for cell in row])
    return returned


def storable(text: str) -> str:
    """A database takes only valid UTF-8, and Python's text may hold half a surrogate pair."""
    return text.encode(errors="backslashreplace").decode()
