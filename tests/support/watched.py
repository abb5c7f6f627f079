"""Tools for a runtime that is being watched. A gate is a file, so that a test can open it for any process."""

import asyncio
import functools
import time
from pathlib import Path

from opentelemetry import trace

from planray import Context, ToolError, TransientError, tool

tracer = trace.get_tracer("watched")


@tool(effect="read")
async def echo(value: str) -> str:
    """Give the value back."""
    await asyncio.sleep(0)
    with tracer.start_as_current_span("inside async"):
        return value


@tool(effect="read")
def flaky(ctx: Context) -> int:
    """Fail the first time."""
    with tracer.start_as_current_span(f"inside sync {ctx.attempt}"):
        if ctx.attempt == 1:
            raise TransientError("not yet")
        return ctx.attempt


def _decorated(function):
    return functools.wraps(function)(lambda: function())


@tool(effect="read")
@_decorated
async def wrapped() -> None:
    """An async function behind a plain decorator."""
    with tracer.start_as_current_span("inside wrapped"):
        pass


@tool(effect="read")
async def broken(why: str) -> None:
    """Always fail."""
    raise ToolError(f"broken by {why}", code="broken")


@tool(effect="read", concurrency=2)
async def hold(gate: str) -> None:
    """Wait until the gate opens."""
    Path(f"{gate}.reached").touch()
    while not Path(gate).exists():
        await asyncio.sleep(0.02)


@tool(risk="high")
def pay(amount: int) -> int:
    """Pay."""
    return amount


@tool(specialist="bank")
def wire(gate: str) -> None:
    """A write that lasts until the gate opens."""
    Path(f"{gate}.reached").touch()
    while not Path(gate).exists():
        time.sleep(0.02)


@tool
def drop() -> None:
    """A write whose outcome nobody knows."""
    raise ConnectionError("the line dropped")


@tool
def book() -> str:
    """A write that can be undone."""
    return "booked"


@book.compensate
def unbook(result: str) -> None:
    pass
