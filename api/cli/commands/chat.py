"""`planray chat`: a thread in the terminal. Replies go to standard output, and all else to standard error."""

import asyncio
import sys
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Option

from planray.cli import options
from planray.cli.assignments import assigned, budget_from
from planray.cli.context import Setup, open_runtime
from planray.cli.exits import INTERRUPTED, exit_code
from planray.cli.follow import Interrupted, interruptible
from planray.cli.prompts import Prompts, can_ask, read_line
from planray.cli.render.result import call_text, result_lines
from planray.cli.terminal import inert, one_line, say
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event, StepStarted, WaitOpened
from planray.contracts.results import ENDED, Result
from planray.contracts.stream import StepProgress, StepReset, StepText
from planray.runtime import clock

if TYPE_CHECKING:
    from planray import Client, Run, Runtime

_LOOKED_BACK = 100
"""How many messages are searched for the wait that holds up the latest."""


async def chat(
    message: Annotated[str | None, Argument(help="Without one, each line that you type is a message.")] = None,
    thread: Annotated[str | None, Option("--thread", metavar="NAME", help="The thread. By default, a new one.")] = None,
    specialist: Annotated[str | None, Option("--specialist", metavar="NAME", help="Who answers.")] = None,
    interrupt: Annotated[bool, Option("--interrupt", help="Cancel the thread's unfinished messages first.")] = False,
    tools: options.Tools = None,
    model: options.ModelName = None,
    budget: options.Budgets = None,
    deps: options.Deps = None,
    config: options.Config = None,
    in_process: options.InProcess = False,
    address: options.Address = None,
) -> int:
    """Talk to an agent that has your tools."""
    setup, name, stdout = Setup(tools, model, config, in_process, address), thread or f"t{clock.token(4)}", sys.stdout
    limits, given = budget_from(budget), assigned(deps, {}, "--deps") or None

    replies: list[asyncio.Task[Result]] = []
    """The one that is being shown, if there is one."""

    def stop_reply() -> bool:
        return message is None and can_ask() and bool(replies) and replies.pop().cancel()

    async def reply(runtime: "Runtime | Client", run: "Run") -> Result:
        """Ctrl-C cancels the message. Merely to leave would have the next message resume it."""
        replies[:] = [asyncio.create_task(_follow(runtime, name, run, _Screen(stdout)))]
        try:
            return await replies[0]
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        say("", "Cancelling this message. Writes under way will finish first; press Ctrl-C again to leave.")
        try:
            await run.cancel()
        except PlanrayError as error:
            say(f"Not cancelled: {error}")
        return await run.result()

    async def converse() -> int:
        code = 0
        async with open_runtime(setup) as runtime:
            send = partial(runtime.chat, thread=name, specialist=specialist, budget=limits, deps=given)
            if not thread:
                say(f"Thread {name}. To come back to it, give --thread {name}.")
            async for text in _messages(message):
                run = await send(text, busy="interrupt" if interrupt else "queue")
                result = await reply(runtime, run)
                code = exit_code(result)
                if code and result.status in ENDED:
                    say(one_line(f"No reply: {result.error.message if result.error else result.status}"))
                elif code:
                    say(*result_lines(result, setup.host_flags()))
        return code

    try:
        return await interruptible(converse(), stop_reply)
    except Interrupted:
        return INTERRUPTED


async def _messages(given: str | None) -> AsyncIterator[str]:
    if given is not None:
        yield given
    elif not can_ask():
        for line in filter(str.strip, sys.stdin.read().splitlines()):
            yield line
    else:
        try:
            while True:
                if line := await read_line(">", typed_ahead=True):
                    yield line
        except EOFError:
            say("")


class _Screen:
    """Shows one run's stream."""

    def __init__(self, stdout: TextIO) -> None:
        self._stdout = stdout
        self._events = 0
        self._writing: str | None = None
        """The step whose text the last line of standard output has, until that line is ended."""
        self._progress = ""

    async def catch_up(self, run: "Run") -> None:
        """Until the run ends or can only wait."""
        async for item in run.stream(self._events):
            self._events += isinstance(item, Event)
            if isinstance(item, StepText):
                if item.step != self._writing:
                    self._end_line()
                self._writing = item.step
                print(inert(item.text), end="", file=self._stdout, flush=True)
            elif isinstance(item, StepReset) and item.step == self._writing:
                self._note("(That was withdrawn.)")
            elif isinstance(item, StepStarted) and item.tool:
                self._note(call_text(item.tool, item.args))
            elif isinstance(item, WaitOpened) and item.wait.kind == "earlier_message":
                self._note("(Waiting for an earlier message.)")
            elif isinstance(item, StepProgress) and item.message not in ("", self._progress):
                self._progress = item.message
                self._note(item.message)
        self._end_line()

    def _note(self, text: str) -> None:
        self._end_line()
        say(f"  {one_line(text)}")

    def _end_line(self) -> None:
        if self._writing:
            print(file=self._stdout, flush=True)
        self._writing = None


async def _follow(runtime: "Runtime | Client", thread: str, run: "Run", screen: _Screen) -> Result:
    """Show the reply, and ask about its waits and about those of the earlier messages that it waits for."""
    prompts: dict[str, Prompts] = {}
    while True:
        await screen.catch_up(run)
        result = await run.result()
        if result.status in ENDED or not can_ask():
            await screen.catch_up(run)
            return result
        waiting = [run.id]
        if any(wait.kind == "earlier_message" for wait in result.waiting):
            messages = await (await runtime.thread(thread)).messages(_LOOKED_BACK)
            waiting += [each.run for each in messages if each.status != "succeeded" and each.run != run.id]
        for id in waiting:
            if await _ask(await runtime.get(id), prompts):
                break
        else:
            return result


async def _ask(run: "Run", prompts: dict[str, Prompts]) -> bool:
    """Ask about one of the run's waits. False if it has none that the user has not put off."""
    asking = prompts.setdefault(run.id, Prompts(run))
    due = asking.due({wait.id: wait for wait in (await run.status()).waiting})
    try:
        if due and (decide := await asking.ask(due)):
            await decide()
    except PlanrayError as error:
        say(f"Not recorded: {error}")
    return bool(due)


COMMANDS = [chat]
