"""What is done to the server: faults from outside, and the hostile tenant's plans. Each raises if it goes wrong."""

import asyncio
import contextlib
import errno
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

import psutil

from benchmarks.soak.server import STALL, Server

PAUSE = 8
"""Seconds for which a pause lasts, and for which a costly plan runs before it is cancelled."""
NOTICE_TIME = 20
"""Seconds within which `/readyz` must tell of trouble."""

DEEP = [{"id": f"s{number}", "output": [f"${{s{number - 1}}}"] if number else 0} for number in range(1023)]
COSTLY = [{"id": "a", "output": [f"${{len([i * i + {n} for i in range(250000)])}}" for n in range(400)]}]
INNER = {"id": "b", "for_each": "${range(100000)}", "tool": "fetch", "args": {"text": "x"}}
NESTED = [{"id": "a", "for_each": "${range(1000)}", "steps": [INNER]}]
CRASHING = [{"id": "a", "tool": "crash"}]
THROTTLED = [{"id": "a", "tool": "fetch", "args": {"text": "x", "busy_for": 86400}}]


class Violation(Exception):
    """The server did not do what it promises."""


@dataclass
class Occasion:
    """One disturbance, from its start until the server is ready again."""

    name: str
    run: str
    """An id for the hostile tenant's run."""
    rng: Random = field(repr=False)
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
    noticed: float | None = None
    """After how many seconds `/readyz` told of it, if it had to."""


Disturbance = Callable[[Server, Occasion], Awaitable[None]]


async def until_ready(server: Server) -> None:
    while not await server.ready():
        await asyncio.sleep(0.25)


async def _until_noticed(server: Server, occasion: Occasion) -> None:
    began = time.monotonic()
    while await server.ready():
        if time.monotonic() - began > NOTICE_TIME:
            raise Violation(f"/readyz still said 200 after {NOTICE_TIME} seconds")
        await asyncio.sleep(0.25)
    occasion.noticed = time.monotonic() - began


async def _one(server: Server, occasion: Occasion, part: str) -> psutil.Process:
    while not (found := server.parts()[part]):
        await asyncio.sleep(0.25)
    return occasion.rng.choice(found)


async def _gone(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.25)


@contextlib.contextmanager
def _paused(*processes: psutil.Process) -> Iterator[None]:
    def signal(method: str) -> None:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                getattr(process, method)()

    try:
        signal("suspend")
        yield
    finally:
        signal("resume")


async def kill_actor(part: str, server: Server, occasion: Occasion) -> None:
    (await _one(server, occasion, part)).kill()
    await asyncio.sleep(2)


async def kill_vital(part: str, server: Server, occasion: Occasion) -> None:
    """The server must exit, and leave no process behind."""
    family, victim = server.family(), await _one(server, occasion, part)
    victim.kill()
    await _until_noticed(server, occasion)
    await _gone(family)


async def pause_until_noticed(part: str, server: Server, occasion: Occasion) -> None:
    with _paused(await _one(server, occasion, part)):
        await _until_noticed(server, occasion)


async def pause_executor(server: Server, occasion: Occasion) -> None:
    """It stays paused until it has been replaced, which is due after `STALL`."""
    executor = await _one(server, occasion, "executor")
    with _paused(executor):
        async with asyncio.timeout(3 * STALL):
            await _gone([executor])


async def pause_everything(server: Server, occasion: Occasion) -> None:
    with _paused(*server.family()):
        await asyncio.sleep(PAUSE)


async def fill_disk(server: Server, occasion: Occasion) -> None:
    # SQLite reuses its log's file, and would not need the disk for a while unless that were emptied first.
    await asyncio.to_thread(_sql, server, "PRAGMA wal_checkpoint(TRUNCATE)")
    ballast = server.disk / "ballast"
    try:
        with ballast.open("wb", buffering=0) as file:
            while True:
                try:
                    file.write(bytes(2**20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    break
        await _until_noticed(server, occasion)
        await asyncio.sleep(PAUSE)
    finally:
        ballast.unlink()


def _sql(server: Server, statement: str, *parameters: Any) -> int:
    with contextlib.closing(sqlite3.connect(server.home / "journal.db", timeout=30, isolation_level=None)) as journal:
        return journal.execute(statement, parameters).rowcount


async def _expect(server: Server, occasion: Occasion, status: str, code: str | None = None) -> Any:
    result = await server.result("hostile", occasion.run)
    error = result["error"] or {}
    if result["status"] != status or (code and error.get("code") != code):
        raise Violation(f"the run is {result['status']} ({error}), and should be {status} ({code})")
    return result


async def _cancel(server: Server, occasion: Occasion) -> None:
    (await server.ask("hostile", "POST", f"/runs/{occasion.run}/cancel")).raise_for_status()
    await _expect(server, occasion, "cancelled")


async def failing_plan(plan: Any, code: str | None, server: Server, occasion: Occasion) -> None:
    await server.submit("hostile", occasion.run, plan)
    await _expect(server, occasion, "failed", code)


async def endless_plan(plan: Any, server: Server, occasion: Occasion) -> None:
    await server.submit("hostile", occasion.run, plan)
    await asyncio.sleep(PAUSE)
    await _cancel(server, occasion)


async def kill_under_costly_plan(server: Server, occasion: Occasion) -> None:
    await server.submit("hostile", occasion.run, COSTLY)
    await kill_vital("server", server, occasion)
    await until_ready(server)
    await asyncio.sleep(PAUSE / 2)
    await _cancel(server, occasion)


async def damaged_value(server: Server, occasion: Occasion) -> None:
    """A stored value is cut short while its run waits. The write that would take it must not be made."""
    text = f"{occasion.run}."
    plan = [
        {"id": "a", "tool": "fetch", "args": {"text": text, "times": 10_000}},
        {"id": "q", "ask": "Go on?", "depends_on": "a"},
        {"id": "b", "tool": "pay", "args": {"key": "${a}"}, "depends_on": "q"},
    ]
    await server.submit("hostile", occasion.run, plan)
    [wait] = (await _expect(server, occasion, "waiting"))["waiting"]
    cut = "UPDATE blobs SET data = substr(data, 1, 40000) WHERE instr(data, ?)"
    if not await asyncio.to_thread(_sql, server, cut, (text * 2).encode()):
        raise Violation("the value was not found in the journal")
    answer = {"wait": wait["id"], "value": "yes"}
    await server.ask("hostile", "POST", f"/runs/{occasion.run}/answer", answer)
    await _expect(server, occasion, "quarantined")
    await _cancel(server, occasion)


ENDS_SERVER: dict[str, Disturbance] = {
    "kill-server": partial(kill_vital, "server"),
    "kill-raylet": partial(kill_vital, "raylet"),
    "kill-head": partial(kill_vital, "gcs_server"),
    "kill-server-under-costly-plan": kill_under_costly_plan,
}
RESETS_MEMORY: dict[str, Disturbance] = ENDS_SERVER | {
    "kill-orchestrator": partial(kill_actor, "Orchestrator"),
    "kill-scheduler-or-replanner": partial(kill_actor, "Scheduler and Replanner"),
}
"""These would hide a leak, so they are left out while memory is being watched."""
DISTURBANCES: dict[str, Disturbance] = RESETS_MEMORY | {
    "kill-executor": partial(kill_actor, "executor"),
    "pause-executor": pause_executor,
    "pause-orchestrator": partial(pause_until_noticed, "Orchestrator"),
    "pause-head": partial(pause_until_noticed, "gcs_server"),
    "pause-everything": pause_everything,
    "full-disk": fill_disk,
    "deep-value": partial(failing_plan, DEEP, None),
    "nested-for-each": partial(failing_plan, NESTED, "too_many_steps"),
    "crashing-read": partial(failing_plan, CRASHING, "executor_died"),
    "costly-step": partial(endless_plan, COSTLY),
    "retry-after-a-day": partial(endless_plan, THROTTLED),
    "damaged-value": damaged_value,
}
