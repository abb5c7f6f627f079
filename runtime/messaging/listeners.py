"""Hands what executors stream to those who listen to its run. A slow listener loses its oldest items."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from planray.contracts.protocol import Streamed

MOST_ITEMS = 1000
"""For one listener, and of one run for those who come later."""


class Listeners:
    def __init__(self) -> None:
        self._queues: dict[str, list[deque[Streamed]]] = {}
        self._latest: dict[str, dict[str, Streamed]] = {}
        """By run and step, the last item of each attempt that is not known to have ended."""

    @contextmanager
    def listening(self, run: str) -> Iterator[deque[Streamed]]:
        """A queue that begins with where each running step stands, and gets each new item."""
        queue = deque(self._latest.get(run, {}).values(), MOST_ITEMS)
        self._queues.setdefault(run, []).append(queue)
        try:
            yield queue
        finally:
            self._queues[run] = [other for other in self._queues[run] if other is not queue]
            if not self._queues[run]:
                del self._queues[run]

    def publish(self, streamed: Streamed) -> None:
        latest = self._latest.setdefault(streamed.run, {})
        if streamed.item is not None:
            if len(latest) < MOST_ITEMS or streamed.step in latest:
                latest[streamed.step] = streamed
            for queue in self._queues.get(streamed.run, ()):
                queue.append(streamed)
        elif streamed.step in latest and latest[streamed.step].ticket == streamed.ticket:
            del latest[streamed.step]
        if not latest:
            self.forget(streamed.run)

    def forget(self, run: str) -> None:
        """An executor that dies does not say that its attempts have ended, so this clears up after the run."""
        self._latest.pop(run, None)
