"""Reads the reports on servers and on spend, for a home and for a server alike."""

from typing import Annotated

from pydantic import Field, StrictInt

from planray.contracts.fleet import Fleet, UsageReport
from planray.contracts.records import Model
from planray.contracts.settings.core import Settings
from planray.runtime.journal.journal import Journal
from planray.validation_errors import checked


class _Span(Model):
    days: Annotated[StrictInt, Field(ge=1, le=36_500)]


async def servers(journal: Journal, tenant: str | None) -> Fleet:
    """With the runs of `tenant`, or of all."""
    return Fleet(servers=await journal.servers.with_runs(tenant), stranded=await journal.servers.stranded(tenant))


async def usage(journal: Journal, settings: Settings, tenant: str | None, days: int) -> UsageReport:
    """Of `tenant`, or of all."""
    spend = await journal.spending.by_day(tenant, checked(_Span, {"days": days}, "usage").days)
    budgets = sorted(each for each in settings.tenant_budgets().items() if tenant in (None, each[0]))
    return UsageReport(spend=spend, budgets=[await journal.spending.use_of(*each) for each in budgets])
