"""The Scheduler actor: a clock and a mailbox around the `SchedulerCore`, which makes every decision."""

from dataclasses import replace

from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import Attempt, Message, Throttle
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.runtime import clock
from planray.runtime.scheduling.scheduler import SchedulerCore


class Scheduler:
    """Gives the core each message and the time, and sends what the core returns.

    The core's time is the wall clock's at the start, and then follows the monotonic clock. If it jumped with the wall
    clock, a rate would let a call through early, or a write would be looked for before its `settle` had passed.
    """

    def __init__(self, mailbox: Mailbox, settings: Settings, catalog: Catalog) -> None:
        self._mailbox = mailbox
        self._core = SchedulerCore(settings, catalog)
        self._origin = clock.now() - clock.monotonic()

    async def serve(self) -> None:
        while True:
            wake_at = self._core.wake_at
            batch = await self._mailbox.receive(None if wake_at is None else wake_at - self._now())
            now = self._now()
            for sender, message in batch:
                self._core.handle(sender, _retimed(message, now), now)
            for address, message in self._core.dispatch(self._now()):
                self._mailbox.send(address, message)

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
