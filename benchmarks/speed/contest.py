"""Times Planray and its peers in turns, so that a drift in the machine's speed falls on all of them."""

import asyncio
import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from statistics import median

from benchmarks.speed.bench import Bench, Skipped

PEERS = Path(__file__).parents[1] / "peers"

Seconds = dict[str, list[float]]
Form = tuple[str, ...]
"""A peer's script, and its options."""


async def contest(
    bench: Bench, work: str, size: int, entries: Mapping[str, Callable[[], Awaitable[object]]]
) -> tuple[Seconds, Seconds]:
    """The times of each of Planray's `entries`, and of each peer in whichever of its forms was faster."""
    peers = _peers(bench)
    ours: Seconds = defaultdict(list)
    theirs: dict[Form, list[float]] = defaultdict(list)
    for entry in entries.values():
        await entry()
    for round in range(bench.repeats):
        # Temporal takes minutes, and is too far behind for a second round to tell anything.
        for form in (form for peer, forms in peers.items() for form in forms if not (round and peer == "Temporal")):
            # To keep that suite short, on PostgreSQL only the first round has a library's slower forms.
            if round and bench.new_database and form != min(_forms_of(form[0], theirs), key=lambda one: theirs[one][0]):
                continue
            theirs[form].append(await asyncio.to_thread(_time, bench, work, size, form))
            for name, entry in entries.items():
                ours[name] += await bench.timed(entry, 1)
    return dict(ours), {peer: min((theirs[form] for form in forms), key=median) for peer, forms in peers.items()}


def _forms_of(script: str, forms: Iterable[Form]) -> list[Form]:
    return [form for form in forms if form[0] == script]


def _peers(bench: Bench) -> dict[str, list[Form]]:
    peers: dict[str, list[Form]] = {
        f"LangGraph {api}": [("langgraph", api, style) for style in ("threads", "asyncio")]
        for api in ("graph", "functional")
    }
    peers["DBOS"] = [("dbos",)]
    if not bench.new_database and (temporal := shutil.which("temporal")):
        peers["Temporal"] = [("temporal", temporal)]
    return peers


def _time(bench: Bench, work: str, size: int, form: Form) -> float:
    if bench.peers is None:
        raise Skipped("the peers are not installed; use `make bench`")
    script, *options = form
    command = [bench.peers, PEERS / f"speed_{script}.py", work, size, bench.folder(), *options]
    environment = os.environ | {"BENCH_DATABASE": bench.new_database() if bench.new_database else ""}
    done = subprocess.run(list(map(str, command)), env=environment, stdout=subprocess.PIPE, check=True, timeout=900)
    return float(done.stdout.splitlines()[-1])
