"""Envelopes keep their order when a link moves from Ray calls to a socket."""

import asyncio
import socket
import tempfile
import threading

import pytest

from planray.actors.ray.transport import SocketListener
from planray.contracts.values import pack
from planray.runtime.messaging.links import Envelope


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
