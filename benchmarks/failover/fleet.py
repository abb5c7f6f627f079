"""The servers, each with a home and a link of its own, and their database with its synchronous standby."""

import asyncio
import contextlib
import hashlib
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path
from random import Random
from typing import Any

import httpx
import psutil

from benchmarks.failover import tools
from benchmarks.postgres import Link, Postgres, free_port

SYNCHRONOUS = "synchronous_standby_names=any_standby"


class Server:
    def __init__(self, folder: Path, url: str, link: Link, flags: list[str]) -> None:
        self.link, self.port = link, free_port()
        self._folder = folder
        self._words = ["serve", "--port", str(self.port), "--tools", tools.__file__, "--database", url, *flags]
        self.start()

    def start(self) -> None:
        with self._folder.with_suffix(".log").open("a") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "planray", *self._words],
                cwd=self._folder.parent,
                env=os.environ | {"PLANRAY_HOME": str(self._folder)},
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def send(self, number: signal.Signals) -> None:
        """To the whole machine: the server, and its Ray if it has one."""
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


class Fleet:
    def __init__(self, scratch: Path, random: Random, lease: float, flags: list[str]) -> None:
        self.random, self.lease = random, lease
        self.ledger = scratch / "ledger"
        self.servers: list[Server] = []
        self._scratch, self._flags = scratch, flags
        self._exits = contextlib.AsyncExitStack()

    async def __aenter__(self) -> "Fleet":
        self.ledger.touch()
        os.environ[tools.LEDGER], token = str(self.ledger), secrets.token_hex(16)
        rights = (
            f'sha256 = "{hashlib.sha256(token.encode()).hexdigest()}", may = ["read", "submit", "signal", "resolve"]'
        )
        (self._scratch / "planray.toml").write_text(f"server.lease = {self.lease}\nserver.tokens.client = {{{rights}}}")
        async with contextlib.AsyncExitStack() as exits:
            self.primary = Postgres(SYNCHRONOUS)
            exits.callback(lambda: self.primary.close())
            self.standby = Postgres(SYNCHRONOUS, standby_of=self.primary)
            exits.callback(lambda: self.standby.close())
            headers = {"Authorization": f"Bearer {token}"}
            self._http = await exits.enter_async_context(httpx.AsyncClient(headers=headers, trust_env=False, timeout=5))
            for number in range(3):
                link = await exits.enter_async_context(Link(self.primary.port))
                server = Server(self._scratch / f"home{number}", self.primary.url(port=link.port), link, self._flags)
                exits.callback(server.send, signal.SIGKILL)
                self.servers.append(server)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    async def ask(self, method: str, path: str, body: Any = None) -> httpx.Response:
        """Ask any server, and then others, until one answers, as a client behind a load balancer does."""
        while True:
            with contextlib.suppress(httpx.TransportError):
                url = f"http://127.0.0.1:{self.random.choice(self.servers).port}/v1{path}"
                if (answer := await self._http.request(method, url, json=body)).status_code != 503:
                    return answer
            await asyncio.sleep(0.2)

    async def until_ready(self) -> None:
        for server in self.servers:
            while True:
                if server.process.poll() is not None:
                    server.start()
                with contextlib.suppress(httpx.TransportError):
                    if (await self._http.get(f"http://127.0.0.1:{server.port}/readyz")).status_code == 200:
                        break
                await asyncio.sleep(0.2)

    async def active_runs_of(self, server: Server) -> int:
        count = f"SELECT count(*) FROM runs WHERE status = 'running' AND owner LIKE '{server.process.pid}-%'"
        return int((await asyncio.to_thread(self.primary.sql, count))[0][0])

    async def restart_database(self) -> None:
        await asyncio.to_thread(self.primary.crash)
        await asyncio.to_thread(self.primary.start)

    async def promote_standby(self) -> None:
        """The old primary is gone for good. Commits wait until the new one has a standby of its own."""
        await asyncio.to_thread(self.primary.close)
        self.primary = self.standby
        await asyncio.to_thread(self.primary.promote)
        for server in self.servers:
            server.link.target = self.primary.port
        self.standby = await asyncio.to_thread(Postgres, SYNCHRONOUS, standby_of=self.primary)
