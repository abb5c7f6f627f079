"""What only a shared database has: starting together, a pooler, a link that stalls, leases, and migrating into it."""

import asyncio
import lzma
from pathlib import Path

import psycopg
import pytest

import planray
from benchmarks.postgres import PASSWORD, Link
from planray import PlanrayError
from planray.contracts.events import RunCreated
from planray.control.verification import verify
from planray.runtime.journal.interface import NewRun
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.postgres import session
from planray.runtime.journal.postgres.migrate import migrate
from support.postgres import PGBOUNCER, pgbouncer
from support.probes import TOOLS, echoing

CORPUS = Path(__file__).parents[3] / "release" / "corpus" / "0.1.0.db.xz"


@pytest.fixture
def url(postgres):
    return postgres.new_database()


async def refusal(work):
    with pytest.raises(PlanrayError) as caught:
        await work
    return caught.value


def through(postgres, url, port):
    return url.replace(f":{postgres.port}/", f":{port}/")


async def test_servers_that_start_together_migrate_once(home, postgres, url):
    journals = await asyncio.gather(*(Journal.open(home, url) for _ in range(8)))
    assert len({await journal.signing_key() for journal in journals}) == 1
    for journal in journals:
        await journal.close()
    postgres.sql("INSERT INTO planray_format VALUES (999)", url)
    assert (await refusal(Journal.open(home, url))).code == "journal_too_new"


async def test_a_database_that_would_lose_commits_is_refused(home, postgres, url):
    postgres.sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    assert "synchronous_commit" in (await refusal(Journal.open(home, url))).message


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url + "-absent",
        lambda url: url.replace("shop:", "nobody:"),
        lambda url: url.replace("@", "%zz@"),
        lambda url: url + "?sslmode",
        lambda url: url.replace("@127.0.0.1", "/x@127.0.0.1"),
        lambda url: url.replace("postgresql", "mysql"),
        lambda url: url.replace("shop:", "127.0.0.1:1/"),
        lambda url: url.replace("shop:", "shop:x@127.0.0.1:"),
    ],
)
async def test_a_url_that_does_not_work_gives_an_error_without_its_password(url, spoil):
    async def open_home():
        async with planray.Home(database=spoil(url)):
            pass

    error = await refusal(open_home())
    assert PASSWORD not in error.message and (error.__cause__, error.__suppress_context__ or not error.__context__) == (
        None,
        True,
    )


@pytest.mark.parametrize("on", ["in_process", pytest.param("ray", marks=pytest.mark.ray)])
async def test_the_password_is_kept_out_of_the_journal_when_a_tool_tells_it(postgres, url, on, request):
    @planray.tool(effect="read")
    def tell(fail: bool) -> str:
        if fail:
            raise planray.ToolError(f"cannot connect to {url}")
        return f"it is {url.split(':')[2].partition('@')[0]}"

    where = {"address": request.getfixturevalue("ray_address")} if on == "ray" else {"in_process": True}
    plan = [{"id": f"s{n}", "tool": "tell", "args": {"fail": bool(n)}, "on_failure": "continue"} for n in range(2)]
    async with planray.Runtime([tell], database=url, **where) as runtime:
        result = await (await runtime.submit(plan)).result()
        assert (await refusal(runtime.submit(plan, inputs={"url": url}))).code == "secret_in_input"
    assert result.steps["s0"].output == "it is [secret PLANRAY_DATABASE]"
    assert "shop:[secret PLANRAY_DATABASE]@" in result.steps["s1"].error.message
    assert not any(PASSWORD.encode() in events for (events,) in postgres.sql("SELECT events FROM batches", url))


@pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")
async def test_runs_work_through_a_pooler_in_transaction_mode(postgres, url):
    plan = [{"id": "big", "tool": "filler", "args": {"size": 100_000}}, {"id": "q", "ask": "Go?"}, echoing("a", "${q}")]
    with pgbouncer(postgres) as port:
        async with planray.Runtime(TOOLS, in_process=True, database=through(postgres, url, port)) as runtime:
            for run in await asyncio.gather(*(runtime.submit(plan) for _ in range(12))):
                await run.answer((await run.result()).waiting[0], "yes")
                assert (await run.result()).output["a"] == "yes"
            assert len((await runtime.prune()).runs) == 12


async def test_a_stalled_link_gives_an_error_and_work_goes_on_after_it(home, postgres, url, monkeypatch):
    async with Link(postgres.port) as link:
        journal = await Journal.open(home, through(postgres, url, link.port))
        with monkeypatch.context() as patch:
            patch.setattr(session, "PATIENCE", 0.1)
            link.flowing.clear()
            errors = await asyncio.gather(*(refusal(journal.probe()) for _ in range(3)))
        assert {error.code for error in errors} == {"journal_failed"}
        link.flowing.set()
        await journal.probe()
        await journal.close()


async def test_a_tail_waits_for_a_commit_that_began_earlier_and_ends_later(home, url):
    journal = await Journal.open(home, url)
    await journal.create([NewRun("slow", [RunCreated(uid="u")], "running", "me")])
    start = await journal.feed.position()
    with psycopg.connect(url) as slow:
        slow.execute("INSERT INTO appends VALUES ('slow', 0, 1, 1, '', 0, 'running', false, NULL, NULL, 0)")
        await journal.create([NewRun("quick", [RunCreated(uid="u")], "running", "me")])
        seen = await journal.feed.tail("me", start, middle := await journal.feed.position())
    while len(seen) < 2:
        seen += await journal.feed.tail("me", middle, middle := await journal.feed.position())
    assert [batch.run for batch in seen[-2:]] == ["slow", "quick"]
    await journal.close()


async def test_an_owner_that_stops_working_loses_its_lease_and_learns_of_it(home, url):
    ours, theirs = await Journal.open(home, url, lease=1), await Journal.open(home, url)
    owner, lapsed = await ours.owners.join(), asyncio.Event()
    owner.is_working, owner.on_lapse = lambda: False, lapsed.set
    await lapsed.wait()
    while await theirs.owners.alive():
        await asyncio.sleep(0.05)
    owner.is_working = lambda: True
    while not await theirs.owners.alive([owner.name]):
        await asyncio.sleep(0.05)
    await owner.close()
    assert await theirs.owners.alive() == set()
    await asyncio.gather(ours.close(), theirs.close())


async def test_a_lease_that_is_closed_as_a_renewal_ends_is_renewed_no_more(home, url):
    """Its renewals would fail for ever, and a server in such trouble takes nobody's runs."""
    journal = await Journal.open(home, url, lease=0.5)
    owner, closing = await journal.owners.join(), asyncio.Queue()

    async def renew():
        closing.put_nowait(asyncio.create_task(owner.close()))

    owner._renew = renew
    await (await closing.get())
    assert owner._renewing.done()
    await journal.close()


async def everything(home, url):
    async with planray.Home(home, database=url) as opened:
        return {each.run: (each, await (await opened.get(each.run)).status()) for each in await opened.runs()}


async def test_a_released_home_is_migrated_whole_and_can_run_nothing_afterwards(home, postgres, url):
    home.mkdir()
    (home / "journal.db").write_bytes(lzma.decompress(CORPUS.read_bytes()))
    before = await everything(home, "")
    async with planray.Home(home) as reader:
        await reader.memory.prefer("Metric units")
        assert await migrate(home, url) == await migrate(home, url) == len(before)
        waiting = next(run for run, (summary, _) in before.items() if summary.status == "waiting")
        assert "migrated" in (await refusal((await reader.get(waiting)).cancel())).message

    assert await everything(home, url) == before
    assert any(summary.in_doubt for summary, _ in before.values())
    assert (await refusal(everything(home, ""))).code == "journal_moved"
    assert (await refusal(migrate(home, postgres.new_database()))).code == "journal_moved"
    async with planray.Runtime(TOOLS, in_process=True, database=url) as runtime:
        assert [each.text for each in await runtime.memory.list()] == ["Metric units"]
        assert (await (await runtime.submit([echoing("a", 1)])).result()).status == "succeeded"
        assert await verify(runtime._journal) == (len(before) + 1, {})


async def test_a_migration_that_is_refused_leaves_the_home_working(home, postgres, url):
    used = postgres.new_database()
    planray.run([echoing("a", 1)], tools=TOOLS, in_process=True, database=used)
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        await (await runtime.submit([echoing("a", 1)], id="r")).result()
        assert (await refusal(migrate(home, url))).code == "run_busy"
    assert (await refusal(migrate(home, used))).code == "database_not_empty"
    await (await Journal.open(home, url)).close()
    postgres.sql("ALTER TABLE runs ALTER created TYPE real", url)
    assert "the table runs differs" in (await refusal(migrate(home, url))).message
    postgres.sql("ALTER TABLE runs ALTER created TYPE double precision", url)
    assert postgres.sql("SELECT count(*) FROM runs", url) == [(0,)]
    assert planray.run([echoing("a", 1)], tools=TOOLS, in_process=True).status == "succeeded"
    assert await migrate(home, url) == 2
