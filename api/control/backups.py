"""Takes a backup, and restores one.

A backup is a folder of SQLite files, whichever kind of journal it came from. They are not named as a home's are, so
that no server can be started on them by mistake. A restore marks its runs in a scratch home, and only then puts them
where a server can find them.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from planray.contracts.decisions import Restore
from planray.contracts.errors import PlanrayError
from planray.control.decisions import answer_inbox, decide_offline, take_offline
from planray.runtime import clock, disk
from planray.runtime.journal.interface import Commit, Ownership
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.sqlite.connection import MOVED
from planray.runtime.scheduling.firings import first_firing

_PARTS = ("journal", "memory")
_UNFINISHED = ("interrupted", "waiting", "paused", "quarantined")


class Restored(NamedTuple):
    paused: list[str]
    damaged: dict[str, str]
    """Why each run that could not be loaded, and so could not be paused, is quarantined."""


async def back_up(home: Path, url: str | None, folder: Path) -> None:
    """`folder` appears whole or not at all. The journal may be in use."""
    if folder.exists():
        raise PlanrayError("invalid_argument", f"{folder} exists already; name a new folder")
    if not url and not (home / "journal.db").exists():
        raise PlanrayError("invalid_argument", f"there is no journal in {home}")
    with _scratch(folder.parent) as scratch:
        if url:
            from planray.runtime.journal.postgres.migrate import dump

            await dump(home := scratch / "home", url)
        (draft := scratch / "backup").mkdir(mode=0o700)
        for part in _PARTS:
            _snapshot(home / f"{part}.db", draft / f"{part}.backup")
        disk.sync(draft)
        draft.rename(folder)
        disk.sync(folder.parent)


async def restore(home: Path, url: str | None, folder: Path, by: str) -> Restored:
    """Into a home that has no journal or, with `url`, into an empty database."""
    if not (folder / "journal.backup").exists():
        raise PlanrayError("invalid_argument", f"{folder} is not a folder that `planray backup` made")
    if not url and any(any(home.glob(f"{part}.db*")) for part in _PARTS):
        raise PlanrayError("invalid_argument", f"{home} has a journal already; restore into a new home")
    with _scratch(home) as scratch:
        for part in _PARTS:
            _snapshot(folder / f"{part}.backup", scratch / f"{part}.db")
        restored = await mark_as_restored(scratch, None, by)
        if url:
            from planray.runtime.journal.postgres.migrate import fill

            await fill(scratch, url)
            return restored
        for part in _PARTS:
            if (file := scratch / f"{part}.db").exists():
                os.link(file, home / file.name)  # Unlike a rename, this never replaces a file.
        disk.sync(home)
        return restored


async def mark_as_restored(home: Path, url: str | None, by: str) -> Restored:
    """Pause each unfinished run with its writes in doubt, and drop the firings that may have happened since."""
    journal = await Journal.open(home, url)
    try:
        if await journal.owners.alive():
            raise PlanrayError("run_busy", "a server or a run is using this journal; stop it first")
        await _skip_missed_firings(journal)
        return await _pause_runs(journal, by)
    finally:
        await journal.close()


async def _pause_runs(journal: Journal, by: str) -> Restored:
    runs, restored = await journal.index.runs(_UNFINISHED), Restored([], {})
    owner = await journal.owners.join()
    try:
        for id in reversed([summary.run for summary in runs]):
            quarantine = (await journal.index.head(id)).quarantine
            try:
                run = await take_offline(journal, owner.name, id, despite_quarantine=True)
                # A `resume` that was still in the inbox must not come after the pause.
                await answer_inbox(journal, owner.name, run)
                await decide_offline(journal, run, Restore(by=by))
            except PlanrayError:
                if not (reason := (await journal.index.head(id)).quarantine):
                    raise
                restored.damaged[id] = reason
                continue
            await journal.commit(Commit(releases=(Ownership(id, run.epoch, quarantine),)))
            restored.paused.append(id)
    finally:
        await owner.close()
    return restored


async def _skip_missed_firings(journal: Journal) -> None:
    now = clock.now()
    for row in await journal.schedules.due(now):
        stored = row.stored()
        if stored.shown.cron:  # A damaged row has none, and never fires.
            stored.shown.queued, stored.shown.next = [], first_firing(stored.shown, now)
            stored.shown.error = "the firings between the backup and its restore were skipped"
            await journal.schedules.put(stored, row.revision)


def _snapshot(source: Path, target: Path) -> None:
    """A consistent copy of a SQLite file, if there is one. Its format is left as it is."""
    if not source.exists():
        return
    with closing(sqlite3.connect(source)) as db:
        if db.execute("PRAGMA user_version").fetchone()[0] > MOVED:
            raise PlanrayError("journal_moved", f"{source} has been migrated to a database; name that with --database")
        db.execute("VACUUM INTO ?", [str(target)])
    disk.sync(target)


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A private folder on the same disk as `parent`."""
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".planray-", dir=parent) as scratch:
            yield Path(scratch)
    except (OSError, sqlite3.Error) as error:
        raise PlanrayError("journal_failed", f"cannot copy the journal to {parent}: {error}") from None
