"""One conversation's shop as files, which outlive any process, and its writes as tools that wait for a kill.

The shop can say whether it has seen an operation key, and does not refuse a repeated one.
"""

import asyncio
import functools
import inspect
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.retail.shop import WRITES, Shop
from planray import NOT_APPLIED, Context, Tool, tool


class Ledger:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._file = self.folder / "ledger"

    def entries(self) -> list[dict[str, Any]]:
        """The writes that the shop has taken, in order."""
        return [json.loads(line) for line in self._file.read_text().split("\n")[:-1]] if self._file.exists() else []

    def result_of(self, key: str | None) -> Any:
        return next((entry["result"] for entry in self.entries() if entry["key"] == key), NOT_APPLIED)

    def shop(self, data: Path) -> Shop:
        shop = Shop(data)
        shop.apply((entry["name"], entry["args"]) for entry in self.entries())
        return shop

    def write(self, data: Path, key: str, name: str, args: dict[str, Any]) -> Any:
        result = getattr(self.shop(data), name)(**args)
        with self._file.open("ab", buffering=0) as file:
            file.write(json.dumps({"key": key, "name": name, "args": args, "result": result}).encode() + b"\n")
        return result


async def _hold(moment: str, ctx: Context) -> None:
    """The first attempt at each write stops at its moment, and names its process, until there has been a kill."""
    mark = Path(ctx.deps["mark"])
    if moment == ctx.deps["moment"] and not mark.with_suffix(".killed").exists():
        mark.with_suffix(".held").write_text(str(os.getpid()))
        while not mark.with_suffix(".killed").exists():
            await asyncio.sleep(0.05)


def _tools(name: str) -> Iterator[Tool[..., Any]]:
    """The write with a reconciler, and as `blind_NAME` with none."""

    @functools.wraps(getattr(Shop, name))
    async def call(*, ctx: Context, **args: Any) -> Any:
        await _hold("before", ctx)
        try:
            return Ledger(Path(ctx.deps["mark"]).parent).write(Path(ctx.deps["data"]), ctx.key, name, args)
        finally:
            await _hold("after", ctx)

    def look_up(ctx: Context) -> Any:
        return Ledger(Path(ctx.deps["mark"]).parent).result_of(ctx.key)

    own = inspect.signature(getattr(Shop, name))
    context = inspect.Parameter("ctx", inspect.Parameter.KEYWORD_ONLY, annotation=Context)
    vars(call)["__signature__"] = own.replace(parameters=[*list(own.parameters.values())[1:], context])
    made = tool(call, name=name)
    made.reconcile(look_up)
    yield made
    yield tool(call, name=f"blind_{name}")


globals().update({made.name: made for name in WRITES for made in _tools(name)})
