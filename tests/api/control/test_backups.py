"""Backups and restores, from and into both kinds of journal. No write is ever made twice unless a person says so."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import planray
from planray import NOT_APPLIED, Context, PlanrayError, ToolError, tool
from planray.contracts.decisions import Resume
from planray.control import backups
from planray.runtime import clock
from planray.runtime.journal.journal import Journal
from support.probes import eventually

QUESTION = {"id": "ready", "ask": "Ready?"}


class Till:
    def __init__(self, effect="write", reconcile=None):
        self.paid, self.refunded, self.gate = [], [], asyncio.Event()

        @tool(effect=effect)
        async def pay(amount: int, ctx: Context) -> int:
            self.paid.append(amount)
            return amount

        @pay.compensate
        async def refund(result: int) -> None:
            self.refunded.append(result)
            await self.gate.wait()

        async def look_up(amount: int, ctx: Context) -> object:
            return amount if amount in self.paid else NOT_APPLIED

        if reconcile is not None:
            pay.reconcile(**reconcile)(look_up)

        @tool(effect="read")
        async def refuse() -> None:
            raise ToolError("no")

        self.tools = [pay, refuse]

    def runtime(self, home, url=None):
        return planray.Runtime(self.tools, home=home, database=url or "", in_process=True)


def payment(amount, after):
    return {"id": f"pay{amount}", "tool": "pay", "args": {"amount": amount}, "depends_on": after}


async def refusal(work):
    with pytest.raises(PlanrayError) as raised:
        await work
    return raised.value


async def backed_up_before_paying(till, home, url, folder):
    """The run `r` pays 1 after the backup, and never gets to pay 2."""
    plan = [QUESTION, payment(1, "ready"), {"id": "more", "ask": "More?", "depends_on": "pay1"}, payment(2, "more")]
    async with till.runtime(home, url) as runtime:
        await runtime.memory.prefer("Metric units")
        await (await runtime.submit([{"id": "a", "output": "x" * 100_000}], id="large")).result()
        await (run := await runtime.submit(plan, id="r")).result()
        await backups.back_up(home, url, folder)
        await run.answer("ready", "yes")
        await run.result()
    assert till.paid == [1]


async def in_doubt(run):
    (wait,) = (await run.result()).waiting
    assert (wait.kind, "restored from a backup" in wait.message) == ("outcome_unknown", True)
    return wait


@pytest.mark.parametrize("into", ["a home", "a database"])
async def test_a_restored_run_is_paused_and_asks_before_each_write(home, database, into, tmp_path, request):
    till, new = Till(), tmp_path / "new"
    url = request.getfixturevalue("postgres").new_database() if into == "a database" else None
    await backed_up_before_paying(till, home, database, tmp_path / "backup")
    assert await backups.restore(new, url, tmp_path / "backup", "me") == (["r"], {})

    async with till.runtime(new, url) as runtime:
        assert [(each.run, each.status) for each in await runtime.runs()] == [("r", "paused"), ("large", "succeeded")]
        assert (await (await runtime.get("large")).result()).output == {"a": "x" * 100_000}
        assert [each.text for each in await runtime.memory.list()] == ["Metric units"]
        await (run := await runtime.resume("r")).answer("ready", "yes")
        await run.resolve(await in_doubt(run), applied=True, output=1)
        await run.result()
        await run.answer("more", "yes")
        wait = await in_doubt(run)
        assert till.paid == [1]
        await run.resolve(wait, applied=False)
        assert ((await run.result()).status, till.paid) == ("succeeded", [1, 2])
        assert (await (await runtime.submit([payment(3, [])])).result()).status == "succeeded"


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize("reconcile", [{}, {"fences": True}])
async def test_reconcile_is_believed_only_when_it_finds_the_write(home, effect, reconcile, tmp_path):
    till = Till(effect, reconcile)
    await backed_up_before_paying(till, home, None, tmp_path / "backup")
    await backups.restore(tmp_path / "new", None, tmp_path / "backup", "me")
    async with till.runtime(tmp_path / "new") as runtime:
        await (run := await runtime.resume("r")).answer("ready", "yes")
        await run.result()
        await run.answer("more", "yes")
        assert ((await in_doubt(run)).step, till.paid) == ("pay2", [1])


async def test_a_run_that_was_undoing_its_writes_is_paused_and_repeats_no_undo(home, tmp_path):
    till = Till()
    failing = {"id": "last", "tool": "refuse", "depends_on": "pay2", "on_failure": "compensate"}
    async with till.runtime(home) as runtime:
        run = await runtime.submit([payment(1, []), payment(2, "pay1"), failing], id="r")
        await eventually(lambda: till.refunded)
        await backups.back_up(home, None, tmp_path / "backup")
        till.gate.set()
        await run.result()
    await backups.restore(tmp_path / "new", None, tmp_path / "backup", "me")
    async with till.runtime(tmp_path / "new") as runtime:
        assert (await (await runtime.get("r")).status()).status == "paused"
        run = await runtime.resume("r")
        await run.resolve((await run.result()).waiting[0], applied=True)
        await run.resolve(await in_doubt(run), applied=True)
        assert ((await run.result()).status, till.refunded) == ("failed", [2, 1])


async def test_a_resume_in_the_inbox_does_not_undo_the_pause_and_a_second_restore_doubts_again(home, tmp_path):
    till = Till()
    async with till.runtime(home) as runtime:
        await (await runtime.submit([QUESTION, payment(1, "ready")], id="r")).result()
    await backups.mark_as_restored(home, None, "me")
    async with till.runtime(home) as runtime:
        await (run := await runtime.resume("r")).answer("ready", "yes")
        wait = await in_doubt(run)
        await run.pause()
        await run.resolve(wait, applied=False)
    journal = await Journal.open(home)
    await journal.inbox.post("r", Resume(by="me"))
    await journal.close()

    await backups.mark_as_restored(home, None, "me")
    async with till.runtime(home) as runtime:
        assert (await (await runtime.get("r")).status()).status == "paused"
        await in_doubt(await runtime.resume("r"))
    assert till.paid == []


async def test_firings_since_the_backup_are_not_made_again(home, tmp_path, monkeypatch):
    async with Till().runtime(home) as runtime:
        due = (await runtime.schedule("yearly", [payment(1, [])], cron="0 0 1 1 *")).next
        await backups.back_up(home, None, tmp_path / "backup")
    monkeypatch.setattr(clock, "now", lambda: due + 60)
    await backups.restore(tmp_path / "new", None, tmp_path / "backup", "me")
    async with planray.Home(tmp_path / "new") as restored:
        (schedule,) = await restored.schedules()
    assert (schedule.next > due + 60, schedule.queued) == (True, [])


async def test_a_damaged_run_is_named_and_the_others_are_paused(home, tmp_path):
    async with Till().runtime(home) as runtime:
        for id in ("damaged", "sound"):
            await (await runtime.submit([QUESTION], id=id)).result()
    with closing(sqlite3.connect(home / "journal.db")) as db, db:
        db.execute("UPDATE batches SET checksum = 1 WHERE run = 'damaged'")
    await backups.back_up(home, None, tmp_path / "backup")
    paused, damaged = await backups.restore(tmp_path / "new", None, tmp_path / "backup", "me")
    assert (paused, list(damaged)) == (["sound"], ["damaged"])


async def test_nothing_that_is_in_use_is_overwritten(home, database, tmp_path):
    folder = tmp_path / "backup"
    async with Till().runtime(home, database) as runtime:
        await (await runtime.submit([QUESTION], id="r")).result()
        await backups.back_up(home, database, folder)
        assert "exists already" in (await refusal(backups.back_up(home, database, folder))).message
        assert "already" in (await refusal(backups.restore(home, database, folder, "me"))).message
        assert (await refusal(backups.mark_as_restored(home, database, "me"))).code == "run_busy"
        assert [each.status for each in await runtime.runs()] == ["waiting"]


async def test_a_restore_that_fails_leaves_nothing_to_start(home, tmp_path, monkeypatch):
    await backed_up_before_paying(Till(), home, None, folder := tmp_path / "backup")
    new = tmp_path / "new"
    assert "is not a folder that" in (await refusal(backups.restore(new, None, home, "me"))).message
    with monkeypatch.context() as patched, pytest.raises(TypeError):
        patched.setattr(backups, "decide_offline", None)
        await backups.restore(new, None, folder, "me")
    (folder / "journal.backup").write_bytes((folder / "journal.backup").read_bytes()[:20_000])
    assert "malformed" in (await refusal(backups.restore(new, None, folder, "me"))).message
    assert list(new.iterdir()) == []
