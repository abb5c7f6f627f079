"""Carries text and progress to listeners in other processes, by `NOTIFY`. Nothing is stored, and anything may be lost.

A process that has listeners keeps telling all the others which runs they listen to. Whoever has items of such a run
sends them to that process's own channel, so the items of a run that nobody watches from afar never reach the database.
"""

import asyncio
import base64
import contextlib
import json
import logging
from collections import defaultdict, deque
from typing import Any

import psycopg

from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import Streamed
from planray.contracts.protocol.codec import pack_messages, unpack_messages
from planray.contracts.values import pack, unpack
from planray.runtime import clock
from planray.runtime.journal.database import Database
from planray.runtime.messaging.listeners import MOST_ITEMS, Listeners

EVERYONE = "planray"
INTERVAL = 1.0
"""Seconds between a process's requests, each of which stands for three times that."""
_PIECE = 7900
"""Characters. A notification holds fewer than 8,000."""
# The listening connection sends nothing, so only these would show that its server has gone.
_KEEPALIVES = {"keepalives_idle": "5", "keepalives_interval": "2", "keepalives_count": "3"}

log = logging.getLogger("planray.journal")


class Relay:
    def __init__(self, database: Database, options: dict[str, Any], listeners: Listeners) -> None:
        self._database, self._listeners = database, listeners
        self._options: dict[str, Any] = _KEEPALIVES | options
        self._channel = f"planray_{clock.token(8)}"
        self._ours: dict[str, str] = {}
        """The runs that are listened to here, each with a token that is new whenever listening begins."""
        self._received: set[str] = set()
        self._theirs: dict[str, tuple[float, dict[str, str]]] = {}
        """By channel, when each other process's request ends, and its `_ours`."""
        self._unsent: defaultdict[str, deque[Streamed]] = defaultdict(lambda: deque(maxlen=MOST_ITEMS))
        self._ask_at = 0.0
        self._has_work = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        listeners.on_change, listeners.on_item = self._on_change, self._on_item

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._keep_connected())

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task], timeout=INTERVAL)

    def _on_change(self, run: str, listened_to: bool) -> None:
        if listened_to:
            self._ours[run], self._ask_at = clock.token(4), 0
            self._has_work.set()
            self.start()
        else:
            del self._ours[run]
            if run in self._received:
                self._received.remove(run)
                self._listeners.forget(run)

    def _on_item(self, streamed: Streamed) -> None:
        for channel, (until, runs) in self._theirs.items():
            if streamed.run in runs and clock.monotonic() < until:
                self._unsent[channel].append(streamed)
                self._has_work.set()

    async def _keep_connected(self) -> None:
        while True:
            with contextlib.suppress(psycopg.Error):
                connecting = psycopg.AsyncConnection.connect(**self._options, autocommit=True, prepare_threshold=None)
                async with await connecting as connection:
                    # A pooler makes up the process id. It would leave the `LISTEN` on a session that is not ours.
                    if await (await connection.execute("SELECT pg_backend_pid()")).fetchone() != (
                        connection.info.backend_pid,
                    ):
                        log.info("Behind a pooler, text and progress are shown only by the server that has the run")
                        return
                    await connection.execute(f"LISTEN {EVERYONE}; LISTEN {self._channel}".encode())
                    sending = asyncio.create_task(self._keep_sending())
                    try:
                        await self._receive(connection)
                    finally:
                        sending.cancel()
            await asyncio.sleep(INTERVAL)

    async def _receive(self, connection: psycopg.AsyncConnection[Any]) -> None:
        """The pieces of a message are sent in one transaction, so they arrive together and in order."""
        pieces: list[str] = []
        async for notification in connection.notifies():
            following, _, piece = notification.payload.partition(" ")
            pieces.append(piece)
            if following == "0":
                try:
                    self._take(notification.channel, base64.b64decode("".join(pieces)))
                except Exception as error:
                    log.debug("A notification was dropped: %r", error)  # It may be from another release.
                pieces.clear()

    def _take(self, channel: str, message: bytes) -> None:
        if channel != EVERYONE:
            for streamed in unpack_messages(message):
                if isinstance(streamed, Streamed) and streamed.run in self._ours:
                    self._received.add(streamed.run)
                    self._listeners.deliver(streamed)
            return
        (sender, runs), now = unpack(message), clock.monotonic()
        if sender != self._channel:
            self._theirs = {other: request for other, request in self._theirs.items() if request[0] > now}
            _, before = self._theirs.get(sender, (0, {}))
            for run, token in runs.items():
                if before.get(run) != token and run not in self._received and (so_far := self._listeners.so_far(run)):
                    self._unsent[sender] += so_far
                    self._has_work.set()
            self._theirs[sender] = now + 3 * INTERVAL, runs

    async def _keep_sending(self) -> None:
        while True:
            self._has_work.clear()
            if self._ours and clock.monotonic() >= self._ask_at:
                self._ask_at = clock.monotonic() + INTERVAL
                await self._send(EVERYONE, pack([self._channel, self._ours]))
            for channel in list(self._unsent):
                await self._send(channel, pack_messages(self._unsent.pop(channel)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._ask_at - clock.monotonic() if self._ours else None):
                    await self._has_work.wait()

    async def _send(self, channel: str, message: bytes) -> None:
        text = base64.b64encode(message).decode()
        starts = range(0, len(text), _PIECE)
        pieces = [f"{len(starts) - number} {text[at : at + _PIECE]}" for number, at in enumerate(starts, 1)]
        with contextlib.suppress(PlanrayError):
            await self._database.rows("SELECT pg_notify(?, value) FROM json_each(?)", [channel, json.dumps(pieces)])
