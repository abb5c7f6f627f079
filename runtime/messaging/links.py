"""One actor's end of every link: it turns a network that loses, repeats and reorders into the order that actors assume.

Each destination has at most one envelope in flight, which holds all that was waiting and is sent again until it is
acknowledged. Nobody hears a message before the roster that its sender had seen, or after its generation has passed.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from planray.contracts.protocol import HOST, Roster
from planray.contracts.protocol.codec import Message, pack_messages, unpack_messages

FIRST_GENERATION = 1


class Envelope(NamedTuple):
    sender: str
    to: str
    number: int
    version: int
    generation: int
    body: bytes


@dataclass(slots=True)
class _Link:
    sealed: int = 0
    waiting: list[Message] = field(default_factory=list)
    in_flight: Envelope | None = None


class _Letter(NamedTuple):
    sender: str
    version: int
    generation: int
    messages: list[Message]


class ReliableLinks:
    def __init__(self, address: str) -> None:
        self.address = address
        self.roster = Roster(version=0, generation=FIRST_GENERATION - 1, members=[])
        self._newest = self.roster
        self._links = {HOST: _Link()}
        self._due: dict[str, _Link] = {}
        self._heard: dict[str, int] = {}
        self._letters: list[_Letter] = []

    def send(self, to: str, message: Message) -> None:
        """Queue a message. One for the dead is dropped."""
        if link := self._links.get(to):
            link.waiting.append(message)
            if link.in_flight is None:
                self._due[to] = link

    def publish(self, roster: Roster) -> None:
        """For the host: take up a roster at once, and send it to all who are on it."""
        self._apply(roster)
        for member in roster.members:
            self.send(member.address, roster)

    @property
    def due(self) -> bool:
        """Whether `seal` has anything to do."""
        return bool(self._due)

    def seal(self) -> list[Envelope]:
        """A new envelope for each destination that has messages waiting and nothing in flight."""
        envelopes = []
        for to, link in self._due.items():
            link.sealed += 1
            body = pack_messages(link.waiting)
            link.in_flight = Envelope(self.address, to, link.sealed, self.roster.version, self.roster.generation, body)
            link.waiting = []
            envelopes.append(link.in_flight)
        self._due.clear()
        return envelopes

    def in_flight(self, to: str) -> Envelope | None:
        link = self._links.get(to)
        return link.in_flight if link else None

    def acknowledge(self, to: str, number: int) -> None:
        link = self._links.get(to)
        if link and link.sealed == number:
            link.in_flight = None
            if link.waiting:
                self._due[to] = link

    def accept(self, envelope: Envelope) -> None:
        """Take an envelope in. The caller acknowledges it afterwards, even if it was a repeat."""
        if envelope.number <= self._heard.get(envelope.sender, 0):
            return
        self._heard[envelope.sender] = envelope.number
        messages = unpack_messages(envelope.body)
        if envelope.sender == HOST:
            rosters = [message for message in messages if isinstance(message, Roster)]
            messages = [message for message in messages if not isinstance(message, Roster)]
            self._newest = rosters[-1] if rosters else self._newest
        self._letters.append(_Letter(envelope.sender, envelope.version, envelope.generation, messages))

    def receive(self) -> list[tuple[str, Message]]:
        """All that can be heard now, with its senders. A new roster comes first, and holds from this moment."""
        batch: list[tuple[str, Message]] = []
        if self._newest is not self.roster:
            self._apply(self._newest)
            batch.append((HOST, self.roster))
        letters, self._letters = self._letters, []
        for letter in letters:
            if letter.version > self.roster.version:
                self._letters.append(letter)
            elif letter.generation == self.roster.generation:
                batch.extend((letter.sender, message) for message in letter.messages)
        return batch

    def _apply(self, roster: Roster) -> None:
        alive = [HOST, *(member.address for member in roster.members)]
        self._links = {address: self._links.get(address) or _Link() for address in alive}
        if roster.generation != self.roster.generation:
            for link in self._links.values():
                link.waiting.clear()
        self._due = {to: link for to, link in self._links.items() if link.waiting and link.in_flight is None}
        self.roster = self._newest = roster
