"""Safeguards and untrusted marks where tasks, sub-plans and replanning meet. The model is scripted."""

import pytest

from planray import Context, PlanrayError, Runtime, tool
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
