"""A journal that any release wrote can still be read, and its runs finished."""

import runpy
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

import planray

FOLDER = Path(__file__).with_name("journals")


@pytest.fixture(params=sorted(FOLDER.glob("*.db")), ids=lambda path: path.stem)
def journal(request, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home.mkdir()
    return Path(shutil.copy(request.param, home / "journal.db"))


def test_this_release_has_a_journal():
    assert (FOLDER / f"{planray.__version__}.db").exists()


async def test_a_kept_journal_is_read_and_its_runs_finish_with_no_payment_made_twice(journal):
    shop = runpy.run_path(FOLDER / "shop.py")
    shop["LEDGER"].write_text("lamp 19.90\nchair 19.90\n")
    async with planray.Runtime(shop["TOOLS"], planner=shop["Planner"](), in_process=True) as runtime:
        assert {summary.run: summary.status for summary in await runtime.runs()} == {
            "finished": "succeeded",
            "waiting": "waiting",
            "interrupted": "interrupted",
            "replanned": "waiting",
        }
        versions = await (await runtime.get("replanned")).versions()
        assert [version.trigger for version in versions] == ["initial", "retries_exhausted"]

        for id, item in {"finished": "lamp", "interrupted": "chair", "waiting": "sofa", "replanned": "desk"}.items():
            run = await runtime.resume(id)
            for wait in (await run.result()).waiting:
                await run.approve(wait)
            assert (await run.result()).output == [[f"paid {item}"], Decimal("19.90"), b"\xff\x00", 12_000]
            assert [checkpoint.step for checkpoint in await run.checkpoints()] == ["offer"]
    assert shop["LEDGER"].read_text().split()[::2] == ["lamp", "chair", "sofa", "desk"]


async def test_a_journal_restored_from_a_backup_gets_its_write_ahead_log_back(journal):
    async with planray.Home():
        with closing(sqlite3.connect(journal)) as database:
            assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_command_refuses_a_journal_from_a_newer_release_and_leaves_it_untouched(journal):
    with closing(sqlite3.connect(journal)) as database:
        database.execute("PRAGMA user_version = 1000")
    before = journal.read_bytes()
    refused = subprocess.run([sys.executable, "-m", "planray", "resume", "waiting"], capture_output=True, text=True)
    assert (refused.returncode, journal.read_bytes()) == (2, before)
    assert "newer release" in refused.stderr
