"""The outside world: a file that takes every write it is sent. The peer uses it too, so it needs no library."""

import os
import secrets
from collections import defaultdict
from pathlib import Path

VARIABLE = "FAILOVER_LEDGER"
LATENCY = 0.3
"""Seconds that a request takes to arrive, and its answer to come back."""


def write(name: str) -> str:
    receipt = secrets.token_hex(4)
    with Path(os.environ[VARIABLE]).open("a") as ledger:
        ledger.write(f"{name} {receipt}\n")
    return receipt


def look_up(name: str) -> str | None:
    return f"\n{Path(os.environ[VARIABLE]).read_text()}".partition(f"\n{name} ")[2].partition("\n")[0] or None


def receipts() -> dict[str, list[str]]:
    """For each write, one for each time that it was made."""
    found = defaultdict(list)
    for line in Path(os.environ[VARIABLE]).read_text().splitlines():
        name, receipt = line.split()
        found[name].append(receipt)
    return dict(found)
