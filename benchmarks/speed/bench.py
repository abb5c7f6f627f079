"""What a suite is given, and what it gives back."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from planray import Result, Runtime

PEERS = Path(__file__).parents[1] / "peers"
TOOLS = Path(__file__).with_name("tools.py")


@dataclass
class Row:
    """One line of the report: the samples of each contender, and the figure that they are judged by."""

    work: str
    unit: str
    samples: dict[str, list[float]]
    figure: float
    meaning: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.figure >= self.at_least) and (
            self.at_most is None or self.figure <= self.at_most
        )


class Skipped(Exception):
    """The suite lacks something that it needs."""


@dataclass
class Bench:
    scratch: Path
    repeats: int
    tiny: bool
    peers: Path | None
    """The Python of the peers' environment."""
    data: Path | None
    _peer_seconds: dict[tuple[str, int], dict[str, list[float]]] = field(default_factory=dict)

    def size(self, full: int, tiny: int) -> int:
        return tiny if self.tiny else full

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def runtime(self, home: Path | None = None, **options: Any) -> Runtime:
        """With metrics on, as a server has them."""
        return Runtime(tools=[TOOLS], home=home or self.folder(), **{"metrics_port": 0} | options)

    async def timed(self, action: Callable[[], Awaitable[object]], repeats: int | None = None) -> list[float]:
        seconds = []
        for _ in range(repeats or self.repeats):
            began = time.perf_counter()
            await action()
            seconds.append(time.perf_counter() - began)
        return seconds

    def peer_seconds(self, work: str, size: int) -> dict[str, list[float]]:
        """Each peer's times, in whichever of its styles was faster."""
        if self.peers is None:
            raise Skipped("the peers are not installed; use `make bench`")
        if (work, size) not in self._peer_seconds:
            styles = ("threads", "asyncio")
            forms = {f"LangGraph {api}": [("langgraph", api, s) for s in styles] for api in ("graph", "functional")}
            forms["DBOS"] = [("dbos",)]
            if temporal := shutil.which("temporal"):
                forms["Temporal"] = [("temporal", temporal)]
            self._peer_seconds[work, size] = {
                peer: min((self._peer(work, size, *form) for form in forms[peer]), key=median) for peer in forms
            }
        return self._peer_seconds[work, size]

    def _peer(self, work: str, size: int, script: str, *options: str) -> list[float]:
        repeats = 1 if script == "temporal" else min(self.repeats, 3)
        command = [self.peers, PEERS / f"speed_{script}.py", work, size, repeats, self.folder(), *options]
        done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True, timeout=900)
        seconds: list[float] = json.loads(done.stdout.splitlines()[-1])
        return seconds


async def run(runtime: Runtime, plan: Any, status: str = "succeeded", **options: Any) -> Result:
    """Submit a plan and wait for it. A figure for a run that went wrong would mean nothing."""
    result = await (await runtime.submit(plan, **options)).result()
    if result.status != status:
        raise RuntimeError(f"the run is {result.status}, not {status}: {result.error}")
    return result


def fan_out(size: int, tool: str = "step", **args: Any) -> dict[str, Any]:
    each = {"id": "each", "for_each": f"${{range({size})}}", "tool": tool, "args": args or {"value": "${item}"}}
    return {"steps": [each], "output": "${each}"}


def chain(length: int) -> dict[str, Any]:
    steps = [{"id": f"s{n}", "tool": "step", "args": {"value": f"${{s{n - 1}}}" if n else 0}} for n in range(length)]
    return {"steps": steps, "output": f"${{s{length - 1}}}"}
