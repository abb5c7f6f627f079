"""A shop's tools and plans in Python, as a user would write them."""

from dataclasses import dataclass
from decimal import Decimal

import planray
from planray import Context, steps, tool


@dataclass
class Order:
    id: str
    total: Decimal


@dataclass
class Receipt:
    order: str
    amount: Decimal


@tool(effect="read")
def late_orders(days: int) -> list[Order]:
    return [Order(f"A{n}", Decimal("19.90") * n) for n in range(days, 8)]


@tool
async def refund(ctx: Context, order: str, amount: Decimal) -> Receipt:
    return Receipt(order, amount)


@planray.plan
def refunds(days: int = 5, limit: Decimal = Decimal(1000)) -> list[Receipt]:
    """Refund the orders that came late."""
    late = late_orders.step(days=days)
    return steps.each(
        late, lambda order: refund.options(approval=order.total > limit).step(order=order.id, amount=order.total)
    )


@planray.plan
def misspelt() -> None:
    late = late_orders.step(days=1)
    steps.each(late, lambda order: refund.step(order=order.id, amont=order.total))  # the mistake
