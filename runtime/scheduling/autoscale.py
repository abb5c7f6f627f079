"""How many executors a pool should have. It grows at once, and shrinks only when it has been too large for a while."""

import math

from planray.contracts.protocol import Load
from planray.contracts.settings.core import Scaling, Specialist


class PoolSize:
    """The number of executors that one pool should have, in `wanted`, kept up to date with its load."""

    def __init__(self, specialist: Specialist) -> None:
        size = specialist.executors
        self._bounds = size if isinstance(size, Scaling) else Scaling(min=size, max=size)
        self._slots = specialist.concurrency
        self._peak = 0
        """The most executors needed since the wait to shrink began. The pool shrinks to this."""
        self.wanted = self._bounds.min
        self.shrink_at: float | None = None
        """When to call `update` again, even if the load has not changed."""

    def fix(self, executors: int) -> None:
        """Set the size by command. A pool of none still starts one executor while it has work."""
        self._bounds = Scaling(min=executors, max=max(executors, 1), idle=self._bounds.idle)
        self.wanted, self.shrink_at = executors, None

    def update(self, load: Load, now: float) -> None:
        needed = max(math.ceil((load.running + load.ready) / self._slots), 1 if load.queued else 0)
        needed = min(max(needed, self._bounds.min), self._bounds.max)
        if needed >= self.wanted:
            self.wanted, self.shrink_at = needed, None
        elif self.shrink_at is None:
            self._peak, self.shrink_at = needed, now + self._bounds.idle
        else:
            self._peak = max(self._peak, needed)
            if now >= self.shrink_at:
                self.wanted, self.shrink_at = self._peak, None
                self.update(load, now)
