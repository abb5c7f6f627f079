"""Delivers messages once and in order, over a network that loses, repeats and reorders them.

Each destination has at most one envelope in flight, which holds all that was waiting and is sent again until it is
acknowledged. A message is held back until the receiver has the roster that its sender had, so that it knows every
address that the sender knew. A message from an earlier generation is dropped. A new generation begins whenever the
Orchestrator or the Scheduler is replaced, and each actor then reports its state afresh.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from planray.contracts.protocol import HOST, Roster
from planray.contracts.protocol.codec import Message, pack_messages, unpack_messages

FIRST_GENERATION = 1


class Envelope(NamedTuple):
    """A batch of packed messages from one actor to another."""

    sender: str
    to: str
    number: int
    """Counts from 1 for each sender and destination."""
    version: int
    """With `generation`, the roster that the sender had."""
    generation: int
    body: bytes


@dataclass(slots=True)
class _Link:
    last_number: int = 0
    waiting: list[Message] = field(default_factory=list)
    in_flight: Envelope | None = None


class _Received(NamedTuple):
    sender: str
    version: int
    generation: int
    messages: list[Message]


class ReliableLinks:
    """One actor's end of its links to all the others. The caller does the I/O."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.roster = Roster(version=0, generation=FIRST_GENERATION - 1, members=[])
        self._newest = self.roster
        """The latest roster to arrive. It becomes `roster` at the next `receive`."""
        self._links = {HOST: _Link()}
        """The outgoing link to the host and to each member of `roster`."""
        self._due: dict[str, _Link] = {}
        """Those of `_links` that have messages waiting and no envelope in flight."""
        self._last_accepted: dict[str, int] = {}
        """By sender, the number of the last envelope accepted. One that is no higher is a repeat."""
        self._received: list[_Received] = []
        """The envelopes accepted and not yet returned or dropped by `receive`, in order of arrival."""

    def send(self, to: str, message: Message) -> None:
        """Queue a message. It is dropped if the destination is not on the roster."""
        if link := self._links.get(to):
            link.waiting.append(message)
            if link.in_flight is None:
                self._due[to] = link

    def publish(self, roster: Roster) -> None:
        """For the host: apply a roster at once, and send it to all its members."""
        self._apply(roster)
        for member in roster.members:
            self.send(member.address, roster)

    @property
    def due(self) -> bool:
        """Whether `take_envelopes` has anything to do."""
        return bool(self._due)

    def take_envelopes(self) -> list[Envelope]:
        """A new envelope for each destination that has messages waiting and nothing in flight."""
        envelopes = []
        for to, link in self._due.items():
            link.last_number += 1
            body = pack_messages(link.waiting)
            link.in_flight = Envelope(
                self.address, to, link.last_number, self.roster.version, self.roster.generation, body
            )
            link.waiting = []
            envelopes.append(link.in_flight)
        self._due.clear()
        return envelopes

    def in_flight(self, to: str) -> Envelope | None:
        link = self._links.get(to)
        return link.in_flight if link else None

    def acknowledge(self, to: str, number: int) -> None:
        link = self._links.get(to)
        if link and link.last_number == number:
            link.in_flight = None
            if link.waiting:
                self._due[to] = link

    def accept(self, envelope: Envelope) -> None:
        """Take an envelope in. The caller acknowledges it afterwards, even if it was a repeat.

        Raises if an earlier one was acknowledged and never came. The actor cannot carry on without those messages.
        """
        expected = self._last_accepted.get(envelope.sender, 0) + 1
        if envelope.number < expected:
            return
        if envelope.number > expected:
            raise ConnectionError(f"envelope {expected} from {envelope.sender} was lost")
        self._last_accepted[envelope.sender] = envelope.number
        messages = unpack_messages(envelope.body)
        if envelope.sender == HOST:
            rosters = [message for message in messages if isinstance(message, Roster)]
            messages = [message for message in messages if not isinstance(message, Roster)]
            self._newest = rosters[-1] if rosters else self._newest
        self._received.append(_Received(envelope.sender, envelope.version, envelope.generation, messages))

    def receive(self) -> list[tuple[str, Message]]:
        """The messages that can be delivered now, with their senders. A new roster is applied, and comes first."""
        batch: list[tuple[str, Message]] = []
        if self._newest is not self.roster:
            self._apply(self._newest)
            batch.append((HOST, self.roster))
        received, self._received = self._received, []
        for envelope in received:
            if envelope.version > self.roster.version:
                self._received.append(envelope)
            elif envelope.generation == self.roster.generation:
                batch.extend((envelope.sender, message) for message in envelope.messages)
        return batch

    def _apply(self, roster: Roster) -> None:
        alive = [HOST, *(member.address for member in roster.members)]
        self._links = {address: self._links.get(address) or _Link() for address in alive}
        if roster.generation != self.roster.generation:
            for link in self._links.values():
                link.waiting.clear()
        self._due = {to: link for to, link in self._links.items() if link.waiting and link.in_flight is None}
        self.roster = self._newest = roster
