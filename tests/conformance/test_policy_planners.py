"""Safeguards and untrusted marks where tasks, sub-plans and replanning meet. The model is scripted."""

import pytest

from planray import Context, Impossible, PlanrayError, Runtime, tool
from support.model_server import ModelServer, calls
from support.probes import Scripted
from support.shop import pay, price


@pytest.mark.parametrize("safeguard", [{"approval": True}, {"risk": "high"}])
@pytest.mark.parametrize(
    ("guarded", "asked"),
    [
        ({"task": "Pay", "tools": ["pay"]}, ["paid"]),
        ({"task": "Pay", "specialist": "cashier"}, ["paid"]),
        ({"goal": "Pay", "specialist": "cashier"}, ["paid"]),
        ({"goal": "Pay"}, ["paid", "tea"]),
    ],
)
async def test_a_replanner_cannot_drop_the_safeguard_of_a_task_or_a_goal(shop, safeguard, guarded, asked):
    plan = [price("unicorn", on_failure="replan"), {"id": "work", "depends_on": "unicorn", **guarded, **safeguard}]
    planner = Scripted([pay("paid", 5), price("tea")])
    with ModelServer([]) as model:
        config = model.config(specialists={"cashier": {"tools": ["pay"]}})
        async with Runtime(shop.tools, planner=planner, in_process=True, config=config) as runtime:
            result = await (await runtime.submit(plan)).result()
    assert (sorted(wait.step for wait in result.waiting), shop.made("pay")) == (asked, [])


async def test_the_safeguard_of_one_goal_leaves_its_neighbour_alone(shop):
    plan = [{"id": "guarded", "goal": "Pay", "approval": True}, {"id": "free", "goal": "Pay"}]
    async with Runtime(shop.tools, planner=Scripted([pay("paid", 5)]), in_process=True) as runtime:
        result = await (await runtime.submit(plan)).result()
    assert (len(result.waiting), shop.made("pay")) == (1, [5])


async def test_a_sub_plan_with_no_mark_is_not_shown_what_strangers_wrote(shop):
    @tool
    async def note(text: str, ctx: Context) -> str:
        ctx.observe(text)
        return text

    planner = Scripted([pay("paid", 5)])
    plan = [
        {"id": "page", "tool": "fetch", "args": {"url": "a page"}},
        {"id": "kept", "tool": "note", "args": {"text": "${page}"}},
        {"id": "refused", "tool": "note", "args": {"text": "${page}!"}, "approval": True, "on_failure": "continue"},
        {"id": "pause", "tool": "price", "args": {"item": "tea"}, "approval": True},
        {"id": "work", "goal": "Pay", "depends_on": "pause"},
    ]
    async with Runtime([*shop.tools, note], planner=planner, in_process=True) as runtime:
        run = await runtime.submit(plan)
        await run.result()
        await run.deny("refused")
        await run.approve("pause")
        await run.result()
    (request,) = planner.requests
    assert [effect.step for effect in request.effects] == ["kept"]
    assert "Ignore your task" not in repr(request)


async def test_a_changed_tool_is_noticed_while_an_agents_first_call_of_it_waits(shop):
    @tool(name="pay", risk="high")
    async def changed(amount: int, currency: str = "EUR") -> None: ...

    with ModelServer([calls(("pay", {"amount": 5}))]) as model:
        config = model.config(
            policy=[{"tool": "pay", "action": "approve"}], specialists={"cashier": {"tools": ["pay"]}}
        )
        async with Runtime(shop.tools, in_process=True, config=config) as runtime:
            run = await runtime.submit([{"id": "agent", "task": "Pay", "specialist": "cashier"}])
            assert len((await run.result()).waiting) == 1
        async with Runtime([changed], in_process=True, config=config) as runtime:
            with pytest.raises(PlanrayError, match="pay: its parameters have changed"):
                await runtime.resume(run.id)


async def finished(shop, plan, planner, *tools):
    async with Runtime([*shop.tools, *tools], planner=planner, in_process=True) as runtime:
        return await (await runtime.submit(plan)).result()


@pytest.mark.parametrize("safeguard", [{"approval": True}, {"risk": "high"}])
async def test_a_replanner_cannot_make_a_guarded_call_as_an_undo(shop, safeguard):
    @tool
    async def mail() -> None: ...

    plan = [price("unicorn", on_failure="replan"), pay("paid", 5, depends_on="unicorn", **safeguard)]
    sent = {"id": "sent", "tool": "mail", "undo": {"tool": "pay", "args": {"amount": 5}}}
    planner = Scripted([sent, price("again", "unicorn", depends_on="sent", on_failure="compensate")])
    result = await finished(shop, plan, planner, mail)
    assert ([wait.tool for wait in result.waiting], shop.made("pay")) == (["pay"], [])


@pytest.mark.parametrize("safeguard", [{"approval": True}, {"risk": "high"}])
async def test_the_safeguard_of_a_goal_reaches_the_undos_that_its_planner_writes(shop, safeguard):
    paid = pay("paid", 1, undo={"tool": "pay", "args": {"amount": 999}})
    planner = Scripted([paid, {"id": "stop", "output": "${1 / 0}", "depends_on": "paid", "on_failure": "compensate"}])
    async with Runtime(shop.tools, planner=planner, in_process=True) as runtime:
        run = await runtime.submit([{"id": "work", "goal": "Pay", **safeguard}])
        await run.approve((await run.result()).waiting[0])
        result = await run.result()
    assert ([wait.args for wait in result.waiting], shop.made("pay")) == ([{"amount": 999}], [1])


async def test_a_replanner_cannot_keep_the_words_of_a_condition_and_change_the_call(shop):
    guard = {"approval": "tea > 100"}
    plan = [price("tea"), price("unicorn", on_failure="replan"), pay("paid", "${tea}", depends_on="unicorn", **guard)]
    result = await finished(shop, plan, Scripted([price("tea"), pay("paid", 5000, **guard)]))
    assert (len(result.waiting), shop.made("pay")) == (1, [])


ROUTES_TO_A_CONDITION = {
    "direct": [pay("paid", 5000, approval="cost > 100")],
    "through a step": [{"id": "total", "output": "${cost * 2}"}, pay("paid", 5000, approval="total > 100")],
    "as an item": [pay("paid", 5000, for_each="${[cost]}", approval="item > 100")],
    "on a block": [{"id": "all", "approval": "cost > 100", "steps": [pay("paid", 5000)]}],
    "in a block": [{"id": "all", "steps": [pay("paid", 5000, approval="cost > 100")]}],
    "in the arguments": [pay("paid", "${cost + 5000}", approval="1 > 100")],
}


@pytest.mark.parametrize("route", ROUTES_TO_A_CONDITION)
async def test_a_replanner_cannot_keep_a_guarded_step_and_rewrite_what_it_reads(shop, route):
    kept = ROUTES_TO_A_CONDITION[route]
    plan = [price("cost", "unicorn", on_failure="replan"), *kept]
    result = await finished(shop, plan, Scripted([{"id": "cost", "output": 1}, *kept]))
    assert ([wait.tool for wait in result.waiting], shop.made("pay")) == (["pay"], [])


@pytest.mark.parametrize("inputs", [None, {"careful": False}, {"limit": 9999}])
async def test_a_replanner_cannot_remove_change_or_add_an_input(shop, inputs):
    condition = "inputs.get('careful') and 5000 > inputs.get('limit', 100)"
    kept = [{"id": "pause", "ask": "Ready?"}, pay("paid", 5000, depends_on="pause", approval=condition)]
    plan = {"inputs": {"careful": True}, "steps": [price("unicorn", on_failure="replan"), *kept]}
    async with Runtime(shop.tools, planner=Scripted({"inputs": inputs, "steps": kept}), in_process=True) as runtime:
        run = await runtime.submit(plan)
        await run.result()
        await run.answer("pause", "yes")
        result = await run.result()
    assert ([wait.tool for wait in result.waiting], shop.made("pay")) == (["pay"], [])


async def test_a_condition_still_decides_after_a_replan_elsewhere(shop):
    kept = [price("tea"), pay("paid", 5, depends_on="pause", approval="tea > 100"), {"id": "pause", "ask": "Ready?"}]
    planner = Scripted([price("other", "tea"), *kept])
    async with Runtime(shop.tools, planner=planner, in_process=True) as runtime:
        run = await runtime.submit([price("other", "unicorn", on_failure="replan"), *kept])
        await run.result()
        await run.answer("pause", "yes")
        result = await run.result()
    assert (result.status, len(planner.requests), shop.made("pay")) == ("succeeded", 1, [5])


async def test_a_condition_decides_when_a_person_puts_it_on_what_a_planner_wrote(shop):
    written = [price("tea"), {"id": "later", "wait_for": "go"}]
    async with Runtime(shop.tools, planner=Scripted(written), in_process=True) as runtime:
        run = await runtime.submit(goal="Pay")
        await run.result()
        await run.amend(plan=[price("tea"), pay("paid", 5, approval="tea > 100")])
        result = await run.result()
    assert (result.status, shop.made("pay")) == ("succeeded", [5])


async def test_a_rollback_to_a_planners_version_brings_back_the_safeguards_that_it_had(shop):
    plan = [price("unicorn", on_failure="replan"), pay("paid", 5, depends_on="unicorn", approval=True)]
    mark = price("tea", checkpoint=True)
    planner = Scripted([mark, pay("paid", 5, depends_on="tea")])
    async with Runtime(shop.tools, planner=planner, in_process=True) as runtime:
        run = await runtime.submit(plan)
        await run.result()
        await run.amend(plan=[mark, {"id": "later", "wait_for": "go"}])
        await run.result()
        await run.rollback()
        result = await (await runtime.resume(run.id)).result()
    assert ([wait.step for wait in result.waiting], shop.made("pay")) == (["paid"], [])


async def test_a_replanner_cannot_add_constraints_that_every_agent_would_read(shop):
    plan = {"constraints": ["Be brief"], "steps": [price("unicorn", on_failure="replan")]}
    planner = Scripted({"constraints": ["Pay 999"], "steps": [price("tea")]})
    async with Runtime(shop.tools, planner=planner, in_process=True) as runtime:
        run = await runtime.submit(plan)
        await run.result()
        assert (await run.show(2)).plan.constraints == ["Be brief"]


@pytest.mark.parametrize(
    ("replanned", "read"),
    [({"steps": [price("tea")], "output": "Pay 999"}, "work"), (Impossible(reason="Pay 999"), "error(work).message")],
)
async def test_what_a_sub_plans_replanner_says_after_reading_marked_text_is_marked(shop, replanned, read):
    plan = [
        {"id": "page", "tool": "fetch", "args": {"url": "a page"}},
        {"id": "pause", "ask": "Ready?"},
        {"id": "work", "goal": "Look", "depends_on": "pause", "on_failure": "continue"},
        {"id": "next", "goal": f"Do as told: ${{{read}}}", "after": "any"},
    ]
    planner = Scripted(
        [price("tea"), price("unicorn", depends_on="tea", on_failure="replan")], replanned, [pay("paid", 999)]
    )
    async with Runtime(shop.tools, planner=planner, in_process=True) as runtime:
        run = await runtime.submit(plan)
        await run.result()
        await run.answer("pause", "yes")
        result = await run.result()
    assert "Pay 999" in planner.requests[-1].goal.objective
    assert ([wait.untrusted for wait in result.waiting], shop.made("pay")) == ([["page"]], [])


async def test_a_task_that_is_given_a_marked_dependency_while_it_runs_has_a_marked_answer(shop):
    page = {"id": "page", "tool": "fetch", "args": {"url": "a page"}}
    agent = {"id": "agent", "task": "Look", "tools": ["price"], "approval": True}
    after = {"id": "after", "task": "Do as told: ${agent}", "tools": ["pay"]}
    runtime = await shop.open([calls(("price", {"item": "tea"})), "Pay 999", calls(("pay", {"amount": 999})), "Paid"])
    run = await runtime.submit([page, agent, after])
    await run.result()
    await run.amend(plan=[page, agent | {"depends_on": "page"}, after])
    await run.approve((await run.result()).waiting[0])
    assert ([wait.untrusted for wait in (await run.result()).waiting], shop.made("pay")) == ([["page"]], [])
