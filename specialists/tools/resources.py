"""What tools share, such as a connection. A resource is opened once for each executor and closed with it."""

import asyncio
import contextvars
import inspect
import logging
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Generic, TypeVar

from planray.contracts.errors import PlanrayError
from planray.specialists.threads import in_thread

T = TypeVar("T")
log = logging.getLogger("planray")


class Resource(Generic[T]):
    """A generator function that yields once. A tool gets what it yields from `ctx.use`."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.__module__ = function.__module__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return importable_name(self, self.function) or super().__reduce_ex__(protocol)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[T]:
        if inspect.isasyncgenfunction(self.function):
            async with asynccontextmanager(self.function)() as value:
                yield value
        else:
            blocking = contextmanager(self.function)()
            yield await in_thread(blocking.__enter__)
            await in_thread(lambda: blocking.__exit__(None, None, None))


def resource(function: Callable[[], AsyncIterator[T]] | Callable[[], Iterator[T]]) -> Resource[T]:
    """Declare something that tools share: a sync or async generator function that opens it, yields it and closes it."""
    if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise PlanrayError("invalid_tool", f"the resource {function.__name__} must `yield` its value, once")
    return Resource(function)


def importable_name(wrapper: object, function: Callable[..., Any]) -> str | None:
    """The name under which another process finds `wrapper` by importing its module, if there is one."""
    module = sys.modules.get(wrapper.__module__)
    name = getattr(function, "__name__", "")
    importable = wrapper.__module__ != "__main__" and getattr(module, "__file__", None)
    return name if importable and getattr(module, name, None) is wrapper else None


class Resources:
    """The open resources of one executor. They live on `loop`, where its async tools run."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._values: dict[Resource[Any], asyncio.Future[Any]] = {}
        self._holders: list[tuple[asyncio.Task[None], asyncio.Event, asyncio.Future[Any]]] = []

    async def use(self, wanted: Resource[T]) -> T:
        if wanted not in self._values:
            opening = self._values[wanted] = self.loop.create_future()
            closing = asyncio.Event()
            # The resource outlives the call that opens it, so its task must not inherit that call's context variables.
            holder = self.loop.create_task(self._hold(wanted, opening, closing), context=contextvars.Context())
            self._holders.append((holder, closing, opening))
        value: T = await asyncio.shield(self._values[wanted])
        return value

    async def _hold(self, wanted: Resource[Any], opening: asyncio.Future[Any], closing: asyncio.Event) -> None:
        # A resource may enter a task group or cancel scope, which the same task must exit. So one task does both.
        try:
            async with wanted.opened() as value:
                opening.set_result(value)
                await closing.wait()
        except (Exception, SystemExit) as error:
            if opening.done():
                log.warning("the resource %s ended with %s", wanted.function.__name__, type(error).__name__)
            else:
                opening.set_exception(error)
        finally:
            del self._values[wanted]
            opening.cancel()
            self._holders = [holder for holder in self._holders if holder[2] is not opening]

    async def close(self) -> None:
        """Close them, the last opened first."""
        for holder, closing, opening in self._holders[::-1]:
            closing.set()
            if not opening.done():
                holder.cancel()
            await asyncio.wait([holder])
