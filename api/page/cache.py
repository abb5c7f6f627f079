"""What a server remembers of runs between two looks at them, so that each look reads only the events that are new."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from planray.contracts.events import Event
from planray.contracts.records import in_bulk
from planray.page.history import History
from planray.page.view import RunView
from planray.runtime import clock
from planray.runtime.journal.checks import StoredEvents
from planray.runtime.journal.interface import Mark
from planray.runtime.journal.journal import Journal

T = TypeVar("T")

KEPT_SECONDS = 120
"""How long after the last look a run stays in memory."""
KEPT_EVENTS = 1_000_000
"""With more than this in memory, the runs that were looked at longest ago go early."""
LONG_HISTORY = 2000
"""A run with more events is worked on in a thread, so that other requests go on."""


@dataclass
class _Entry:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    view: RunView | None = None
    loaded: bool = False
    """Whether it has a view, counting one that a thread is extending."""
    expiry: asyncio.TimerHandle | None = None
    looks: int = 0
    loading: asyncio.Task[None] | None = None
    """The reading that `prepare` began."""

    @property
    def events(self) -> int:
        return self.view.history.state.event_count if self.view else 0


class Views:
    """The folded state of each run that someone is looking at."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._entries: dict[tuple[str, float], _Entry] = {}
        """The one that was looked at longest ago is first."""

    def has(self, mark: Mark) -> bool:
        """Whether the run has been read before, so that a look at it will be quick."""
        return mark[:2] in self._entries and self._entries[mark[:2]].loaded

    def prepare(self, mark: Mark) -> bool:
        """Begin to read the run, unless that has been done. True once it is over, even if it failed."""

        async def load() -> None:
            with suppress(Exception):  # The next look will raise the same.
                await self._read(mark, lambda _: None)

        entry = self._entry(mark[:2])
        if entry.loaded:
            return True
        entry.loading = entry.loading or asyncio.create_task(load())
        return entry.loading.done()

    async def read(self, mark: Mark, look: Callable[[RunView], T]) -> T:
        """What `look` makes of the run, as it was at `mark` or later. The view does not change while it runs."""
        # A thread cannot be cancelled, so the lock must be held until it has ended, whatever becomes of the request.
        return await asyncio.shield(self._read(mark, look))

    async def read_and_forget(self, mark: Mark, look: Callable[[RunView], T]) -> T:
        """As `read`, but the run stays in memory only if someone else has asked for it."""
        try:
            return await self.read(mark, look)
        finally:
            if (entry := self._entries.get(mark[:2])) and entry.looks == 1 and entry.expiry:
                entry.expiry.cancel()
                del self._entries[mark[:2]]

    async def _read(self, mark: Mark, look: Callable[[RunView], T]) -> T:
        entry = self._entry(mark[:2])
        async with entry.lock:
            known = entry.events
            fresh = StoredEvents(mark.run, (), known, known)
            if mark.events > known:
                fresh = await self._journal.log.stored(mark.run, known)
            if not fresh and not entry.view:
                raise self._journal.unknown(mark.run)
            if fresh:
                self._make_room(len(fresh))

            @in_bulk()
            def work() -> T:
                # If the fold raises, the history is half changed, so the entry must not keep it.
                view, entry.view = entry.view, None
                entry.view = view.after(fresh, clock.now()) if view else self._first_view(mark.run, fresh)
                return look(entry.view)

            try:
                return await asyncio.to_thread(work) if mark.events > LONG_HISTORY else work()
            finally:
                entry.loaded = entry.view is not None

    def _first_view(self, run: str, events: StoredEvents) -> RunView:
        return RunView(History(run, events, self._journal.blobs.read), clock.now())

    def _entry(self, key: tuple[str, float]) -> _Entry:
        entry = self._entries[key] = self._entries.pop(key) if key in self._entries else _Entry()
        entry.looks += 1
        if entry.expiry:
            entry.expiry.cancel()
        entry.expiry = asyncio.get_running_loop().call_later(KEPT_SECONDS, self._entries.pop, key)
        return entry

    def _make_room(self, events: int) -> None:
        excess = events + sum(entry.events for entry in self._entries.values()) - KEPT_EVENTS
        for entry in self._entries.values():
            if excess > 0 and not entry.lock.locked():
                excess, entry.view, entry.loaded = excess - entry.events, None, False


@dataclass(slots=True)
class _Digest(Generic[T]):
    value: T
    events: int = 0
    """How many of the run's events it has seen."""


class Digests(Generic[T]):
    """For each run, a small value that is folded from a few kinds of its events. Its other events are never read."""

    def __init__(
        self, journal: Journal, kinds: Collection[type[Event]], start: Callable[[], T], fold: Callable[[T, Event], None]
    ) -> None:
        self._journal, self._kinds, self._start, self._fold = journal, kinds, start, fold
        self._lock = asyncio.Lock()
        self._known: dict[tuple[str, float], _Digest[T]] = {}

    async def of(self, marks: Sequence[Mark]) -> list[T | None]:
        """One for each mark, or None if the run is damaged. Any other run is forgotten."""
        async with self._lock:
            self._known = known = {mark[:2]: self._known.get(mark[:2]) or _Digest(self._start()) for mark in marks}
            behind = [(mark, digest) for mark in marks if mark.events > (digest := known[mark[:2]]).events]
            spans = {mark.run: (digest.events, mark.events) for mark, digest in behind}
            fresh = await self._journal.log.select(spans, self._kinds) if spans else {}
            for mark, digest in behind:
                if mark.run in fresh:
                    digest.events = mark.events
                    for event in fresh[mark.run]:
                        self._fold(digest.value, event)
            return [digest.value if (digest := known[mark[:2]]).events >= mark.events else None for mark in marks]
