"""The process that holds the replayed conversations. It says when and what to kill, and may itself be killed.

Every message has an id, so a process that starts again sends the same ones and carries on.
"""

import asyncio
import json
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.retail import ledger
from benchmarks.retail.ledger import Ledger
from planray import NOT_APPLIED, Run, Runtime

EVERYTHING = "whole runtime"
ROTA = ("executor", "orchestrator", EVERYTHING, "executor", "scheduler")


class Customers:
    def __init__(self, runtime: Runtime, scratch: Path, job: dict[str, Any]) -> None:
        self._runtime, self._scratch, self._job = runtime, scratch, job
        self._left = iter([task for task in job["tasks"] if not (scratch / task["id"] / "done").exists()])
        self._held: list[Path] = []
        """The mark of each write that waits for the next kill."""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            lanes = [tasks.create_task(self._lane()) for _ in range(self._job["at_once"])]
            while True:
                await until(lambda: len(self._held) == sum(not lane.done() for lane in lanes))
                if not self._held:
                    return
                await self._have_killed()

    async def _lane(self) -> None:
        for task in self._left:
            await self._converse(task["id"], task["data"]["writes"])
            (self._scratch / task["id"] / "done").touch()

    async def _converse(self, thread: str, writes: list[Any]) -> None:
        """The customer asks for each write, and asks again while it is under way."""
        rng, shop = random.Random(f"{self._job['seed']}/{thread}"), Ledger(self._scratch / thread)
        shop.folder.mkdir(exist_ok=True)
        await _answered(await self._runtime.chat("Hello", thread=thread, id=thread), shop, "succeeded")
        for number, (name, args) in enumerate(writes):
            id, mark = f"{thread}-{number}", shop.folder / str(number)
            text = json.dumps([rng.choice([name, f"blind_{name}"]), args])
            deps = {"data": self._job["data"], "mark": str(mark), "moment": rng.choice(["before", "after"])}
            busy: Any = rng.choice(["queue", "interrupt"])
            first = await self._runtime.chat(text, thread=thread, id=id, deps=deps)
            await until(mark.with_suffix(".held").exists)
            again = await self._runtime.chat(text, thread=thread, id=f"{id}-again", deps=deps, busy=busy)
            if not mark.with_suffix(".killed").exists():
                self._held.append(mark)
                await until(mark.with_suffix(".killed").exists)
            await _answered(first, shop, "succeeded" if busy == "queue" else "cancelled")
            await _answered(again, shop, "succeeded")

    async def _have_killed(self) -> None:
        host, marks, self._held = self._runtime._host, self._held, []
        assert host
        number = len(list(self._scratch.glob("*.kill")))
        role = EVERYTHING if self._job["in_process"] else ROTA[number % len(ROTA)]
        pids = {member.pid for member in host.members() if member.role == role}
        if role == "executor" and pids != {int(mark.with_suffix(".held").read_text()) for mark in marks}:
            raise RuntimeError("the executor is not the one that holds the writes")
        draft = self._scratch / "draft"
        draft.write_text(json.dumps({"role": role, "pids": list(pids), "marks": list(map(str, marks))}))
        draft.rename(self._scratch / f"{number}.kill")
        await until(marks[-1].with_suffix(".killed").exists)


async def until(condition: Callable[[], bool]) -> None:
    """The process that started this one keeps the time."""
    while not condition():
        await asyncio.sleep(0.05)


async def _answered(run: Run, shop: Ledger, status: str) -> None:
    """Where a write has no reconciler, this plays the person who looks it up."""
    while unknown := [wait for wait in (await run.result()).waiting if wait.kind == "outcome_unknown"]:
        found = shop.result_of(unknown[0].key)
        await run.resolve(unknown[0], found is not NOT_APPLIED, None if found is NOT_APPLIED else found)
    if (result := await run.result()).status != status:
        raise RuntimeError(f"{run.id} is {result.status}, not {status}: {result.error or result.waiting}")


async def main(scratch: Path) -> None:
    job = json.loads((scratch / "job.json").read_text())
    async with Runtime(
        [ledger.__name__], home=scratch / "home", config=job["config"], in_process=job["in_process"]
    ) as runtime:
        await Customers(runtime, scratch, job).run()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
