"""Runs each task's gold writes as a plan, kills actors meanwhile, and compares the tables. No model is involved."""

import argparse
import asyncio
import json
import random
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.workbench import hooks
from benchmarks.workbench.office import Call, Office
from planray import Event, PlanrayError, Runtime
from planray.contracts.events import AttemptEnded, AttemptStarted
from planray.contracts.settings.core import Settings

ROLES = ("executor", "orchestrator", "scheduler")
MOST_KILLS = 3
_SETTINGS = {"retry": {"attempts": MOST_KILLS + 1, "backoff": 0}, "planning": {"memory": False}}


class Killer:
    """Kills an actor as a write is about to take effect, or has just taken effect. Every run that writes loses one."""

    def __init__(self, seed: str) -> None:
        self.runtime: Runtime | None = None
        self.kills: list[tuple[str, float]] = []
        self.dying: list[asyncio.Task[None]] = []
        self._random = random.Random(seed)
        self._pauses_left = self._random.randrange(2)

    async def pause(self) -> None:
        assert self.runtime and self.runtime._host
        self._pauses_left -= 1
        if self._pauses_left < 0 and len(self.kills) < MOST_KILLS and all(task.done() for task in self.dying):
            role = self._random.choice(ROLES)
            if victim := next((each for each in self.runtime._host.members() if each.role == role), None):
                self.kills.append((role, time.time()))
                self.dying.append(asyncio.create_task(self.runtime._host.kill(victim.address)))
                self._pauses_left = self._random.randrange(4)
        await asyncio.sleep(0.005)


async def run_gold(folder: Path, calls: list[Call], seed: str) -> tuple[str, Counter[str]]:
    """What went wrong, if anything, and counts of what happened."""
    killer = Killer(seed)
    office = Office(folder, killer.pause)
    steps: list[dict[str, Any]] = [
        {"id": f"write{number}", "tool": name, "args": {key: text.replace("${", "$${") for key, text in args.items()}}
        for number, (name, args) in enumerate(calls)
    ]
    tools = [office.tool(name) for name in {name for name, _ in calls}]
    with TemporaryDirectory(prefix="planray-workbench-") as home:
        async with Runtime(tools, home=home, in_process=True, config=Settings.model_validate(_SETTINGS)) as runtime:
            killer.runtime = runtime
            run = await runtime.submit(steps or [{"id": "nothing", "output": "There is nothing to write."}])
            result = await run.result()
            await asyncio.gather(*killer.dying)
            events = [event async for event in run.events(follow=False)]
    verdict = hooks.compared(office, calls)
    counts = Counter(f"kills of the {role}" for role, _ in killer.kills)
    counts["tasks with a write"] = int(bool(calls))
    counts["gold writes"] = len(calls)
    counts["kills"] = len(killer.kills)
    counts["kills between a claim and its result"] = sum(_in_flight(events, at) for _, at in killer.kills)
    counts["writes reconciled"] = sum(isinstance(each, AttemptStarted) and each.kind == "reconcile" for each in events)
    counts["harmful or duplicate effects"] = verdict["harmful"]
    return verdict["why"] or ("" if result.status == "succeeded" else f"the run is {result.status}"), counts


def _in_flight(events: list[Event], moment: float) -> bool:
    """Whether, by the journal, a write had been claimed and had no result yet."""
    past = [event for event in events if event.at <= moment]
    claimed = {(each.step, each.attempt) for each in past if isinstance(each, AttemptStarted) and each.call}
    return bool(claimed - {(each.step, each.attempt) for each in past if isinstance(each, AttemptEnded)})


async def measure(folder: Path, seed: int = 0, every: int = 1) -> dict[str, Any]:
    tasks = hooks.tasks({"data": folder, "split": "all"})[::every]
    totals: Counter[str] = Counter()
    failures = {}
    slots = asyncio.Semaphore(8)

    async def one(task: dict[str, Any]) -> None:
        async with slots:
            problem, counts = await run_gold(folder, task["data"], f"{seed}/{task['id']}")
        totals.update(counts)
        if problem:
            failures[task["id"]] = problem

    await asyncio.gather(*map(one, tasks))
    reached = len(tasks) - len(failures)
    return {"tasks": len(tasks), "gold final state": reached, **dict(sorted(totals.items())), "failures": failures}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workbench", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with WorkBench's tables and tasks/")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        measured = asyncio.run(measure(arguments.data, arguments.seed))
    except PlanrayError as error:
        parser.error(error.message)
    print(json.dumps(measured, indent=2))
    sys.exit(bool(measured["failures"]))
