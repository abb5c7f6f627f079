"""Tools that take a while: they report progress, save their place and watch for the word to stop."""

import asyncio
import time
from pathlib import Path

from planray import NOT_APPLIED, Context, TransientError, tool


@tool(effect="read")
async def count(ctx: Context, gate: str, fail_first: bool = False) -> int:
    """Report 20,000 times, then wait until the file `gate` exists."""
    for done in range(1, 20_001):
        ctx.progress(done, 20_000, f"attempt {ctx.attempt}")
    if fail_first and ctx.attempt == 1:
        raise TransientError("once more")
    while not Path(gate).exists():
        await asyncio.sleep(0.01)
    return ctx.attempt


@tool(effect="read")
def pages(ctx: Context, folder: str) -> list:
    """Work through ten pages, stopping at the sixth until `go` exists. Returns where this attempt began."""
    first = ctx.saved["next"] if ctx.saved else 0
    for page in range(first, 10):
        while page == 6 and not Path(folder, "go").exists() and not ctx.cancelled:
            Path(folder, "at six").touch()
            time.sleep(0.01)
        ctx.save_sync({"next": page + 1, "large": "x" * 40_000 * (page == 5)})
    return [first, ctx.saved and len(ctx.saved["large"])]


@tool(effect="read", heartbeat=0.5)
def beats(ctx: Context, seconds: float, then_stall: bool = False, folder: str = ".") -> str:
    """Report progress for a while. One that stalls returns what it has as soon as it is told to stop."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        ctx.progress(0)
        time.sleep(0.02)
    while then_stall and not ctx.cancelled:
        pass
    if then_stall:
        Path(folder, "stopped").touch()
    return "half of it" if then_stall else "all of it"


@tool
async def export(ctx: Context) -> str:
    """Start a job, save its id, and lose the connection."""
    await ctx.save({"job": f"job {ctx.attempt}"})
    raise ConnectionError("reset by peer")


@export.reconcile
def find_export(ctx: Context):
    return ctx.saved["job"] if ctx.saved else NOT_APPLIED


@tool(timeout=0.1)
def upload(ctx: Context) -> str:
    """A write that gives up halfway when it is told to stop."""
    while not ctx.cancelled:
        time.sleep(0.01)
    return "half of it"


@upload.reconcile
def find_upload():
    return "what really arrived"


TOOLS = [count, pages, beats, export, upload]
