"""A write that can be held before it takes effect, and after. Each is a line in a file, and nothing deduplicates it."""

import asyncio
from pathlib import Path

from planray import NOT_APPLIED, tool


@tool
async def pay(folder: str, hold: str = "") -> str:
    for moment in ("before", "after"):
        if moment == "after":
            with Path(folder, "ledger").open("a") as ledger:
                ledger.write("paid\n")
        if moment == hold:
            Path(folder, "held").touch()
            while not Path(folder, "gate").exists():
                await asyncio.sleep(0.05)
    return "receipt"


@pay.reconcile
async def find(folder: str, hold: str = "") -> object:
    return "found" if Path(folder, "ledger").exists() else NOT_APPLIED
