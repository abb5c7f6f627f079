"""The tools and the planner of the kept journals. A run resumes only with the tools that it had, so they stay."""

import os
from decimal import Decimal
from pathlib import Path

from planray import NOT_APPLIED, ToolError, tool

LEDGER = Path("ledger")


@tool(effect="read")
def quote(item: str) -> dict:
    """The price of an item, with a leaflet that is too large to store inline."""
    if item == "sold out":
        raise ToolError("there are none left")
    return {"price": Decimal("19.90"), "picture": b"\xff\x00", "leaflet": "订单" * 6000}


@tool(effect="write")
def pay(item: str, amount: Decimal) -> str:
    """Pay for an item."""
    with LEDGER.open("a") as ledger:
        print(item, amount, file=ledger)
    if os.environ.get("CRASH"):
        os._exit(9)
    return f"paid {item}"


@pay.reconcile
def find_payment(item: str) -> object:
    return f"paid {item}" if item in LEDGER.read_text() else NOT_APPLIED


TOOLS = [quote, pay]


def purchase(item, **fields):
    payment = {"item": "${item}", "amount": "${offer.price}"}
    return {
        "steps": [
            {"id": "offer", "tool": "quote", "args": {"item": item}, "checkpoint": True},
            {"id": "payments", "for_each": [item], "tool": "pay", "args": payment, **fields},
        ],
        "output": "${[payments, offer.price, offer.picture, len(offer.leaflet)]}",
    }


class Planner:
    async def plan(self, request):
        return purchase("sold out")

    async def replan(self, request):
        return purchase("desk", approval=True)
