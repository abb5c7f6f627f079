"""Keeps a loop for a few seconds after an attempt, so that the task's next attempt need not replay it from its start.

This is only a cache. A kept loop is used only if all that it has been given is in the journal, unchanged.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from planray.specialists.agents.hosted.replay import Replay

KEPT_FOR = 10.0
"""Seconds. An agent that waits longer, as for a person, takes no memory."""


class KeptLoops:
    """The loops of one executor."""

    def __init__(self) -> None:
        self._latest: dict[str, Replay] = {}
        """By task."""
        self._users: Counter[Replay] = Counter()
        self._timers: dict[Replay, asyncio.TimerHandle] = {}
        self._loops: set[asyncio.Task[Any]] = set()
        """Every loop that has not ended, those that are being stopped included."""

    @asynccontextmanager
    async def use(
        self, task: str, calls: dict[str, Any], units: dict[str, Any], new: Callable[[], Replay], *, alone: bool
    ) -> AsyncIterator[Replay]:
        """The task's loop, given these payloads. A turn moves it on, and so needs it `alone`; tool calls share it."""
        replay = self._latest.get(task)
        if replay is None or (alone and self._users[replay]) or not replay.agrees_with(calls | units):
            replay = self._latest[task] = new()
            self._loops.add(replay.loop)
            replay.loop.add_done_callback(self._ended)
        if timer := self._timers.pop(replay, None):
            timer.cancel()
        replay.give(calls, units)
        self._users[replay] += 1
        try:
            yield replay
        except BaseException:
            self._forget(task, replay)
            raise
        finally:
            self._users[replay] -= 1
            if not self._users[replay]:
                del self._users[replay]
                if KEPT_FOR and self._latest.get(task) is replay and not replay.loop.done():
                    self._timers[replay] = asyncio.get_running_loop().call_later(KEPT_FOR, self._stop, task, replay)
                else:
                    self._stop(task, replay)

    async def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)

    def _forget(self, task: str, replay: Replay) -> None:
        if self._latest.get(task) is replay:
            del self._latest[task]

    def _stop(self, task: str, replay: Replay) -> None:
        self._forget(task, replay)
        self._timers.pop(replay, None)
        replay.loop.cancel()

    def _ended(self, loop: asyncio.Task[Any]) -> None:
        self._loops.discard(loop)
        if not loop.cancelled():
            loop.exception()  # An attempt may no longer be there to read it, and asyncio would log that.
