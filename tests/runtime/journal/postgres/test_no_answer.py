"""Work that gets no answer may be stored, may arrive late, and may leave rows locked."""

import asyncio

import pytest

from benchmarks.postgres import Link, Postgres
from planray import PlanrayError
from planray.contracts.events import RunCreated, RunPaused
from planray.contracts.records import encode
from planray.runtime.journal import journal as journal_module
from planray.runtime.journal.interface import Append, Commit, Fenced, NewRun
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.postgres import session
from support.probes import eventually


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
async def link(postgres):
    async with Link(postgres.port) as link:
        yield link


@pytest.fixture
async def open_journal(home, postgres, url):
    opened = []

    async def open_one(link=None, url=url, **options):
        opened.append(await Journal.open(home, link.through(url) if link else url, **options))
        return opened[-1]

    yield open_one
    for journal in opened:
        await journal.close()


def new(owner):
    return NewRun("r", [RunCreated(uid="u")], "running", owner)


def commit(epoch, **blobs):
    return Commit((Append("r", epoch, 1, 1, encode([RunPaused(by="me")]), "running", False, blobs),))


async def test_a_commit_whose_answer_comes_after_a_takeover_is_fenced(open_journal, link, monkeypatch):
    monkeypatch.setattr(journal_module, "LATE_ANSWER", 0, raising=False)
    ours, theirs = await open_journal(link), await open_journal()
    await ours.create([new("lost")])
    link.answering.clear()
    committing = asyncio.create_task(ours.commit(commit(0)))
    while (await theirs.index.head("r")).events < 2:
        await asyncio.sleep(0.01)
    await theirs.leases.take("other", "r")
    link.answering.set()
    with pytest.raises(Fenced):
        await committing
    with pytest.raises(Fenced):
        await ours.commit(commit(0))


@pytest.mark.parametrize("change", ["adopt", "release"])
async def test_a_change_of_epoch_that_arrives_late_does_not_fence_its_own_owner(
    open_journal, postgres, url, link, change, monkeypatch
):
    stalled, working = await open_journal(link), await open_journal()
    await working.create([new("me")])
    with monkeypatch.context() as patch, pytest.raises(PlanrayError):
        patch.setattr(session, "PATIENCE", 0.1)
        link.flowing.clear()
        await getattr(stalled.leases, change)("me", ["r"])
    epoch = (await working.leases.adopt("me", ["r"]))["r"].epoch
    link.flowing.set()
    sessions = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'planray'"
    )
    await eventually(lambda: postgres.sql(sessions, url) == [(1,)])
    await working.commit(commit(epoch))


async def test_a_commit_that_is_cut_off_in_the_middle_of_a_statement_does_not_hold_up_a_takeover(open_journal, link):
    ours, theirs = await open_journal(link), await open_journal(lease=1)
    await ours.create([new("lost")])
    link.stall_after = 100_000
    committing = asyncio.create_task(ours.commit(commit(0, large=bytes(2**25))))
    await eventually(lambda: not link.flowing.is_set())
    owner = await theirs.owners.join()
    assert len((await theirs.leases.take(owner.name, "r")).events) == 1
    committing.cancel()
    await owner.close()


async def test_a_run_is_not_taken_from_an_owner_that_renews_at_the_last_moment(open_journal, monkeypatch):
    ours, theirs = await open_journal(), await open_journal()
    owner = await ours.owners.join()
    await ours.create([new(owner.name)])
    alive, out_of_date = theirs.owners.alive, [set()]

    async def first_out_of_date(owners):
        return out_of_date.pop() if out_of_date else await alive(owners)

    monkeypatch.setattr(theirs.owners, "alive", first_out_of_date)
    with pytest.raises(PlanrayError, match="still alive"):
        await theirs.leases.take("other", "r", patience=0)
    await owner.close()


async def test_only_a_deletion_of_runs_may_take_long(open_journal, link, monkeypatch):
    journal = await open_journal(link)
    owner = await journal.owners.join()
    monkeypatch.setattr(session, "PATIENCE", 0.1)
    link.flowing.clear()
    await asyncio.wait_for(owner.close(), 20)


async def test_a_connection_that_was_ended_while_idle_is_replaced_with_no_error(open_journal, postgres, url):
    journal = await open_journal()
    others = "datname = current_database() AND pid != pg_backend_pid()"
    postgres.sql(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}", url)
    assert await journal.create([new("me")]) == set()


async def test_nothing_is_acknowledged_that_the_synchronous_standby_lacks(open_journal):
    primary = Postgres("fsync=off")
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    try:
        journal = await open_journal(url=primary.url())
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = any_standby")
        await asyncio.to_thread(primary.crash)
        await asyncio.to_thread(primary.start)
        await journal.close()
        journal = await open_journal(url=primary.url())
        creating = asyncio.create_task(journal.create([new("me")]))
        await eventually(lambda: primary.sql(waiting))
        # As after a restart of the primary, the commit is now visible there, and no standby has it.
        primary.sql(f"SELECT pg_terminate_backend(pid, 60000) FROM ({waiting}) AS waiting")
        await eventually(lambda: creating.done() or primary.sql(waiting))
        assert not creating.done()

        standby = await asyncio.to_thread(Postgres, standby_of=primary)
        try:
            assert await creating == set()
            # A URL may name both, in any order.
            both = primary.url().replace("@", f"@127.0.0.1:{standby.port},")
            await (await open_journal(url=both)).probe()
        finally:
            standby.close()
    finally:
        primary.close()
