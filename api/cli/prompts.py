"""Asks the person at the terminal about a run's waits, while the run goes on.

Only what was on the screen can be approved: keys typed before a prompt appeared are thrown away, there is no default
answer, and `all` covers the calls listed and none that came later.
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from planray.cli.assignments import from_json, like
from planray.cli.render.result import LISTED, call_text, wait_lines
from planray.cli.terminal import one_line, say, table
from planray.contracts.results import FOR_PEOPLE, Wait
from planray.contracts.values import Ref, preview, to_json

if TYPE_CHECKING:
    from planray import Run

Decide = Callable[[], Awaitable[object]]


def can_ask() -> bool:
    """Whether this is the foreground job of a terminal. A background job that read from it would be suspended."""
    try:
        return sys.stdin.isatty() and sys.stderr.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except (AttributeError, OSError):
        return False


async def read_line(prompt: str, *, typed_ahead: bool = False) -> str:
    """Like `input`, but it can be cancelled and the event loop goes on. Raises `EOFError` at Ctrl-D.

    What was typed before the prompt counts only with `typed_ahead`.
    """
    import termios

    keyboard, loop, typed = sys.stdin.fileno(), asyncio.get_running_loop(), asyncio.Event()
    if not typed_ahead:
        termios.tcflush(keyboard, termios.TCIFLUSH)
    print(one_line(prompt), end=" ", file=sys.stderr, flush=True)
    loop.add_reader(keyboard, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(keyboard)
    line = os.read(keyboard, 65536)
    if not line:
        raise EOFError
    return line.decode(errors="replace").strip()


async def choose(options: Mapping[str, str]) -> str:
    """The key of the option that is chosen, by its key or by its first word."""
    accepted = {label.split()[0]: key for key, label in reversed(list(options.items()))} | {key: key for key in options}
    while True:
        typed = await read_line("  ".join(f"[{key}] {label}" for key, label in options.items()) + " >")
        if typed.lower() in accepted:
            return accepted[typed.lower()]


class Prompts:
    """Prompts for one run's waits. It does not ask again about a wait that was skipped, or at all after Ctrl-D."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._skipped: set[str] = set()
        self._closed = False

    def due(self, waits: Mapping[str, Wait]) -> list[Wait]:
        asked = (wait for wait in waits.values() if wait.kind in FOR_PEOPLE)
        return [] if self._closed else [wait for wait in asked if wait.id not in self._skipped]

    async def ask(self, waits: Sequence[Wait]) -> Decide | None:
        """Ask about the first of `waits`. Returns a function that records the decision, or None if it is skipped."""
        wait = await self._with_full_args(waits[0])
        say("", *wait_lines(wait))
        try:
            if wait.kind == "question":
                decide = await self._answer(wait)
            elif wait.kind == "outcome_unknown":
                decide = await self._resolve(wait)
            else:
                decide = await self._approve(wait, waits[1:])
        except EOFError:
            say("")
            self._closed, decide = True, None
        if decide is None:
            self._skipped.add(wait.id)
        return decide

    async def _with_full_args(self, wait: Wait) -> Wait:
        """An event holds a large argument by reference; the run's status holds the argument itself."""
        if not any(isinstance(value, Ref) for value in (wait.args or {}).values()):
            return wait
        return next((full for full in (await self._run.status()).waiting if full.id == wait.id), wait)

    async def _choose(self, options: Mapping[str, str]) -> str:
        choice = await choose({**options, "l": "later", "q": "quit asking"})
        self._closed = choice == "q"
        return choice

    async def _approve(self, wait: Wait, rest: Sequence[Wait]) -> Decide | None:
        options = (
            {"a": "approve", "d": "deny"}
            | ({"s": "deny and go on"} if wait.tool else {})
            | ({"e": "edit and approve"} if wait.args else {})
        )
        alike = list(islice((other for other in rest if _fits_a_line(other, wait)), LISTED - 1))
        if alike:
            say("Also waiting, for the same reason:")
            say(*table([(other.id, other.step, call_text(other.tool, other.args)) for other in alike], indent=2))
            options["all"] = f"approve all {len(alike) + 1} shown"
        match await self._choose(options):
            case "a":
                return partial(self._run.approve, wait.id)
            case "all":
                return partial(self._run.approve, [shown.id for shown in (wait, *alike)])
            case "d":
                return partial(self._run.deny, wait.id, await read_line("Reason (optional):"))
            case "s":
                return partial(self._run.deny, wait.id, await read_line("Reason (optional):"), skip=True)
            case "e":
                say("Type a new value, or press Enter to keep the old one.")
                edits = {}
                for name, value in (wait.args or {}).items():
                    if text := await read_line(f"  {name} [{preview(value, 40)}]:"):
                        edits[name] = like(value, text, name)
                return partial(self._run.approve, wait.id, args=edits)
        return None

    async def _answer(self, wait: Wait) -> Decide | None:
        text = await read_line("Your answer (Enter for later) >")
        return partial(self._run.answer, wait.id, text) if text else None

    async def _resolve(self, wait: Wait) -> Decide | None:
        say("Look in the system that this tool writes to, and say what you find.")
        match await self._choose({"y": "yes (it took effect)", "n": "no (it may be sent again)"}):
            case "y":
                text = await read_line("What the tool would have returned, as JSON (optional):")
                return partial(self._run.resolve, wait.id, True, from_json(text, "The output") if text else None)
            case "n":
                return partial(self._run.resolve, wait.id, False)
        return None


def _fits_a_line(wait: Wait, first: Wait) -> bool:
    """Whether one line under `first` tells all that there is to know about `wait`."""
    values = (wait.args or {}).values()
    return (
        wait.kind == first.kind == "approval"
        and (wait.message, wait.untrusted) == (first.message, first.untrusted)
        and all(preview(value) == to_json(value) for value in values)
    )
