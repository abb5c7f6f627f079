"""Sends what a worker's attempts stream to the host, in bounded memory and without ever making them wait.

An attempt only says that it has something. That is collected when there is room on the link to the host, at most ten
times a second, so a tool that reports a million times sends its latest few. `Listeners` is the other end.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import HOST, Attempt, Streamed
from planray.contracts.records import encode
from planray.contracts.stream import Provisional, StepText

INTERVAL = 0.1
MOST_WAITING = 1000

Take = Callable[[], Sequence[Provisional]]
"""Gives the items that an attempt has made since it was last called."""


class _Waiting(NamedTuple):
    attempt: Attempt
    take: Take
    ended: bool


class StreamSender:
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._waiting: dict[int, _Waiting] = {}
        """By ticket, the attempts that have something to send, oldest first."""
        self._timer: asyncio.TimerHandle | None = None
        self._queued_behind = 0
        """How many first words have been left in the mailbox since the link was last seen to be free."""

    def offer(self, attempt: Attempt, take: Take, *, at_once: bool = False) -> None:
        """`at_once` is for the first words of a reply. They leave the moment that the link is free."""
        if not self._mailbox.is_busy(HOST):
            self._queued_behind = 0
        if at_once and self._queued_behind < MOST_WAITING:
            self._queued_behind += 1
            self._waiting.pop(attempt.ticket, None)
            self._send(_Waiting(attempt, take, ended=False))
        else:
            self._add(_Waiting(attempt, take, ended=False), at_once=False)

    def end(self, attempt: Attempt, take: Take) -> None:
        """Send the attempt's last items without the usual delay, so that they arrive before its result is stored."""
        self._add(_Waiting(attempt, take, ended=True), at_once=True)

    def close(self) -> None:
        self._waiting.clear()
        if self._timer:
            self._timer.cancel()

    def _add(self, waiting: _Waiting, at_once: bool) -> None:
        self._waiting[waiting.attempt.ticket] = waiting
        if len(self._waiting) > MOST_WAITING:
            self._waiting.pop(next(iter(self._waiting))).take()
        if not self._timer:
            self._tick()
        elif at_once and not self._mailbox.is_busy(HOST):
            self._send(self._waiting.pop(waiting.attempt.ticket))

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(INTERVAL, self._tick) if self._waiting else None
        if not self._mailbox.is_busy(HOST):
            for waiting in self._waiting.values():
                self._send(waiting)
            self._waiting.clear()

    def _send(self, waiting: _Waiting) -> None:
        attempt = waiting.attempt
        about = attempt.run, attempt.step, self._mailbox.address, attempt.ticket
        for item in waiting.take():
            self._mailbox.send(HOST, Streamed(*about, encode([item]), isinstance(item, StepText)))
        if waiting.ended:
            self._mailbox.send(HOST, Streamed(*about, None))
