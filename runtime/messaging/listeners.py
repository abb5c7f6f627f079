"""Hands what executors stream to those who listen to its run. A slow listener loses its oldest items."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from planray.contracts.protocol import Streamed

MOST_ITEMS = 1000
"""For one listener. For those who come later, this many steps of a run are kept, and pieces of one step's text."""


class _Listener(NamedTuple):
    queue: deque[Streamed]
    on_text: Callable[[], None]


class Listeners:
    def __init__(self) -> None:
        self._listeners: dict[str, list[_Listener]] = {}
        self._latest: dict[str, dict[str, list[Streamed]]] = {}
        """By run and step, the last item or the text so far of each attempt that is not known to have ended."""
        self.on_change: Callable[[str, bool], None] = lambda run, listened_to: None
        """Called when a run gets its first listener, and loses its last."""
        self.on_item: Callable[[Streamed], None] = lambda streamed: None
        """Called with all that this process's executors stream."""

    def so_far(self, run: str) -> list[Streamed]:
        return list(chain.from_iterable(self._latest.get(run, {}).values()))

    @contextmanager
    def listening(self, run: str, on_text: Callable[[], None] = lambda: None) -> Iterator[deque[Streamed]]:
        """A queue that begins with where each running step stands, and gets each new item."""
        listener = _Listener(deque(self.so_far(run), MOST_ITEMS), on_text)
        if run not in self._listeners:
            self.on_change(run, True)
        self._listeners.setdefault(run, []).append(listener)
        try:
            yield listener.queue
        finally:
            self._listeners[run] = [other for other in self._listeners[run] if other is not listener]
            if not self._listeners[run]:
                del self._listeners[run]
                self.on_change(run, False)

    def publish(self, streamed: Streamed) -> None:
        self.on_item(streamed)
        self.deliver(streamed)

    def deliver(self, streamed: Streamed) -> None:
        """To this process's listeners alone."""
        latest = self._latest.setdefault(streamed.run, {})
        kept = latest.get(streamed.step, [])
        same_attempt = bool(kept) and kept[0].ticket == streamed.ticket
        if streamed.item is not None:
            if streamed.adds and same_attempt:
                kept += [streamed] if len(kept) < MOST_ITEMS else []
            elif len(latest) < MOST_ITEMS or kept:
                latest[streamed.step] = [streamed]
            for queue, on_text in self._listeners.get(streamed.run, ()):
                queue.append(streamed)
                if streamed.adds:
                    on_text()
        elif same_attempt:
            del latest[streamed.step]
        if not latest:
            self.forget(streamed.run)

    def forget(self, run: str) -> None:
        self._latest.pop(run, None)

    def forget_executors(self, gone: Collection[str]) -> None:
        """An executor that dies does not say that its attempts have ended."""
        lasts = [kept[-1] for steps in self._latest.values() for kept in steps.values()]
        for streamed in lasts:
            if streamed.executor in gone:
                self.deliver(replace(streamed, item=None))
