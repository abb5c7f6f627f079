"""A tenant's budget, on SQLite and on PostgreSQL. The model is scripted, and a call to it may cost a dollar."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

import planray
from planray import PlanrayError
from support.model_server import MODEL, Error, ModelServer
from support.spending import A_DOLLAR, budget_wait, tasks, tenants, until_spent

ACME = {"tenant": "acme"}


@pytest.fixture
def model():
    """It reports no usage, so each call costs all that was reserved for it."""
    with ModelServer(lambda request: "done", usage=False) as server:
        yield server


@pytest.fixture
def opened(model, database):
    def opened(cost, per="3650d", host=None, **options):
        config = model.config(A_DOLLAR | options, tenants=tenants(cost, per), retry={"backoff": 0})
        return planray.Runtime(config=config, database=database, **host or {"in_process": True})

    return opened


async def test_a_run_that_meets_the_budget_waits_says_why_and_goes_on_when_it_is_raised(opened, model, host):
    async with opened(3, host=host) as runtime:
        run = await runtime.submit(tasks(5), principal=ACME, id="r")
        wait = await budget_wait(run)
        assert "the budget of the tenant acme, $3 for each 3650d, is spent" in wait.message
        (use,) = (await runtime.usage()).budgets
        assert (use.spent, use.reserved, use.waiting, use.renews, len(model.requests)) == (3, 0, 1, wait.expires, 3)
        assert (await (await runtime.submit(tasks(1))).result()).status == "succeeded", "other tenants go on"

    async with opened(5) as runtime:
        assert (await (await runtime.resume("r")).result()).status == "succeeded"
        report = await runtime.usage()
    assert [(each.tenant, each.model, each.calls, each.cost) for each in report.spend] == [
        ("acme", MODEL, 5, 5),
        ("default", MODEL, 1, 1),
    ]
    assert report.budgets[0].waiting == 0


async def test_it_goes_on_in_the_next_period_and_its_result_is_waited_for(opened):
    async with opened(1, "1s") as runtime:
        run = await runtime.submit(tasks(3), principal=ACME)
        assert (await run.result()).status == "succeeded"
        starts = [event.at async for event in run.events() if event.type == "attempt_started"]
    assert len({int(at) for at in starts}) == len(starts) == 3


async def test_a_goal_waits_before_it_is_planned_and_can_be_cancelled(opened, model):
    async with opened(0) as runtime:
        run = await runtime.submit(goal="Anything", principal=ACME)
        wait = await budget_wait(run)
        assert ("is less than this call needs" in wait.message, wait.expires) == (True, None)
        await run.cancel()
        result = await run.result()
        assert (result.status, result.waiting, model.requests) == ("cancelled", [], [])
        assert (await runtime.usage()).budgets[0].waiting == 0


async def test_what_a_call_does_not_use_goes_to_a_run_that_waits(opened, model):
    gate = threading.Event()
    model.usage, model.script = True, lambda request: gate.wait(60) and "done"
    async with opened(1.5) as runtime:
        first = await runtime.submit(tasks(1), principal=ACME)
        await until_spent(runtime, 1)
        second = await runtime.submit(tasks(1), principal=ACME)
        await budget_wait(second)
        assert (await runtime.usage()).budgets[0].reserved == 1
        gate.set()
        costs = [(await run.result()).usage.cost for run in (first, second)]
        (use,) = (await runtime.usage()).budgets
    assert (use.spent, use.reserved) == (pytest.approx(sum(costs)), 0)
    assert 0 < sum(costs) < 0.1


async def test_the_last_call_gets_a_reply_as_long_as_the_rest_allows(opened, model):
    async with opened(1.9) as runtime:
        assert (await (await runtime.submit(tasks(2), principal=ACME)).result()).usage.cost == pytest.approx(1.9)
    assert [request.max_tokens for request in model.requests] == [10_000, 9_000]


async def test_a_call_that_is_turned_away_costs_nothing(opened, model):
    model.script = [Error(429, retry_after=0), "done"]
    async with opened(1) as runtime:
        assert (await (await runtime.submit(tasks(1), principal=ACME)).result()).status == "succeeded"
        assert [(each.calls, each.cost) for each in (await runtime.usage()).spend] == [(1, 1)]
    assert len(model.requests) == 2


async def test_runtimes_that_share_a_journal_share_the_budget(opened, model):
    async with AsyncExitStack() as exits:
        runtimes = [await exits.enter_async_context(opened(7)) for _ in range(3)]
        runs = await asyncio.gather(*(each.submit(tasks(8), principal=ACME) for each in runtimes * 2))
        await until_spent(runtimes[0], 7, waiting=6)
        assert sum([(await run.status()).usage.cost for run in runs]) == len(model.requests) == 7


async def test_spend_outlasts_its_run_and_is_not_counted_again_for_a_fork(opened):
    async with opened(9) as runtime:
        run = await runtime.submit(tasks(2), principal=ACME)
        await run.result()
        await run.fork()
        assert run.id in (await runtime.prune()).runs
        assert (await runtime.usage(tenant="acme")).budgets[0].spent == 2
        assert (await runtime.usage(tenant="other")).model_dump() == {"spend": [], "budgets": []}


async def test_a_model_with_no_price_is_refused_for_a_tenant_with_a_budget(opened):
    async with opened(1, input_price=None, output_price=None) as runtime:
        with pytest.raises(PlanrayError, match="needs the price"):
            await runtime.submit(tasks(1), principal=ACME)
        assert (await (await runtime.submit(tasks(1))).result()).status == "succeeded"
