"""An actor's only view of the others. All that is sent in one turn of the event loop leaves together."""

import asyncio
from collections.abc import Callable

from planray.contracts.protocol import Message, Roster
from planray.runtime.messaging.links import Envelope, ReliableLinks

RESEND_DELAY = 0.2


class Mailbox:
    """Sends and receives one actor's messages: `ReliableLinks`, driven by an event loop."""

    def __init__(self, address: str, transmit: Callable[[Envelope], None]) -> None:
        """`transmit` sends an envelope. The transport must then call `acknowledge` or `resend` for it."""
        self.address = address
        self._transmit = transmit
        self._links = ReliableLinks(address)
        self._changed = asyncio.Event()
        """Set when `receive` should look again: an envelope arrived, `wake` was called, or there is a fault."""
        self._woken = False
        self._flushing = False
        self._fault: Exception | None = None

    @property
    def roster(self) -> Roster:
        """The latest that `receive` has returned. Before the first, one with no members and generation 0."""
        return self._links.roster

    def send(self, to: str, message: Message) -> None:
        self._links.send(to, message)
        self._flush_soon()

    def is_busy(self, to: str) -> bool:
        """Whether `to` has yet to take what was last sent to it."""
        return self._links.in_flight(to) is not None

    def wake(self) -> None:
        """Make `receive` return, now or at its next call, even with nothing."""
        self._woken = True
        self._changed.set()

    async def receive(self, timeout: float | None = None) -> list[tuple[str, Message]]:
        """All that has arrived, each message with its sender. A new `Roster` comes first."""
        timer = asyncio.get_running_loop().call_later(timeout, self.wake) if timeout and timeout > 0 else None
        try:
            if self._changed.is_set() or (timeout is not None and timer is None):
                self._woken |= timeout is not None and timer is None
                await asyncio.sleep(0)
            while True:
                if self._fault:
                    raise self._fault
                self._changed.clear()
                if (batch := self._links.receive()) or self._woken:
                    self._woken = False
                    return batch
                await self._changed.wait()
        finally:
            if timer:
                timer.cancel()

    def publish(self, roster: Roster) -> None:
        self._links.publish(roster)
        self._flush_soon()

    def accept(self, envelope: Envelope) -> None:
        try:
            self._links.accept(envelope)
        except Exception as fault:
            self._fault = fault
        self._changed.set()

    def acknowledge(self, to: str, number: int) -> None:
        self._links.acknowledge(to, number)
        self._flush_soon()

    def resend(self, envelope: Envelope) -> None:
        """The envelope may not have arrived. Try again shortly, unless its destination has died by then."""
        asyncio.get_running_loop().call_later(RESEND_DELAY, self._transmit_again, envelope)

    def _transmit_again(self, envelope: Envelope) -> None:
        if self._links.in_flight(envelope.to) is envelope:
            self._transmit(envelope)

    def _flush_soon(self) -> None:
        if not self._flushing and self._links.due:
            self._flushing = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = False
        try:
            for envelope in self._links.take_envelopes():
                self._transmit(envelope)
        except Exception as fault:
            # Carrying on would lose messages. `receive` raises this, and the actor is replaced.
            self._fault = fault
            self._changed.set()
