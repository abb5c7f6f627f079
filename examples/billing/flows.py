"""The month's billing as a plan in Python. plan.yaml is the same plan as a file."""

from dataclasses import dataclass
from decimal import Decimal

from tools import charge, list_customers, look_up, send_email

import planray
from planray import steps


@dataclass
class Summary:
    charged: int
    total: Decimal
    not_charged: list[int]


def bill(customer: int) -> Decimal:
    account = look_up.step(customer=customer)
    receipt = charge.step(customer=customer, amount=account.due)
    body = steps.text("We charged {} USD. Your receipt is number {}.", receipt.amount, receipt.id)
    send_email.step(to=account.email, body=body)
    return receipt.amount


@planray.plan
def billing(customers: int = 5000) -> Summary:
    """Charge every customer who is due, and send each a receipt."""
    due = list_customers.step(count=customers)
    # A declined card stops that customer's email, and nothing else. The amount is then None.
    amounts = steps.each(due, bill, on_failure="continue")
    paid = steps.select(amounts, lambda amount: amount, where=lambda amount: steps.not_(steps.is_none(amount)))
    unpaid = steps.expr("[c for c, amount in zip(due, amounts) if amount == null]", due=due, amounts=amounts)
    return steps.value(Summary(steps.length(paid), steps.total(paid), unpaid), id="summary", after="any")
