"""Carries envelopes to Ray actors: by a Ray call, or by a Unix socket where both ends share a node.

A Ray call costs each side about a millisecond, which is most of the time of a step in a chain. So an actor answers
a call from its own node with the path of its socket, which the caller uses from then on. The socket's folder is
open to its owner alone.

A write to a socket waits for no acknowledgement, since an open socket loses nothing. If one closes, the last envelope
that was written to it is sent again by Ray. Should earlier ones have been lost too, the receiver sees the gap in their
numbers and fails, and the ordinary recovery from its death takes over.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgpack

from planray.actors.mailbox import Mailbox
from planray.contracts.values import pack
from planray.runtime.messaging.links import Envelope

_LARGE_BODY = 2**16
_BIN_32 = b"\xc6"
"""In msgpack: bytes follow, after their length in four bytes."""


class RayTransport:
    """Sends one mailbox's envelopes. `handle_of` gives the Ray handle for an address, or None if it has none yet."""

    def __init__(self, mailbox: Mailbox, handle_of: Callable[[str], Any]) -> None:
        self._mailbox = mailbox
        self._handle_of = handle_of
        self._sockets: dict[str, asyncio.WriteTransport] = {}
        """By address, the sockets that have connected."""
        self._last_written: dict[str, Envelope] = {}
        """By address, the latest envelope that was written to one of `_sockets`."""
        self._connecting: dict[str, asyncio.Task[None]] = {}
        """By address, the one try at connecting. It stays when it is done, so that a failure is not tried again."""
        self._closed = False

    @cached_property
    def node(self) -> str:
        import ray

        return str(ray.get_runtime_context().get_node_id())

    def transmit(self, envelope: Envelope) -> None:
        if self._closed:
            return
        self._leave_closed_socket(envelope.to)
        if socket := self._sockets.get(envelope.to):
            socket.writelines(_in_pieces(envelope))
            self._last_written[envelope.to] = envelope
            self._mailbox.acknowledge(envelope.to, envelope.number)
        elif handle := self._handle_of(envelope.to):
            loop = asyncio.get_running_loop()

            def answered(call: Future[str | None]) -> None:
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(self._answered, envelope, call)

            handle.deliver.remote(pack(envelope), self.node).future().add_done_callback(answered)
        else:
            self._mailbox.resend(envelope)

    def close(self) -> None:
        """Send nothing more, although an envelope may still be waiting to be sent again.

        Ray is about to be shut down. A call after that would make it start a cluster of its own, not on loopback.
        """
        self._closed = True
        self._disconnect_except(())

    def _disconnect_except(self, addresses: Collection[str]) -> None:
        """Close the sockets to all other addresses."""
        for address in [address for address in self._connecting if address not in addresses]:
            self._connecting.pop(address).cancel()
            self._last_written.pop(address, None)
            if socket := self._sockets.pop(address, None):
                socket.abort()

    def _leave_closed_socket(self, address: str) -> None:
        if (socket := self._sockets.get(address)) and socket.is_closing():
            del self._sockets[address], self._connecting[address]
            if envelope := self._last_written.pop(address, None):
                self.transmit(envelope)

    def _answered(self, envelope: Envelope, call: Future[str | None]) -> None:
        if call.exception():
            self._mailbox.resend(envelope)
            return
        self._mailbox.acknowledge(envelope.to, envelope.number)
        if (path := call.result()) and envelope.to not in self._connecting:
            self._disconnect_except({member.address for member in self._mailbox.roster.members})
            self._connecting[envelope.to] = asyncio.create_task(self._connect(envelope.to, path))

    async def _connect(self, address: str, path: str) -> None:
        writer = partial(_Writer, partial(self._leave_closed_socket, address))
        with contextlib.suppress(OSError):  # It has died, or is another user's.
            self._sockets[address], _ = await asyncio.get_running_loop().create_unix_connection(writer, path)


def _in_pieces(envelope: Envelope) -> list[bytes]:
    """The bytes of `pack(envelope)`. A large body is not packed again, which would copy it twice."""
    if len(envelope.body) < _LARGE_BODY:
        return [pack(envelope)]
    head = pack(envelope._replace(body=b"")).removesuffix(pack(b""))
    return [head + _BIN_32 + len(envelope.body).to_bytes(4), envelope.body]


class _Writer(asyncio.Protocol):
    def __init__(self, on_closed: Callable[[], None]) -> None:
        self._on_closed = on_closed

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_closed()


class _Reader(asyncio.Protocol):
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._stream = msgpack.Unpacker(max_buffer_size=0)

    def data_received(self, data: bytes) -> None:
        self._stream.feed(data)
        for fields in self._stream:
            # The last envelope to come by Ray may still be in the loop's queue, and uvloop reads sockets first.
            asyncio.get_running_loop().call_soon(self._mailbox.accept, Envelope(*fields))


class SocketListener:
    """Receives envelopes on an actor's Unix socket. `path` is None if the socket could not be opened."""

    def __init__(self) -> None:
        self.path: str | None = None

    async def open(self, mailbox: Mailbox, parent: str) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="planray-", dir=parent, ignore_cleanup_errors=True)
        path = str(Path(self._folder.name, "sock"))
        with contextlib.suppress(OSError):  # The path is too long for a socket, so Ray carries everything.
            self._server = await asyncio.get_running_loop().create_unix_server(lambda: _Reader(mailbox), path)
            self.path = path

    def close(self) -> None:
        self._folder.cleanup()
