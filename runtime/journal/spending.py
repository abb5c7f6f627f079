"""What each tenant has spent on models, and the portions of its budget that runs have drawn.

Spend is stored with the events that cause it. A portion is stored just before: it holds the price of calls that are
about to be granted, and the commit that grants them deletes it. It counts only while its run has the epoch in which it
was drawn, so whatever takes a run from its owner also returns its portion.

Drawing takes no lock, so a paused server holds up no other. A server stores its portions, and then reads the tenant's
total again. Of two that draw together at least one sees the other, and gets nothing if both do not fit.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from planray.contracts.fleet import BudgetUse, Spend
from planray.contracts.settings.core import DAY, TenantBudget
from planray.runtime import clock
from planray.runtime.journal.database import Connection, insert
from planray.runtime.journal.interface import Append, Draw, Price
from planray.runtime.journal.tables import EACH, Tables

WOKEN_AT_ONCE = 500
_ROUNDING = 1e-9

# One statement, so that a portion that is turning into spend is seen as exactly one of them.
_TOTAL = """
SELECT coalesce(sum(cost), 0), coalesce(sum(reserved), 0) FROM (
    SELECT cost, reserved FROM spend WHERE tenant = :tenant AND since >= :began AND since < :ends
    UNION ALL
    SELECT cost, cost FROM portions CROSS JOIN runs ON runs.id = run AND runs.epoch = portions.epoch
    WHERE portions.tenant = :tenant AND since >= :began AND since < :ends
      AND portions.epoch || ' ' || run NOT IN (SELECT value FROM json_each(:except))
) AS parts
"""
_ADD = (
    "ON CONFLICT (tenant, since, model, writer) DO UPDATE SET calls = spend.calls + excluded.calls, "
    "tokens = spend.tokens + excluded.tokens, cost = spend.cost + excluded.cost, "
    "reserved = spend.reserved + excluded.reserved"
)
# Steps from each tenant to the next in the index, and so does not read a row for each run.
_TENANTS_WITH_WAITS = """
WITH RECURSIVE waiting (name) AS (
    SELECT min(tenant) FROM budget_waits
    UNION ALL SELECT (SELECT min(tenant) FROM budget_waits WHERE tenant > name) FROM waiting WHERE name IS NOT NULL
) SELECT name FROM waiting WHERE name IS NOT NULL
"""


class _Total(NamedTuple):
    spent: float
    reserved: float

    @property
    def under_way(self) -> bool:
        return self.reserved > _ROUNDING


class Spending(Tables):
    async def by_day(self, tenant: str | None, days: int) -> list[Spend]:
        """Of today and the days before it."""
        rows = await self._database.rows(
            f"SELECT CAST(since AS bigint) / {DAY} AS day, tenant, model, sum(calls), sum(tokens), sum(cost) "
            "FROM spend WHERE tenant = coalesce(?, tenant) AND since >= ? GROUP BY 1, 2, 3 ORDER BY 1 DESC, 2, 3",
            [tenant, (clock.now() // DAY - days + 1) * DAY],
        )
        return [
            Spend(
                tenant=tenant,
                day=datetime.fromtimestamp(day * DAY, UTC).date().isoformat(),
                model=model,
                calls=calls,
                tokens=tokens,
                cost=_rounded(cost),
            )
            for day, tenant, model, calls, tokens, cost in rows
        ]

    async def use_of(self, tenant: str, budget: TenantBudget) -> BudgetUse:
        began = budget.period(clock.now())
        total = await self._database.call(partial(_total, tenant=tenant, budget=budget, began=began))
        ((waiting,),) = await self._database.rows("SELECT count(*) FROM budget_waits WHERE tenant = ?", [tenant])
        return BudgetUse(
            tenant=tenant,
            cost=budget.cost,
            per=budget.per,
            spent=_rounded(total.spent),
            reserved=_rounded(total.reserved),
            renews=began + budget.per,
            waiting=waiting,
        )

    async def draw(self, tenant: str, budget: TenantBudget, began: float, draws: Sequence[Draw]) -> list[float]:
        """What each call may cost, or 0 if it must wait. `began` is the period. It is safe to do again."""
        # With the epoch, since this owner may not know yet that one of the runs has another, who has drawn for it.
        own = [f"{draw.epoch} {draw.run}" for draw in draws]

        def draw(db: Connection) -> list[float]:
            before = _total(db, tenant, budget, began, own)
            granted = _shares(budget.cost - before.spent, before.under_way, [draw.price for draw in draws])
            portions: defaultdict[tuple[str, int], float] = defaultdict(float)
            for each, cost in zip(draws, granted, strict=True):
                portions[each.run, each.epoch] += cost
            if not any(granted):
                return granted
            rows = [(run, epoch, tenant, began, cost) for (run, epoch), cost in portions.items() if cost]
            again = "ON CONFLICT (run, epoch) DO UPDATE SET since = excluded.since, cost = excluded.cost"
            insert(db, "INSERT INTO portions", rows, again)
            fits = _total(db, tenant, budget, began, own).spent + sum(granted) <= budget.cost + _ROUNDING
            return granted if fits else [0.0] * len(draws)

        return await self._database.call(draw)

    async def affordable(self, budgets: Mapping[str, TenantBudget], owner: str | None) -> list[str]:
        """The runs that wait for their tenant's budget and now fit in it, oldest first.

        They are those of `owner` or, without one, those that a server should take up.
        """
        found = []
        for (tenant,) in await self._database.rows(_TENANTS_WITH_WAITS):
            left, price = 1e300, "least_cost"
            if budget := budgets.get(tenant):
                period = budget.period(clock.now())
                total = await self._database.call(partial(_total, tenant=tenant, budget=budget, began=period))
                left, price = budget.cost - total.spent + _ROUNDING, "most_cost" if total.under_way else "least_cost"
            whose = (
                "+owner = :owner AND adopted"
                if owner
                else "served AND coalesce(owner, '') NOT IN (SELECT value FROM json_each(:alive))"
            )
            rows = await self._database.rows(
                f"SELECT run, {price} FROM budget_waits CROSS JOIN runs ON runs.id = run "
                f"WHERE budget_waits.tenant = :tenant AND least_cost <= :left AND {price} <= :left AND {whose} "
                "AND status IN ('planning', 'running', 'waiting') AND quarantine IS NULL ORDER BY number LIMIT :limit",
                {
                    "tenant": tenant,
                    "left": left,
                    "owner": owner,
                    "alive": json.dumps([] if owner else list(await self.owners.alive())),
                    "limit": WOKEN_AT_ONCE,
                },
            )
            totals = accumulate(cost for _, cost in rows)
            found += [run for (run, _), cost in zip(rows, totals, strict=True) if cost <= left]
        return found


def store_spending(db: Connection, appends: Sequence[Append], writer: str) -> None:
    """Within the transaction that stores `appends`. Each `writer` has its own rows, so that none waits for another."""
    charges: defaultdict[tuple[str, float, str], list[list[Any]]] = defaultdict(list)
    settled: dict[str, tuple[str, Price | None]] = {}
    for append in appends:
        if spending := append.spending:
            for since, model, *amounts in spending.charges:
                charges[spending.tenant, since, model].append(amounts)
            if spending.settles:
                settled[append.run] = spending.tenant, spending.waits_for
    sums = [(*key, writer, *map(sum, zip(*amounts, strict=True))) for key, amounts in charges.items()]
    insert(db, "INSERT INTO spend", sums, _ADD)
    for table in ("portions", "budget_waits") if settled else ():
        db.execute(f"DELETE FROM {table} WHERE run IN {EACH}", [json.dumps(list(settled))])
    insert(db, "INSERT INTO budget_waits", [(run, tenant, *price) for run, (tenant, price) in settled.items() if price])


def _total(db: Connection, tenant: str, budget: TenantBudget, began: float, but: Sequence[str] = ()) -> _Total:
    """Of one period, without the portions `but`, each named by its epoch and its run."""
    period = {"tenant": tenant, "began": began, "ends": began + budget.per, "except": json.dumps(list(but))}
    return _Total(*db.execute(_TOTAL, period).fetchall()[0])


def _shares(left: float, under_way: bool, prices: Sequence[Price]) -> list[float]:
    """A call gets its most. It gets less only while no other is under way, since none can then return anything."""
    shares = []
    for least, most in prices:
        share = most if most <= left + _ROUNDING else left if least <= left and not under_way else 0.0
        shares.append(share)
        left, under_way = left - share, under_way or share > 0
    return shares


def _rounded(cost: float) -> float:
    return max(0.0, round(cost, 10))
