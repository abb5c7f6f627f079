"""Two servers on one PostgreSQL database. The first is a process, so that it can be killed and paused."""

import asyncio
import json
import os
import signal
import threading
from pathlib import Path

import pytest

import planray
from benchmarks.postgres import PASSWORD, Link, Postgres
from support.model_server import MODEL, ModelServer
from support.servers import ServerProcess, serving
from support.spending import A_DOLLAR, budget_wait, tasks, tenants

TILL = Path(__file__).with_name("late_till.py")


class Pair:
    def __init__(self, folder):
        self.folder = folder

    def first(self, url, home="first", *flags, **settings):
        lines = [f"server.{name} = {value!r}" for name, value in {"lease": "2s", **settings}.items()]
        (self.folder / "planray.toml").write_text("\n".join(lines))
        self.home = self.folder / home
        words = ["serve", "--port", 0, "--tools", TILL, "--database", url, *(flags or ["--in-process"])]
        return ServerProcess(
            self.folder / "log", *words, cwd=self.folder, env=os.environ | {"PLANRAY_HOME": str(self.home)}
        )

    async def begin(self, server, hold):
        """Have the first server begin a write, which is held `before` or `after` it takes effect."""
        plan = [{"id": "pay", "tool": "pay", "args": {"folder": str(self.folder), "hold": hold}}]
        async with planray.Client(server.url, (self.home / "token").read_text().strip()) as client:
            await client.submit(plan, id="r")
        await until(lambda: (self.folder / "held").exists())

    def let_go(self):
        (self.folder / "gate").touch()

    @property
    def payments(self):
        return len((self.folder / "ledger").read_text().split()) if (self.folder / "ledger").exists() else 0


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


@pytest.fixture
def url(postgres, monkeypatch):
    monkeypatch.setenv("PLANRAY_DATABASE", made := postgres.new_database())
    return made


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)


async def ended(run):
    while (result := await run.result()).status != "succeeded":
        await asyncio.sleep(0.1)
    return result


@pytest.mark.parametrize("on", ["in_process", pytest.param("ray", marks=pytest.mark.ray)])
async def test_the_other_server_answers_for_a_run_and_finishes_it_when_its_own_is_killed(pair, url, on, request):
    flags = ["--address", request.getfixturevalue("ray_address")] if on == "ray" else []
    async with serving(tools=[TILL]) as second:
        with pair.first(url, "first", *flags, lease="2s" if on == "in_process" else "5s") as first:
            await pair.begin(first, "after")
            run = await second.client().get("r")
            assert (await run.status()).status == "running"
        assert ((await run.result()).output, pair.payments) == ({"pay": "found"}, 1)
    assert PASSWORD not in first.log


async def test_a_paused_servers_write_is_not_repeated_and_its_late_result_settles_the_doubt(pair, url):
    async with serving(tools=[TILL]) as second:
        with pair.first(url) as first:
            await pair.begin(first, "before")
            os.killpg(first.process.pid, signal.SIGSTOP)
            pair.let_go()
            run = await second.client().get("r")
            assert ([wait.kind for wait in (await run.result()).waiting], pair.payments) == (["outcome_unknown"], 0)
            os.killpg(first.process.pid, signal.SIGCONT)
            assert ((await ended(run)).output, pair.payments) == ({"pay": "receipt"}, 1)


@pytest.mark.parametrize(
    ("place", "settings", "ground"), [("home", {}, "proof"), ("first", {"assume_stopped_after": 2}, "time_bound")]
)
async def test_a_write_that_was_not_made_is_made_again_only_on_a_ground(pair, url, place, settings, ground):
    async with serving(tools=[TILL], server=settings) as second:
        with pair.first(url, place) as first:
            await pair.begin(first, "before")
        pair.let_go()
        run = await second.client().get("r")
        assert ((await run.result()).output, pair.payments) == ({"pay": "receipt"}, 1)
        assert ground in [getattr(event, "ground", None) async for event in run.events()]


@pytest.mark.ray
async def test_a_server_that_is_cut_off_ends_its_write_before_it_is_taken_for_stopped(pair, postgres, url, ray_address):
    async with Link(postgres.port) as link, serving(tools=[TILL], server={"assume_stopped_after": 6}) as second:
        first = pair.first(
            url.replace(f":{postgres.port}/", f":{link.port}/"),
            "first",
            "--address",
            ray_address,
            assume_stopped_after=6,
        )
        await asyncio.to_thread(first.__enter__)
        try:
            await pair.begin(first, "before")
            (pair.folder / "held").unlink()
            link.flowing.clear()
            await until(lambda: (pair.folder / "held").exists())
            pair.let_go()
            await ended(await second.client().get("r"))
            await asyncio.sleep(0.5)
            assert pair.payments == 1
        finally:
            first.__exit__()


async def test_a_server_that_is_told_to_stop_hands_over_at_once_with_no_doubt(pair, url):
    async with serving(tools=[TILL]) as second:
        with pair.first(url, lease="1h") as first:
            async with planray.Client(first.url, (pair.home / "token").read_text().strip()) as client:
                pay = {"id": "pay", "tool": "pay", "args": {"folder": str(pair.folder)}, "depends_on": "go"}
                await (await client.submit([{"id": "go", "wait_for": "go"}, pay], id="r")).result()
            assert await asyncio.to_thread(first.stop) == 0
        run = await second.client().get("r")
        await run.signal("go")
        assert ((await run.result()).output, pair.payments) == ({"pay": "receipt"}, 1)


async def test_while_the_database_is_down_a_server_says_503_and_keeps_a_finished_result(pair, postgres, monkeypatch):
    own = Postgres()
    monkeypatch.setenv("PLANRAY_DATABASE", own.url())
    try:
        async with serving(tools=[TILL]) as server:
            run = await server.client("ann").submit(
                [{"id": "pay", "tool": "pay", "args": {"folder": str(pair.folder), "hold": "after"}}]
            )
            await until(lambda: pair.payments)
            await asyncio.to_thread(own.crash)
            pair.let_go()
            for path in ("/readyz", f"/v1/runs/{run.id}"):
                assert (await server.http("ann").get(path)).status_code == 503
            await asyncio.to_thread(own.start)
            assert ((await run.result()).output, pair.payments) == ({"pay": "receipt"}, 1)
    finally:
        own.close()


async def test_a_tenants_budget_holds_when_a_server_is_killed_with_calls_under_way(pair, url):
    gate = threading.Event()
    with ModelServer(lambda request: gate.wait(600) and "done", usage=False) as model:
        config = model.config(A_DOLLAR, tenants={"default": tenants(5)["acme"]})
        environment = os.environ | {
            f"PLANRAY_{name.upper()}": json.dumps(config[name]) for name in ("models", "tenants")
        }
        options = "\n".join(f"{name} = {value!r}" for name, value in config["model"][MODEL].items())
        (pair.folder / "planray.toml").write_text(f'server.lease = "2s"\n[model."{MODEL}"]\n{options}')
        words = "serve", "--port", 0, "--in-process"
        with ServerProcess(pair.folder / "log", *words, cwd=pair.folder, env=environment) as first:
            async with planray.Client(first.url) as client:
                await client.submit(tasks(3), id="r")
            await until(lambda: len(model.requests) == 3)
        gate.set()
        async with serving(**config) as second:
            await budget_wait(await second.client().get("r"))
            (use,) = (await second.client().usage()).budgets
    assert (len(model.requests), use.spent, use.reserved) == (5, 5, 0), "the three lost calls stay charged"
