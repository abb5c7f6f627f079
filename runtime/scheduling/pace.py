"""Keeps a rate where calls begin, however long each takes from its dispatch to its beginning.

A dispatched call may be held up by a slow commit, a cold start or a paused process, and the calls dispatched after it
would then all begin together. So a rate is a fixed number of permits. A call takes one when it is dispatched, and the
permit is free again one `window` after the Scheduler has heard that the call began. No window can then hold more
beginnings than there are permits. Only the Scheduler's own clock is read.
"""

import math
from collections import deque

from planray.contracts.units import rate_interval

LOOKAHEAD = 0.1
"""A rate has a permit for each call that it allows in this many seconds, and at least one. If a high rate had only one,
the round trip to the executor would set its speed.
"""


class Pace:
    """The permits of one rate."""

    def __init__(self, rate: str) -> None:
        calls = float(rate.partition("/")[0])
        self._interval = rate_interval(rate)
        permits = max(1, int(min(calls, LOOKAHEAD / self._interval + 1e-9)))
        # A whole number of windows must fill the rate's period, or a period could hold part of one window more.
        self.window = self._interval if permits == 1 else self._interval * calls / (calls // permits)
        self._permits = self.allowed = permits
        """`allowed` is all of them, or this server's share."""
        self._taken: set[int] = set()
        """The tickets of the calls that were dispatched and are not known to have begun."""
        self._returning: deque[float] = deque()
        """When the permit of each call that has begun is free again, earliest first."""
        self._next_dispatch = -math.inf

    @property
    def ready_at(self) -> float:
        """When the next call may be dispatched. Infinite while every permit waits for its call to begin."""
        left = self.allowed - len(self._taken)
        if left <= 0:
            return math.inf
        return max(self._next_dispatch, self._returning[-left] if len(self._returning) >= left else -math.inf)

    @property
    def running(self) -> int:
        """How many permits wait for their calls to begin."""
        return len(self._taken)

    @property
    def free_at(self) -> float:
        """When all the other permits are free."""
        return self._returning[-1] if self._returning else -math.inf

    def cool(self, permits: int, until: float, now: float) -> None:
        """These permits come from another server, whose calls keep them in use until then."""
        if until > now:
            self._returning = deque(sorted([*self._returning, *[until] * permits])[-self._permits :])

    def dispatched(self, ticket: int, now: float) -> None:
        self._taken.add(ticket)
        self._next_dispatch = now + self._interval

    def begun(self, ticket: int, now: float) -> None:
        """The call has begun by now, or never will."""
        if ticket in self._taken:
            self._taken.remove(ticket)
            self._returning.append(now + self.window)
            if len(self._returning) > self._permits:
                self._returning.popleft()

    def refund(self, ticket: int) -> None:
        """The call will certainly never begin, so the next one may take its place at once."""
        if ticket in self._taken:
            self._taken.remove(ticket)
            self._next_dispatch = -math.inf

    def restart(self, now: float) -> None:
        """Word of some calls may have been lost, so assume that every permit has just been used."""
        self._taken.clear()
        self._returning = deque([now + self.window] * self._permits)
