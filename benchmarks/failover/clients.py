"""The traffic: clients that submit runs and signal them, through any server, and ask again until one answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

from benchmarks.failover.fleet import Fleet

CLIENTS = 6
WRITES = "abc"
"""A run's writes. Each is named by the run's id and its step."""


def plan(run: str) -> list[dict[str, object]]:
    """The last payment is named by the signal, so one that is lost or changed shows in the ledger."""
    return [
        {"id": "a", "tool": "pay", "args": {"name": f"{run}a"}},
        {"id": "read", "tool": "statement"},
        {"id": "b", "tool": "send", "args": {"name": f"{run}b", "statement": "${read}"}, "depends_on": "a"},
        {"id": "go", "wait_for": "go", "depends_on": "b"},
        {"id": "c", "tool": "pay", "args": {"name": "${go}"}},
        {"id": "alone", "tool": "alone", "depends_on": "c"},
        {"id": "paced", "tool": "paced", "depends_on": "c"},
    ]


@asynccontextmanager
async def traffic(fleet: Fleet) -> AsyncIterator[list[str]]:
    """Gives the runs whose submission was acknowledged. After the block, so was the signal of each."""
    acknowledged: list[str] = []
    numbers, stop = count(), asyncio.Event()

    async def client() -> None:
        while not stop.is_set():
            await fleet.whole.wait()
            await asyncio.sleep(fleet.random.uniform(0, 1))
            run = f"r{next(numbers)}"
            (await fleet.ask("POST", "/v1/runs", {"id": run, "plan": plan(run)})).raise_for_status()
            acknowledged.append(run)
            await asyncio.sleep(fleet.random.uniform(0, 2))
            (await fleet.ask("POST", f"/v1/runs/{run}/signals/go?id=once", f"{run}c")).raise_for_status()
            await asyncio.sleep(fleet.random.uniform(1, 2))

    async with asyncio.TaskGroup() as clients:
        for _ in range(CLIENTS):
            clients.create_task(client())
        yield acknowledged
        stop.set()
