"""Budgets and rates hold, however parallel the plan and whatever it says about them."""

import asyncio
import re
import sqlite3
import time
from contextlib import closing
from itertools import pairwise

import httpx
import pytest

from planray import Patch, PlanrayError, TransientError, tool
from support.model_server import Dropped, Error, ModelServer, calls
from support.probes import eventually, most_within
from support.treasury import Recital, Treasury, call

TWO_EXECUTORS = {"specialists": {"default": {"executors": 2}}}


@pytest.fixture
def treasury(tmp_path):
    return Treasury(tmp_path)


def looks(count, id="looks"):
    return call(id, "look", {"what": "${str(item)}"}, for_each=f"${{range({count})}}")


def tasks(count):
    return [{"id": "notes", "for_each": f"${{range({count})}}", "task": "Write note ${item}"}]


async def test_parallel_calls_stop_exactly_at_the_budget_and_resume_with_more(runtime, treasury):
    live = await runtime(treasury.tools, config=TWO_EXECUTORS)
    run = await live.submit([looks(30)], budget={"tool_calls": 7})
    result = await run.result()

    assert (result.status, result.error.code, result.usage.tool_calls) == ("paused", "budget_exhausted", 7)
    assert len(treasury.calls("look")) == 7
    assert sum(step.status == "succeeded" for step in result.steps.values()) == 7

    result = await (await live.resume(run.id, budget={"tool_calls": 30})).result()
    assert (result.status, result.usage.tool_calls) == ("succeeded", 30)
    assert sorted(int(args["what"]) for args in treasury.calls("look")) == list(range(30))


async def test_resuming_with_no_more_budget_spends_nothing(local_runtime, treasury):
    live = await local_runtime(treasury.tools)
    run = await live.submit([looks(5)], budget={"tool_calls": 2})
    await run.result()

    assert (await (await live.resume(run.id)).result()).status == "paused"
    assert len(treasury.calls("look")) == 2


@pytest.mark.parametrize(("operator", "submitted", "planned"), [(3, 99, 99), (99, 3, 99), (99, 99, 3)])
async def test_the_tightest_budget_wins(local_runtime, treasury, operator, submitted, planned):
    live = await local_runtime(treasury.tools, config={"budget": {"tool_calls": operator}})
    plan = {"budget": {"tool_calls": planned}, "steps": [looks(10)]}

    assert (await (await live.submit(plan, budget={"tool_calls": submitted})).result()).status == "paused"
    assert len(treasury.calls("look")) == 3


async def test_a_new_version_neither_widens_the_budget_nor_forgets_what_was_spent(local_runtime, treasury):
    first = {"budget": {"tool_calls": 4}, "steps": [call("a", "broken")]}
    planner = Recital(first, {"budget": {"tool_calls": 99}, "steps": [looks(10)]}, None)
    result = await (await (await local_runtime(treasury.tools, planner=planner)).submit(goal="Look")).result()

    assert (result.status, result.plan_version) == ("paused", 2)
    assert len(treasury.calls("look")) == 3


async def test_sub_plans_share_their_runs_budget(local_runtime, treasury):
    planner = Recital([looks(4)])
    live = await local_runtime(treasury.tools, planner=planner)
    run = await live.submit([{"id": "sub", "for_each": [1, 2, 3], "goal": "Look"}], budget={"tool_calls": 6})

    assert (await run.result()).status == "paused"
    assert len(treasury.calls("look")) == 6


async def test_fallbacks_and_replans_are_charged(local_runtime, treasury):
    planner = Recital([call("a", "broken", fallback={"tool": "broken"})], Patch(drop=["a"], steps=[looks(1)]), None)
    live = await local_runtime(treasury.tools, planner=planner)

    assert (await (await live.submit(goal="Look", budget={"tool_calls": 2})).result()).status == "paused"
    assert (len(treasury.calls("broken")), treasury.calls("look")) == (2, [])


async def test_an_agents_calls_come_out_of_the_runs_budget(local_runtime, treasury):
    with ModelServer(lambda _: calls(*[("look", {"what": str(number)}) for number in range(3)])) as model:
        live = await local_runtime(treasury.tools, config=model.config())
        run = await live.submit([{"id": "a", "task": "Look around", "tools": ["look"]}], budget={"tool_calls": 5})
        assert (await run.result()).status == "paused"
    assert len(treasury.calls("look")) == 5


@pytest.mark.parametrize(("meter", "limit"), [("model_calls", 4), ("tokens", 4000), ("cost", 0.004)])
async def test_parallel_model_calls_never_overshoot(local_runtime, meter, limit):
    def as_long_as_allowed(request):
        return "word" * min(request.max_tokens, 300)

    with ModelServer(as_long_as_allowed) as model:
        config = model.config({"input_price": 1, "output_price": 1, "max_tokens": 300})
        result = await (await (await local_runtime(config=config)).submit(tasks(20), budget={meter: limit})).result()

    assert (result.status, result.error.code) == ("paused", "budget_exhausted")
    assert 0 < getattr(result.usage, meter) <= limit
    assert result.usage.model_calls == len(model.requests)


async def test_a_cost_limit_on_a_model_with_no_price_is_refused(local_runtime):
    with ModelServer() as model, pytest.raises(PlanrayError, match="input_price"):
        await (await local_runtime(config=model.config())).submit(tasks(1), budget={"cost": 1})
    assert model.requests == []


async def test_a_time_budget_pauses_a_run_that_would_go_on_for_ever(local_runtime, treasury):
    poll = call("poll", "look", until="false", interval="20ms", max_iterations=100_000)
    result = await (await (await local_runtime(treasury.tools)).submit([poll], budget={"time": 0.2})).result()

    assert (result.status, result.error.code) == ("paused", "budget_exhausted")


def quotes(count):
    return [call("q", "quote", {"number": "${item}"}, for_each=f"${{range({count})}}")]


async def test_a_rate_holds_across_executors_and_runs_from_a_cold_start(runtime, treasury):
    live = await runtime(treasury.tools, config=TWO_EXECUTORS)
    runs = [await live.submit(quotes(8)) for _ in range(2)]

    assert [(await run.result()).status for run in runs] == ["succeeded"] * 2
    assert len(treasury.times("quote")) == 16
    assert most_within(0.45, treasury.times("quote")) <= 5


async def test_a_rate_holds_after_the_journal_has_stalled(local_runtime, home):
    times = []

    @tool(rate="10/s")
    async def pay(number: int) -> None:
        times.append(time.monotonic())

    live = await local_runtime([pay])
    run = await live.submit([call("p", "pay", {"number": "${item}"}, for_each="${range(14)}")])
    await eventually(lambda: times)
    with closing(sqlite3.connect(home / "journal.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        await asyncio.sleep(1)

    assert ((await run.result()).status, len(times)) == ("succeeded", 14)
    assert most_within(0.095, times) == 1


async def test_a_models_rate_holds_from_a_cold_start(runtime):
    with ModelServer(lambda _: "done") as model:
        live = await runtime(config=model.config({"rate": "5/s"}, **TWO_EXECUTORS))
        assert (await (await live.submit(tasks(12))).result()).status == "succeeded"

    # These are times of arrival, and a request that is slow on its way arrives close to the next. So allow one more.
    assert most_within(0.9, [request.at for request in model.requests]) <= 5 + 1


@pytest.mark.parametrize(
    ("reply", "charged"), [(Dropped(), True), (Error(500), False), (Error(429), False), (Error(401), False)]
)
async def test_a_failed_model_call_is_charged_unless_the_provider_refused_it(local_runtime, reply, charged):
    with ModelServer(lambda _: reply) as model:
        options = {"input_price": 1, "output_price": 1, "max_tokens": 300}
        live = await local_runtime(config=model.config(options, retry={"backoff": 0.01, "attempts": 2}))
        result = await (await live.submit(tasks(1))).result()

    assert result.status == "failed"
    assert result.usage.model_calls == len(model.requests) > 0
    if charged:
        assert result.usage.tokens > 300 * len(model.requests)
        assert result.usage.cost == pytest.approx(result.usage.tokens / 1e6)
    else:
        assert result.usage.tokens == result.usage.cost == 0


async def test_a_long_retry_after_pauses_one_host_for_a_short_while_and_is_shown(local_runtime):
    @tool(effect="read", pause_by="url")
    async def fetch(url: str) -> str:
        if url.endswith("/busy"):
            raise TransientError("429", retry_after=86_400)
        return url

    live = await local_runtime([fetch])
    told = await live.submit([call("s", "fetch", {"url": "https://a.example/busy"})])
    ended = await anext(event async for event in told.events(follow=True) if event.type == "attempt_ended")
    assert ended.pause_until == pytest.approx(ended.at + 30)
    assert ended.retry_at == pytest.approx(ended.at + 86_400)
    assert (await told.status()).steps["s"].note.startswith("the next attempt is due at 20")

    held = await live.submit([call("s", "fetch", {"url": "https://A.example/other"})], principal={"tenant": "b"})
    free = await live.submit([call("s", "fetch", {"url": "https://b.example/"})], principal={"tenant": "b"})
    assert (await free.result()).status == "succeeded"
    step = (await held.status()).steps["s"]
    assert (step.attempts, step.note[:35]) == (0, "fetch for a.example is paused until")


async def test_a_call_that_was_queued_before_a_pause_says_why_it_waits(local_runtime):
    go = asyncio.Event()

    @tool(effect="read", concurrency=1)
    async def fetch() -> None:
        await go.wait()
        raise TransientError("429", retry_after=600)

    live = await local_runtime([fetch])
    runs = [await live.submit([call("s", "fetch")]) for _ in range(2)]
    await anext(event async for event in runs[1].events(follow=True) if event.type == "step_started")
    go.set()
    paused = await anext(event async for event in runs[1].events(follow=True) if event.type == "tool_paused")
    assert paused.until <= paused.at + 30
    assert "fetch is paused until" in (await runs[1].status()).steps["s"].note


async def test_proposals_share_the_models_limits_and_their_spend_is_counted(local_runtime, treasury):
    spans = []

    def slow(_):
        began = time.monotonic()
        time.sleep(0.1)
        spans.append((began, time.monotonic()))
        return {"steps": [{"id": "a", "tool": "look"}]}

    with ModelServer(slow) as model:
        config = model.config({"concurrency": 1}, planning={"memory": False})
        live = await local_runtime(treasury.tools, config=config, metrics_port=0)
        plans = await asyncio.gather(*(live.plan(f"goal {number}") for number in range(5)))

    assert [plan.steps[0].tool for plan in plans] == ["look"] * 5
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(sorted(spans)))
    assert await live.runs() == []
    async with httpx.AsyncClient(trust_env=False) as client:
        metrics = (await client.get(live.metrics_url)).text
    assert sum(map(float, re.findall(r"^planray_model_tokens_total\S* (\S+)", metrics, re.MULTILINE))) > 5 * 500


def test_pause_by_must_name_a_parameter():
    with pytest.raises(PlanrayError, match="`host` is not one of its parameters"):
        tool(pause_by="host")(lambda url: url)
