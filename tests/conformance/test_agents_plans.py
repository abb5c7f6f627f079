"""`plans = true`: an agent answers a turn with a plan. The model is scripted."""

from planray import tool
from support.chats import say
from support.model_server import Error, ModelServer, calls
from support.shop import hold, pay, price, until

PLANS = {"specialists": {"default": {"plans": True}}}


def plan(*steps, **fields):
    return calls(("planray__plan", {"steps": steps, **fields}))


def for_each(id, items, tool, name):
    return {"id": id, "for_each": items, "tool": tool, "args": {name: "${item}"}}


@tool(effect="read")
def square(n: int) -> int:
    """A number times itself."""
    return n * n


async def test_a_plan_fans_out_and_the_agent_sees_only_its_output(runtime):
    script = [plan(for_each("all", list(range(30)), "square", "n"), output="${sum(all)}"), "It is 8555", "Yes"]
    with ModelServer(script) as model:
        running = await runtime([square], config=model.config(**PLANS))
        run = await running.chat("Sum the squares", thread="t")
        result = await run.result()
        await say(running, "Sure?")
    assert (result.status, result.usage.model_calls, result.usage.tool_calls) == ("succeeded", 2, 30)
    assert model.requests[1].results == model.requests[2].results == ["8555"]
    assert result.steps["reply/1.1.all[29]"].output == 841 and "reply/1.1.all" in await run.html()


async def test_an_agent_is_told_why_a_plan_is_invalid_and_what_a_failed_one_did(shop):
    partly = plan(pay("first", 5), price("unicorn", on_failure="fail"), pay("second", "${unicorn}"))
    holes = plan(for_each("prices", ["tea", "unicorn"], "price", "item"), output="${prices}")
    result = await say(await shop.open([plan(pay("a", "${nothing}")), partly, holes, "Sorry"], **PLANS), "Go")
    invalid, failed, with_holes = shop.model.requests[-1].results
    assert (result.status, shop.made("pay")) == ("succeeded", [5]) and "none of it ran" in invalid
    assert "unicorns are not sold" in failed and ": applied" in failed
    assert with_holes.startswith("[3,null]") and "prices[1] failed" in with_holes


async def test_a_plan_has_only_its_agents_tools_and_only_if_allowed(shop):
    nested = {"id": "helper", "task": "Pay", "tools": ["pay"]}
    runtime = await shop.open([plan(pay("a", 5)), plan(nested), "No", plan(pay("a", 5)), "No"], **PLANS)
    for tools in (["price"], None):
        run = await runtime.submit([{"id": "agent", "task": "Shop", "tools": tools}])
        assert (await run.result()).status == "succeeded"
    await say(await shop.open([plan(pay("a", 5)), "No"]), "Pay")
    assert not shop.calls and "planray__plan" not in shop.model.requests[0].tools


async def test_untrusted_content_marks_writes_in_a_plan_and_after_it(shop):
    page = {"id": "page", "tool": "fetch", "args": {"url": "x"}}
    script = [plan(page, pay("inside", "${len(page)}")), plan(pay("after", 7)), "Done"]
    run = await (await shop.open(script, **PLANS)).chat("Read and pay", thread="t")
    for step in ("reply/1.1.inside", "reply/2.1.after"):
        (wait,) = (await run.result()).waiting
        assert (wait.step, wait.untrusted) == (step, ["reply/1.1.page"])
        await run.deny(wait)
    assert (await run.result()).status == "succeeded" and not shop.made("pay")


async def test_the_next_message_knows_the_writes_of_a_plan_that_was_interrupted(shop):
    runtime = await shop.open([plan(pay("a", 5), hold("b", depends_on=["a"])), "Stopped"], **PLANS)
    await runtime.chat("Go", thread="t")
    await until(lambda: shop.made("hold"))
    await say(runtime, "Stop", busy="interrupt")
    assert ": applied" in shop.model.requests[-1].results[0]


async def test_a_retry_does_not_repeat_the_writes_of_an_agents_plan(shop):
    runtime = await shop.open([plan(pay("a", 5)), Error(400), plan(pay("b", 5)), "Done"], **PLANS)
    run = await runtime.submit([{"id": "agent", "task": "Shop", "tools": ["pay"]}])
    assert (await run.result()).status == "failed"
    assert (await (await run.retry()).result()).status == "succeeded" and shop.made("pay") == [5]
