"""Files in the home that tell whether an executor may still be alive, whichever runtime started it.

An executor on the home's node holds an OS lock for as long as it lives. For one on another node, a file names its
cluster. Either exists before the executor can be given work, so an executor that has neither is dead.
"""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


class ExecutorLock:
    """The lock file and the cluster file of the executor at one address."""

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

    def note_cluster(self, cluster: str) -> None:
        self._remote_file.parent.mkdir(parents=True, exist_ok=True)
        self._remote_file.write_text(cluster)

    def cluster(self) -> str | None:
        """The cluster that it was started in, if that was on another node."""
        try:
            return self._remote_file.read_text()
        except FileNotFoundError:
            return None

    def erase(self) -> None:
        self._lock.unlink(missing_ok=True)
        self._remote_file.unlink(missing_ok=True)
