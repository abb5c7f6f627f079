"""The tools file of the command-line tests. Each test has a copy, which keeps its log and gates beside itself."""

import asyncio
import time
from decimal import Decimal
from pathlib import Path
from typing import Any

from planray import Context, ToolError, tool

FOLDER = Path(__file__).parent


def log(line):
    with (FOLDER / "log").open("a") as file:
        file.write(f"{line}\n")


@tool(effect="read")
def echo(value: Any = None) -> Any:
    """Give back its argument."""
    print("chatter from a tool")
    return value


@tool(effect="read")
async def mark(name: str, gate: str = "") -> str:
    """Log a name, then wait until the file `gate` exists."""
    log(name)
    while gate and not (FOLDER / gate).exists():
        await asyncio.sleep(0.02)
    return name


@tool(effect="write")
def book(name: str, gate: str = "") -> str:
    """A write that blocks its thread until the file `gate` exists."""
    log(f"booking {name}")
    while gate and not (FOLDER / gate).exists():
        time.sleep(0.02)
    log(f"booked {name}")
    return name


@book.compensate
def unbook(result: str) -> None:
    log(f"unbooked {result}")


@tool(effect="write", risk="high", permissions=["refunds"])
def refund(order: str, amount: Decimal) -> str:
    """Send money back."""
    log(f"refunded {amount} for {order}")
    return f"receipt {order}"


@tool(effect="write")
def drop_line() -> str:
    """A write that leaves its outcome in doubt."""
    log("dialled")
    raise ConnectionError("the line went dead")


@tool(effect="read")
def debugged(answer: int) -> None:
    """Stop in the debugger."""
    time.sleep(0.3)
    breakpoint()
    log("went on")


@tool(effect="read")
def copy(ctx: Context) -> None:
    """Report progress until the file `go` exists."""
    ctx.progress(600, 1000, "rows\x1b[2J copied")
    while not (FOLDER / "go").exists():
        time.sleep(0.02)


@tool(effect="read")
def whose(ctx: Context) -> Any:
    """The run's deps."""
    return ctx.deps


@tool(effect="read")
def refuse(message: str = "no such thing") -> None:
    """Always fails."""
    raise ToolError(message)
