"""Tools whose calls a test can see and hold back from another process, through files in a folder."""

import asyncio
import time
from pathlib import Path
from typing import Any

from planray import Context, ToolError, TransientError, tool


class Desk:
    """The test's side of a folder. Pass `inputs` to a run, and name `DESK` in its steps' arguments."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.inputs = {"desk": str(folder)}

    def write(self, line):
        with (self.folder / "log").open("a") as log:
            log.write(f"{line}\n")

    def lines(self):
        log = self.folder / "log"
        return log.read_text().splitlines() if log.exists() else []

    def open(self, gate):
        (self.folder / f"{gate}.gate").touch()

    async def passes(self, gate):
        await eventually((self.folder / f"{gate}.gate").exists)

    async def sees(self, *lines):
        await eventually(lambda: set(lines) <= set(self.lines()))


async def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)


DESK = "${inputs.desk}"


def step(id, tool, name=None, **fields):
    """A step that calls one of the tools that log, by default under the step's own id."""
    return {"id": id, "tool": tool, "args": {"desk": DESK, "name": name or id, **fields.pop("args", {})}, **fields}


def echoing(id, value, **fields):
    return {"id": id, "tool": "echo", "args": {"value": value}, **fields}


@tool(effect="read")
async def echo(value: Any) -> Any:
    """Return `value`."""
    return value


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool(effect="read")
async def filler(size: int) -> str:
    """Return text of this length."""
    return "x" * size


@tool(effect="read")
async def length(text: str) -> int:
    """Measure a text."""
    return len(text)


@tool(effect="read")
async def look(desk: str, name: str) -> int:
    """Log `name`, and return how often it has been logged."""
    Desk(desk).write(name)
    return Desk(desk).lines().count(name)


@tool(effect="read")
async def hold(desk: str, name: str) -> str:
    """Log `name`, and wait for the gate of that name."""
    Desk(desk).write(name)
    await Desk(desk).passes(name)
    return name


@tool(effect="read")
async def flaky(desk: str, name: str, failures: int, ctx: Context) -> int:
    """Log `name`, and fail the first attempts."""
    Desk(desk).write(name)
    if ctx.attempt <= failures:
        raise TransientError("not yet")
    return ctx.attempt


@tool(effect="read")
async def broken(desk: str, name: str) -> None:
    """Log `name`, and fail for good."""
    Desk(desk).write(name)
    raise ToolError(f"{name} is out of order", code="out_of_order")


@tool(effect="write")
def send(desk: str, name: str) -> dict[str, str]:
    """Log `name`."""
    Desk(desk).write(name)
    return {"desk": desk, "name": name}


@send.compensate
def recall(result: dict[str, str]) -> None:
    Desk(result["desk"]).write(f"undo {result['name']}")


@tool(effect="write")
async def send_slowly(desk: str, name: str) -> str:
    """Log `name`, wait for the gate of that name, and log the end."""
    Desk(desk).write(name)
    await Desk(desk).passes(name)
    Desk(desk).write(f"{name} done")
    return name


@tool(effect="write", risk="high")
async def pay(desk: str, name: str) -> str:
    """Log `name`, once a person has approved."""
    Desk(desk).write(name)
    return name


@tool(effect="write")
async def send_and_crash(desk: str, name: str) -> str:
    """Log `name`, and raise as if the connection had dropped."""
    Desk(desk).write(name)
    raise ConnectionError("the line went dead")


TOOLS = [echo, add, filler, length, look, hold, flaky, broken, send, send_slowly, pay, send_and_crash]


class Scripted:
    """A planner that gives prepared answers in order, and keeps the requests that it got in this process."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.requests = []

    async def plan(self, request):
        self.requests.append(request)
        return self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]

    replan = plan


def most_within(seconds, times):
    """The most of `times` that any window of this length holds."""
    return max(sum(start <= at < start + seconds for at in times) for start in times)
