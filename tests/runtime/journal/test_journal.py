import asyncio
import hashlib
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from decimal import Decimal

import pytest

from planray.contracts.decisions import Cancel, Pause
from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunCreated, RunPaused, StepFinished
from planray.contracts.records import encode
from planray.contracts.results import Failure
from planray.contracts.tools import Principal
from planray.runtime.journal.database import ROWS_IN_A_STATEMENT
from planray.runtime.journal.interface import Append, Commit, Fenced, InboxAnswer, NewRun
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.sqlite import connection
from planray.runtime.journal.sqlite.locks import Owner

only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def new(run, owner=None, status="running", tenant="default", **fields):
    created = RunCreated(uid="0" * 32, principal=Principal(tenant=tenant))
    return NewRun(run, [created], status, owner and owner.name, **fields)


def append(run, epoch, first, events, status, blobs=None):
    return Append(run, epoch, first, len(events), encode(events), status, False, blobs or {})


def finished(*steps, output=None):
    return [StepFinished(step=step, status="succeeded", output=output) for step in steps]


async def steps(journal, run, after=1):
    return [event.step for event in await journal.log.events(run, after)]


def by_digest(*values):
    return {hashlib.sha256(data).hexdigest(): data for data in values}


def size(home):
    return sum(path.stat().st_size for path in home.glob("journal.db*"))


async def test_events_come_back_exactly_after_reopening(journal, owner):
    value = {"bytes": b"\xff\x00", "money": Decimal("0.10"), "big": 2**80, "half a pair": "\ud800"}
    await journal.create([new("a", owner)])
    await journal.commit(Commit([append("a", 0, 1, finished("x", output=value), "succeeded")]))

    again = await Journal.open(journal.home, journal.url)
    assert (await again.log.events("a"))[1].output == value
    assert (await again.index.head("a")).status == "succeeded"
    await again.close()


@only_sqlite
async def test_every_commit_is_synced_to_a_write_ahead_log(journal):
    again = await Journal.open(journal.home)
    assert await again._database.rows("SELECT * FROM pragma_journal_mode, pragma_synchronous") == [("wal", 2)]
    assert await again._database.rows("PRAGMA fullfsync") == [(1,)]
    await again.close()


async def test_a_cursor_may_point_inside_a_commit(journal, owner):
    await journal.create([new("a", owner)])
    await journal.commit(Commit([append("a", 0, 1, finished("b", "c", "d"), "running")]))
    await journal.commit(Commit([append("a", 0, 4, [], "running"), append("a", 0, 4, finished("e"), "running")]))
    for after in range(1, 8):
        assert await steps(journal, "a", after) == ["b", "c", "d", "e"][after - 1 :]


@only_sqlite
async def test_an_ordinary_commit_is_one_statement(journal, owner):
    runs = [f"r{n}" for n in range(50)]
    await journal.create([new(run, owner) for run in runs])
    statements = set()
    await journal._database.set_trace_callback(statements.add)
    await journal.commit(Commit([append(run, 0, 1, finished("x"), "running") for run in runs]))
    assert [statement[:19] for statement in statements] == ["INSERT INTO appends"]


async def test_a_taken_id_is_reported_and_left_alone(journal, owner):
    await journal.create([new("a", owner, objective="first")])
    assert await journal.create([new("a", objective="second"), new("b")]) == {"a"}
    assert [(run.run, run.objective) for run in await journal.index.runs()] == [("b", None), ("a", "first")]


@pytest.mark.parametrize("count", [2, ROWS_IN_A_STATEMENT + 1])
async def test_one_stale_epoch_stores_nothing_of_the_commit(journal, owner, count):
    runs = [f"r{n}" for n in range(count)]
    await journal.create([new(run, owner) for run in runs])
    await journal.leases.adopt(owner.name, runs[-1:])
    position = await journal.feed.position()

    with pytest.raises(Fenced) as fenced:
        await journal.commit(Commit([append(run, 0, 1, finished("x"), "succeeded") for run in runs]))

    assert fenced.value.runs == runs[-1:]
    assert await journal.feed.tail(owner.name, position, 2**62) == []
    assert await journal.index.runs(["succeeded"]) == []


async def test_a_fenced_commit_keeps_no_value_and_answers_nothing(journal, owner):
    await journal.create([new("a", owner)])
    posted = await journal.inbox.post("a", Cancel(by="ann"))
    await journal.leases.release(owner.name, ["a"])

    with pytest.raises(Fenced):
        await journal.commit(
            Commit(
                [append("a", 0, 1, finished("x"), "running", blobs={"d": b"data"})], (InboxAnswer(posted, "a", None),)
            )
        )

    assert await journal.inbox.answer(posted) == (False, None)
    with pytest.raises(PlanrayError, match="has no value"):
        journal.blobs.read("d")


@pytest.mark.parametrize("first", [0, 2])
async def test_a_commit_cannot_overwrite_events_or_leave_a_gap(journal, owner, first):
    await journal.create([new("a", owner)])
    with pytest.raises(Fenced):
        await journal.commit(Commit([append("a", 0, first, finished("x"), "running")]))


async def test_adopt_gives_only_the_owners_runs(journal, owner):
    await journal.create([new("mine", owner), new("free")])
    adopted = await journal.leases.adopt(owner.name, ["mine", "free", "absent"])
    assert {run: (each.epoch, len(each.events)) for run, each in adopted.items()} == {"mine": (1, 1)}


async def test_a_live_owners_run_is_refused(journal, owner):
    await journal.create([new("a", owner)])
    with pytest.raises(PlanrayError) as refusal:
        await journal.leases.take("rival", "a", patience=0.1)
    assert refusal.value.code == "run_busy"
    assert f"process {os.getpid()}" in refusal.value.message


async def test_take_waits_for_an_owner_that_is_about_to_let_go(journal, owner):
    await journal.create([new("a", owner)])
    rival = await journal.owners.join()
    taking = asyncio.create_task(journal.leases.take(rival.name, "a", patience=60))
    await asyncio.sleep(0.1)
    assert not taking.done()
    await journal.leases.release(owner.name, ["a"])
    await taking
    assert (await journal.index.head("a")).owner == rival.name
    await rival.close()


@only_sqlite
async def test_a_killed_owners_run_is_interrupted_and_one_rival_gets_it(journal):
    script = (
        "import sys, pathlib; from planray.runtime.journal.sqlite.locks import Owner;"
        "owner = Owner(pathlib.Path(sys.argv[1])); print(owner.name, flush=True); sys.stdin.read()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script, journal.home], stdin=pipe, stdout=pipe, text=True) as process:
        run = new("a")
        run.owner = process.stdout.readline().strip()
        await journal.create([run])
        assert (await journal.index.head("a")).status == "running"
        process.kill()
    assert (await journal.index.head("a")).status == "interrupted"
    assert [run.run for run in await journal.index.runs(["interrupted"])] == ["a"]

    rivals = [(await Journal.open(journal.home), Owner(journal.home)) for _ in range(4)]
    takes = [theirs.leases.take(rival.name, "a", patience=0) for theirs, rival in rivals]
    outcomes = await asyncio.gather(*takes, return_exceptions=True)
    for theirs, rival in rivals:
        await theirs.close()
        await rival.close()

    assert sorted(getattr(outcome, "code", "taken") for outcome in outcomes) == ["run_busy"] * 3 + ["taken"]
    with pytest.raises(Fenced):
        await journal.commit(Commit([append("a", 0, 1, finished("late"), "running")]))


async def test_the_inbox_gives_an_owner_its_unanswered_decisions_in_order(journal, owner):
    await journal.create([new("a", owner), new("b", owner), new("other")])
    ids = [await journal.inbox.post(run, Pause(by=run)) for run in ("b", "other", "a", "b")]
    refusal = Failure(code="no", message="Not now")
    await journal.commit(Commit(answers=(InboxAnswer(ids[0], "a", refusal),)))

    assert [(posted.id, posted.decision.by) for posted in await journal.inbox.unanswered(owner.name)] == [
        (ids[2], "a"),
        (ids[3], "b"),
    ]
    assert await journal.inbox.answer(ids[0]) == (True, refusal)
    with pytest.raises(PlanrayError, match="no run 'absent'"):
        await journal.inbox.post("absent", Pause(by="ann"))


@only_sqlite
async def test_polling_the_inbox_does_not_walk_the_waiting_runs(journal, owner):
    await journal.create([new(f"r{n}", owner, "waiting") for n in range(10_000)])
    await journal.inbox.post("r5000", Cancel(by="ann"))
    instructions = []
    await journal._database.set_progress_handler(lambda: instructions.append(1), 1)
    assert len(await journal.inbox.unanswered(owner.name)) == 1
    assert len(instructions) < 200


async def test_runs_are_listed_by_status_and_tenant_a_page_at_a_time(journal, owner):
    await journal.create([new("a", owner), new("b", tenant="acme"), new("c", status="waiting"), new("d")])

    async def listed(*filters, **more):
        return [run.run for run in await journal.index.runs(*filters, **more)]

    assert await listed(["running"]) == ["a"]
    assert await listed(["interrupted", "waiting"]) == ["d", "c", "b"]
    assert await listed(tenant="acme") == ["b"]
    assert await listed(limit=2, after="d") == ["c", "b"]


async def test_a_tail_misses_nothing_after_a_prune(journal, owner):
    await journal.create([new("old", status="succeeded")])
    position = await journal.feed.position()
    await journal.prune(time.time())
    await journal.create([new("a", owner), new("unowned"), new("b", owner)])
    assert [batch.run for batch in await journal.feed.tail(owner.name, position, await journal.feed.position())] == [
        "a",
        "b",
    ]


@only_sqlite
async def test_a_large_value_is_stored_once_and_lives_as_long_as_a_run_needs_it(journal):
    shared, own = os.urandom(2**21), os.urandom(2**21)
    await journal.create([new("done", status="succeeded", blobs=by_digest(shared, own))])
    await journal.create([new("paused", status="paused", blobs=by_digest(shared))])
    await journal.prune(before=0)
    assert 2 * 2**21 < size(journal.home) < 2.2 * 2**21

    pruned = await journal.prune(time.time())

    assert pruned.runs == ["done"]
    assert pruned.bytes > 0.9 * 2**21
    assert size(journal.home) < 1.2 * 2**21
    assert journal.blobs.read(*by_digest(shared)) == shared


async def test_a_fork_keeps_its_parents_values_alive(journal):
    await journal.create([new("parent", status="succeeded", blobs=by_digest(b"data"))])
    await journal.create([new("fork", status="paused", parent="parent")])
    assert (await journal.prune(time.time())).runs == ["parent"]
    assert journal.blobs.read(*by_digest(b"data")) == b"data"


async def test_prune_leaves_what_is_unfinished_in_doubt_owned_or_being_decided(journal, owner):
    ended = [new(status, status=status) for status in ("succeeded", "partial", "failed", "cancelled")]
    kept = [new(status, status=status) for status in ("planning", "running", "waiting", "paused")]
    kept += [
        new("doubt", status="cancelled", in_doubt=True),
        new("owned", owner, "failed"),
        new("asked", None, "failed"),
    ]
    await journal.create(ended + kept)
    await journal.inbox.post("asked", Pause(by="ann"))

    assert (await journal.prune(time.time() - 3600)).runs == []
    assert (await journal.prune(time.time(), tenant="acme")).runs == []
    assert (await journal.prune(time.time())).runs == sorted(run.run for run in ended)
    assert {run.run for run in await journal.index.runs()} == {run.run for run in kept}


@only_sqlite
async def test_a_commit_waits_for_a_lock_and_reads_go_on(journal, owner):
    await journal.create([new("a", owner)])
    with closing(sqlite3.connect(journal.home / "journal.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        commit = asyncio.create_task(journal.commit(Commit([append("a", 0, 1, finished("x"), "running")])))
        await asyncio.sleep(0.5)
        assert await steps(journal, "a") == []
        assert not commit.done()
    await commit
    assert await steps(journal, "a") == ["x"]


@only_sqlite
async def test_a_lock_that_never_ends_is_an_error(journal, monkeypatch):
    monkeypatch.setattr(connection, "LOCK_PATIENCE", 0.1)
    with closing(sqlite3.connect(journal.home / "journal.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(PlanrayError, match="locked") as failure:
            await journal.create([new("a")])
    assert failure.value.code == "journal_failed"


@pytest.mark.parametrize("blobs", [{}, {"d": bytes(2**16)}])
@only_sqlite
async def test_a_full_disk_stores_nothing_and_the_commit_can_be_made_later(journal, owner, blobs):
    await journal.create([new("a", owner)])
    large = append("a", 0, 1, finished("x", output=bytes(2**15)), "succeeded", blobs=blobs)
    await journal._database.rows("PRAGMA max_page_count = 1")

    with pytest.raises(PlanrayError, match=r"full; free some space") as failure:
        await journal.commit(Commit([large]))

    assert failure.value.code == "journal_failed"
    assert (await journal.index.head("a")).status == "running"
    await journal._database.rows("PRAGMA max_page_count = 100000")
    await journal.commit(Commit([large]))
    assert await steps(journal, "a") == ["x"]


async def test_events_of_one_kind_are_selected_from_spans_of_many_runs(journal, owner):
    await journal.create([new("a", owner), new('b"', owner), new("c", owner)])
    for run in ("a", 'b"'):
        await journal.commit(Commit([append(run, 0, 1, [*finished("run_paused"), RunPaused(by="first")], "running")]))
        await journal.commit(Commit([append(run, 0, 3, finished("run_paused"), "running")]))
        await journal.commit(Commit([append(run, 0, 4, [RunPaused(by="second")], "running")]))

    found = await journal.log.select({"a": (0, 4), 'b"': (3, 5), "c": (0, 1)}, [RunPaused])

    assert found == {"a": [RunPaused(by="first")], 'b"': [RunPaused(by="second")], "c": []}


async def test_runs_that_can_have_a_wait_are_marked_for_their_tenant_alone(journal, owner):
    ended = [new("done", status="failed"), new("doubt", status="failed", in_doubt=True)]
    await journal.create([*ended, new("owned", owner), new("served", served=True), new("other", tenant="rival")])

    unsettled = {mark.run: mark.attended for mark in await journal.index.unsettled("default")}

    assert unsettled == {"doubt": False, "owned": True, "served": True}
    assert [mark.run for mark in await journal.index.marks(["done", "other", "none"], "default")] == ["done"]


async def test_runs_are_found_by_text_but_not_by_their_tenants_prefix(journal):
    await journal.create([new("acme/Nightly"), new("acme/x", objective="Pay 100% by night"), new("acme/y")])

    async def found(text):
        return [summary.run for summary in await journal.index.runs(text=text)]

    assert await found("NIGHT") == ["acme/x", "acme/Nightly"]
    assert (await found("%"), await found("acme")) == (["acme/x"], [])


async def test_a_commit_that_is_sent_again_is_stored_once(journal, owner):
    await journal.create([new("a", owner), new("b", owner)])
    first = append("a", 0, 1, finished("x"), "running", blobs=by_digest(b"data"))
    await journal.commit(Commit([first]))
    await journal.commit(Commit([first, append("b", 0, 1, finished("y"), "running")]))
    assert (await steps(journal, "a"), await steps(journal, "b")) == (["x"], ["y"])


async def test_any_text_can_be_an_objective_or_be_looked_up(journal):
    await journal.create([new("a", objective="nul \0, half \ud800, 100% :of ?")])
    assert [run.run for run in await journal.index.runs(text="100% :OF ?")] == ["a"]
    assert not await journal.index.has("a\0")
