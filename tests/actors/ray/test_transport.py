"""Envelopes keep their order, and none is lost, when a link moves from Ray calls to a socket and back."""

import asyncio
import socket
import tempfile
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from planray.actors.mailbox import RESEND_DELAY, Mailbox
from planray.actors.ray.transport import RayTransport, SocketListener, _in_pieces
from planray.contracts.protocol import HOST, Member, Roster, Watch
from planray.contracts.values import pack, unpack
from planray.runtime.messaging.links import Envelope
from support.probes import eventually


class Inbox:
    def __init__(self):
        self.numbers = []

    def accept(self, envelope):
        self.numbers.append(envelope.number)


def envelope(number):
    return Envelope("a", "b", number, 0, 0, b"")


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_an_envelope_on_the_socket_does_not_overtake_one_that_came_by_ray(library):
    async def scenario():
        inbox, listener, loop = Inbox(), SocketListener(), asyncio.get_running_loop()
        await listener.open(inbox, tempfile.gettempdir())
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(listener.path)
            await asyncio.sleep(0.05)

            def send_both():
                loop.call_soon_threadsafe(inbox.accept, envelope(1))
                client.sendall(pack(envelope(2)))

            # The loop is busy while both arrive, as it is on a loaded machine.
            sender = threading.Timer(0.02, send_both)
            loop.call_later(0.001, lambda: (sender.start(), sender.join()))
            while len(inbox.numbers) < 2:
                await asyncio.sleep(0.1)
        listener.close()
        return inbox.numbers

    with asyncio.Runner(loop_factory=pytest.importorskip(library).new_event_loop) as runner:
        assert runner.run(scenario()) == [1, 2]


class Link:
    """The host's link to one actor. The socket is real, and a plain call stands in for Ray's."""

    async def __aenter__(self):
        self.receiver, self._listener = Mailbox("actor", None), SocketListener()
        await self._listener.open(self.receiver, tempfile.gettempdir())
        self._sender = Mailbox(HOST, lambda envelope: self._transport.transmit(envelope))
        self._transport = RayTransport(self._sender, lambda _: SimpleNamespace(deliver=self))
        self._transport.node = "here"
        self._sender.publish(Roster(1, 1, [Member(address="actor", role="scheduler")]))
        await self.receiver.receive()
        await eventually(lambda: self._transport._sockets)
        self.socket = self._transport._sockets["actor"]
        return self

    async def __aexit__(self, *_):
        self._transport.close()
        self._listener.close()

    def remote(self, data, node):
        self.receiver.accept(Envelope(*unpack(data)))
        answer = Future()
        answer.set_result(self._listener.path)
        return SimpleNamespace(future=lambda: answer)

    async def send(self, run):
        self._sender.send("actor", Watch(run=run))
        await asyncio.sleep(0)

    async def received(self):
        return [message.run for _, message in await self.receiver.receive(2)]


async def test_an_envelope_that_meets_a_closing_socket_goes_by_ray():
    async with Link() as link:
        link.socket.abort()
        await link.send("a")
        assert await link.received() == ["a"]
        await link.send("b")
        assert await link.received() == ["b"]


async def test_the_envelope_that_a_socket_took_with_it_is_sent_again(monkeypatch):
    async with Link() as link:
        monkeypatch.setattr(link.socket, "write", lambda _: None)
        await link.send("a")
        link.socket.abort()
        assert await link.received() == ["a"]


async def test_an_actor_that_has_missed_an_envelope_fails_so_that_it_is_replaced(monkeypatch):
    async with Link() as link:
        monkeypatch.setattr(link.socket, "write", lambda _: None)
        await link.send("a")
        await link.send("b")
        link.socket.abort()
        with pytest.raises(ConnectionError, match="envelope 2 from host was lost"):
            await link.received()


async def test_an_envelope_that_is_due_again_after_closing_makes_no_call_to_ray():
    calls = []

    def failing(data, node):
        calls.append(answer := Future())
        answer.set_exception(ConnectionError())
        return SimpleNamespace(future=lambda: answer)

    sender = Mailbox(HOST, lambda envelope: transport.transmit(envelope))
    transport = RayTransport(sender, lambda _: SimpleNamespace(deliver=SimpleNamespace(remote=failing)))
    transport.node = "here"
    sender.publish(Roster(1, 1, [Member(address="actor", role="scheduler")]))
    await eventually(lambda: len(calls) > 1)
    transport.close()
    before = len(calls)
    await asyncio.sleep(2 * RESEND_DELAY)
    assert len(calls) == before


def test_an_envelope_in_pieces_is_the_packed_envelope():
    for size in (0, 2**16 - 1, 2**16, 2**20):
        envelope = Envelope("a", "b", 1, 2, 3, b"x" * size)
        assert b"".join(_in_pieces(envelope)) == pack(envelope)
