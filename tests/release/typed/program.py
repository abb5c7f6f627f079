"""A user's program, for type checkers only. Each must report every line marked `rejected`, and no other."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, assert_type

import planray
from planray import Budget, Context, Goal, Patch, Plan, Principal, Step, steps, testing, tool


@dataclass
class Order:
    id: str
    total: Decimal


@dataclass
class Receipt:
    number: int


@tool(effect="read")
def late_orders(days: int = 5) -> list[Order]:
    return []


@tool
async def refund(ctx: Context, order: str, amount: Decimal) -> Receipt:
    return Receipt(1)


@tool
async def count(text: str) -> int:
    return 0


@tool
def mail(ctx: Context, to: str) -> bool:
    return True


@tool
def log(line: str, ctx: Context) -> int:
    return 0


@tool
async def charge(customer: int, amount: Decimal, *, ctx: Context) -> Receipt:
    return Receipt(1)


@tool
def show(thing: object, times: int) -> str:
    return ""


@planray.plan
def refunds(days: int = 5) -> list[Receipt]:
    late = late_orders.step(days=days)
    return steps.each(late, lambda order: refund.options(approval=order.total > 100).step(order.id, amount=order.total))


@planray.plan(budget={"tool_calls": 5}, concurrency=2)
def right(name: str) -> None:
    late = assert_type(late_orders.step(), list[Order])
    assert_type(refund.step(order="A1", amount=late[0].total * 2), Receipt)
    assert_type(count.options(timeout="5m", retry=3).options(depends_on=late).step(text=name), int)
    assert_type(mail.options(timeout=timedelta(minutes=1), retry={"attempts": 2}).step(to=name), bool)
    assert_type(log.step(line=steps.text("{}", name)), int)
    assert_type(charge.options(risk="high").step(1, amount=Decimal(1)), Receipt)
    assert_type(show.step(late, times=2), str)
    assert_type(refunds.step(days=1), list[Receipt])
    assert_type(steps.each(late, lambda order: count.step(order.id), when=lambda order: order.total > 0), list[int])
    assert_type(steps.select(late, lambda order: order.total), list[Decimal])
    assert_type(steps.when(steps.length(late) > 0, lambda: count.step("a")), int | None)
    assert_type(steps.when(name == "a", lambda: count.step("a"), otherwise=lambda: late), int | list[Order])
    assert_type(steps.repeat(lambda: count.step("a"), until=lambda n: n > 1, interval="1m"), int)
    assert_type(steps.task("Write"), str)
    assert_type(steps.task("Write", returns=Receipt, tools=[refund, "files.read"]), Receipt)
    assert_type(steps.task("Write", returns=list[Receipt]), list[Receipt])
    assert_type(steps.task("Write", returns={"type": "string"}), Any)
    assert_type(steps.ask("How many?", choices=[1, 2]), int)
    assert_type(steps.wait_for("paid", returns=Receipt, timeout="3d", depends_on=steps.sleep("2d")), Receipt)


@planray.plan
def wrong(name: str) -> list[Order]:
    late = late_orders.step()
    late_orders.step(dys=1)  # rejected
    late_orders.step(days=name)  # rejected
    count.step()  # rejected
    count.step(text=late)  # rejected
    refund.step(order="A1", amont=Decimal(1))  # rejected
    refund.step(ctx=Context(), order="A1", amount=Decimal(1))  # rejected
    mail.options(timeout="5m").step(to=1)  # rejected
    mail.options(aproval=True)  # rejected
    mail.options(on_failure="shrug")  # rejected
    mail.options(when="item > 1")  # rejected
    mail.options(retry={"tries": 2})  # rejected
    steps.each(late, lambda order: order.totl)  # rejected
    steps.each(late, lambda order: mail.step(to=order.total))  # rejected
    steps.each(count.step("a"), lambda n: n)  # rejected
    steps.task("Write", returns=Receipt).numbr + 1  # rejected
    steps.value(1, timeout="5m")  # rejected
    refunds.step(days="5")  # rejected
    return refunds.step()  # rejected


async def running() -> None:
    assert_type(late_orders(days=1), list[Order])
    assert_type(await count("a"), int)
    assert_type(refunds(days=7).yaml(), str)
    planray.run(refunds(days=7))
    planray.run(refunds, inputs={"days": 7})
    async with planray.Runtime(tools=[refunds, mail, "tools.py"]) as runtime:
        await runtime.submit(refunds())
    result = testing.run(refunds(), fakes={"refund": Receipt(1)}, approve=lambda wait: wait.tool == "refund")
    assert_type(result.calls[0].tool, str)
    testing.crash_everywhere(refunds(), setup=list, check=lambda: True, approve=True)
    refunds(days="7")  # rejected
    refunds(weeks=1)  # rejected
    testing.run(refunds(), aprove=True)  # rejected


def as_data() -> None:
    step = Step(id="b", tool="mail", timeout="5m", retry={"attempts": 2}, depends_on="a", fallback={"tool": "log"})
    assert_type(step.timeout, float | None)
    assert_type(step.depends_on, list[str])
    Plan(steps=[step, {"id": "a", "output": 1}], budget={"time": "1h"}, assumptions="It is open")
    Patch(drop="a")
    Budget(time="1h")
    Goal(objective="Refund", constraints="Be kind")
    Principal(permissions="billing")
    Step(id="a", timout="5m")  # rejected
    Step(id="a", timeout=[5])  # rejected
    Step(tool="mail")  # rejected
