"""The gain from starting reads while the plan is being written. The model is scripted, and streams at a fixed rate."""

import json
from statistics import median

from benchmarks.speed.bench import Bench, Row, run
from tests.support.model_server import ModelServer


async def streaming(bench: Bench) -> list[Row]:
    read, planning = (0.05, 0.2) if bench.tiny else (1, 4)
    steps = [{"id": f"read{n}", "tool": "scarce", "args": {"seconds": read, "name": f"part {n}"}} for n in range(8)]
    reply, seconds = json.dumps({"steps": steps}), {}
    with ModelServer(lambda _: reply, rate=len(reply) / planning) as model:
        for stream in (True, False):
            async with bench.runtime(config=model.config(planning={"stream": stream, "memory": False})) as runtime:
                await run(runtime, None, goal="Warm up")
                times = await bench.timed(lambda: run(runtime, None, goal="Read"), min(bench.repeats, 3))
                seconds[f"streaming {'on' if stream else 'off'}"] = times
    on, off = map(median, seconds.values())
    return [Row("Eight reads, two at a time, from a goal", "s", seconds, off / on, "times sooner", at_least=1.4)]
