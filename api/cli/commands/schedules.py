"""The command that lists schedules, and pauses or removes one."""

import time
from typing import Annotated

from typer import Option

from planray.cli import options
from planray.cli.context import open_home
from planray.cli.terminal import moment, out, out_json, say, table
from planray.contracts.schedules import Schedule


async def schedules(
    pause: Annotated[str | None, Option("--pause", metavar="NAME", help="Stop it from firing.")] = None,
    resume: Annotated[str | None, Option("--resume", metavar="NAME", help="Let it fire again.")] = None,
    delete: Annotated[str | None, Option("--delete", metavar="NAME", help="Remove it.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the schedules, each with its next and last firing."""
    async with open_home() as home:
        for name, paused in ((pause, True), (resume, False)):
            if name is not None:
                await home.pause_schedule(name, paused)
        if delete is not None:
            await home.unschedule(delete)
        found = await home.schedules()
    if as_json:
        out_json(found)
    elif found:
        out(*table([("SCHEDULE", "WHEN", "NEXT", "LAST", "LAST RUN", ""), *map(_row, found)]))
    else:
        say("There are no schedules. Those in the configuration are listed once `planray serve` has started.")


def _with_zone(seconds: float) -> str:
    """The time is local, and stands beside the schedule's own zone."""
    return f"{moment(seconds)} {time.localtime(seconds).tm_zone}"


def _row(each: Schedule) -> tuple[str, ...]:
    upcoming = "paused" if each.paused else _with_zone(each.next) if each.next else "never"
    note = each.error or (f"{len(each.queued)} queued" if each.queued else "")
    last = _with_zone(each.last) if each.last else ""
    return each.name, f"{each.cron} {each.timezone}", upcoming, last, each.last_run or "", note


COMMANDS: list[options.Command] = [schedules]
