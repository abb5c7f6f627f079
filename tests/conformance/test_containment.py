"""A fault stays in its run: damaged rows, an exception in the engine, and a disk that is full for a while."""

import asyncio
import resource
import sqlite3
from contextlib import closing

import pytest

import planray
from planray.actors import orchestrator
from planray.control.verification import verify
from planray.runtime.engine import active_run, watchers
from planray.runtime.engine.steps import kinds
from planray.runtime.journal.journal import Journal

sent, reconciled, gates = [], [], {}


@planray.tool(effect="read")
def fetch() -> str:
    return "a" * 100_000


@planray.tool
async def send(text: str = "", gate: str = "") -> str:
    sent.append(text)
    if gate:
        await gates[gate].wait()
    return "receipt"


@send.reconcile
def find(text: str = "", gate: str = ""):
    reconciled.append(text)
    return "found"


ASKS = [
    {"id": "a", "tool": "fetch"},
    {"id": "q", "ask": "Go?", "depends_on": "a"},
    {"id": "b", "tool": "send", "args": {"text": "${a}"}, "depends_on": "q"},
]
HEALTHY = [{"id": "a", "output": 1}]


@pytest.fixture(autouse=True)
def _fresh():
    for each in (sent, reconciled, gates):
        each.clear()


@pytest.fixture
def runtime(tmp_path):
    return lambda **config: planray.Runtime([fetch, send], in_process=True, home=tmp_path, config=config)


@pytest.fixture
def sql(tmp_path):
    def execute(statement):
        with closing(sqlite3.connect(tmp_path / "journal.db")) as db, db:
            return db.execute(statement).fetchall()

    return execute


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def refusal(work):
    with pytest.raises(planray.PlanrayError) as caught:
        await work
    return caught.value


def changed(column, old, new):
    return f"{column} = CAST(replace({column}, '{old}', '{new}') AS BLOB)"


async def others_go_on(opened):
    return (await (await opened.submit(HEALTHY)).result()).status == "succeeded"


@pytest.mark.parametrize(
    "damage",
    [
        f"UPDATE blobs SET {changed('data', 'aaaa', 'ZZZZ')}",
        "UPDATE blobs SET data = substr(data, 1, 50000)",
        "DELETE FROM blobs",
    ],
)
@pytest.mark.parametrize("read_by", ["orchestrator", "executor"])
async def test_a_damaged_value_reaches_no_write(runtime, sql, damage, read_by):
    plan = ASKS if read_by == "orchestrator" else [ASKS[0], ASKS[2] | {"depends_on": "a", "approval": True}]
    async with runtime() as opened:
        await (await opened.submit(plan, id="r")).result()
    sql(damage)
    async with runtime() as opened:
        run = await opened.resume("r")
        if read_by == "orchestrator":
            assert (await refusal(run.answer("w1", "yes"))).code == "run_quarantined"
        else:
            await run.approve("w1")
        result = await run.result()
        assert (result.status, result.error.code, sent) == ("quarantined", "run_quarantined", [])
        assert "value" in result.error.message
        assert [each.run for each in await opened.runs("quarantined")] == ["r"]
        assert list((await verify(opened._journal))[1]) == ["r"]
        assert await others_go_on(opened)
        await run.cancel()
        assert (await run.result()).status == "cancelled"


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE batches SET events = CAST(substr(events, 1, 30) || 'Z' || substr(events, 32) AS BLOB) WHERE first > 0",
        "UPDATE batches SET events = substr(events, 1, 20), checksum = NULL",
        "DELETE FROM batches WHERE first = (SELECT min(first) FROM batches WHERE first > 0)",
        "DELETE FROM batches WHERE first = (SELECT max(first) FROM batches)",
    ],
)
async def test_a_run_with_damaged_events_is_quarantined_and_can_be_cancelled_and_pruned(runtime, sql, damage):
    async with runtime() as opened:
        await (await opened.submit(ASKS, id="r")).result()
        assert await verify(opened._journal) == (1, {})
    sql(damage)
    async with runtime() as opened:
        run = await opened.get("r")
        assert (await refusal(run.status())).code == "journal_damaged"
        assert "damaged" in (await verify(opened._journal))[1]["r"]
        assert (await refusal(opened.resume("r"))).code == "run_quarantined"
        assert (await run.status()).status == "quarantined"
        assert (await opened._journal.index.census())[0] == {"quarantined": 1}
        assert (await refusal(run.answer("w1", "yes"))).code == "run_quarantined"
        await run.cancel()
        assert (await run.status()).status == "cancelled"
        assert (await opened.prune()).runs == ["r"]
        assert await others_go_on(opened)


async def test_a_damaged_decision_is_refused_and_its_run_goes_on(runtime, sql):
    async with runtime() as opened:
        run = await opened.submit(ASKS, id="r")
        await run.result()
        sql("INSERT INTO inbox (run, decision, checksum) VALUES ('r', x'91c1', 7)")
        await run.answer("w1", "yes")
        assert (await run.result()).status == "succeeded"
        assert (await opened._journal.inbox.answer(1))[1].code == "journal_damaged"


@pytest.mark.parametrize(("module", "name"), [(kinds, "succeed"), (active_run, "encode"), (watchers, "report")])
async def test_an_exception_quarantines_one_run_which_keeps_its_write_and_resumes(runtime, monkeypatch, module, name):
    real = getattr(module, name)

    def faulty(subject, *rest):
        state = getattr(subject, "state", subject)
        if "receipt" in repr(subject) or getattr(state, "id", None) == "r":
            raise ZeroDivisionError("a bug")
        return real(subject, *rest)

    plan = [{"id": "a", "tool": "send"}, {"id": "b", "output": "${a}"}, {"id": "q", "ask": "${b}?"}]
    async with runtime() as opened:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, faulty)
            result = await (await opened.submit(plan, id="r")).result()
            assert (result.status, "a bug" in result.error.message) == ("quarantined", True)
            assert await others_go_on(opened)
            assert not opened._host.stats().restarts
        result = await (await opened.resume("r")).result()
        assert [wait.message for wait in result.waiting] == ["receipt?"]
    assert (sent, reconciled) == ([""], [])


@pytest.fixture
def disk():
    """Makes every write past a size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size=limits[0]: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


async def test_a_result_that_comes_while_the_disk_is_full_is_stored_when_there_is_room(runtime, disk, monkeypatch):
    monkeypatch.setattr(orchestrator, "REPORT_TROUBLE_AFTER", 0.1)
    gates["g"] = asyncio.Event()
    async with runtime() as opened:
        run = await opened.submit([{"id": "a", "tool": "send", "args": {"gate": "g"}}])
        await until(lambda: sent)
        disk(0)
        try:
            gates["g"].set()
            error = await refusal(run.result())
            statuses = [(await run.status()).status, (await opened.runs())[0].status]
        finally:
            disk()
        assert (error.code, statuses) == ("journal_failed", ["running", "running"])
        await until(lambda: not opened._host.journal_trouble)
        assert (await run.result()).output == {"a": "receipt"}
    assert (sent, reconciled) == ([""], [])


@pytest.mark.parametrize("failures", [1, orchestrator.REFUSALS_OF_A_LARGE_COMMIT])
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("holding", [b"attempt_started", b"attempt_ended"])
async def test_a_commit_that_reports_an_error_leaves_no_doubt(runtime, monkeypatch, holding, stored, failures):
    monkeypatch.setattr(orchestrator, "RETRY_INTERVAL", 0)
    commit, left = Journal.commit, [True] * failures

    async def unsure(journal, ready):
        fails = any(holding in append.events for append in ready.appends) and left and left.pop()
        if stored or not fails:
            await commit(journal, ready)
        if fails:
            raise planray.PlanrayError("journal_failed", "no answer")

    monkeypatch.setattr(Journal, "commit", unsure)
    async with runtime() as opened:
        run = await opened.submit([{"id": "a", "tool": "send"}, {"id": "q", "ask": "${a}?"}])
        if failures > 1:
            assert (await refusal(run.result())).code == "journal_failed"
            assert (await run.status()).status == (await opened.runs())[0].status
            await opened.resume(run.id)
        assert [wait.message for wait in (await run.result()).waiting] == ["receipt?"]
    assert (sent, reconciled, left) == ([""], [], [])
