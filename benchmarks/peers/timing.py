"""What the speed scripts share, Planray's too. Each runs in a process of its own, as `SCRIPT WORK SIZE FOLDER`.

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
TIMES = 3 if WORK == "chain" else 1
"""How often the work is done to warm up, and then again for the sample. A chain is too short to time once."""


async def measure(
    runs: Callable[[list[str]], Awaitable[list[object]]], cpu: Callable[[], float] = time.process_time
) -> None:
    """Print the seconds that `runs` takes, and its seconds of CPU. It does one run for each id, all at once."""
    for name in ("warm", "timed"):
        cpu_before, began = cpu(), time.perf_counter()
        for each in range(TIMES):
            outputs = await runs([f"{name}-{each}-{number}" for number in range(RUNS)])
            if any(output != EXPECTED for output in outputs):
                raise SystemExit(f"wrong output: {outputs[0]}")
        seconds = time.perf_counter() - began
        used = cpu() - cpu_before
    print(seconds / TIMES, used / TIMES)
