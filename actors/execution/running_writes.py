"""Tells when a worker's last write has returned. Until then, an in-process executor must not be declared dead."""

from collections.abc import Callable

from planray.actors.execution.tool_runner import Invocation


class RunningWrites:
    """The writes that were started and have not returned or been revoked, even after their worker has shut down.

    Tools' threads use it as well as the worker's. It needs no lock, because each change is one atomic operation.
    """

    def __init__(self) -> None:
        self._writes: set[Invocation] = set()
        self._callbacks: list[Callable[[], None]] = []

    def add(self, invocation: Invocation) -> None:
        self._writes.add(invocation)

    def discard(self, invocation: Invocation) -> None:
        self._writes.discard(invocation)
        if self._callbacks:
            self._call_back_if_empty()

    def when_empty(self, callback: Callable[[], None]) -> None:
        """Call back once: now if no write is running, or else on the thread of the last one to return."""
        self._callbacks.append(callback)
        self._call_back_if_empty()

    def _call_back_if_empty(self) -> None:
        while not self._writes:
            try:
                # Two threads may get here together, so pop without looking first.
                callback = self._callbacks.pop()
            except IndexError:
                return
            callback()
