"""A service on a socket, from its start to the end of its drain."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass

import uvicorn

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.server import http_url
from planray.server.app import create_app
from planray.server.service import Service

_LAST_REQUESTS = 5
"""Seconds that requests get to finish once the drain is over."""
_KEEP_ALIVE = 75
"""Seconds for which an idle connection is kept. Clients and proxies drop theirs sooner, so none of them sends a request
on a connection that the server is just closing."""


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leave signals to the caller. Uvicorn would stop at once, but probes and reads must work during the drain."""
        return nullcontext()


@dataclass(frozen=True)
class Listening:
    """A server that is accepting connections."""

    url: str
    sweeping: asyncio.Task[None]
    """The task that resumes unfinished runs. It ends only by raising, if the actors cannot be started."""


@asynccontextmanager
async def listening(service: Service, host: str, port: int) -> AsyncIterator[Listening]:
    """Probes are answered from the start, while the actors are still coming up. Leaving drains the service."""
    with _bound(host, port) as listener:
        config = uvicorn.Config(
            create_app(service),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_LAST_REQUESTS,
        )
        server = _Server(config)
        url = http_url(host, listener.getsockname()[1])
        settings = service.control.settings.server
        settings.url = settings.url or url
        serving = asyncio.create_task(server.serve([listener]))
        sweeping = asyncio.create_task(service.lifecycle.sweep(url))
        snapshotting = asyncio.create_task(service.console.keep_snapshots())
        try:
            yield Listening(url, sweeping)
        finally:
            snapshotting.cancel()
            sweeping.cancel()
            try:
                await service.lifecycle.drain()
                await service.control.runs.hand_over()
            except asyncio.CancelledError:
                await service.lifecycle.stop_now()
                raise
            finally:
                server.should_exit = True
                await asyncio.wait([serving, sweeping, snapshotting])


def _bound(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # asyncio turns Nagle's delay off only on a socket that names its protocol, which `create_server` leaves out.
        return socket.socket(family, kind, protocol, socket.create_server(address[:2], family=family).detach())
    except (OSError, UnicodeError) as error:
        raise PlanrayError("cannot_listen", f"cannot listen on {host} port {port}: {error}") from None
