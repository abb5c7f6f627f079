"""A run's share in its tenant's spend and budget. `journal/spending.py` keeps the totals, for all servers.

A model call of a tenant with a budget is granted only out of a portion, which the driver draws just before the commit.
If none is to be had, the run opens one wait, and its other calls queue behind that. The wait is closed when the period
ends, when the journal says that the call now fits, and whenever the run is loaded. The calls then claim again.
"""

from planray.contracts.events import AttemptStarted
from planray.contracts.settings.core import DAY, TenantBudget
from planray.contracts.usage import Usage
from planray.runtime.engine.active_run import ActiveRun, ShownInWait
from planray.runtime.journal.interface import Charge, Price
from planray.runtime.state.node import Node


def charge_start(run: ActiveRun, started: AttemptStarted) -> None:
    """A model call is charged its most as it starts."""
    assert started.reserved
    _charge(run, started, started.reserved, 1, reserved=started.reserved.cost)


def charge_end(run: ActiveRun, started: AttemptStarted, usage: Usage | None) -> None:
    """What it did not use comes back, in the period and on the day in which it began. A lost call stays charged."""
    assert started.reserved
    _charge(run, started, started.reserved, -1, reserved=-started.reserved.cost)
    _charge(run, started, started.reserved if usage is None else usage, 1, reserved=0)


def _charge(run: ActiveRun, started: AttemptStarted, usage: Usage, sign: int, reserved: float) -> None:
    if usage.model_calls or usage.cost:
        since = max(started.at // DAY * DAY, started.period or 0)
        amounts = sign * usage.model_calls, sign * usage.tokens, sign * usage.cost
        run.charges.append(Charge(since, started.tool, *amounts, reserved))


def wait_for_budget(run: ActiveRun, node: Node, budget: TenantBudget, price: Price) -> None:
    """The tenant's budget does not cover this call now."""
    state = run.state
    if state.account.reservations or state.budget_wait:
        run.awaiting_budget[node] = None
        return
    what = f"the budget of the tenant {state.created.principal.tenant}, ${budget.cost:,g} for each {_span(budget.per)},"
    shown: ShownInWait = {"tool": node.own_call.tool}
    if price.least > budget.cost:
        shown["message"] = f"{what} is less than this call needs, ${price.least:.4g}; it goes on when that is raised"
    else:
        shown["message"] = (
            f"{what} is spent, or reserved for calls under way; "
            "this goes on when they leave enough, in the next period, or when the budget is raised"
        )
        shown["expires"] = budget.period(run.now) + budget.per
    run.open_wait(node, "budget", shown, price=list(price))


def try_budget_again(run: ActiveRun) -> None:
    if node := run.state.budget_wait:
        run.close_wait(node)


def _span(seconds: float) -> str:
    size, unit = next((each for each in ((DAY, "d"), (3600, "h"), (60, "m")) if not seconds % each[0]), (1, "s"))
    return f"{seconds / size:g}{unit}"
