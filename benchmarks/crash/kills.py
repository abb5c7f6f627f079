"""The seeded kills, and what is recorded of each. Every system gets the same moments."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

from benchmarks.crash.service import PATIENCE, WRITES, Moment, Phase, Service

TARGETS = ("executor", "orchestrator", "scheduler", "group", "replanner")
WRITERS = ("executor",) * 9 + ("group",)
"""The kills that end the process which is writing, as every kill of a peer does."""
PHASES: tuple[Phase, ...] = ("before", "after", "free")
LONGEST_DELAY = 0.03


@dataclass(frozen=True)
class Kill:
    number: int
    target: str
    moment: Moment


def seeded(seed: int, count: int, targets: Sequence[str] = WRITERS) -> list[Kill]:
    """The targets take turns, and each meets every phase."""
    rng = random.Random(seed)
    rota = [(target, PHASES[(turn + place) % 3]) for turn in range(3) for place, target in enumerate(targets)]
    return [
        Kill(number, target, Moment(rng.choice(WRITES), phase, rng.uniform(0, LONGEST_DELAY) * (phase == "free")))
        for number, (target, phase) in enumerate(islice(cycle(rota), count))
    ]


@dataclass
class Trial:
    """One run and its kill. The lists hold writes."""

    system: str
    lookup: bool
    kill: Kill
    killed_at: float
    before: list[str]
    """Under way at the kill, and not yet in the ledger."""
    after: list[str]
    """In the ledger at the kill, and not yet answered."""
    duplicated: list[str]
    missing: list[str]
    succeeded: bool
    unknown: list[str] = field(default_factory=list)
    """Those that a person was asked about."""
    recovery: float | None = None
    ray_restart: float | None = None
    violations: list[str] = field(default_factory=list)


def judged(system: str, lookup: bool, kill: Kill, service: Service, killed_at: float, succeeded: bool) -> Trial:
    """What the service alone can tell of a run that is over."""
    earlier = [(call["what"], call["write"]) for call in service.calls() if call["at"] < killed_at]
    under_way = [write for write in WRITES if ("began", write) in earlier and ("answered", write) not in earlier]
    written = {entry["write"] for entry in service.ledger() if entry["at"] < killed_at}
    counts = Counter(entry["write"] for entry in service.ledger())
    trial = Trial(
        system,
        lookup,
        kill,
        killed_at,
        before=[write for write in under_way if write not in written],
        after=[write for write in under_way if write in written],
        duplicated=[write for write in WRITES if counts[write] > 1],
        missing=[write for write in WRITES if not counts[write]],
        succeeded=succeeded,
        unknown=[call["write"] for call in service.calls() if call["what"] == "asked about"],
    )
    moment = kill.moment
    if moment.phase != "free" and moment.write not in getattr(trial, moment.phase):
        trial.violations.append(f"the kill did not land {moment.phase} {moment.write}")
    if len(written) == len(WRITES) and not under_way:
        trial.violations.append("the kill came after the last write")
    return trial


async def strike(service: Service, moment: Moment, kill: Callable[[], None]) -> float:
    """Call `kill` at the moment, let any held call that survived go on, and return the time of the kill."""
    await until(service.reached.exists, interval=0.003)
    await asyncio.sleep(moment.delay)
    killed_at = time.time()
    kill()
    service.killed.touch()
    return killed_at


async def until(condition: Callable[[], object], interval: float = 0.02) -> None:
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(interval)
