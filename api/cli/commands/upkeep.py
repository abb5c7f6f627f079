"""The commands that work on a whole journal, on the machine that has it."""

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


COMMANDS: list[options.Command] = [verify, migrate]
