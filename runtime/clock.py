"""Where the actors, the journal and the control plane get the time and randomness, so that an event loop can set both.

Call `clock.now()`, `clock.monotonic()` and `clock.token()` in place of `time` and `secrets`. Each thread has the real
clock, unless it is running a `VirtualTimeLoop` or a job that such a loop started.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from random import Random

Job = Callable[[], None]


class Clock:
    """The system's own time and randomness."""

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def token(self, size: int) -> str:
        return secrets.token_hex(size)

    def random(self) -> Random:
        return Random()

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()

    def hand_off(self, job: Job, start_thread: Callable[[Job], None]) -> None:
        start_thread(job)


class _Current(threading.local):
    clock = Clock()


_current = _Current()


def now() -> float:
    """Seconds since the epoch. It may jump, and machines disagree about it."""
    return _current.clock.now()


def monotonic() -> float:
    """Seconds on a clock that never goes back. Only differences within one process mean anything."""
    return _current.clock.monotonic()


def token(size: int) -> str:
    """`size` random bytes in hex, for an id. Not for a secret: a virtual clock's tokens follow from its seed."""
    return _current.clock.token(size)


def random() -> Random:
    """A new generator, for jitter."""
    return _current.clock.random()


def working() -> AbstractContextManager[None]:
    """Put this around a wait for real work outside the event loop, so that virtual time does not skip past it."""
    return _current.clock.working()


def hand_off(job: Job, start_thread: Callable[[Job], None]) -> None:
    """Have `start_thread` run `job` with this thread's clock. Virtual time skips nothing until the job has ended."""
    _current.clock.hand_off(job, start_thread)


@contextmanager
def using(clock: Clock) -> Iterator[None]:
    """Make `clock` this thread's clock."""
    before, _current.clock = _current.clock, clock
    try:
        yield
    finally:
        _current.clock = before
