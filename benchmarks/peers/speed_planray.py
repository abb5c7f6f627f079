"""No-op steps on Planray, with metrics on, as a server has them.

The last two arguments choose the tool (`step` or `write`) and where it runs (`process`, `ray` or `second-node`).
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
from timing import DATABASE, FOLDER, LENGTH, OPTIONS, WORK, measure

from benchmarks.speed.bench import TOOLS, chain, fan_out, run
from planray import Runtime

TOOL, PLACE = OPTIONS


@contextmanager
def placed() -> Iterator[dict[str, Any]]:
    """The options of a `Runtime` whose executor is in that place."""
    if PLACE != "second-node":
        yield {"in_process": PLACE == "process"}
        return
    from ray.cluster_utils import Cluster

    cluster = Cluster(True, head_node_args={"include_dashboard": False, "no_monitor": True})
    try:
        cluster.add_node(resources={"second": 1})
        yield {"address": cluster.address, "config": {"specialists": {"default": {"resources": {"second": 1}}}}}
    finally:
        cluster.shutdown()


def cpu() -> float:
    """Of this process and all that it has started, Ray's included."""
    here = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (here, *here.children(recursive=True)))


async def main(**options: Any) -> None:
    plan = fan_out(LENGTH, TOOL) if WORK == "fan_out" else chain(LENGTH, TOOL)
    async with Runtime([TOOLS], home=FOLDER, database=DATABASE or None, metrics_port=0, **options) as runtime:

        async def runs(ids: list[str]) -> list[object]:
            return [result.output for result in await asyncio.gather(*(run(runtime, plan, id=id) for id in ids))]

        await runtime.scale("default", 1)
        assert runtime._host
        while len({member.role for member in runtime._host.members()}) < 4:
            await asyncio.sleep(0.05)
        await measure(runs, cpu)


with placed() as chosen:
    asyncio.run(main(**chosen))
