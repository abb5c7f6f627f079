"""What a run is doing, folded from its events as they are committed.

Each event costs the same and the display has a fixed size, however many steps there are.
"""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING
from weakref import WeakSet

from planray.cli.render.result import failure_text, wait_title
from planray.cli.render.versions import cause, changes_in_brief, version_name
from planray.cli.terminal import counted, moment, one_line, say
from planray.contracts import events
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event, step_name
from planray.contracts.results import ENDED, FOR_PEOPLE, Wait
from planray.contracts.stream import StepProgress, StepReset

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

    from planray import Run

SHOWN = 5
"""How many running steps have a line."""
REPEATS = 5
"""How many failures, retries or waits are announced. The result that is printed at the end has the rest."""


class Progress:
    """Reads a run's new events, keeps counts of its steps, and shows them on standard error."""

    def __init__(self, run: "Run", since: float, prompted: bool) -> None:
        """Events from before `since` are counted, and not announced. Nor are waits, if they get prompts."""
        self.waits: dict[str, Wait] = {}
        self._run = run
        self._since = since
        self._prompted = prompted
        self._cursor = 0
        self._status = "running"
        self._started: set[str] = set()
        self._running: dict[str, str] = {}
        self._bars: dict[str, StepProgress] = {}
        self._finished: Counter[str] = Counter()
        self._announced: Counter[str] = Counter()
        self._unannounced: list[str] = []

    async def catch_up(self) -> None:
        async for number, event in self._run.entries(after=self._cursor, follow=False):
            self._cursor = number
            self._count(event)
            if event.at >= self._since and (announcement := _announcement(event)):
                self._note(event, announcement)

    def announce(self) -> None:
        say(*map(one_line, self._unannounced))
        self._unannounced.clear()

    @contextmanager
    def displayed(self) -> Iterator[None]:
        """In a terminal, keeps a few live lines below all that is printed meanwhile."""
        if not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.live import Live

        with Live(console=Console(stderr=True, soft_wrap=True), get_renderable=self._render, transient=True) as live:
            _displays().add(live)
            listening = asyncio.create_task(self._listen())
            try:
                yield
            finally:
                listening.cancel()

    async def _listen(self) -> None:
        """Keep the latest progress of each running step. `catch_up` reads the events, and reports any error."""
        self._bars.clear()
        with suppress(PlanrayError):
            while True:  # The stream ends while the run only waits, and a decision from elsewhere may wake it.
                async for item in self._run.stream(after=self._cursor):
                    if isinstance(item, StepProgress):
                        self._bars[item.step] = item
                    elif isinstance(item, StepReset | events.AttemptEnded):
                        self._bars.pop(item.step, None)
                await asyncio.sleep(0.5)

    def _count(self, event: Event) -> None:
        match event:
            case events.StepStarted():
                self._started.add(event.step)
            case events.AttemptStarted():
                self._running[event.step] = event.tool
            case events.AttemptEnded():
                self._running.pop(event.step, None)
            case events.StepFinished():
                self._started.discard(event.step)
                self._finished[event.status] += 1
            case events.WaitOpened():
                self.waits[event.wait.id] = event.wait
            case events.WaitClosed():
                self.waits.pop(event.wait, None)
            case events.StatusChanged():
                self._status = event.status
                if event.status in ENDED:
                    self.waits.clear()

    def _note(self, event: Event, announcement: str) -> None:
        if self._prompted and isinstance(event, events.WaitOpened) and event.wait.kind in FOR_PEOPLE:
            return
        self._announced[event.type] += 1
        if not isinstance(event, events.StepEvent) or self._announced[event.type] <= REPEATS:
            self._unannounced.append(announcement)

    def _render(self) -> "RenderableType":
        from rich.text import Text

        # Rich calls this from its own thread, so each collection is copied in one step before it is read.
        finished, running = dict(self._finished), dict(list(islice(self._running.items(), SHOWN)))
        bars = dict(self._bars)
        counts = finished | {"under way": len(self._started), "waiting": len(self.waits)}
        elapsed = time.time() - self._since
        picture = Text(no_wrap=True, overflow="ellipsis")
        picture.append(f"{'⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'[int(elapsed * 4) % 10]} {self._status} {elapsed:.0f}s  ", "bold")
        picture.append(", ".join(f"{number:,} {label}" for label, number in counts.items() if number))
        for step in list(bars | running)[:SHOWN]:
            detail = _bar(bars[step]) if step in bars else running[step]
            picture.append("\n" + one_line(f"  {step_name(step)}  {detail}"), "" if step in bars else "dim")
        return picture


def _bar(progress: StepProgress, width: int = 20) -> str:
    done, total = round(progress.done, 2), progress.total
    if not total:
        return f"{done:,}  {progress.message}"
    share = min(max(done / total, 0), 1)
    bar = ("█" * int(share * width)).ljust(width, "░")
    return f"{bar} {int(share * 100):3}%  {done:,}/{round(total, 2):,}  {progress.message}"


@cache
def _displays() -> "WeakSet[Live]":
    """The live displays. A debugger that a tool starts in this process stops them, since they would hide its prompt."""
    displays: WeakSet[Live] = WeakSet()

    def on_audit(event: str, _: object) -> None:
        # An audit hook adds no frame, where wrapping `sys.breakpointhook` would stop the debugger in the wrapper.
        if event in ("builtins.breakpoint", "pdb.Pdb"):
            for display in displays:
                display.stop()

    sys.addaudithook(on_audit)
    return displays


def _announcement(event: Event) -> str | None:
    match event:
        case events.PlanningStarted(trigger=trigger, reason=reason):
            subject = f" {step_name(event.scope)}" if event.scope else ""
            return f"Planning{subject}" if trigger == "initial" else f"Replanning{subject}: {reason or trigger}"
        case events.PlanRejected(rejection=rejection):
            return f"The planner's proposal was refused: {'; '.join(rejection.problems[:3])}"
        case events.PlanCommitted(version=version) if version.parent:
            return f"Plan {version_name(version)} ({cause(version)}): {changes_in_brief(version.diff)}"
        case events.PlanCommitted(version=version) if version.by_planner:
            return f"Plan {version_name(version)}: {counted(len(version.plan.steps), 'step')}"
        case events.AttemptEnded(error=error) if error and event.retry_at:
            return f"{step_name(event.step)} will be tried again: {failure_text(error)}"
        case events.StepFinished(status="failed", error=error) if error:
            name = step_name(event.step)
            passed_on = error.message.startswith((f"{name}.", f"{name}[", f"{name}/"))
            return None if passed_on else f"{name} failed: {failure_text(error)}"
        case events.WaitOpened(wait=wait) if wait.kind == "budget":
            return f"{wait_title(wait)}: {wait.message}"
        case events.WaitOpened(wait=wait):
            return wait_title(wait) + (
                f" until {moment(wait.expires)}" if wait.kind == "timer" and wait.expires else ""
            )
    return None
