"""From a goal to a first plan, with a scripted model behind real HTTP."""

import asyncio
import json
import threading

import pytest

from planray import Tool, ToolError, tool
from planray.contracts.tools import ToolSpec
from support.model_server import MODEL, Error, ModelServer
from support.shop import events, patch, pay, price, until


@tool(effect="read")
def live_rate(currency: str) -> float:
    """Today's exchange rate."""
    raise ToolError("the feed is down")


@tool(effect="read")
def closing_rate(currency: str) -> float:
    """Yesterday's exchange rate."""
    return 1.25


@tool(effect="read")
def balance() -> int:
    """The balance in euros."""
    return 80


async def test_a_goal_meets_a_failing_tool_is_replanned_and_gets_the_answer(runtime):
    rate = {"id": "rate", "tool": "live_rate", "args": {"currency": "USD"}, "depends_on": ["euros"]}
    first = {"steps": [{"id": "euros", "tool": "balance"}, rate], "output": "${euros * rate}"}
    with ModelServer([first, patch(rate | {"tool": "closing_rate"}, text="Use yesterday's rate")]) as model:
        running = await runtime([live_rate, closing_rate, balance], config=model.config())
        run = await running.submit(goal="What is my balance in dollars?")
        result = await run.result()

    assert (result.status, result.output, result.plan_version) == ("succeeded", 100, 2)
    assert result.steps["euros"].attempts == 1
    assert (result.usage.model_calls, result.usage.tool_calls) == (2, 3)
    assert "the feed is down" in model.requests[1].text and "-> 80" in model.requests[1].text
    version = await run.show()
    assert (version.parent, version.trigger) == (1, "retries_exhausted")
    assert MODEL in version.author and "yesterday" in version.reason
    assert [(change.action, change.step, change.after) for change in await run.diff()] == [
        ("changed", "rate", "closing_rate")
    ]


async def test_json_in_a_fence_is_accepted_and_json_cut_short_is_repaired(shop):
    text = json.dumps([price("tea")])
    _, result = await shop.reach([f"```json\n{text}\n```", text[:-9], text])
    assert (result.output, result.usage.model_calls) == ({"tea": 3}, 1)

    result = await (await shop.runtime.submit(goal="Another goal")).result()
    assert (result.output, result.usage.model_calls) == ({"tea": 3}, 2)
    assert "not complete, valid JSON" in shop.model.requests[2].text


async def test_repairs_are_bounded_and_carry_the_validators_messages(shop):
    _, result = await shop.reach(lambda _: [{"id": "a", "tool": "prise"}, pay("b", 1)], planning={"repairs": 2})
    assert (result.status, result.error.phase) == ("failed", "planning")
    assert "prise" in result.error.message
    assert len(shop.model.requests) == 3 and not shop.calls
    assert "did you mean" in shop.model.requests[1].text


async def test_a_models_plan_has_a_size_cap(shop):
    script = [[pay("a", 1), pay("b", 2), pay("c", 3)], [pay("a", 6)]]
    _, result = await shop.reach(script, planning={"max_steps": 2})
    assert result.status == "succeeded" and shop.made("pay") == [6]


async def test_a_strong_planner_takes_over_only_when_the_cheap_ones_plan_is_invalid(shop):
    models = {"cheap_planner": "openai-chat:cheap", "planner": "openai-chat:strong"}
    run, result = await shop.reach([[{"id": "a", "tool": "prise"}], [price("tea")], [price("jam")]], models=models)
    assert result.status == "succeeded" and "strong" in (await run.show()).author
    await (await shop.runtime.submit(goal="An easy goal")).result()
    assert [request.model for request in shop.model.requests] == ["cheap", "strong", "cheap"]


async def test_each_role_has_its_model(shop):
    models = {role: f"openai-chat:{role}" for role in ("planner", "replanner", "executor")}
    _, result = await shop.reach(
        [[price("unicorn")], patch({"id": "unicorn", "task": "Say sorry"}), "Sorry"], models=models
    )
    assert result.output == {"unicorn": "Sorry"}
    assert [request.model for request in shop.model.requests] == list(models)


async def test_the_planner_may_ask_first(shop):
    question = {"kind": "question", "text": "Which drink?", "choices": ["tea", "coffee"]}
    run, result = await shop.reach([question, [price("coffee")]])
    (wait,) = result.waiting
    assert (wait.kind, wait.message, wait.choices) == ("question", "Which drink?", ["tea", "coffee"])
    await run.answer(wait.id, "coffee")
    assert (await run.result()).output == {"coffee": 6}
    assert 'Which drink? "coffee"' in shop.model.requests[1].text


async def test_the_planner_may_say_that_the_tools_cannot_do_it(shop):
    _, result = await shop.reach([{"kind": "impossible", "text": "No tool sends mail"}])
    assert (result.status, result.error.phase) == ("failed", "planning")
    assert "No tool sends mail" in result.error.message and len(shop.model.requests) == 1


async def test_a_wrong_key_ends_the_run_with_its_cause(shop):
    _, result = await shop.reach(lambda _: Error(401, "Incorrect API key provided"))
    assert (result.status, result.error.phase) == ("failed", "planning")
    assert "refused the API key" in result.error.message and len(shop.model.requests) == 1


async def test_among_hundreds_of_tools_the_planner_is_shown_a_relevant_few(shop):
    async def nothing(args, ctx):
        return None

    tools = [Tool.from_spec(ToolSpec(name=f"a_table_{n}", description="Some rows."), nothing) for n in range(300)]
    _, result = await shop.reach([[price("tea")]], "Find the price of tea", tools=tools, planning={"shortlist": 10})
    text = shop.model.requests[0].text
    assert result.status == "succeeded" and "price(item: str) -> int [read]" in text
    assert text.count(") -> ") == 10


async def test_the_planner_is_not_shown_a_tool_that_policy_denies(shop):
    await shop.reach([[price("tea")]], policy=[{"tool": "pay", "action": "deny"}])
    assert "price(" in shop.model.requests[0].text and "pay(" not in shop.model.requests[0].text


async def test_a_remembered_plan_serves_new_inputs_and_is_an_example_for_a_similar_goal(shop):
    runtime = await shop.open([[price("cost", "${inputs.item}")], [price("jam")]])
    for item in ("tea", "coffee"):
        result = await (await runtime.submit(goal="Find the price", inputs={"item": item})).result()
        assert result.output == {"cost": len(item)}
    assert len(shop.model.requests) == 1
    await (await runtime.submit(goal="Find the price of jam")).result()
    assert "${inputs.item}" in shop.model.requests[1].text


async def test_a_recorded_run_repeats_with_no_model(shop, tmp_path):
    script = [[price("unicorn")], patch({"id": "unicorn", "task": "Say sorry"}), "Sorry"]
    forgetful = {"memory": False}
    _, first = await shop.reach(script, models={"planner": f"record:{tmp_path}:{MODEL}"}, planning=forgetful)
    _, again = await shop.reach([], models={"planner": f"replay:{tmp_path}:{MODEL}"}, planning=forgetful)
    assert (again.output, again.usage) == ({"unicorn": "Sorry"}, first.usage)
    other = await (await shop.runtime.submit(goal="Something else")).result()
    assert "never recorded" in other.error.message and not shop.model.requests


def written_slowly(first, rest, go_on):
    yield json.dumps({"steps": first}).removesuffix("]}")
    go_on.wait(60)
    yield "".join(f", {json.dumps(step)}" for step in rest) + "]}"


async def test_reads_start_while_the_model_is_writing_and_writes_do_not(shop):
    go_on = threading.Event()
    reply = written_slowly([pay("paid", 1), price("tea")], [price("jam")], go_on)
    run = await (await shop.open([reply])).submit(goal="Shop")
    await until(lambda: shop.calls)
    assert shop.calls == [("price", "tea")] and not await run.versions()
    go_on.set()
    assert (await run.result()).output == {"paid": "paid 1", "tea": 3, "jam": 3}
    assert shop.made("price") == ["tea", "jam"]


async def test_an_early_result_does_not_count_for_a_step_that_changed(shop):
    go_on = threading.Event()
    invalid = written_slowly([price("drink", "tea")], [{"id": "b", "tool": "prise"}], go_on)
    run = await (await shop.open([invalid, [price("drink", "coffee")]])).submit(goal="Shop")
    await until(lambda: shop.calls)
    go_on.set()
    assert (await run.result()).output == {"drink": 6}


@pytest.mark.parametrize(
    ("review", "sections"),
    [
        (True, {}),
        (False, {"planning": {"stream": False}}),
        (False, {"policy": [{"tool": "price", "action": "approve"}]}),
    ],
    ids=["under review", "with streaming off", "when policy asks for approval"],
)
async def test_nothing_starts_early(shop, review, sections):
    go_on = threading.Event()
    runtime = await shop.open([written_slowly([price("tea")], [], go_on)], **sections)
    run = await runtime.submit(goal="Shop", review=review)
    await until(lambda: shop.model.requests)
    await asyncio.sleep(0.2)
    assert not shop.calls and not await events(run, "wait_opened")
    go_on.set()
    for wait in (await run.result()).waiting:
        await run.approve(wait.id)
    assert (await run.result()).output == {"tea": 3}
