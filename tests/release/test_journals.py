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
from planray.runtime.journal.postgres.migrate import migrate

FOLDER = Path(__file__).with_name("journals")
KEPT = {path.stem: path for path in sorted(FOLDER.glob("*.db"))}
AT_DESK = {"counting", "first", "second", "signalled"}
"""The runs that journals have from 0.2 on."""


@pytest.fixture(params=KEPT)
def journal(request, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home.mkdir()
    return Path(shutil.copy(KEPT[request.param], home / "journal.db"))


@pytest.fixture
async def in_place_or_migrated(journal, home, database, monkeypatch):
    if database:
        await migrate(home, database)
        monkeypatch.setenv("PLANRAY_DATABASE", database)


def test_this_release_has_a_journal():
    assert planray.__version__ in KEPT


async def test_a_kept_journal_is_read_and_its_runs_finish_with_no_payment_made_twice(in_place_or_migrated):
    shop = runpy.run_path(FOLDER / "shop.py")
    shop["LEDGER"].write_text("lamp 19.90\nchair 19.90\n")
    async with planray.Runtime(shop["TOOLS"], planner=shop["Planner"](), in_process=True) as runtime:
        assert {summary.run: summary.status for summary in await runtime.runs() if summary.run not in AT_DESK} == {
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


@pytest.mark.parametrize("journal", [release for release in KEPT if release != "0.1.0"], indirect=True)
async def test_a_kept_journal_keeps_its_timers_signals_saved_state_and_a_threads_doubt(in_place_or_migrated):
    desk = runpy.run_path(str(FOLDER / "desk.py"))
    async with planray.Runtime(desk["TOOLS"], model=desk["MODEL"], in_process=True) as runtime:
        assert (await (await runtime.resume("counting")).result()).output == {"count": 60}

        signalled = await runtime.resume("signalled")
        await signalled.signal("sent", "again", id="once")
        await signalled.signal("paid", 120)
        steps = (await signalled.result()).steps
        assert (steps["nap"].status, steps["paid"].output, steps["sent"].output) == ("succeeded", 120, "early")

        first, second = await runtime.get("first"), await runtime.resume("second")
        assert [wait.kind for wait in (await second.result()).waiting] == ["earlier_message"]
        [doubt] = (await first.status()).waiting
        await first.resolve(doubt, applied=True, output="posted before")
        assert "posted before" in (await second.result()).output
        said = [each.text for each in await (await runtime.thread("t")).messages() if each.role == "user"]
        assert said == ["Post the lamp", "Try again"] and not desk["POSTED"].exists()


async def test_a_call_that_0_1_knew_by_other_arguments_keeps_its_effect_denial_and_approval(home):
    hooks = runpy.run_path(str(FOLDER / "converted/hooks.py"))
    home.mkdir()
    shutil.copy(FOLDER / "converted/0.1.0.db", home / "journal.db")
    async with planray.Runtime(hooks["TOOLS"], in_process=True) as runtime:
        run = await runtime.resume("r")
        await run.amend(plan=hooks["plan"]("_again"))
        await run.result()
        await run.approve("asked")
        result = await run.result()
    assert (hooks["SENT"], result.waiting) == (["https://asked.example/"], [])
    assert result.steps["denied_again"].error.code == "denied"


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
