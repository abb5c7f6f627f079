"""A bank that does not deduplicate, kept in a file so that tests see it from any process, and tools that use it."""

import os
import signal
import time

from planray import NOT_APPLIED, Context, ToolError, tool
from support.probes import Desk


def wait_for_gate(desk, name):
    while not (Desk(desk).folder / f"{name}.gate").exists():
        time.sleep(0.01)


def _charge(desk, name, ctx, fault):
    """`fault` says what goes wrong in the first attempt, or in all of them if it starts with `always`."""
    fault = fault.removeprefix("always ") if ctx.attempt == 1 or fault.startswith("always") else ""
    if fault == "refuses":
        raise ToolError("the card was declined")
    if fault == "drops before":
        raise ConnectionError("the line went dead")
    if fault == "hangs before":
        wait_for_gate(desk, name)
    Desk(desk).write(f"charge {name}")
    if fault == "drops after":
        raise ConnectionError("the line went dead")
    if fault == "hangs after":
        wait_for_gate(desk, name)
    return {"desk": desk, "name": name}


@tool
def charge(desk: str, name: str, ctx: Context, fault: str = "") -> dict[str, str]:
    return _charge(desk, name, ctx, fault)


@charge.reconcile
def find_charge(desk: str, name: str):
    return {"desk": desk, "name": name, "by": "lookup"} if f"charge {name}" in Desk(desk).lines() else NOT_APPLIED


@charge.compensate
def refund(receipt: dict[str, str], ctx: Context) -> None:
    Desk(receipt["desk"]).write(f"refund {receipt['name']}")
    if receipt["name"] == "shaky" and ctx.attempt == 1:
        raise ConnectionError("the line went dead")


@refund.reconcile
def find_refund(receipt: dict[str, str]):
    return None if f"refund {receipt['name']}" in Desk(receipt["desk"]).lines() else NOT_APPLIED


@tool
def blind_charge(desk: str, name: str, ctx: Context, fault: str = "") -> dict[str, str]:
    """A charge that can be neither looked up nor undone."""
    return _charge(desk, name, ctx, fault)


@tool(effect="idempotent")
def keyed_charge(desk: str, name: str, ctx: Context, drops: int = 0) -> str:
    """The service honours the key, and its first answers are lost."""
    if f"key {ctx.key}" not in Desk(desk).lines():
        Desk(desk).write(f"charge {name}")
    Desk(desk).write(f"key {ctx.key}")
    if ctx.attempt <= drops:
        raise ConnectionError("the line went dead")
    return ctx.key


@tool(effect="read")
def poison(desk: str, name: str) -> None:
    """Kill the executor. For Ray only."""
    Desk(desk).write(name)
    os.kill(os.getpid(), signal.SIGKILL)


TOOLS = [charge, blind_charge, keyed_charge]
