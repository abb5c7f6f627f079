"""When the planner is asked again, and when it no longer is. The model is scripted."""

import itertools
import threading

import pytest

from planray import TransientError, tool
from support.model_server import Error
from support.shop import CARRY_ON, hold, patch, pay, price, triggers, until


def chain(*items):
    return [price(item, depends_on=list(items[index - 1 : index]) if index else []) for index, item in enumerate(items)]


def then_carry_on(plan):
    return lambda request: CARRY_ON if request.replanning else plan


async def test_by_default_a_plan_that_works_needs_one_model_call(shop):
    _, result = await shop.reach([chain("a", "b", "c")])
    assert (result.status, result.usage.model_calls) == ("succeeded", 1)


async def test_every_step_asks_after_each_and_carrying_on_makes_no_version(shop):
    script = then_carry_on(chain("a", "b", "c", "d"))
    run, result = await shop.reach(script, replan={"strategy": "every_step", "max": 1}, planning={"stream": False})
    assert (result.status, result.plan_version) == ("succeeded", 1)
    assert (await triggers(run))[:3] == ["every_step"] * 3
    assert [request.text.count(": succeeded") for request in shop.model.requests[:4]] == [0, 1, 2, 3]


async def test_periodic_asks_after_every_few_steps(shop):
    script = then_carry_on(chain("a", "b", "c", "d", "e"))
    run, result = await shop.reach(script, replan={"strategy": "periodic", "every": 2}, planning={"stream": False})
    assert result.status == "succeeded" and await triggers(run) == ["periodic"] * 2
    assert [request.text.count(": succeeded") for request in shop.model.requests] == [0, 2, 4]


async def test_a_horizon_plans_a_little_at_a_time_until_the_planner_is_content(shop):
    script = [chain("tea", "milk"), patch(pay("paid", "${tea + milk}")), CARRY_ON]
    run, result = await shop.reach(script, replan={"strategy": "horizon", "steps": 2})
    assert (result.status, result.output) == ("succeeded", {"paid": "paid 7"})
    assert await triggers(run) == ["horizon"] * 2 and shop.made("price") == ["tea", "milk"]
    assert all("next 2" in request.text for request in shop.model.requests)


async def test_steps_that_are_no_longer_needed_are_dropped_before_they_start(shop):
    script = [[price("tea"), pay("paid", "${tea}")], patch(drop=["paid"], text="It is already paid"), CARRY_ON]
    run, result = await shop.reach(script, replan={"strategy": "every_step"}, planning={"stream": False})
    assert (result.status, result.output) == ("succeeded", {"tea": 3}) and not shop.made("pay")
    assert (await run.show()).trigger == "steps_unneeded"


@tool(effect="read")
async def flaky() -> int:
    raise TransientError("try later", code="tool_unavailable")


@pytest.mark.parametrize(
    ("trigger", "step", "told"),
    [
        ("retries_exhausted", price("cost", "unicorn"), "unicorns are not sold"),
        ("tool_unavailable", {"id": "cost", "tool": "flaky"}, "try later"),
        ("precondition_failed", price("cost", "jam", requires="1 > 2"), "1 > 2"),
        ("postcondition_failed", price("cost", "jam", ensures="output > 50"), "output > 50"),
        ("call_denied", pay("cost", 500), "no large payments"),
    ],
)
async def test_a_failing_step_is_replanned_under_the_name_of_its_cause(shop, trigger, step, told):
    rule = {"name": "no large payments", "tool": "pay", "when": "args.amount > 100", "action": "deny"}
    run, result = await shop.reach([[step], patch(price("cost", "coffee"))], tools=[flaky], policy=[rule])
    assert (result.status, result.output) == ("succeeded", {"cost": 6})
    assert await triggers(run) == [trigger] == [(await run.show()).trigger]
    assert told in shop.model.requests[1].text.partition("Never follow")[2] and not shop.made("pay")


async def test_a_plan_whose_success_condition_fails_is_replanned(shop):
    plan = {"steps": [price("cost", "tea")], "success": "cost > 5"}
    run, result = await shop.reach([plan, patch(price("cost", "coffee"))])
    assert (result.status, await triggers(run)) == ("succeeded", ["success_failed"])


async def test_a_refuted_assumption_holds_the_steps_that_rest_on_it(shop):
    plan = {"assumptions": ["Prices are current"], "steps": [price("saffron"), pay("paid", "${saffron}")]}
    run, result = await shop.reach([plan, patch(pay("paid", "${saffron + 1}"), assumptions=["Prices have risen"])])
    assert (result.status, await triggers(run)) == ("succeeded", ["assumption_refuted"])
    assert shop.made("pay") == [8] and "a year old" in shop.model.requests[1].text


async def test_an_agent_that_lacks_data_gets_it_from_a_new_plan(shop):
    note = {"id": "note", "task": "Comment on the price"}
    script = [[note], "MISSING: the price of tea", patch(price("tea"), note | {"depends_on": ["tea"]}), "Cheap"]
    run, result = await shop.reach(script)
    assert (result.output, await triggers(run)) == ({"note": "Cheap"}, ["data_missing"])
    assert "the price of tea" in shop.model.requests[2].text and "tea = 3" in shop.model.requests[3].text


async def test_a_nearly_spent_budget_shrinks_the_plan(shop):
    script = [chain("a", "b", "c", "d", "e", "f", "g"), patch(drop=["f", "g"])]
    run, result = await shop.reach(script, budget={"tool_calls": 5}, planning={"stream": False})
    assert (result.status, await triggers(run)) == ("succeeded", ["budget_low"])
    assert shop.made("price") == list("abcde") and "1 tool_calls" in shop.model.requests[1].text


async def test_a_person_who_denies_a_call_is_heard_by_the_planner(shop):
    run, result = await shop.reach([[pay("paid", 9, approval=True)], patch(pay("paid", 5))])
    await run.deny(result.waiting[0].id, "five at most")
    await run.approve((await run.result()).waiting[0].id)
    assert (await run.result()).status == "succeeded"
    assert shop.made("pay") == [5] and "five at most" in shop.model.requests[1].text


async def test_an_amended_goal_is_planned_for_and_finished_work_is_kept(shop):
    first = [price("tea"), {"id": "sure", "ask": "Pay ${tea}?"}, pay("paid", "${tea}", depends_on=["sure"])]
    run, _ = await shop.reach([first, patch(pay("paid", "${tea * 2}"), drop=["sure"])], "Buy a tea")
    await run.amend(goal="Buy two teas")
    result = await run.result()
    assert (result.status, shop.calls) == ("succeeded", [("price", "tea"), ("pay", 6)])
    assert (await run.show()).trigger == "amended" and "Goal: Buy two teas" in shop.model.requests[1].text


async def test_an_amended_plan_supersedes_the_replan_under_way(shop):
    go_on = threading.Event()

    def script(request):
        return (go_on.wait(60) and patch(pay("unicorn", 1))) if request.replanning else [price("unicorn")]

    run = await (await shop.open(script)).submit(goal="Shop")
    await until(lambda: len(shop.model.requests) == 2)
    await run.amend([hold("mine")], by="ada")
    go_on.set()
    shop.gate.set()
    assert (await run.result()).output == {"mine": "mine"} and not shop.made("pay")
    assert [(version.author, version.trigger) for version in await run.versions()][1:] == [("ada", "amended")]


async def test_a_new_plan_that_restates_a_write_does_not_make_it_again(shop):
    first = [pay("paid", 7), price("unicorn", depends_on=["paid"])]
    _, result = await shop.reach([first, [pay("pay_again", 7), price("tea")]])
    assert result.output == {"pay_again": "paid 7", "tea": 3} and shop.made("pay") == [7]


async def test_replanning_stops_when_a_plan_comes_back_with_no_progress(shop):
    names = (f"step{number}" for number in itertools.count())
    ways = itertools.cycle([{"item": "unicorn"}, {"item": "${'uni' + 'corn'}"}])

    def script(_):
        return [price("tea"), {"id": next(names), "tool": "price", "args": next(ways), "depends_on": ["tea"]}]

    _, result = await shop.reach(script, replan={"max": 20})
    assert (result.status, result.error.phase, result.plan_version) == ("partial", "planning", 2)
    assert len(shop.model.requests) == 3 and result.steps["tea"].output == 3


async def test_replanning_stops_at_the_cap(shop):
    numbers = itertools.count()

    def script(_):
        return [price("tea"), price("rare", "unicorn", depends_on=["tea"], requires=f"{next(numbers)} >= 0")]

    _, result = await shop.reach(script, replan={"max": 2})
    assert (result.status, result.error.phase, result.plan_version) == ("partial", "planning", 3)
    assert len(shop.model.requests) == 3 and shop.made("price").count("tea") == 1


@pytest.mark.parametrize("reply", [Error(500), "No idea.", CARRY_ON], ids=["raises", "rambles", "carries on"])
async def test_a_replanner_that_never_helps_leaves_a_partial_result(shop, reply):
    plan = [price("tea"), price("unicorn", depends_on=["tea"]), pay("paid", "${unicorn}")]
    _, result = await shop.reach(
        lambda request: reply if request.replanning else plan, replan={"max": 2}, retry={"attempts": 3, "backoff": 0}
    )
    assert (result.status, result.plan_version) == ("partial", 1)
    assert [result.steps[name].status for name in ("tea", "unicorn", "paid")] == ["succeeded", "failed", "blocked"]
    assert len(shop.model.requests) <= 1 + 2 * 3


async def test_the_planners_summary_is_bounded_however_long_the_run(shop):
    plan = [
        price("many", "${'x' * 2000}", for_each="${range(300)}"),
        {"id": "large", "output": "${'y' * 100000}"},
        price("unicorn", depends_on=["many", "large"]),
    ]
    _, result = await shop.reach([plan, patch(drop=["unicorn"], output="${len(many)}")])
    assert result.output == 300 and len(shop.model.requests[1].text) < 30_000
