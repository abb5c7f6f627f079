"""`goal` steps. The model is scripted."""

import asyncio
import contextlib

from support.shop import hold, patch, pay, price, until

PARENT = [price("tea"), price("jam"), {"id": "buy", "goal": "Pay ${tea} for the tea"}]


async def test_a_sub_plan_is_planned_when_ready_by_its_specialist_with_its_tools(shop):
    specialists = {"till": {"tools": ["pay"], "instructions": "Be exact."}}
    runtime = await shop.open([[price("other")], [pay("paid", "${inputs.tea}")]], specialists=specialists)
    run = await runtime.submit([*PARENT[:2], PARENT[2] | {"specialist": "till"}])
    assert (await run.result()).output == {"jam": 3, "buy": {"paid": "paid 3"}}
    text = shop.model.requests[0].text
    assert "Goal: Pay 3 for the tea" in text and "Be exact." in text and "inputs.tea = 3" in text
    assert "pay(" in text and "price(" not in text and "jam" not in text
    assert sorted(shop.made("price")) == ["jam", "tea"]
    assert [version.scope for version in await run.versions()] == ["", "buy"]


async def test_a_failure_in_a_sub_plan_replans_only_that_sub_plan(shop):
    run, result = await shop.reach([PARENT, [price("cost", "unicorn")], patch(price("cost", "coffee"))])
    assert (result.output["buy"], result.plan_version) == ({"cost": 6}, 1)
    assert [(version.scope, version.version) for version in await run.versions()] == [("", 1), ("buy", 1), ("buy", 2)]


async def test_sub_plans_stop_at_their_depth(shop):
    def script(request):
        return [{"id": "deeper", "goal": "Go on"}]

    _, result = await shop.reach(script, planning={"max_depth": 2, "repairs": 0}, replan={"max": 0})
    assert result.status == "failed"
    assert ["`goal`: a sub-goal" in request.text for request in shop.model.requests] == [True, True, False]


async def test_policy_holds_inside_a_sub_plan(shop):
    policy = [
        {"tool": "pay", "when": "args.amount > 100", "action": "deny"},
        {"tool": "pay", "action": "approve"},
    ]
    run, result = await shop.reach([PARENT, [pay("paid", 500)], patch(pay("paid", 50))], policy=policy)
    (wait,) = result.waiting
    assert (wait.kind, wait.step, wait.args) == ("approval", "buy.paid", {"amount": 50}) and not shop.made("pay")
    await run.approve(wait.id)
    assert (await run.result()).status == "succeeded" and shop.made("pay") == [50]


async def test_a_sub_plan_shares_the_runs_budget_and_cannot_widen_it(shop):
    steps = [pay("paid", "${item}", for_each="${range(9)}")]
    runtime = await shop.open([{"steps": steps, "budget": {"tool_calls": 100}}, steps, *[{"kind": "carry_on"}] * 2])
    result = await (await runtime.submit(PARENT, budget={"tool_calls": 5})).result()
    assert (result.status, result.error.code) == ("paused", "budget_exhausted")
    assert len(shop.calls) == result.usage.tool_calls == 5
    assert "cannot have budget" in shop.model.requests[1].text


async def test_review_gates_the_first_plan_each_sub_plan_and_each_replan(shop):
    runtime = await shop.open([PARENT, [price("cost", "unicorn")], patch(pay("cost", 1))])
    run = await runtime.submit(goal="Shop", review=True)
    for calls_so_far, last_step in [(0, "buy"), (2, "cost"), (3, "cost")]:
        (wait,) = (await run.result()).waiting
        assert (wait.kind, wait.plan.steps[-1].id, len(shop.calls)) == ("plan_review", last_step, calls_so_far)
        await run.approve(wait.id)
    assert wait.diff and (await run.result()).status == "succeeded"


async def test_a_cancel_from_a_handler_that_is_being_cancelled_stops_a_looping_sub_plan(shop):
    looping = [price("poll", until="false", max_iterations=100_000, interval=0.01), pay("paid", "${poll}")]
    run = await (await shop.open([looping])).submit([{"id": "watch", "goal": "Watch the price"}])
    await until(lambda: len(shop.calls) > 2)

    async def handler():
        try:
            await asyncio.Event().wait()
        finally:
            asyncio.current_task().cancel()
            await run.cancel()

    task = asyncio.create_task(handler())
    await asyncio.sleep(0)
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    result = await run.result()
    made = len(shop.calls)
    await asyncio.sleep(0.1)
    assert result.status == "cancelled" and len(shop.calls) == made and not shop.made("pay")


async def test_a_cancel_reaches_a_sub_plan_that_is_planning_its_own(shop):
    planning = asyncio.Event()

    def script(request):
        if "Goal: Outer" in request.text:
            return [price("tea"), hold("slow"), {"id": "inner", "goal": "Inner ${tea}"}]
        loop.call_soon_threadsafe(planning.set)
        asyncio.run_coroutine_threadsafe(shop.gate.wait(), loop).result(60)
        return [pay("paid", 1)]

    loop = asyncio.get_running_loop()
    run = await (await shop.open(script)).submit([{"id": "outer", "goal": "Outer"}])
    await planning.wait()
    await run.cancel()
    result = await run.result()
    shop.gate.set()
    statuses = [result.steps[f"outer.{name}"].status for name in ("tea", "slow", "inner")]
    assert (result.status, statuses) == ("cancelled", ["succeeded", "cancelled", "cancelled"])
    assert not shop.made("pay")
