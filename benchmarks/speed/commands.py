"""How long the command line takes, from the start of its process to its end."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.speed.bench import TOOLS, Bench, Row, chain

BARE_RAY = """
import ray
ray.init(address="local", include_dashboard=False, object_store_memory=80 * 2**20, logging_level="ERROR")
Actor = ray.remote(num_cpus=0)(type("Actor", (), {"ping": lambda self: None}))
ray.get([actor.ping.remote() for actor in [Actor.remote() for _ in range(4)]])
"""


async def commands(bench: Bench) -> list[Row]:
    folder = bench.folder()
    (folder / "plan.json").write_text(json.dumps(chain(1)))
    planray = ["env", f"PLANRAY_HOME={folder}", str(Path(sys.executable).with_name("planray"))]
    job = ["plan.json", "--tools", str(TOOLS)]

    def seconds(*command: str, repeats: int = bench.repeats) -> list[float]:
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)
            times.append(time.perf_counter() - began)
        return times

    seconds(*planray, "run", *job, "--in-process", "--id", "first", repeats=1)
    quick = {
        "--help": seconds(*planray, "--help"),
        "check": seconds(*planray, "check", *job),
        "status": seconds(*planray, "status", "first"),
    }
    local = seconds(*planray, "run", *job, "--in-process")
    few = min(bench.repeats, 3)
    on_ray = {
        "Planray": seconds(*planray, "run", *job, repeats=few),
        "bare Ray": seconds(sys.executable, "-c", BARE_RAY, repeats=few),
    }
    extra = median(on_ray["Planray"]) - median(on_ray["bare Ray"])
    return [
        Row("Commands that run nothing", "s", quick, max(map(median, quick.values())), "s, the slowest", at_most=0.5),
        Row("A one-step run, in process", "s", {"Planray": local}, median(local), "s", at_most=1.5),
        Row("A one-step run, on Ray", "s", on_ray, extra, "s more than bare Ray with four actors", at_most=2),
    ]
