"""The same moments on a peer. It has one process, so that is what every kill ends; a new one then carries on."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.crash.kills import Kill, Trial, judged, strike
from benchmarks.crash.service import PATIENCE, Service

ROOT = Path(__file__).parents[2]
PEERS = [("LangGraph", "lookup"), ("LangGraph", "blind"), ("DBOS", "lookup"), ("DBOS", "blind"), ("DBOS", "intent")]
"""Each with a mode of `peers/crash_launcher.py`."""


async def trials(peer: str, mode: str, python: Path, kills: list[Kill], scratch: Path) -> AsyncIterator[Trial]:
    folder = scratch / f"{peer}-{mode}"
    folder.mkdir()
    name, lookup = f"{peer}, with an intent" if mode == "intent" else peer, mode == "lookup"
    launcher = await asyncio.create_subprocess_exec(
        *(python, "-m", f"benchmarks.peers.crash_{peer.lower()}", folder / "state.db", mode),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=ROOT,
        start_new_session=True,
    )

    async def hear() -> int:
        assert launcher.stdout
        return int(await asyncio.wait_for(launcher.stdout.readline(), PATIENCE))

    async def launch(verb: str, service: Service) -> int:
        assert launcher.stdin
        launcher.stdin.write(f"{verb} {service.folder}\n".encode())
        return await hear()

    try:
        for kill in kills:
            service = Service(folder / f"run-{kill.number}")
            service.arm(kill.moment)
            pid = await launch("start", service)
            killed_at = await strike(service, kill.moment, partial(os.kill, pid, signal.SIGKILL))
            if (status := await hear()) != -signal.SIGKILL:
                raise RuntimeError(f"{peer} exited with {status} before it was killed")
            await launch("resume", service)
            yield judged(name, lookup, replace(kill, target="process"), service, killed_at, await hear() == 0)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(launcher.pid, signal.SIGKILL)
        await launcher.wait()
