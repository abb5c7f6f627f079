"""Virtual time. All that happens in a simulation is one entry in this queue, so a seed fixes it all."""

from heapq import heappop, heappush
from itertools import count


class Clock:
    def __init__(self):
        self.now = 1000.0
        self._queue = []
        self._order = count()

    def after(self, delay, action, *args):
        heappush(self._queue, (self.now + max(delay, 0), next(self._order), action, args))

    def tick(self):
        """Do the next thing. False if there is none."""
        if not self._queue:
            return False
        self.now, _, action, args = heappop(self._queue)
        action(*args)
        return True
