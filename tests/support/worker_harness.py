"""An Executor or a Replanner with a real mailbox. The test sends and receives in place of the other actors."""

import asyncio
import contextlib
import itertools

from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import HOST, Attempt, Finished, Holding, Member, Roster
from planray.contracts.protocol.codec import unpack_messages
from planray.runtime.messaging.links import Envelope

ROLES = ("orchestrator", "scheduler", "replanner")


class WorkerHarness:
    """Serves the actor that `build` makes from a mailbox, and records all that it sends."""

    def __init__(self, build):
        self.received = []
        """Each message, with the role that it was sent to."""
        self._taken = []
        self._arrived = asyncio.Event()
        self._host = Mailbox(HOST, self._from_host)
        self._mailbox = Mailbox("actor", self._from_actor)
        self._generation = 0
        self._tickets = itertools.count(1)
        self.actor = build(self._mailbox)
        self._serving = asyncio.create_task(self.actor.serve())

    def _from_host(self, envelope: Envelope):
        if envelope.to == "actor":
            self._mailbox.accept(envelope)
        self._host.acknowledge(envelope.to, envelope.number)

    def _from_actor(self, envelope: Envelope):
        self.received += [(envelope.to, message) for message in unpack_messages(envelope.body)]
        self._mailbox.acknowledge(envelope.to, envelope.number)
        self._arrived.set()

    async def new_generation(self):
        """The attempts that the actor says it holds."""
        self._generation += 1
        members = [Member(address="actor", role="executor"), *(Member(address=role, role=role) for role in ROLES)]
        self._host.publish(Roster(version=self._generation, generation=self._generation, members=members))
        return (await self.next(Holding)).attempts

    def send(self, *messages):
        for message in messages:
            self._host.send("actor", message)

    def attempt(self, tool, args=None, **fields):
        ticket = next(self._tickets)
        given = {"run": "r", "step": "s@2", "number": 1, "pool": "default", "key": "k"} | fields
        self.send(Attempt(ticket=ticket, tool=tool, args=args or {}, **given))
        return ticket

    async def next(self, kind):
        """The first message of this kind that has not been taken yet."""
        async with asyncio.timeout(60):
            while True:
                for position, (_, message) in enumerate(self.received):
                    if isinstance(message, kind) and position not in self._taken:
                        self._taken.append(position)
                        return message
                self._arrived.clear()
                await self._arrived.wait()

    async def wait_until_handled(self):
        """Return when all that was sent has been handled."""
        self.attempt("no such tool")
        assert (await self.next(Finished)).outcome == "refused"

    async def close(self):
        self._serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._serving
