"""What servers on one journal report, and what they hold to together. Only the model is scripted."""

import asyncio
import json
import subprocess
import sys

import pytest

from planray import PlanrayError
from support.model_server import MODEL, ModelServer
from support.servers import serving
from support.spending import A_DOLLAR, budget_wait, tasks, tenants

WAIT = [{"id": "go", "wait_for": "go"}]


@pytest.fixture(autouse=True)
def journal(database, monkeypatch):
    monkeypatch.setenv("PLANRAY_DATABASE", database or "")


@pytest.fixture
def model():
    with ModelServer(lambda request: "done", usage=False) as server:
        yield server


async def printed(*words):
    done = await asyncio.to_thread(subprocess.run, [sys.executable, "-m", "planray", *words], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


async def test_servers_are_listed_with_their_leases_and_the_runs_that_the_token_may_see(database):
    async with serving() as first:
        await (await first.client("ann").submit(WAIT)).result()
        async with serving() as second:
            for name in ("ann", "eve"):
                await (await second.client(name).submit(WAIT)).result()
            for name, counts in (("ann", [1, 1]), ("eve", [0, 1]), (None, [1, 2])):
                listed = (await first.client(name).servers()).servers
                assert [each.runs.get("waiting", 0) for each in listed] == counts
            assert [(each.url, each.status) for each in listed] == [(first.url, "serving"), (second.url, "serving")]
            assert all(0 < each.lease <= 10 if database else each.lease is None for each in listed)
            row = (await printed("servers")).splitlines()[2].split()
            assert (row[1], row[-3:]) == (second.url, ["0", "2", "0"])
        assert [each.url for each in (await first.client().servers()).servers] == [first.url]


async def test_a_token_sees_only_what_its_tenant_has_spent(model):
    async with serving(**model.config(A_DOLLAR, tenants=tenants(10))) as server:
        for name, count in (("ann", 2), ("eve", 1)):
            await (await server.client(name).submit(tasks(count))).result()
        ours, theirs, all = [await server.client(name).usage() for name in ("sam", "eve", None)]
        assert [(each.tenant, each.model, each.calls, each.cost) for each in ours.spend] == [("acme", MODEL, 2, 2)]
        assert ([each.spent for each in ours.budgets], theirs.budgets) == ([2], [])
        assert (all.spend, all.budgets) == (ours.spend + theirs.spend, ours.budgets)
        assert await server.client().usage(tenant="rival") == theirs
        for query, code in (({"tenant": "acme"}, "forbidden"), ({"days": 0}, "invalid_argument")):
            with pytest.raises(PlanrayError) as raised:
                await server.client("eve").usage(**query)
            assert raised.value.code == code
        lines = (await printed("usage", "--server", server.url)).splitlines()
        assert (lines[3].split()[-1], lines[6].split()[:3]) == ("$3.0000", ["acme", "$10.0000", "$2.0000"])
    assert json.loads(await printed("usage", "--json"))["spend"] == all.model_dump()["spend"]


@pytest.mark.parametrize("raised", [tenants(3), {}], ids=["raised", "removed"])
async def test_a_server_with_a_larger_budget_goes_on_with_the_runs_that_wait(model, raised):
    async with serving(**model.config(A_DOLLAR, tenants=tenants(1))) as server:
        await budget_wait(await server.client("ann").submit(tasks(3), id="r"))
    async with serving(**model.config(A_DOLLAR, tenants=raised)) as server:
        # Asking for its result would itself make the server take it up.
        while (await server.client("ann").runs())[0].status != "succeeded":
            await asyncio.sleep(0.05)
    assert len(model.requests) == 3
