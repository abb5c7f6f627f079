"""The Scheduler actor: a clock and a mailbox around the `SchedulerCore`, which makes every decision."""

from planray.actors.mailbox import Mailbox
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.runtime import clock
from planray.runtime.scheduling.scheduler import SchedulerCore


class Scheduler:
    """Gives the core each message and the time, and sends what the core returns."""

    def __init__(self, mailbox: Mailbox, settings: Settings, catalog: Catalog) -> None:
        self._mailbox = mailbox
        self._core = SchedulerCore(settings, catalog)

    async def serve(self) -> None:
        while True:
            wake_at = self._core.wake_at
            batch = await self._mailbox.receive(None if wake_at is None else wake_at - clock.now())
            now = clock.now()
            for sender, message in batch:
                self._core.handle(sender, message, now)
            for address, message in self._core.dispatch(clock.now()):
                self._mailbox.send(address, message)
