"""Plans, prices and conditions for tests of what tenants spend."""

import asyncio

A_DOLLAR = {"input_price": 0, "output_price": 100, "max_tokens": 10_000}
"""Options for a model whose longest reply costs a dollar."""


def tasks(count):
    return [{"id": f"t{number}", "task": f"Say {number}"} for number in range(count)]


def tenants(cost, per="3650d"):
    return {"acme": {"budget": {"cost": cost, "per": per}}}


async def budget_wait(run):
    while (result := await run.status()).status != "waiting":
        assert result.status in ("planning", "running", "interrupted"), result
        await asyncio.sleep(0.02)
    (wait,) = result.waiting
    assert wait.kind == "budget"
    return wait


async def until_spent(home, cost, waiting=0):
    while (use := (await home.usage()).budgets[0]).spent < cost or use.waiting < waiting:
        await asyncio.sleep(0.02)
    assert (use.spent, use.waiting) == (cost, waiting)
