"""The cache of reads."""

import sqlite3
from contextlib import closing

import pytest

import planray
from planray import Context, PlanrayError, testing, tool

CALLS = []


def price_tool(**options):
    @tool(effect="read", **{"cache": "1h"} | options)
    def price(item: int, ctx: Context) -> int:
        CALLS.append(item)
        return len(CALLS)

    return price


@tool
def order() -> None: ...


@tool(effect="read", cache="1h")
def catalogue(ctx: Context) -> list:
    return [ctx.run, "x" * 100_000]


@pytest.fixture(autouse=True)
def no_calls_yet():
    CALLS.clear()


def priced(id="a", item=1, **fields):
    return {"id": id, "tool": "price", "args": {"item": item}, **fields}


async def result(runtime, plan=None, **options):
    return await (await runtime.submit(plan or [priced()], **options)).result()


async def test_a_later_run_takes_the_result_and_keeps_it_when_the_first_is_pruned(runtime):
    opened, plan = await runtime([catalogue]), [{"id": "a", "tool": "catalogue"}]
    first = await result(opened, plan)
    second = await result(opened, [*plan, {"id": "wait", "ask": "Well?"}])
    assert (second.steps["a"].note, second.usage.tool_calls) == ("from the cache", 0)
    assert (await opened.prune()).runs == [first.run]
    assert (await (await opened.get(second.run)).status()).steps["a"].output == [first.run, "x" * 100_000]
    assert (await result(opened, plan)).steps["a"].note is None


async def test_the_key_is_the_converted_arguments_the_caller_and_the_version(local_runtime):
    opened = await local_runtime([price_tool()])
    await result(opened)
    await result(opened, [priced(item="${'1'}")])
    assert len(CALLS) == 1
    await result(opened, [priced(item=2)])
    await result(opened, principal={"tenant": "other"})
    await result(opened, principal={"name": "other"})
    await result(opened, deps={"user": 7})
    await result(await local_runtime([price_tool(version="2")]))
    assert len(CALLS) == 6
    assert (await result(await local_runtime([price_tool()]))).output == {"a": 1}


async def test_no_cache_makes_the_read_and_refreshes_the_cache(local_runtime):
    opened = await local_runtime([price_tool()])
    outputs = [(await result(opened, cache=cache)).output["a"] for cache in (True, False, True)]
    assert outputs == [1, 2, 2]


async def test_policy_rules_on_a_call_before_the_cache_answers_it(local_runtime):
    await result(await local_runtime([price_tool()]))
    denying = await local_runtime([price_tool()], config={"policy": [{"tool": "price", "action": "deny"}]})
    assert (await result(denying)).steps["a"].error.code == "denied"
    run = await (await local_runtime([price_tool()])).submit([priced(approval=True)])
    await run.approve((await run.result()).waiting)
    assert (await run.result()).steps["a"].note == "from the cache"


async def test_a_hit_keeps_its_untrusted_mark(local_runtime):
    opened = await local_runtime([price_tool(untrusted=True), order])
    plan = [priced(), {"id": "b", "tool": "order", "when": "${a > 0}", "approval": True}]
    assert [(await result(opened, plan)).waiting[0].untrusted for _ in range(2)] == [["a"], ["a"]]
    assert len(CALLS) == 1


@pytest.mark.parametrize(
    "plan",
    [
        [priced(until="${output > 1}", max_iterations=1)],
        [priced(ensures="${output > 1}")],
        [{"id": "w", "tool": "order"}, priced(depends_on="w")],
        [
            {"id": "v", "output": 1, "ensures": "${output > 1}", "on_failure": "continue"},
            priced(depends_on="v", after="any"),
        ],
    ],
    ids=["a round", "its own ensures", "after a write", "after a failed ensures"],
)
async def test_the_cache_is_passed_over_where_the_run_wants_what_is_true_now(local_runtime, plan):
    opened = await local_runtime([price_tool(), order])
    await result(opened)
    assert (await result(opened, plan)).steps["a"].output == 2


async def test_a_damaged_entry_is_a_miss(local_runtime):
    opened = await local_runtime([price_tool()])
    await result(opened)
    with closing(sqlite3.connect(opened.path / "journal.db")) as db, db:
        assert db.execute("UPDATE cache SET result = x'920780'").rowcount == 1
    assert (await result(opened)).output == {"a": 2}


def test_an_entry_expires_and_a_hit_does_not_count_against_the_rate():
    hits = priced("hits", for_each="${range(5)}", depends_on="a")
    # The rate allows one call in 1,000 s, so five hits that each used it up would outlast the entry.
    tools = [price_tool(rate="0.001/s")]
    assert testing.run([priced(), hits], tools=tools).output == {"hits": [1] * 5}
    others = priced("others", "${item}", for_each=[2, 3, 4, 5], depends_on="a")
    CALLS.clear()
    assert testing.run([priced(), others, priced("late", depends_on="others")], tools=tools).output == {"late": 6}


def test_only_a_read_can_be_cached():
    with pytest.raises(PlanrayError, match='only a tool with effect="read"'):
        planray.tool(lambda: None, name="pay", cache="1h")
