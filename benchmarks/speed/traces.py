"""Real workflows from WfInstances, each task a sleep of its scaled runtime, against schedules with no overhead."""

import heapq
import json
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.speed.bench import Bench, Row, Skipped, fan_out, run

SLOTS = 16


@dataclass
class Trace:
    name: str
    seconds: dict[str, float]
    parents: dict[str, list[str]]

    @classmethod
    def read(cls, path: Path) -> "Trace":
        workflow = json.loads(path.read_bytes())["workflow"]
        tasks = workflow["specification"]["tasks"]
        ids = {task["id"]: f"t{number}" for number, task in enumerate(tasks)}
        seconds = {ids[task["id"]]: task["runtimeInSeconds"] for task in workflow["execution"]["tasks"]}
        parents = {ids[task["id"]]: [ids[parent] for parent in task["parents"]] for task in tasks}
        return cls(f"{path.stem.split('-')[0]} ({len(tasks):,})", seconds, parents)

    def ideal(self, slots: int) -> float:
        """The makespan of a list schedule, longest remaining path first."""
        remaining = dict(self.seconds)
        for task in reversed(list(TopologicalSorter(self.parents).static_order())):
            for parent in self.parents[task]:
                remaining[parent] = max(remaining[parent], self.seconds[parent] + remaining[task])
        order = TopologicalSorter(self.parents)
        order.prepare()
        ready: list[tuple[float, str]] = []
        running: list[tuple[float, str]] = []
        now = 0.0
        while order.is_active():
            for task in order.get_ready():
                heapq.heappush(ready, (-remaining[task], task))
            while ready and len(running) < slots:
                task = heapq.heappop(ready)[1]
                heapq.heappush(running, (now + self.seconds[task], task))
            now, task = heapq.heappop(running)
            order.done(task)
        return now

    def plan(self, scale: float) -> list[dict[str, Any]]:
        scaled = {task: seconds * scale for task, seconds in self.seconds.items()}
        return [
            {"id": id, "tool": "sleep", "args": {"seconds": scaled[id]}, "depends_on": parents}
            | {"estimate": {"time": scaled[id]}}
            for id, parents in self.parents.items()
        ]


async def traces(bench: Bench) -> list[Row]:
    files = sorted((bench.data / "wfinstances").glob("*.json"), key=lambda f: f.stat().st_size) if bench.data else []
    if not files:
        raise Skipped("it needs --data, a folder with the traces of wfcommons/WfInstances in wfinstances/")
    loaded = [Trace.read(file) for file in files[: bench.size(len(files), 1)]]
    ideal, rows = bench.size(10, 1), []
    for slots, words in ((max(len(trace.parents) for trace in loaded), "unlimited slots"), (SLOTS, f"{SLOTS} slots")):
        ratios = {}
        async with bench.runtime(config={"specialists": {"default": {"concurrency": slots}}}) as runtime:
            await run(runtime, fan_out(100))
            for trace in loaded:
                plan = trace.plan(ideal / trace.ideal(slots))
                ratios[trace.name] = [s / ideal for s in await bench.timed(lambda: run(runtime, plan), 1)]  # noqa: B023
        worst = max(map(median, ratios.values()))
        rows.append(
            Row(f"Real traces, {words}", "of the ideal", ratios, worst, "times the ideal, at worst", at_most=1.03)
        )
    return rows
