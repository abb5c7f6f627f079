"""The trials as Markdown and as JSON."""

import json
import os
import platform
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from statistics import median
from typing import Any

from benchmarks.crash.kills import Trial

ALLOWANCE = 1.0
"""Seconds that recovery may take beyond Ray's own restart."""

COLUMNS: dict[str, Callable[[Trial], int]] = {
    "Kills": lambda trial: 1,
    "In a write": lambda trial: bool(trial.before or trial.after),
    "Before the ledger": lambda trial: bool(trial.before),
    "After the ledger": lambda trial: bool(trial.after),
    "Runs with a duplicate": lambda trial: bool(trial.duplicated),
    "Duplicated writes": lambda trial: len(trial.duplicated),
    "Missing writes": lambda trial: len(trial.missing),
    "Questions to a person": lambda trial: len(trial.unknown),
    "Runs that succeeded": lambda trial: trial.succeeded,
}


def markdown(trials: list[Trial]) -> str:
    trials = sorted(trials, key=lambda trial: (trial.system != "Planray", trial.system, not trial.lookup))
    own = [trial for trial in trials if trial.system == "Planray"]
    parts = [
        _table("System", trials, lambda trial: trial.system),
        _table("Killed in Planray", own, lambda trial: trial.kill.target),
        _recovery(own),
    ]
    return "\n\n".join(filter(None, parts))


def as_json(trials: list[Trial], **conditions: Any) -> str:
    machine = {"cores": os.cpu_count(), "system": platform.system(), "python": platform.python_version()}
    return json.dumps({"machine": machine, **conditions, "trials": list(map(asdict, trials))}, indent=1)


def _table(heading: str, trials: list[Trial], name: Callable[[Trial], str]) -> str:
    groups = defaultdict(list)
    for trial in trials:
        groups[name(trial), "yes" if trial.lookup else "no"].append(trial)
    rows = [[heading, "Lookup", *COLUMNS], ["---"] * 2 + ["--:"] * len(COLUMNS)]
    rows += [[*key, *(str(sum(map(count, group))) for count in COLUMNS.values())] for key, group in groups.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _recovery(trials: list[Trial]) -> str:
    pairs = [(trial.recovery, trial.ray_restart) for trial in trials if trial.recovery and trial.ray_restart]
    if not pairs:
        return ""
    ours, rays = zip(*pairs, strict=True)
    target = median(rays) + ALLOWANCE
    return "\n".join(
        [
            "| After kill -9 | Kills | Median, s | Least | Most |",
            "| --- | --: | --: | --: | --: |",
            *(
                f"| {name} | {len(times)} | {median(times):.2f} | {min(times):.2f} | {max(times):.2f} |"
                for name, times in (("An executor's work runs again", ours), ("Ray restarts an empty actor", rays))
            ),
            "",
            f"The target, Ray's median plus {ALLOWANCE:g} s, is {target:.2f} s: "
            f"{sum(time <= target for time in ours)} of {len(ours)} recoveries met it.",
        ]
    )
