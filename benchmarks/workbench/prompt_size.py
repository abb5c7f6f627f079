"""The size of the first request of each task, with no model: `python -m benchmarks.workbench.prompt_size DATA`."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path
from statistics import mean

import yaml

from benchmarks.workbench.hooks import tasks
from benchmarks.workbench.office import Office
from planray import Goal, Runtime
from tests.support.model_server import ModelServer


async def main(data: Path) -> None:
    constraints = yaml.safe_load(Path(__file__).with_name("suite.yaml").read_text())["constraints"]
    with tempfile.TemporaryDirectory() as home, ModelServer(lambda _: {"kind": "impossible"}) as model:
        config = model.config(planning={"memory": False})
        async with Runtime(Office(data).tools, home=home, in_process=True, config=config) as runtime:
            for task in tasks({"data": data, "split": "dev"})[::10]:
                await (await runtime.submit(goal=Goal(objective=task["goal"], constraints=constraints))).result()
    sizes = [len(json.dumps(request.body, separators=(",", ":"))) / 4 for request in model.requests]
    shared = len(model.requests[0].messages[0]["content"]) / 4
    print(f"{len(sizes)} requests to the planner: {mean(sizes):,.0f} tokens each (characters / 4)")
    print(f"{shared:,.0f} of them are the system text, the same in every request, which a provider can cache")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
