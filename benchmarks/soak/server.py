"""The server under test, kept running as a supervisor would keep it, and the ways to look at it from outside."""

import asyncio
import contextlib
import hashlib
import os
import secrets
import socket
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import httpx
import psutil

from benchmarks.soak import tools

PATIENCE = 180.0
"""Seconds within which anything that the soak waits for must happen."""
STALL = 15
TENANTS = ("steady", "hostile")
RAY_PROGRAMS = ("gcs_server", "raylet")


class Server:
    """`planray serve` on its embedded cluster. Its home is on a small disk of its own, which can be filled."""

    def __init__(self, scratch: Path, disk: Path, log: Path) -> None:
        self.disk = disk
        self.home = disk / "home"
        self.ledger = scratch / "ledger"
        self.ledger.touch()
        self.exits: list[int] = []
        self._scratch = scratch
        self._log = log
        self._tokens = {tenant: secrets.token_hex(16) for tenant in TENANTS}
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.http = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=PATIENCE)
        lines = [f"stall = {STALL}", f"server.port = {port}"]
        for tenant, token in self._tokens.items():
            digest = hashlib.sha256(token.encode()).hexdigest()
            rights = f'tenant = "{tenant}", may = ["read", "submit", "answer"]'
            lines.append(f'server.tokens.{tenant} = {{sha256 = "{digest}", {rights}}}')
        (scratch / "planray.toml").write_text("\n".join(lines))
        log.write_text("")
        self._start()

    def _start(self) -> None:
        with self._log.open("a") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "planray", "serve", "--tools", tools.__file__],
                cwd=self._scratch,
                env=os.environ | {"PLANRAY_HOME": str(self.home), tools.LEDGER: str(self.ledger)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def supervise(self) -> None:
        """Start the server again whenever it exits, until cancelled."""
        while True:
            if (code := self.process.poll()) is not None:
                self.exits.append(code)
                self._start()
            await asyncio.sleep(0.2)

    def stop(self) -> int:
        """Its exit code. Whatever is left of it after `PATIENCE` is killed."""
        family = self.family()
        try:
            self.process.terminate()
            return int(self.process.wait(PATIENCE))
        finally:
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def note(self, line: str) -> None:
        """Put a line of the soak's own among the server's."""
        with self._log.open("a") as log:
            print(f"--- {time.strftime('%X')} {line}", file=log)

    async def ready(self) -> bool:
        try:
            return (await self.http.get("/readyz", timeout=10)).status_code == 200
        except httpx.TransportError:
            return False

    async def ask(self, tenant: str, method: str, path: str, body: Any = None) -> httpx.Response:
        """Send a request until it is answered, as a client does that has been told to try again."""
        headers = {"Authorization": f"Bearer {self._tokens[tenant]}"}
        while True:
            with contextlib.suppress(httpx.TransportError):
                answer = await self.http.request(method, f"/v1{path}", json=body, headers=headers)
                if answer.status_code != 503:
                    return answer
            await asyncio.sleep(0.5)

    async def submit(self, tenant: str, run: str, plan: Any) -> None:
        (await self.ask(tenant, "POST", "/runs", {"id": run, "plan": plan})).raise_for_status()

    async def result(self, tenant: str, run: str) -> Any:
        """The run once it has ended or can only wait. One that is `interrupted` is about to be taken up again."""
        while True:
            answer = (await self.ask(tenant, "GET", f"/runs/{run}/result")).raise_for_status()
            if answer.status_code == 200 and (result := answer.json())["status"] != "interrupted":
                return result
            await asyncio.sleep(0.5)

    def family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def parts(self) -> dict[str, list[psutil.Process]]:
        """Its processes by what they are. From outside, the Scheduler and the Replanner look the same."""
        parts = defaultdict(list)
        for process in self.family():
            with contextlib.suppress(psutil.Error, OSError):
                if part := "server" if process == self.process else _part(process):
                    parts[part].append(process)
        return parts


def _part(process: psutil.Process) -> str | None:
    if (name := process.name()) in RAY_PROGRAMS:
        return str(name)
    if not name.startswith("ray::RayActor"):
        return None
    files = [Path(file.path) for file in process.open_files()]
    if any(file.name == "journal.db" for file in files):
        return "Orchestrator"
    return "executor" if any(file.parent.name == "executors" for file in files) else "Scheduler and Replanner"
