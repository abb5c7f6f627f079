"""`task` steps: an agent's loop, with a scripted model behind real HTTP."""

import asyncio
import json
import os
import signal
import sys
import threading
import time

import pytest

from planray import Home, Runtime, tool
from support.model_server import MODEL, Error, ModelServer, calls
from support.shop import events, price, until


def task(*tools, **fields):
    return {"id": "agent", "task": "Do the shopping", "tools": list(tools), **fields}


async def run_of(shop, script, *steps, budget=None, **sections):
    run = await (await shop.open(script, **sections)).submit(list(steps), budget=budget)
    return run, await run.result()


@tool(effect="read", specialist="maths")
def double(n: int) -> int:
    """Twice a number."""
    return 2 * n


async def test_an_agent_calls_tools_and_returns_a_value_that_later_steps_use(runtime):
    def script(request):
        if not request.results:
            return calls(("double", {"n": 1}), ("double", {"n": "20"}))
        return {"sum": sum(map(int, request.results))}

    returns = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
    with ModelServer(script) as model:
        running = await runtime([double], config=model.config())
        run = await running.submit({"steps": [task("double", returns=returns)], "output": "${agent.sum}"})
        result = await run.result()
    assert (result.output, result.usage.model_calls, result.usage.tool_calls) == (42, 2, 2)


async def test_an_agent_sees_only_its_dependencies_and_its_tools(shop):
    steps = [
        {"id": "far", "output": "a far secret"},
        {"id": "aside", "output": "a side secret"},
        {"id": "near", "output": "${len(far)}"},
        task("price", depends_on=["near"]),
    ]
    _, result = await run_of(shop, [calls(("pay", {"amount": 1})), "Done"], *steps)
    first = shop.model.requests[0]
    assert first.tools == ["price"] and "near = 12" in first.text and "secret" not in first.text
    assert result.output["agent"] == "Done" and not shop.calls


async def test_calls_asked_for_together_run_at_once_and_come_back_in_order(shop):
    script = [calls(("hold", {"name": "a"}), ("hold", {"name": "b"}), ("price", {"item": "unicorn"})), "Done"]
    run = await (await shop.open(script)).submit([task("hold", "price")])
    await until(lambda: len(shop.calls) == 3)
    shop.gate.set()
    assert (await run.result()).status == "succeeded"
    first, second, failed = shop.model.requests[1].results
    assert (first, second) == ('"a"', '"b"') and "unicorns are not sold" in failed


async def test_an_answer_that_does_not_fit_returns_is_sent_back(shop):
    _, result = await run_of(shop, ["About three", "3"], task(returns={"type": "integer"}))
    assert result.output == {"agent": 3} and "does not fit" in shop.model.requests[1].text


async def test_a_loop_ends_at_its_turn_limit(shop):
    def script(request):
        return calls(("price", {"item": "tea"}))

    _, result = await run_of(shop, script, task("price"), specialists={"default": {"max_turns": 3}})
    assert result.status == "failed"
    assert ["last turn" in request.text for request in shop.model.requests] == [False, False, True]


async def test_policy_and_approval_hold_inside_the_loop(shop):
    policy = [{"tool": "pay", "when": "args.amount > 100", "action": "deny"}, {"tool": "pay", "action": "approve"}]
    script = [calls(("pay", {"amount": "500"})), calls(("pay", {"amount": 50})), "Paid"]
    run, result = await run_of(shop, script, task("pay"), policy=policy)
    (wait,) = result.waiting
    assert (wait.kind, wait.args, shop.calls) == ("approval", {"amount": 50}, [])
    assert "error" in shop.model.requests[1].results[0]
    await run.approve(wait.id, {"amount": 40})
    assert (await run.result()).output == {"agent": "Paid"} and shop.made("pay") == [40]


async def test_an_agent_that_obeys_a_page_cannot_write_without_approval(shop):
    script = [calls(("fetch", {"url": "a page"})), calls(("pay", {"amount": 999})), "Refused"]
    run, result = await run_of(shop, script, task("fetch", "pay"))
    (wait,) = result.waiting
    assert wait.kind == "approval" and wait.untrusted
    await run.deny(wait.id, "not ours")
    assert (await run.result()).status == "succeeded"
    assert not shop.made("pay") and "not ours" in shop.model.requests[2].results[1]


async def test_an_agent_goes_on_after_a_denial_made_while_no_runtime_was_alive(shop):
    with ModelServer([calls(("pay", {"amount": 5})), "Not paid"]) as model:
        config = model.config(policy=[{"tool": "pay", "action": "approve"}])
        async with Runtime(shop.tools, in_process=True, config=config) as runtime:
            (wait,) = (await (await runtime.submit([task("pay")], id="r")).result()).waiting
        async with Home() as home:
            await (await home.get("r")).deny(wait.id, "not today")
        async with Runtime(shop.tools, in_process=True, config=config) as runtime:
            result = await (await runtime.resume("r")).result()
    assert (result.status, result.output, shop.calls) == ("succeeded", {"agent": "Not paid"}, [])


async def test_an_agents_calls_are_budgeted_and_it_goes_on_with_a_larger_budget(shop):
    script = [calls(*(("pay", {"amount": amount}) for amount in range(5))), "Paid"]
    run, result = await run_of(shop, script, task("pay"), budget={"tool_calls": 3})
    assert (result.status, result.error.code, len(shop.calls)) == ("paused", "budget_exhausted", 3)
    await shop.runtime.resume(run.id, budget={"tool_calls": 5})
    assert (await run.result()).status == "succeeded"
    assert sorted(shop.made("pay")) == [0, 1, 2, 3, 4] and len(shop.model.requests) == 2


@pytest.mark.parametrize(("meter", "limit"), [("tokens", 6000), ("cost", 0.006), ("model_calls", 4)])
async def test_parallel_agents_never_overshoot_a_budget(shop, meter, limit):
    def as_long_as_allowed(request):
        return "word" * request.max_tokens

    options = {"max_tokens": 1000, "input_price": 1, "output_price": 1}
    step = task(for_each="${range(20)}")
    _, result = await run_of(shop, as_long_as_allowed, step, budget={meter: limit}, options=options)
    assert (result.status, result.error.code) == ("paused", "budget_exhausted")
    assert limit / 2 < getattr(result.usage, meter) <= limit


async def test_parallel_calls_that_meet_a_rate_limit_share_one_pause(shop):
    limited, counting = [], threading.Lock()

    def script(request):
        if request.planning:
            return [task(for_each="${range(20)}")]
        with counting:
            if len(shop.model.requests) > 6 and not limited:
                limited.append(time.monotonic())
            refused = limited and time.monotonic() < limited[0] + 1
        return Error(429, "Slow down", retry_after=1) if refused else "Done"

    run, result = await shop.reach(script, options={"concurrency": 4})
    assert (result.output, result.plan_version) == ({"agent": ["Done"] * 20}, 1)
    refusals = [event for event in await events(run, "attempt_ended") if event.error]
    assert 1 <= len(refusals) <= 4
    assert len(shop.model.requests) == 1 + 20 + len(refusals)


async def test_a_model_call_that_was_refused_costs_no_tokens(shop):
    _, result = await run_of(shop, [Error(429, retry_after=0), "Done"], price("tea"), task())
    assert result.status == "succeeded" and result.usage.tokens < 500


TOOLS = """
from planray import tool

@tool
def pay(amount: int) -> str:
    with open({ledger!r}, "a") as ledger:
        print(amount, file=ledger)
    return f"paid {{amount}}"
"""


async def test_a_run_killed_in_mid_loop_repeats_no_committed_model_call_and_no_write(tmp_path):
    ledger, killed = tmp_path / "ledger", threading.Event()
    (tmp_path / "till.py").write_text(TOOLS.format(ledger=str(ledger)))
    (tmp_path / "plan.json").write_text(json.dumps([task("pay")]))

    def script(request):
        if len(request.results) < 2:
            return calls(("pay", {"amount": len(request.results) + 1}))
        killed.wait(120)
        return " and ".join(map(json.loads, request.results))

    with ModelServer(script) as model:

        async def planray(*arguments):
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "planray", *arguments, "--in-process", "--json"),
                cwd=tmp_path,
                env=os.environ | model.environment(),
                stdout=asyncio.subprocess.PIPE,
                start_new_session=True,
            )

        first = await planray("run", "plan.json", "--tools", "till.py", "--model", MODEL, "--id", "r1")
        try:
            await until(lambda: len(model.requests) == 3)
        finally:
            os.killpg(first.pid, signal.SIGKILL)
            await first.communicate()
            killed.set()
        output, _ = await (await planray("resume", "r1")).communicate()

    assert json.loads(output)["output"] == {"agent": "paid 1 and paid 2"}
    assert ledger.read_text().split() == ["1", "2"]
    assert [len(request.results) for request in model.requests] == [0, 1, 2, 2]
