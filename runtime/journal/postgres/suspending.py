"""Lets a plain function wait for the database without holding the event loop.

The pure core asks for a large value in the middle of a decision, and which it will need is known only by deciding. So
the coroutine that calls the core runs on a stack of its own, a greenlet, and the read suspends that whole stack as an
`await` would. The core sees an ordinary call.
"""

import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from planray.runtime.journal.database import Retry

T = TypeVar("T")


class Stack(greenlet):  # type: ignore[misc]
    def __init__(self, retry: Retry | None) -> None:
        super().__init__(self.wait)
        self.retry, self.gr_context = retry, getcurrent().gr_context
        self.waiting = self
        """The greenlet that called `wait` last: this one, or one that it runs, as a long evaluation is."""

    def wait(self, work: Awaitable[T]) -> T:
        """`await work`, for a plain function. What it waits for is passed to the task, and the outcome passed back."""
        steps = work.__await__()
        resume: Callable[[Any], Any] = steps.send
        given = None
        while True:
            try:
                awaited = resume(given)
            except StopIteration as done:
                result: T = done.value
                return result
            self.waiting = getcurrent()
            try:
                resume, given = steps.send, self.parent.switch(awaited)
            except BaseException as error:
                resume, given = steps.throw, error


def current_stack() -> Stack | None:
    running = getcurrent()
    while running is not None and not isinstance(running, Stack):
        running = running.parent
    return running if isinstance(running, Stack) else None


@types.coroutine
def on_own_stack(work: Awaitable[T], retry: Retry | None) -> Generator[Any, Any, T]:
    """Await `work`. Any function that it calls may use `current_stack().wait`."""
    stack = Stack(retry)
    passed: T = stack.switch(work)
    while not stack.dead:
        try:
            resume, given = stack.waiting.switch, (yield passed)
        except BaseException as error:
            resume, given = stack.waiting.throw, error
        passed = resume(given)
    del stack.waiting  # It refers to itself.
    return passed
