"""Three servers, each with a folder and a link of its own, and their database with its synchronous standby."""

import asyncio
import contextlib
import multiprocessing
import os
import runpy
import signal
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from random import Random
from typing import Any

import httpx
import psutil
import psycopg

from benchmarks.failover import ledger
from benchmarks.postgres import Link, Postgres, free_port

ROOT = Path(__file__).parents[2]
TOKEN = "the-token-of-the-failover-suite"
# No fault here loses what the operating system holds, and without `fsync` a restart takes a tenth of the time.
_SETTINGS = (
    "fsync=off",
    "synchronous_standby_names=any_standby",
    "wal_retrieve_retry_interval=200ms",
    "wal_keep_size=64MB",
)

# Servers are forked from a process that has only imported these, which saves most of the time of each restart.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        __name__,
        "planray.cli.commands.serve",
        "planray.server.listening",
        "planray.actors.hosting.in_process",
        "planray.actors.orchestrator",
        "planray.actors.scheduler",
        "planray.actors.executor",
        "planray.actors.replanner",
    ]
)

Command = Callable[[int, str], list[Any]]
"""Gives the words that start a server, for its port and the URL of the database."""


class Server:
    def __init__(self, folder: Path, command: Command, url: str, link: Link) -> None:
        self.link, self.port, self.log = link, free_port(), folder.with_suffix(".log")
        self._folder, self._words = folder, list(map(str, command(self.port, url)))
        self.start()

    def start(self) -> None:
        self.process = _FORKS.Process(target=_become, args=(self._words, self._folder, self.log))
        self.process.start()

    def send(self, number: signal.Signals) -> None:
        """To the whole machine: the server, and its Ray if it has one."""
        with contextlib.suppress(psutil.NoSuchProcess):
            server = psutil.Process(self.process.pid) if self.process.is_alive() else None
            for process in [server, *server.children(recursive=True)] if server else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)


def _become(words: list[str], folder: Path, log: Path) -> None:
    os.setsid()
    os.chdir(folder.parent)
    os.environ.update(PLANRAY_HOME=str(folder), PYTHONPATH=str(ROOT))
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if words[0] != "planray":
        os.execv(words[0], words)
    sys.argv = words
    runpy.run_module("planray", run_name="__main__")


class Fleet:
    def __init__(self, random: Random, http: httpx.AsyncClient) -> None:
        self.random = random
        self.servers: list[Server] = []
        self.whole = asyncio.Event()
        """Clear while a server is starting. New runs wait for it: they would meet no fault, and only slow it down."""
        self.primary: Postgres
        self.standby: Postgres
        self._http = http
        self._watching: psycopg.AsyncConnection[Any] | None = None

    async def ask(self, method: str, path: str, body: Any = None, of: Server | None = None) -> httpx.Response:
        """Ask any server, and then others, until one answers, as a client behind a load balancer does."""
        while True:
            with contextlib.suppress(httpx.TransportError):
                url = f"http://127.0.0.1:{(of or self.random.choice(self.servers)).port}{path}"
                if (answer := await self._http.request(method, url, json=body)).status_code != 503:
                    return answer
            await asyncio.sleep(0.2)

    async def until_ready(self) -> None:
        """Start each server that has exited, as its supervisor would, until all are ready."""
        for server in self.servers:
            while True:
                if not server.process.is_alive():
                    self.whole.clear()
                    server.start()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(5):
                        await self.ask("GET", "/readyz", of=server)
                    break
        if not self.whole.is_set():
            self.whole.set()
            await asyncio.sleep(self.random.uniform(0.5, 2))

    async def sql(self, statement: str, *parameters: Any) -> list[Any]:
        """By the suite's own link to the database, which no fault touches."""
        self._watching = self._watching or await psycopg.AsyncConnection.connect(self.primary.url(), autocommit=True)
        return await (await self._watching.execute(statement, parameters)).fetchall()

    async def restart_database(self) -> None:
        await self._stop_watching()
        await asyncio.to_thread(self.primary.crash)
        for server in self.servers:
            server.link.mend()
        await asyncio.to_thread(self.primary.start)

    async def promote_standby(self) -> None:
        """The old primary is gone for good. Commits wait until the new one has a standby of its own."""
        await self._stop_watching()
        await asyncio.to_thread(self.primary.close)
        self.primary = self.standby
        await asyncio.to_thread(self.primary.promote)
        for server in self.servers:
            server.link.target = self.primary.port
        self.standby = await asyncio.to_thread(Postgres, *_SETTINGS, standby_of=self.primary)

    async def _stop_watching(self) -> None:
        if self._watching:
            await self._watching.close()
            self._watching = None


@contextlib.asynccontextmanager
async def running(scratch: Path, random: Random, command: Command) -> AsyncIterator[Fleet]:
    (scratch / "ledger").touch()
    os.environ[ledger.VARIABLE] = str(scratch / "ledger")
    async with contextlib.AsyncExitStack() as exits:
        http = httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=4)
        fleet = Fleet(random, await exits.enter_async_context(http))
        fleet.primary = Postgres(*_SETTINGS)
        exits.callback(lambda: fleet.primary.close())
        fleet.standby = Postgres(*_SETTINGS, standby_of=fleet.primary)
        exits.callback(lambda: fleet.standby.close())
        exits.push_async_callback(fleet._stop_watching)
        for number in range(3):
            link = await exits.enter_async_context(Link(fleet.primary.port))
            fleet.servers.append(Server(scratch / f"server{number}", command, link.through(fleet.primary.url()), link))
            exits.callback(fleet.servers[-1].send, signal.SIGKILL)
        await asyncio.wait_for(fleet.until_ready(), 600)
        yield fleet
