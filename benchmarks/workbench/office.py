"""A fresh office: its tables, and the 27 tools that work on them.

Like a service that takes idempotency keys, it can say whether a write was made. It does not refuse a repeated one, so
a runtime that sends a write twice leaves two rows.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from benchmarks.workbench.apps import APPS
from benchmarks.workbench.tables import Tables
from planray import NOT_APPLIED, Context, Tool, tool

Call = tuple[str, dict[str, str]]

_WRITES = ("send", "forward", "reply", "create", "add", "delete")


async def _at_once() -> None:
    pass


class Office:
    def __init__(self, folder: Path, pause: Callable[[], Awaitable[None]] = _at_once) -> None:
        """`pause` is awaited just before each write takes effect, and just after."""
        self.folder = folder
        self.tables = Tables(folder)
        self._pause = pause
        self._made: dict[str, Any] = {}
        apps = {name: app(self.tables) for name, app in APPS.items()}
        self._methods = {
            f"{name}.{method}": getattr(app, method)
            for name, app in apps.items()
            for method in vars(type(app))
            if not method.startswith("_")
        }

    @functools.cached_property
    def tools(self) -> list[Tool[..., Any]]:
        return [self.tool(name) for name in self._methods]

    def tool(self, name: str) -> Tool[..., Any]:
        method, effect = self._methods[name], _effect(name)

        @functools.wraps(method)
        async def call(*, ctx: Context, **args: Any) -> Any:
            if effect == "read":
                return method(**args)
            await self._pause()
            result = self._made[ctx.key] = method(**args)
            await self._pause()
            return result

        async def look_up(ctx: Context) -> Any:
            return self._made.get(ctx.key, NOT_APPLIED)

        own = inspect.signature(method)
        context = inspect.Parameter("ctx", inspect.Parameter.KEYWORD_ONLY, annotation=Context)
        vars(call)["__signature__"] = own.replace(parameters=[*own.parameters.values(), context])
        made = tool(call, name=name, effect=effect, description=" ".join(method.__doc__.split()))
        if effect == "write":
            made.reconcile(look_up)
        return made

    def apply(self, calls: Iterable[Call]) -> None:
        """Make calls directly, with no runtime."""
        for name, args in calls:
            self._methods[name](**tool(self._methods[name]).convert(args).kwargs)


def _effect(name: str) -> Literal["read", "idempotent", "write"]:
    verb = name.partition(".")[2].partition("_")[0]
    return "write" if verb in _WRITES else "idempotent" if verb == "update" else "read"
