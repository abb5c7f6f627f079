"""Files in the home that tell whether an executor may still be alive, whichever runtime started it.

An executor on the home's node holds an OS lock for as long as it lives. For one on another node, its host holds the
lock for as long as it renews the executor's lease, and a file says where the executor is. They exist before it can be
given work, and the file is removed only on proof of its death. So an executor that has neither is dead.
"""

import hashlib
import json
import secrets
import socket
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock, FileLock, Timeout

from planray.runtime import disk


class RemoteExecutor(NamedTuple):
    """An executor on another node. The first release recorded only its cluster."""

    cluster: str
    lease: float = 0
    """The length of its lease, in seconds."""
    process: tuple[str, int, float] | None = None
    """Its node, its process id and when that process began."""


class ExecutorLock:
    """The lock file and the `RemoteExecutor` file of the executor at one address."""

    def __init__(self, home: Path, address: str) -> None:
        self._lock = home / "executors" / f"{address}.lock"
        self._remote_file = home / "executors" / f"{address}.remote"

    def hold(self) -> BaseFileLock:
        """The lock lasts until it is released, or dropped, or the process ends."""
        self._lock.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock, thread_local=False)
        lock.acquire()
        return lock

    def is_held(self) -> bool:
        if not self._lock.exists():
            return False
        try:
            with FileLock(self._lock, blocking=False):
                return False
        except Timeout:
            return True

    def note_remote(self, remote: RemoteExecutor) -> None:
        """The file is synced with its folder, because the executor outlives a power cut on this node."""
        self._remote_file.parent.mkdir(parents=True, exist_ok=True)
        self._remote_file.write_text(json.dumps(remote))
        disk.sync(self._remote_file)
        disk.sync(self._remote_file.parent)

    def remote(self) -> RemoteExecutor | None:
        """None unless it was started on another node."""
        try:
            text = self._remote_file.read_text()
        except FileNotFoundError:
            return None
        return RemoteExecutor(*json.loads(text)) if text.startswith("[") else RemoteExecutor(text)

    def erase(self) -> None:
        self._lock.unlink(missing_ok=True)
        self._remote_file.unlink(missing_ok=True)


def mark_of(home: Path) -> str:
    """What ends the address of each executor that these files speak for, when machines share a journal.

    It is made from a random file, its inode and the machine's name, so a copy of the home has another.
    """
    path = home / "executors" / "identity"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".turn")):
        if not (path.exists() and path.read_text()):
            path.write_text(secrets.token_hex(16))
        identity = f"{path.read_text()} {path.stat().st_ino} {socket.gethostname()}"
    return f".{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
