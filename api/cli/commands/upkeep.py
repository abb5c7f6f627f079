"""The commands that work on a whole journal, on the machine that has it."""

from pathlib import Path
from typing import Annotated

import typer

from planray.arguments import os_user
from planray.cli import options
from planray.cli.exits import FAILED
from planray.cli.terminal import counted, out, out_json, table
from planray.config import database_url, default_home
from planray.contracts.errors import PlanrayError


async def verify(as_json: options.Json = False) -> int:
    """Check every run's events and values against their checksums. Exits with 1 if any is damaged."""
    from planray.control import verification
    from planray.runtime.journal.journal import Journal

    if not database_url() and not (default_home() / "journal.db").exists():
        raise PlanrayError("invalid_argument", f"there is no journal in {default_home()}")
    journal = await Journal.open(default_home(), database_url())
    try:
        total, damage = await verification.verify(journal)
    finally:
        await journal.close()
    if as_json:
        out_json({"runs": total, "damaged": damage})
    else:
        out(*table(list(damage.items())), f"Checked {counted(total, 'run')}: {len(damage) or 'none'} damaged.")
    return FAILED if damage else 0


async def migrate() -> None:
    """Copy the home into an empty database, check the copy, and close the home so that no run can be run twice."""
    if not (url := database_url()):
        raise PlanrayError("invalid_argument", "name the database, with --database or PLANRAY_DATABASE")
    from planray.runtime.journal.postgres import migrate

    out(f"The database has the home's {counted(await migrate.migrate(default_home(), url), 'run')}.")


async def backup(folder: Annotated[Path, typer.Argument(help="A folder that does not exist yet.")]) -> None:
    """Copy the journal and plan memory, as they are at this moment, into a new folder. Servers may go on working."""
    from planray.control import backups

    await backups.back_up(default_home(), database_url(), folder)
    out(f"The backup is in {folder}.")


async def restore(
    folder: Annotated[Path | None, typer.Argument(help="A folder that `planray backup` made.")] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="For a journal that was restored by other means, such as pg_restore.")
    ] = False,
) -> int:
    """Restore a backup into a new home or an empty database, and pause its unfinished runs. Stop the old servers first.

    Those runs may have made writes since, so each write that they still have to make is treated as in doubt. Exits
    with 1 if a run is too damaged to be paused.
    """
    from planray.control import backups

    home, url = default_home(), database_url()
    if in_place == (folder is not None):
        raise PlanrayError("invalid_argument", "give either a backup's folder or --in-place")
    if folder:
        paused, damaged = await backups.restore(home, url, folder, os_user())
    elif url or (home / "journal.db").exists():
        paused, damaged = await backups.mark_as_restored(home, url, os_user())
    else:
        raise PlanrayError("invalid_argument", f"there is no journal in {home}")
    out(*table([(run, f"is quarantined, and could not be paused: {why}") for run, why in damaged.items()]))
    out(f"Restored, with {counted(len(paused), 'run')} paused. See them with: planray runs --status paused")
    return FAILED if damaged else 0


COMMANDS: list[options.Command] = [verify, migrate, backup, restore]
