"""Threads for blocking code. A job never queues behind another, and a thread that is stuck never delays an exit."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import TypeVar

from planray.runtime import clock

T = TypeVar("T")

_IDLE_SECONDS = 2
_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
_idle = threading.Semaphore(0)


def start(job: Callable[[], None]) -> None:
    """Run `job`, which must not raise, on an idle thread or a new one."""
    clock.hand_off(job, _start)


def _start(job: Callable[[], None]) -> None:
    if _idle.acquire(blocking=False):
        _jobs.put(job)
    else:
        threading.Thread(target=_work, args=([job],), name="planray-tool", daemon=True).start()


def _work(first: list[Callable[[], None]]) -> None:
    first.pop()()
    while True:
        _idle.release()
        if not _next_job():
            return


def _next_job() -> bool:
    while True:
        try:
            job = _jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            # The wait timed out. This thread may exit only if it can take back its count in `_idle`. If it cannot,
            # `start` has just taken that count and is about to queue a job.
            if _idle.acquire(blocking=False):
                return False
        else:
            job()
            return True


def submit(function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def job() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    start(job)
    return future


async def in_thread(function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(submit(function))


def tell(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """Call back on `loop` from any thread, or do nothing if the loop has closed."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)
