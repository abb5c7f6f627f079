"""An event loop that skips ahead to its next timer whenever there is nothing else to do, so an hour takes no time.

Nothing is skipped while a thread works for the loop. Time then passes at its real pace, so a blocking tool can still
time out. The loop cannot know that a socket is about to answer: put `clock.working()` around such a wait.
"""

import asyncio
import selectors
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random
from typing import Any

from planray.runtime import clock
from planray.runtime.clock import Clock, Job
from planray.specialists.threads import tell

TURN = 1e-6
"""Seconds that each turn of the loop takes. If it took none, a wait too short for a float to add would never end."""


class VirtualClock(Clock):
    """The time of a `VirtualTimeLoop`. It begins at `start`, or else at the real time. `seed` fixes its randomness."""

    def __init__(self, start: float | None = None, seed: int | str | None = None) -> None:
        self.start = time.time() if start is None else start
        self.elapsed = 0.0
        self.outstanding: set[object] = set()
        """One entry for each piece of real work that has not ended. Any thread may change it."""
        self.wake: Callable[[], None] = lambda: None
        """Makes the loop look at `outstanding` again."""
        self._random = Random(seed)

    def now(self) -> float:
        return self.start + self.elapsed

    def monotonic(self) -> float:
        return self.elapsed

    def token(self, size: int) -> str:
        return self._random.randbytes(size).hex()

    def random(self) -> Random:
        return Random(self._random.getrandbits(64))

    def begin_work(self) -> Callable[[], None]:
        """Skip nothing until the function that this returns is called."""
        work = object()
        self.outstanding.add(work)

        def end() -> None:
            self.outstanding.discard(work)
            self.wake()

        return end

    @contextmanager
    def working(self) -> Iterator[None]:
        end = self.begin_work()
        try:
            yield
        finally:
            end()

    def hand_off(self, job: Job, start_thread: Callable[[Job], None]) -> None:
        end = self.begin_work()

        def run() -> None:
            try:
                with clock.using(self):
                    job()
            finally:
                end()

        start_thread(run)


class _SkippingSelector(selectors.DefaultSelector):
    """The event loop sleeps in `select` until its next timer is due. This moves the clock instead."""

    def __init__(self, virtual: VirtualClock) -> None:
        super().__init__()
        self._clock = virtual

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._clock.elapsed += TURN
        if self._clock.outstanding or timeout is None:
            began = time.monotonic()
            events = super().select(timeout)
            self._clock.elapsed += time.monotonic() - began
        elif not (events := super().select(0)):
            self._clock.elapsed += timeout
        return events


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Use it as `asyncio.Runner(loop_factory=VirtualTimeLoop)`. While it runs, `planray.runtime.clock` follows it."""

    def __init__(self, virtual: VirtualClock | None = None) -> None:
        self.clock = virtual or VirtualClock()
        self.clock.wake = lambda: tell(self, lambda: None)
        super().__init__(_SkippingSelector(self.clock))

    def time(self) -> float:
        return self.clock.elapsed

    def run_forever(self) -> None:
        with clock.using(self.clock):
            super().run_forever()

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        def call() -> Any:
            with clock.using(self.clock):
                return func(*args)

        future = super().run_in_executor(executor, call)
        end = self.clock.begin_work()
        future.add_done_callback(lambda _: end())
        return future
