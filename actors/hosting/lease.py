"""The lease of an executor on another node, which limits how long it can go on writing once its host has lost it.

Its host renews the lease until it takes the executor for dead. So `assume_stopped_after` seconds later the lease has
run out, whatever the network did, and no two machines' clocks were compared. What a lease cannot stop is a process
that is paused in the middle of a write and wakes up after that.
"""

import math
import time
from collections.abc import Callable

from planray.contracts.errors import TransientError
from planray.contracts.settings.core import Settings

MIN_DEFAULT = 60.0
RENEWALS = 10
"""How often a lease is renewed within its length."""


def lease_length(settings: Settings) -> float:
    """`assume_stopped_after` in seconds, and infinity for "never"."""
    chosen = settings.server.assume_stopped_after
    if chosen is None:
        # A tool that blocks its whole process also blocks the renewals, and is allowed to for `stall`.
        return max(2 * settings.stall, MIN_DEFAULT)
    return math.inf if chosen == "never" else chosen


class Lease:
    """The executor's side. Any thread may use it."""

    def __init__(self, length: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._length = length
        self._clock = clock
        self._until = clock() + length

    @property
    def left(self) -> float:
        return self._until - self._clock()

    def renew(self, since: float | None) -> float:
        """Extend the lease from `since`, which the last renewal returned. One that has run out stays so.

        It does not count from now, because this request may have been on its way since before the host gave up.
        """
        if since is not None and self.left > 0:
            self._until = max(self._until, since + self._length)
        return self._clock()

    def require(self) -> None:
        """Call just before a write begins."""
        if self.left <= 0:
            raise TransientError("the write was not begun, because its executor has lost touch with the runtime")
