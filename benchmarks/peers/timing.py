"""What the peers' speed scripts share. Each runs in the peers' own environment, as `SCRIPT WORK SIZE FOLDER`.

WORK is `fan_out` (SIZE steps at once), `chain` (SIZE steps in a row) or `many` (SIZE chains of ten steps at once).
"""

import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

WORK, SIZE, FOLDER, OPTIONS = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]
DATABASE = os.environ.get("BENCH_DATABASE")
"""The URL of an empty PostgreSQL database, to use in place of SQLite in FOLDER."""
LENGTH = 10 if WORK == "many" else SIZE
RUNS = SIZE if WORK == "many" else 1
EXPECTED = list(range(1, SIZE + 1)) if WORK == "fan_out" else LENGTH


async def measure(runs: Callable[[list[str]], Awaitable[list[object]]]) -> None:
    """Time `runs`, which does one run for each id at once. The first time only warms it up."""
    for name, count in (("warm", 1), ("timed", RUNS)):
        began = time.perf_counter()
        outputs = await runs([f"{name}-{number}" for number in range(count)])
        seconds = time.perf_counter() - began
        if any(output != EXPECTED for output in outputs):
            raise SystemExit(f"wrong output: {outputs[0]}")
    print(seconds)
