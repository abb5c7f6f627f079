"""What was recorded during a soak, the promises that it is held to, and its tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from benchmarks.soak.disturbances import ENDS_SERVER, Occasion

LEAST_MEMORY_WATCH = 300
"""Seconds. A shorter watch says nothing about memory."""
MOST_GROWTH = 1.1


@dataclass
class Job:
    """One run of the steady tenant: a large read, a write, three reads, and another write."""

    run: str
    began: float
    ended: float | None = None
    outcome: Any = None
    """Its status and output, or why there are none."""

    @property
    def plan(self) -> dict[str, Any]:
        first, second = self.writes
        steps = [
            {"id": "page", "tool": "fetch", "args": {"text": f"{self.run}.", "times": 6000}},
            {"id": "first", "tool": "pay", "args": {"key": first}, "depends_on": "page"},
            {"id": "each", "for_each": [1, 2, 3], "tool": "fetch", "args": {"text": "${first}", "times": "${item}"}},
            {"id": "second", "tool": "pay", "args": {"key": second}, "depends_on": "each"},
        ]
        return {"steps": steps, "output": ["${len(page)}", "${each[1]}", "${second}"]}

    @property
    def writes(self) -> tuple[str, str]:
        return f"{self.run}-first", f"{self.run}-second"

    @property
    def expected(self) -> Any:
        first, second = self.writes
        return "succeeded", [(len(self.run) + 1) * 6000, f"paid {first}" * 2, f"paid {second}"]


class Sample(NamedTuple):
    at: float
    megabytes: dict[str, float]
    """Resident memory, by part of the server."""


@dataclass
class Record:
    jobs: list[Job] = field(default_factory=list)
    occasions: list[Occasion] = field(default_factory=list)
    memory: list[Sample] = field(default_factory=list)
    """From the time in which only executors are replaced."""
    ledger: list[str] = field(default_factory=list)
    exits: list[int] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def growth(samples: list[Sample]) -> dict[str, tuple[float, float]]:
    """Each part's median in the second quarter of the watch and in the last. The first is for warming up."""
    if not samples or samples[-1].at - samples[0].at < LEAST_MEMORY_WATCH:
        return {}
    quarter = len(samples) // 4

    def level(part: str, window: list[Sample]) -> float:
        return median(sample.megabytes[part] for sample in window if part in sample.megabytes)

    parts = sorted({part for sample in samples for part in sample.megabytes})
    return {part: (level(part, samples[quarter : 2 * quarter]), level(part, samples[-quarter:])) for part in parts}


def violations(record: Record) -> Iterator[str]:
    yield from record.failures
    yield from (f"the run {job.run} gave {job.outcome}" for job in record.jobs if job.outcome != job.expected)
    made, wanted = Counter(record.ledger), [write for job in record.jobs for write in job.writes]
    yield from (f"the write {write} was made {made[write]} times" for write in wanted if made[write] != 1)
    yield from (f"the write {write[:40]} should not have been made" for write in sorted(made.keys() - set(wanted)))
    if len(record.exits) != (due := sum(occasion.name in ENDS_SERVER for occasion in record.occasions)):
        yield f"the server had cause to exit {due} times, and exited with {record.exits}"
    for part, (before, after) in growth(record.memory).items():
        if after > MOST_GROWTH * before:
            yield f"the memory of {part} grew from {before:.0f} to {after:.0f} MB"


def markdown(record: Record) -> str:
    ended = [(job.began, job.ended) for job in record.jobs if job.ended]
    made = Counter(record.ledger)
    lines = [
        f"{sum(job.outcome == job.expected for job in record.jobs):,} of {len(record.jobs):,} runs succeeded with the "
        f"right output, in a median of {median([end - start for start, end in ended] or [0]):.1f} s. "
        f"{len(made):,} writes were made, and {made.total() - len(made)} were repeated.",
        "",
        "| Disturbance | Times | Not ready after, at most | Longest run beside it |",
        "|---|--:|--:|--:|",
    ]
    for name in sorted({occasion.name for occasion in record.occasions}):
        same = [occasion for occasion in record.occasions if occasion.name == name]
        noticed = [occasion.noticed for occasion in same if occasion.noticed is not None]
        beside = [end - start for start, end in ended if any(start < one.ended and end > one.began for one in same)]
        lines.append(f"| `{name}` | {len(same)} | {_most(noticed)} | {_most(beside)} |")
    if levels := growth(record.memory):
        lines += ["", "| Resident memory, MB | Second quarter | Last quarter |", "|---|--:|--:|"]
        lines += [f"| {part} | {before:.0f} | {after:.0f} |" for part, (before, after) in levels.items()]
    else:
        lines += ["", f"Memory was watched for less than {LEAST_MEMORY_WATCH} seconds, and is not judged."]
    return "\n".join(lines)


def _most(seconds: list[float]) -> str:
    return f"{max(seconds):.1f} s" if seconds else ""
