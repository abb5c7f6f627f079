"""The Scheduler actor: a clock and a mailbox around the `SchedulerCore`, which makes every decision."""

import asyncio
import contextlib
import logging
from dataclasses import replace
from pathlib import Path

from planray.actors.mailbox import Mailbox
from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import Attempt, Message, Throttle
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.runtime import clock
from planray.runtime.scheduling.scheduler import SchedulerCore
from planray.runtime.scheduling.shares import Shares

RETRY_INTERVAL = 0.2

log = logging.getLogger("planray.scheduler")


class Scheduler:
    """Gives the core each message and the time, and sends what the core returns.

    The core's time is the wall clock's at the start, and then follows the monotonic clock. If it jumped with the wall
    clock, a rate would let a call through early, or a write would be looked for before its `settle` had passed.
    """

    def __init__(
        self, mailbox: Mailbox, home: Path, owner: str, settings: Settings, catalog: Catalog, database: str | None
    ) -> None:
        self._mailbox = mailbox
        self._home, self._owner, self._database = home, owner, database
        self._core = SchedulerCore(settings, catalog, owner if database else None)
        self._dispatched = asyncio.Event()
        self._origin = clock.now() - clock.monotonic()

    async def serve(self) -> None:
        if not self._core.shares:
            while True:
                await self._take_turn()
        # The database is used beside the loop, so that a slow one holds up no call that needs no permit.
        sharing = asyncio.create_task(self._share(self._core.shares))
        sharing.add_done_callback(lambda _: self._mailbox.wake())
        try:
            while not sharing.done():
                await self._take_turn()
                self._dispatched.set()
            sharing.result()
        finally:
            sharing.cancel()
            await asyncio.wait([sharing])

    async def _take_turn(self) -> None:
        wake_at = self._core.wake_at
        batch = await self._mailbox.receive(None if wake_at is None else wake_at - self._now())
        now = self._now()
        for sender, message in batch:
            self._core.handle(sender, _retimed(message, now), now)
        for address, message in self._core.dispatch(self._now()):
            self._mailbox.send(address, message)

    async def _share(self, shares: Shares) -> None:
        """The loop that `scheduling/shares.py` describes."""
        from planray.runtime.journal.journal import Journal

        journal, failing = None, False
        try:
            while True:
                try:
                    journal = journal or await Journal.open(self._home, self._database)
                    await self._until_due(shares)
                    asked_at = self._now()
                    read = await journal.limits.read(self._owner, shares.names())
                    if self._core.has_reset and (rows := shares.revise(read, asked_at, self._now())):
                        shares.stored(await journal.limits.write(rows), self._now())
                    failing = False
                except PlanrayError as error:
                    if not failing:
                        log.warning("Calls that have a limit wait until the database works: %s", error)
                    failing = True
                    await asyncio.sleep(RETRY_INTERVAL)
                self._mailbox.wake()
        finally:
            if journal:
                await journal.close()

    async def _until_due(self, shares: Shares) -> None:
        while (due := shares.due_at if self._core.has_reset else None) is None or due > self._now():
            self._dispatched.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if due is None else due - self._now()):
                    await self._dispatched.wait()

    def _now(self) -> float:
        return self._origin + clock.monotonic()


def _retimed(message: Message, now: float) -> Message:
    """The message with the core's time in place of the wall clock's."""
    if isinstance(message, Attempt) and message.not_before:
        # The wait counts from here, so that a jump while the message was on its way cannot shorten it.
        return replace(message, not_before=now + message.not_before - message.queued)
    if isinstance(message, Throttle):
        return replace(message, until=now + message.until - clock.now())
    return message
