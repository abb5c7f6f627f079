"""Where tools and planners run: threads, and an event loop. A function begins at most once, and its end is reported.

In a process of its own that loop has a thread to itself, so nothing that a tool does can hold up the protocol.
"""

import asyncio
import contextlib
import inspect
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from planray.specialists import threads
from planray.specialists.tools.resources import Resources

CLOSING_TIME = 3.0

_offloaded: ContextVar[set[Future[Any]]] = ContextVar("offloaded")


class Invocation:
    """One call of `function`. `ended` gets its value or its exception, on the thread that ran it."""

    __slots__ = ("_gate", "began", "ended", "function", "on_loop", "started", "task")

    def __init__(
        self, function: Callable[[], Any], on_loop: bool, ended: Callable[[Any, BaseException | None], None]
    ) -> None:
        self.function, self.on_loop, self.ended = function, on_loop, ended
        self.task: asyncio.Task[None] | None = None
        self.started = 0.0
        self.began: float | None = None
        """By the monotonic clock."""
        self._gate = threading.Lock()

    def revoke(self) -> bool:
        """True if the function has not begun, and now never will."""
        return self._gate.acquire(blocking=False)

    def begin(self) -> bool:
        if not self._gate.acquire(blocking=False):
            return False
        self.started, self.began = time.time(), time.monotonic()
        return True


class Bridge:
    """Carries calls to a loop from any thread, in order. It wakes the loop once for all that are waiting."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._due = False

    def __call__(self, callback: Callable[..., object], *args: Any) -> None:
        self._waiting.append((callback, args))
        if not self._due:
            self._due = True
            threads.tell(self._loop, self._deliver)

    def _deliver(self) -> None:
        self._due = False
        for _ in range(len(self._waiting)):
            callback, args = self._waiting.popleft()
            callback(*args)


class _Offloader(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`, and notes each thread, because cancelling its caller does not stop it."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = threads.submit(lambda: function(*args, **kwargs))
        if (running := _offloaded.get(None)) is not None:
            running.add(future)
            future.add_done_callback(running.discard)
        return future


class ToolRunner:
    def __init__(self, own_process: bool) -> None:
        self._own_loop = own_process
        self._loop = asyncio.new_event_loop() if own_process else asyncio.get_running_loop()
        self._to_loop = Bridge(self._loop)
        self._tasks: set[asyncio.Task[None]] = set()
        self._asked: float | None = None
        self._closed = False
        self.resources = Resources(self._loop)
        if own_process:
            self._loop.set_default_executor(_Offloader())
            threading.Thread(target=self._turn, name="planray-tools", daemon=True).start()

    def start(self, invocation: Invocation) -> None:
        if not invocation.on_loop:
            threads.start(lambda: self._block(invocation))
        elif self._own_loop:
            self._to_loop(self._spawn, invocation)
        else:
            self._spawn(invocation)

    def follow_threads(self) -> None:
        """Serve `asyncio.to_thread` on a borrowed loop too, so that a cancelled write is not over before its thread."""
        self._loop.set_default_executor(_Offloader())

    def cancel(self, invocation: Invocation) -> None:
        if invocation.task:
            self._to_loop(invocation.task.cancel)

    def blocked_for(self) -> float:
        """How long the loop has left a question unanswered. If it has answered, it is asked again."""
        asked, now = self._asked, time.monotonic()
        if asked is not None:
            return now - asked
        self._asked = now
        self._to_loop(setattr, self, "_asked", None)
        return 0

    async def close(self) -> None:
        closing = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._close(), self._loop))
        try:
            await asyncio.wait([closing], timeout=CLOSING_TIME)
        finally:
            self._closed = True
            if self._own_loop:
                self._to_loop(self._loop.stop)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLOSING_TIME / 3)
        await self.resources.close()

    def _turn(self) -> None:
        asyncio.set_event_loop(self._loop)
        while not self._closed:
            # asyncio lets these two out of a task that a tool started, as well as giving them to whoever awaits it.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.close()

    def _block(self, invocation: Invocation) -> None:
        if not invocation.begin():
            return
        try:
            value = invocation.function()
        except BaseException as error:
            invocation.ended(None, error)
            return
        if inspect.iscoroutine(value):
            # An async function behind a plain decorator: its body has not run yet.
            invocation.function, invocation.on_loop = lambda: value, True
            self._to_loop(self._spawn, invocation, True)
        else:
            invocation.ended(value, None)

    def _spawn(self, invocation: Invocation, begun: bool = False) -> None:
        self._tasks.add(self._loop.create_task(self._await(invocation, begun)))

    async def _await(self, invocation: Invocation, begun: bool) -> None:
        task = invocation.task = asyncio.current_task()
        running: set[Future[Any]] = set()
        _offloaded.set(running)
        try:
            if not (begun or invocation.begin()):
                return
            try:
                value = await invocation.function()
            except BaseException as error:
                while running and not self._closed:
                    with contextlib.suppress(BaseException):
                        await asyncio.wait(list(map(asyncio.wrap_future, running.copy())))
                invocation.ended(None, error)
            else:
                invocation.ended(value, None)
        finally:
            self._tasks.discard(task)
