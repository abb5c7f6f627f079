"""The tools of the speed suites. They do next to nothing, so that what is measured is the runtime."""

import asyncio
import os

from planray import tool


@tool(effect="read")
async def step(value: int) -> int:
    """Add one."""
    return value + 1


@tool
async def write(value: int) -> int:
    """Add one, as a write, so that each call is claimed."""
    return value + 1


@tool(risk="high")
async def risky(value: int) -> int:
    """Add one, once a person has approved."""
    return value + 1


@tool(effect="read")
async def sleep(seconds: float) -> None:
    """Stand for a call that waits on I/O."""
    await asyncio.sleep(seconds)


@tool(effect="read", concurrency=2)
async def scarce(seconds: float, name: str) -> str:
    """Stand for a slow service that takes two calls at once."""
    await asyncio.sleep(seconds)
    return name


@tool(effect="read")
async def text(length: int, seed: int) -> str:
    """Return `length` characters."""
    return f"{seed:08}" * (length // 8)


@tool(effect="read")
async def crash() -> None:
    """End the executor's process, after half a second."""
    await asyncio.sleep(0.5)
    os._exit(1)
