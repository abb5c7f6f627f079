"""A shop that pays refunds and sends mail, for the page's tests. Each call is a line in a `Desk`'s log."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel

from planray import tool
from support.probes import DESK, Desk


class Receipt(BaseModel):
    id: str
    cents: int


@tool(effect="write", risk="high")
async def refund(desk: str, order: str, amount: Decimal) -> str:
    """Pay a customer back."""
    Desk(desk).write(f"{order} {amount}")
    return f"re_{order}"


@refund.compensate
async def charge_again(result: str) -> None:
    pass


def weekday(day: date) -> date:
    if day.weekday() > 4:
        raise ValueError("no train runs at the weekend")
    return day


@tool(effect="write", risk="high")
async def book(
    desk: str, day: Annotated[date, AfterValidator(weekday)], seats: int, cabin: Literal["economy", "first"], meal: bool
) -> None:
    """Book seats on a train."""
    Desk(desk).write(f"{day} {seats} {cabin} {meal}")


@tool(effect="write")
async def mail(to: str, body: str) -> None:
    """Send a message."""


@tool(effect="write")
async def charge(desk: str) -> Receipt:
    """Charge a card, and raise as if the connection had dropped."""
    Desk(desk).write("charge")
    raise ConnectionError("the line went dead")


TOOLS = [refund, book, mail, charge]


def refunds(*amounts, **fields):
    """One step that refunds each amount, to the orders o0, o1 and so on."""
    orders = [{"id": f"o{number}", "amount": str(amount)} for number, amount in enumerate(amounts)]
    args = {"desk": DESK, "order": "${item.id}", "amount": "${item.amount}"}
    return {"id": "refunds", "tool": "refund", "for_each": orders, "args": args, **fields}
