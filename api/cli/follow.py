"""Follows a run until it ends or can only wait: shows progress, asks about waits, and stops cleanly on a signal."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from planray.cli import remote
from planray.cli.progress import Progress
from planray.cli.prompts import Prompts, can_ask
from planray.cli.terminal import say
from planray.contracts.errors import PlanrayError
from planray.contracts.results import ENDED, Result, Wait

if TYPE_CHECKING:
    from planray import Run

T = TypeVar("T")

_TICK = 0.1
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def follow_run(run: "Run", since: float) -> Result:
    """Show the run's progress and prompt for its waits, until it ends or waits for what nobody here will decide."""
    prompts = Prompts(run) if can_ask() else None
    progress = Progress(run, since, prompted=prompts is not None)
    result = asyncio.create_task(run.result())
    decided = False
    try:
        while True:
            due = await _show_progress(progress, prompts, result)
            if prompts and due:
                await _ask(progress, prompts, due)
                decided = True
            elif result.result().status in ENDED or not decided:
                return result.result()
            else:
                # The result may have been read before the user's last decision took effect, so ask for it again.
                result, decided = asyncio.create_task(run.result()), False
    finally:
        result.cancel()


async def _show_progress(progress: Progress, prompts: Prompts | None, result: asyncio.Task[Result]) -> list[Wait]:
    """Shows progress until there is something to ask, or the run has ended or can only wait."""
    with progress.displayed():
        while True:
            done = result.done() and result.result()
            await progress.catch_up()
            due = prompts.due(progress.waits) if prompts else []
            progress.announce()
            if due or done:
                return due
            await asyncio.wait([result], timeout=_TICK)


async def _ask(progress: Progress, prompts: Prompts, due: list[Wait]) -> None:
    """Prompt for a wait. Withdraw the prompt if the wait expires, or is closed from another terminal, meanwhile."""
    asking = asyncio.create_task(prompts.ask(due))
    try:
        while not (await asyncio.wait([asking], timeout=_TICK))[0]:
            await progress.catch_up()
            if due[0].id not in progress.waits:
                say("", f"{due[0].id} is no longer waiting.")
                return
        if decide := asking.result():
            await decide()
    except PlanrayError as error:
        say(f"Not recorded: {error}")
    finally:
        asking.cancel()
        await asyncio.wait([asking])


class Interrupted(Exception):
    """Raised by `interruptible` when a signal has cancelled its work."""


async def interruptible(work: Coroutine[Any, Any, T], takes_ctrl_c: Callable[[], bool] = bool) -> T:
    """Await `work`, and cancel it at each signal. Raises `Interrupted` if it was cancelled.

    At the first cancellation a runtime lets its writes finish. At the second it stops waiting for them.
    `takes_ctrl_c` is asked first at each Ctrl-C, and returns True if it has dealt with it.
    """
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

    def interrupt(number: int) -> None:
        if number == signal.SIGINT and takes_ctrl_c():
            return
        first = not task.cancelling()
        task.cancel()
        if first and remote.server.get():
            say("", "No longer watching. The server goes on with the run.")
        elif first:
            say("", "Stopping. Writes under way will finish first; press Ctrl-C again not to wait for them.")

    # Under nohup, SIGHUP is ignored and must stay so.
    handled = [number for number in _SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    for number in handled:
        loop.add_signal_handler(number, interrupt, number)
    try:
        return await task
    except asyncio.CancelledError:
        raise Interrupted from None
    finally:
        for number in handled:
            loop.remove_signal_handler(number)
