"""The command that lists schedules, and pauses or removes one."""

from datetime import datetime
from typing import Annotated

from typer import Option

from planray.cli import options
from planray.cli.context import open_home
from planray.cli.terminal import out, out_json, say, table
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


def _row(each: Schedule) -> tuple[str, ...]:
    def moment(seconds: float) -> str:
        return f"{datetime.fromtimestamp(seconds).astimezone():%Y-%m-%d %H:%M:%S %Z}"

    upcoming = "paused" if each.paused else moment(each.next) if each.next else "never"
    note = each.error or (f"{len(each.queued)} queued" if each.queued else "")
    last = moment(each.last) if each.last else ""
    return each.name, f"{each.cron} {each.timezone}", upcoming, last, each.last_run or "", note


COMMANDS: list[options.Command] = [schedules]
