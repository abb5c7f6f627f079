"""Who is alive. An owner holds the OS lock on one file for as long as it lives, however many runs it has."""

import os
import secrets
from collections.abc import Collection, Iterable
from pathlib import Path
from weakref import WeakValueDictionary

from filelock import FileLock, Timeout

from planray.contracts.errors import PlanrayError

_ours: WeakValueDictionary[tuple[int, Path, str], FileLock] = WeakValueDictionary()
"""By process, home and owner, the locks that were taken here. They need no probe, which takes a millisecond."""


class Owner:
    """A live owner, until `close` or the death of its process."""

    def __init__(self, home: Path) -> None:
        self.name = f"{os.getpid()}-{secrets.token_hex(8)}"
        self._lock = _ours[os.getpid(), home, self.name] = _lock(home, self.name)
        try:
            with _turn(home):
                self._lock.acquire()
        except OSError as error:
            raise PlanrayError("journal_failed", f"cannot take a lock in {home}: {error}") from error

    async def close(self) -> None:
        self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)


class LockedOwners:
    def __init__(self, home: Path) -> None:
        self._home = home

    async def join(self) -> Owner:
        return Owner(self._home)

    async def alive(self, owners: Collection[str] | None = None) -> set[str]:
        return all_alive(self._home) if owners is None else alive(self._home, owners)


def alive(home: Path, owners: Iterable[str]) -> set[str]:
    """Those of `owners` that live. The files of the others are removed."""
    return {owner for owner in owners if _alive(home, owner)}


def all_alive(home: Path) -> set[str]:
    return alive(home, (path.stem for path in (home / "owners").glob("*.lock")))


def _alive(home: Path, owner: str) -> bool:
    if (ours := _ours.get((os.getpid(), home, owner))) and ours.is_locked:
        return True
    lock = _lock(home, owner)
    path = Path(lock.lock_file)
    if not path.exists():
        return False
    with _turn(home):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return True
        lock.release()
        path.unlink(missing_ok=True)
        return False


def _lock(home: Path, owner: str) -> FileLock:
    return FileLock(home / "owners" / f"{owner}.lock", thread_local=False)


def _turn(home: Path) -> FileLock:
    """Probing a lock takes it for an instant, so probes take turns: none must mistake another for the owner."""
    return FileLock(home / "owners.lock", poll_interval=0.002)
