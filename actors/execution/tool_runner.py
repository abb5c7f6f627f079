"""Runs tools and planners, on threads or an event loop. A function begins at most once, and its end is reported.

When the worker has its own process, that loop has its own thread, so a tool cannot delay the worker's messages.
Each call starts with no context variables set, so that nothing of one caller, or of an earlier call, shows in it.
"""

import asyncio
import contextlib
import inspect
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from typing import Any

from planray.runtime import clock
from planray.specialists import threads
from planray.specialists.tools.resources import Resources

CLOSING_TIME = 3.0

_call_threads: ContextVar[set[Future[Any]]] = ContextVar("call_threads")
"""The unfinished `asyncio.to_thread` calls that the current async tool call has made."""


class Invocation:
    """One call of `function`. `ended` gets its value or its exception, on the thread that ran it."""

    __slots__ = ("_begin_lock", "began", "ended", "function", "on_loop", "started", "task")

    def __init__(
        self, function: Callable[[], Any], on_loop: bool, ended: Callable[[Any, BaseException | None], None]
    ) -> None:
        self.function, self.on_loop, self.ended = function, on_loop, ended
        self.task: asyncio.Task[None] | None = None
        self.started = 0.0
        self.began: float | None = None
        """When the function began, by the monotonic clock. `started` is the same moment by the wall clock."""
        self._begin_lock = threading.Lock()
        """Taken by `begin` or `revoke`, whichever comes first, and never released."""

    def revoke(self) -> bool:
        """True if the function has not begun, and now never will."""
        return self._begin_lock.acquire(blocking=False)

    def begin(self) -> bool:
        if not self._begin_lock.acquire(blocking=False):
            return False
        self.started, self.began = clock.now(), clock.monotonic()
        return True


class CallQueue:
    """Runs callbacks on an event loop, in order, from any thread. It wakes the loop once for all that are waiting."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._scheduled = False

    def __call__(self, callback: Callable[..., object], *args: Any) -> None:
        self._waiting.append((callback, args))
        if not self._scheduled:
            self._scheduled = True
            threads.tell(self._loop, self._deliver)

    def _deliver(self) -> None:
        self._scheduled = False
        for _ in range(len(self._waiting)):
            callback, args = self._waiting.popleft()
            callback(*args)


class _TrackingThreadPool(ThreadPoolExecutor):
    """Runs `asyncio.to_thread` calls and records each, because cancelling the caller does not stop its thread."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = threads.submit(lambda: function(*args, **kwargs))
        if (running := _call_threads.get(None)) is not None:
            running.add(future)
            future.add_done_callback(running.discard)
        return future


class ToolRunner:
    """Runs each blocking function on a thread of its own, and each async one as a task on the tools' event loop."""

    def __init__(self, own_process: bool) -> None:
        self._own_loop = own_process
        self._loop = asyncio.new_event_loop() if own_process else asyncio.get_running_loop()
        self._to_loop = CallQueue(self._loop)
        self._tasks: set[asyncio.Task[None]] = set()
        """The task of each async invocation that has not ended."""
        self._pinged_at: float | None = None
        self._closed = False
        self.resources = Resources(self._loop)
        if own_process:
            self._loop.set_default_executor(_TrackingThreadPool())
            threading.Thread(target=self._run_loop, name="planray-tools", daemon=True).start()

    def start(self, invocation: Invocation) -> None:
        if not invocation.on_loop:
            threads.start(lambda: Context().run(self._run_on_thread, invocation))
        elif self._own_loop:
            self._to_loop(self._spawn, invocation)
        else:
            self._spawn(invocation)

    def track_threads(self) -> None:
        """Track `asyncio.to_thread` on the program's own loop too, so that a cancelled write waits for its thread."""
        self._loop.set_default_executor(_TrackingThreadPool())

    def cancel(self, invocation: Invocation) -> None:
        if invocation.task:
            self._to_loop(invocation.task.cancel)

    def blocked_for(self) -> float:
        """Seconds for which the tools' loop has not answered a ping. If it has answered, send another and return 0."""
        pinged_at, now = self._pinged_at, clock.monotonic()
        if pinged_at is not None:
            return now - pinged_at
        self._pinged_at = now
        self._to_loop(setattr, self, "_pinged_at", None)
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

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self._loop)
        while not self._closed:
            # If a task that a tool started raises one of these, asyncio passes it to whoever awaits the task and also
            # raises it from `run_forever`. The loop must go on for the other tools.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.close()

    def _run_on_thread(self, invocation: Invocation) -> None:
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
            self._to_loop(self._spawn, invocation, copy_context())
        else:
            invocation.ended(value, None)

    def _spawn(self, invocation: Invocation, begun_in: Context | None = None) -> None:
        call = self._await(invocation, begun=begun_in is not None)
        self._tasks.add(self._loop.create_task(call, context=Context() if begun_in is None else begun_in))

    async def _await(self, invocation: Invocation, begun: bool) -> None:
        task = invocation.task = asyncio.current_task()
        running: set[Future[Any]] = set()
        _call_threads.set(running)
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
