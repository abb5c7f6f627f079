import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.sqlite import connection as database
from planray.runtime.journal.sqlite.connection import Database

RACER = """
import asyncio, pathlib, sys
from planray.contracts.events import RunCreated
from planray.runtime.journal.interface import NewRun
from planray.runtime.journal.journal import Journal

async def main():
    for home in sys.stdin:
        journal = await Journal.open(pathlib.Path(home.strip()))
        await journal.create([NewRun(sys.argv[1], [RunCreated(uid="")], "paused", None)])
        await journal.close()
        print("done", flush=True)

asyncio.run(main())
"""


async def test_many_processes_may_create_one_journal_at_once(tmp_path):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    racers = [subprocess.Popen([sys.executable, "-c", RACER, name], **options) for name in "abcd"]
    try:
        for round in range(10):
            home = tmp_path / f"home {round}"
            for racer in racers:
                print(home, file=racer.stdin)
            assert [racer.stdout.readline() for racer in racers] == ["done\n"] * 4
            opened = await Database.open(home, "journal")
            runs = await opened.rows("SELECT id FROM runs ORDER BY id")
            modes = await opened.rows("SELECT * FROM pragma_journal_mode, pragma_auto_vacuum")
            await opened.close()
            assert (runs, modes) == ([("a",), ("b",), ("c",), ("d",)], [("wal", 2)])
    finally:
        for racer in racers:
            racer.communicate()


async def test_a_journal_from_a_newer_release_is_refused_untouched(home):
    home.mkdir()
    with closing(sqlite3.connect(home / "journal.db")) as newer:
        newer.executescript("CREATE TABLE future (x); PRAGMA user_version = 99;")
    before = {path: path.read_bytes() for path in home.iterdir()}

    with pytest.raises(PlanrayError, match="newer release") as refusal:
        await Journal.open(home)

    assert refusal.value.code == "journal_too_new"
    assert {path: path.read_bytes() for path in home.iterdir()} == before


async def test_an_older_journal_gets_the_migrations_that_it_lacks_or_none_of_them(home, monkeypatch):
    await (await Database.open(home, "journal")).close()
    known = database._migrations("journal")

    monkeypatch.setattr(database, "_migrations", lambda _: [*known, "CREATE TABLE later (x);\nNOT SQL;\n"])
    with pytest.raises(PlanrayError, match="syntax error"):
        await Database.open(home, "journal")

    monkeypatch.setattr(database, "_migrations", lambda _: [*known, "CREATE TABLE later (x);\n"])
    migrated = await Database.open(home, "journal")
    assert await migrated.rows("SELECT user_version FROM pragma_user_version") == [(len(known) + 1,)]
    assert await migrated.rows("SELECT * FROM later") == []
    await migrated.close()


async def test_a_file_that_is_no_journal_is_refused_untouched(home):
    home.mkdir()
    (home / "journal.db").write_text("Dear diary, " * 100)
    with pytest.raises(PlanrayError, match=r"journal\.db: file is not a database"):
        await Journal.open(home)
    assert (home / "journal.db").read_text() == "Dear diary, " * 100


async def test_a_home_that_cannot_be_a_folder_is_named(home):
    home.write_text("")
    with pytest.raises(PlanrayError, match=r"cannot use .*home"):
        await Journal.open(home)


async def test_only_its_user_may_read_a_new_home(journal):
    assert journal.home.stat().st_mode & 0o077 == 0


async def test_cancelling_the_caller_leaves_no_transaction_half_done(home):
    opened = await Database.open(home, "journal")

    def two_rows(db):
        db.execute("INSERT INTO links VALUES ('a', '1')")
        db.execute("INSERT INTO links VALUES ('a', '2')")

    writing = asyncio.create_task(opened.transact(two_rows))
    await asyncio.sleep(0)
    writing.cancel()
    assert await opened.rows("SELECT count(*) FROM links") == [(2,)]
    assert not opened.in_transaction
    await opened.close()
