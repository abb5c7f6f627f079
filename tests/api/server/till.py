"""Tools for a server that is a process. Each write is a line in a file, and nothing deduplicates it."""

import asyncio
from pathlib import Path

from planray import NOT_APPLIED, tool


async def _opened(folder, gate):
    while not Path(folder, f"{gate}.gate").exists():
        await asyncio.sleep(0.2)


@tool(effect="write")
async def ring(folder: str, sale: str, gate: str | None = None) -> str:
    """Record a sale, and then wait for the gate."""
    with Path(folder, "log").open("a") as log:
        log.write(f"{sale}\n")
    if gate:
        await _opened(folder, gate)
    return sale


@ring.reconcile
async def find_sale(folder: str, sale: str, gate: str | None = None) -> object:
    log = Path(folder, "log")
    return sale if log.exists() and sale in log.read_text().splitlines() else NOT_APPLIED


@tool(effect="read")
async def pass_gate(folder: str, gate: str) -> None:
    """Wait for the gate."""
    await _opened(folder, gate)
