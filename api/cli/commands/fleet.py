"""The commands that report on the servers, and on what tenants spend."""

from typing import Annotated

from typer import Option

from planray.cli import options
from planray.cli.context import open_home
from planray.cli.render.result import section
from planray.cli.terminal import moment, out, out_json, say, table
from planray.contracts.fleet import BudgetUse, ServerSummary, Spend
from planray.contracts.results import ACTIVE


async def servers(as_json: options.Json = False) -> None:
    """List the servers with their runs and leases, and the runs that none can take."""
    async with open_home() as home:
        fleet = await home.servers()
    if as_json:
        out_json(fleet)
    elif not fleet.servers:
        say("No server is running.")
    else:
        heading = "SERVER", "URL", "VERSION", "STARTED", "STATUS", "LEASE", "ACTIVE", "WAITING", "PAUSED"
        out(*table([heading, *map(_server, fleet.servers)]))
        if fleet.stranded:
            rows = [(each.run, " ".join(each.reason.split())) for each in fleet.stranded]
            out("", *section("Runs that no server can take", rows))


async def usage(
    days: Annotated[int, Option("--days", metavar="N", help="Today and the days before it, in UTC.")] = 30,
    tenant: Annotated[str | None, Option("--tenant", metavar="NAME", help="Only this tenant.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what each tenant has spent on each model on each day, and how its budget stands."""
    async with open_home() as home:
        report = await home.usage(days=days, tenant=tenant)
    if as_json:
        out_json(report)
        return
    if report.spend:
        rows = [(each.day, each.tenant, each.model, *_sums([each])) for each in report.spend]
        heading = "DAY", "TENANT", "MODEL", "CALLS", "TOKENS", "COST"
        out(*table([heading, *rows, ("total", "", "", *_sums(report.spend))]))
    else:
        say("No model was called in that time.")
    if report.budgets:
        heading = "TENANT", "BUDGET", "SPENT", "UNDER WAY", "RENEWS", "RUNS WAITING"
        out("", *table([heading, *map(_budget, report.budgets)]))


def _server(each: ServerSummary) -> tuple[object, ...]:
    lease = "" if each.lease is None else f"{each.lease:.1f} s" if each.lease > 0 else f"ended {-each.lease:,.0f} s ago"
    active = sum(count for status, count in each.runs.items() if status in ACTIVE)
    runs = (f"{count:,}" for count in (active, each.runs.get("waiting", 0), each.runs.get("paused", 0)))
    return each.name, each.url, each.version, moment(each.started), each.status, lease, *runs


def _sums(spend: list[Spend]) -> tuple[str, str, str]:
    calls, tokens = sum(each.calls for each in spend), sum(each.tokens for each in spend)
    return f"{calls:,}", f"{tokens:,}", _dollars(sum(each.cost for each in spend))


def _budget(each: BudgetUse) -> tuple[object, ...]:
    return each.tenant, *map(_dollars, (each.cost, each.spent, each.reserved)), moment(each.renews), each.waiting


def _dollars(cost: float) -> str:
    return f"${cost:,.4f}"


COMMANDS: list[options.Command] = [servers, usage]
