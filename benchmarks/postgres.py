"""A real PostgreSQL server on loopback, and a link to it that can stall. The tests use them too."""

import asyncio
import math
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import psycopg

PASSWORD = "hunter2-swordfish"
USER = "nobody" if os.getuid() == 0 else None
INITDB = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Postgres:
    def __init__(self, *settings, standby_of=None):
        self.folder, self.port, self._names = Path(tempfile.mkdtemp(prefix="planray-pg-")), free_port(), count()
        self._settings = " ".join(f"-c {each}" for each in (f"port={self.port}", "max_connections=300", *settings))
        (self.folder / "password").write_text(PASSWORD)
        if USER:
            shutil.chown(self.folder, USER)
        if standby_of:
            self._run(
                "pg_basebackup",
                "-d",
                f"{standby_of.url()}?application_name=any_standby",
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
                "--no-manifest",
            )
        else:
            self._run(
                "initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-U", "shop", "-A", "password", "--pwfile=password"
            )
        self.start()

    def _run(self, program, *args):
        command = [Path(INITDB).with_name(program), "-D", "data", *args]
        subprocess.run(command, cwd=self.folder, user=USER, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "start", "-t", "300", "-l", "log", "-o", f"-h 127.0.0.1 -k {self.folder} {self._settings}")

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def promote(self):
        self._run("pg_ctl", "promote")

    def close(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)

    def url(self, name="postgres", port=None):
        return f"postgresql://shop:{PASSWORD}@127.0.0.1:{port or self.port}/{name}"

    def sql(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        name = f"d{next(self._names)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)


class Link:
    """A proxy on loopback that can stall: while `flowing` is clear, what is sent waits, and then arrives.

    While `answering` is clear, only the database's answers wait. It stalls by itself after `stall_after` more bytes.
    """

    def __init__(self, port):
        self.target, self.stall_after, self._writers = port, math.inf, set()
        self.flowing, self.answering = asyncio.Event(), asyncio.Event()
        self.mend()

    def mend(self):
        self.stall_after = math.inf
        self.flowing.set()
        self.answering.set()

    def through(self, url):
        return url.replace(f":{self.target}/", f":{self.port}/")

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.mend()
        for writer in list(self._writers):
            writer.close()

    async def _join(self, reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
        except OSError:
            writer.close()
            return
        with suppress(asyncio.CancelledError):  # Python 3.11 would log it.
            await asyncio.gather(
                self._pass(reader, far_writer, self.flowing), self._pass(far_reader, writer, self.answering)
            )

    async def _pass(self, reader, writer, gate):
        self._writers.add(writer)
        with suppress(OSError):
            while data := await reader.read(2**16):
                self.stall_after -= len(data)
                if self.stall_after < 0:
                    self.flowing.clear()
                await self.flowing.wait()
                await gate.wait()
                writer.write(data)
                await writer.drain()
        self._writers.discard(writer)
        writer.close()
