"""Stays with a run until it ends or can only wait: shows progress, asks about waits, and stops cleanly on a signal."""

import asyncio
import signal
from collections.abc import Coroutine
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


async def attend(run: "Run", since: float) -> Result:
    prompts = Prompts(run) if can_ask() else None
    progress = Progress(run, since, prompted=prompts is not None)
    settled = asyncio.create_task(run.result())
    decided = False
    try:
        while True:
            due = await _watch(progress, prompts, settled)
            if prompts and due:
                await _ask(progress, prompts, due)
                decided = True
            elif settled.result().status in ENDED or not decided:
                return settled.result()
            else:
                # That result may be from before the decision.
                settled, decided = asyncio.create_task(run.result()), False
    finally:
        settled.cancel()


async def _watch(progress: Progress, prompts: Prompts | None, settled: asyncio.Task[Result]) -> list[Wait]:
    """Shows progress until there is something to ask, or the run has settled."""
    with progress.displayed():
        while True:
            done = settled.done() and settled.result()
            await progress.catch_up()
            due = prompts.due(progress.waits) if prompts else []
            progress.announce()
            if due or done:
                return due
            await asyncio.wait([settled], timeout=_TICK)


async def _ask(progress: Progress, prompts: Prompts, due: list[Wait]) -> None:
    """A wait can also be closed from another terminal, or expire, while its prompt is on the screen."""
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
    pass


async def interruptible(work: Coroutine[Any, Any, T]) -> T:
    """Each signal cancels `work`. A runtime lets writes finish at the first, and stops waiting at the second."""
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

    def interrupt() -> None:
        first = not task.cancelling()
        task.cancel()
        if first and remote.server.get():
            say("", "No longer watching. The server goes on with the run.")
        elif first:
            say("", "Stopping. Writes under way will finish first; press Ctrl-C again not to wait for them.")

    # Under nohup, SIGHUP is ignored and must stay so.
    heeded = [number for number in _SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    for number in heeded:
        loop.add_signal_handler(number, interrupt)
    try:
        return await task
    except asyncio.CancelledError:
        raise Interrupted from None
    finally:
        for number in heeded:
            loop.remove_signal_handler(number)
