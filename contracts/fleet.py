"""What an operator is told of the servers that share a journal, and of what their tenants spend."""

from typing import Literal

from planray.contracts.records import Model
from planray.contracts.results import RunStatus


class ServerSummary(Model):
    name: str
    url: str
    """Where it listens, or `stdio` for `planray mcp`."""
    version: str
    started: float
    status: Literal["serving", "stopping", "lost"]
    lease: float | None
    """Seconds until its lease runs out, and negative once it has. On SQLite there is none."""
    runs: dict[RunStatus, int]
    """The unfinished runs that it owns. Those of a lost server are taken when they have something to do."""


class StrandedRun(Model):
    """A run that has something to do, and that every server has refused."""

    run: str
    reason: str


class Fleet(Model):
    servers: list[ServerSummary]
    stranded: list[StrandedRun]
    """The oldest thousand."""


class Spend(Model):
    """One tenant's calls to one model, that began on one day. A call under way, or lost, counts as its most."""

    tenant: str
    day: str
    """In UTC, as 2031-05-17."""
    model: str
    calls: int
    tokens: int
    cost: float


class BudgetUse(Model):
    """A tenant's budget in the present period."""

    tenant: str
    cost: float
    per: float
    spent: float
    reserved: float
    """The part of `spent` that is for calls under way, which return what they do not use."""
    renews: float
    """When the next period begins."""
    waiting: int
    """How many runs wait for it."""


class UsageReport(Model):
    spend: list[Spend]
    """The latest day first."""
    budgets: list[BudgetUse]
