"""What a suite is given, and what it gives back."""

import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planray import Result, Runtime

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
    stolen: float = 0
    """The share of its CPU time that the machine, if it is a virtual one, lost to others during the suite."""

    @property
    def has_target(self) -> bool:
        return self.at_least is not None or self.at_most is not None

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
    new_database: Callable[[], str] | None = None
    """If everyone is to use PostgreSQL: gives the URL of an empty database."""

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


async def run(runtime: Runtime, plan: Any, status: str = "succeeded", **options: Any) -> Result:
    """Submit a plan and wait for it. A figure for a run that went wrong would mean nothing."""
    result = await (await runtime.submit(plan, **options)).result()
    if result.status != status:
        raise RuntimeError(f"the run is {result.status}, not {status}: {result.error}")
    return result


def fan_out(size: int, tool: str = "step", **args: Any) -> dict[str, Any]:
    each = {"id": "each", "for_each": f"${{range({size})}}", "tool": tool, "args": args or {"value": "${item}"}}
    return {"steps": [each], "output": "${each}"}


def chain(length: int, tool: str = "step") -> dict[str, Any]:
    steps = [{"id": f"s{n}", "tool": tool, "args": {"value": f"${{s{n - 1}}}" if n else 0}} for n in range(length)]
    return {"steps": steps, "output": f"${{s{length - 1}}}"}
