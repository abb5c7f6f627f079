"""What can be told of runs from their rows, without reading their events."""

import json
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunCreated
from planray.contracts.results import ACTIVE, ENDED, TIMED, RunCounts, RunStatus, RunSummary, WaitKind
from planray.runtime.journal.database import storable
from planray.runtime.journal.interface import UNLISTED, Head, Mark
from planray.runtime.journal.leased_owners import LeasedOwners
from planray.runtime.journal.tables import EACH, Tables

# A statement must repeat the condition of a partial index to use it.
_UNFINISHED = "status IN ('planning', 'running', 'waiting', 'paused')"
_SERVED_UNFINISHED = f"served AND {_UNFINISHED}"
SERVED_COUNT = f"SELECT count(*) FROM runs WHERE {_SERVED_UNFINISHED} AND tenant = ?"
_SERVED_ACTIVE = "served AND status IN ('planning', 'running')"
_LONG = 10_000
"""The events past which a run `is_long` in PostgreSQL."""

_STANDING = "SELECT number, runs.id, owner, served, status, quarantine, adopted FROM"
# Steps from each owner to the next in an index, so that no server reads the runs of all the others again and again.
_ACTIVE_UNLESS_LEASED = f"""
WITH RECURSIVE busy (name) AS (
    SELECT min(owner) FROM runs WHERE {_SERVED_ACTIVE}
    UNION ALL SELECT (SELECT min(owner) FROM runs WHERE {_SERVED_ACTIVE} AND owner > name) FROM busy
    WHERE name IS NOT NULL
), lapsed AS (SELECT name FROM busy WHERE name IS NOT NULL EXCEPT SELECT name FROM owners WHERE expires > clock())
{_STANDING} runs WHERE {_SERVED_ACTIVE} AND owner IS NULL
UNION ALL {_STANDING} runs WHERE {_SERVED_ACTIVE} AND owner = :owner AND NOT adopted
UNION ALL {_STANDING} runs WHERE {_SERVED_ACTIVE} AND owner IN (SELECT name FROM lapsed)
AND EXISTS (SELECT 1 FROM lapsed)
"""
_SUM_ENDINGS = """
WITH summed AS (
    DELETE FROM endings WHERE ctid = ANY (ARRAY (SELECT ctid FROM endings LIMIT 200000 FOR UPDATE SKIP LOCKED))
    RETURNING *
) INSERT INTO endings SELECT status, sum(runs) FROM summed GROUP BY status
"""


class Index(Tables):
    """A run that has no live owner may be `interrupted` or `quarantined` here. Those statuses are never stored."""

    async def has(self, run: str) -> bool:
        return bool(await self._database.rows("SELECT 1 FROM runs WHERE id = ?", [run]))

    async def ended(self, runs: Collection[str]) -> list[str]:
        """Those of `runs` that have ended or are gone, in the order in which they ended."""
        rows = await self._database.rows(
            "SELECT value FROM json_each(?) LEFT JOIN runs ON runs.id = value "
            f"WHERE status IS NULL OR status IN {EACH} ORDER BY updated",
            [json.dumps(list(runs)), json.dumps(list(ENDED))],
        )
        return [run for (run,) in rows]

    async def head(self, run: str) -> Head:
        timer, behind = _waits_for(*TIMED), _waits_for("earlier_message")
        columns = f"status, events, tenant, submission, owner, quarantine, served, wake, {timer}, adopted, {behind}"
        head = Head(*await self._row(f"{columns}, format", run))
        if head.owner and await self.owners.alive([head.owner]):
            return head
        # The owner may have committed the run's end, and died, after the row was read. Then the row is read again, so
        # that a finished run is not called interrupted.
        if head.owner and (head.owner, head.events) != tuple(await self._row("owner, events", run)):
            return await self.head(run)
        return replace(head, status=_without_owner(head.status, bool(head.quarantine)), owner=None)

    async def event_counts(self, runs: Collection[str]) -> dict[str, int]:
        return dict(await self._database.rows(f"SELECT id, events FROM runs WHERE id IN {EACH}", [json.dumps([*runs])]))

    async def runs(
        self,
        status: Collection[str] = (),
        tenant: str | None = None,
        limit: int | None = None,
        after: str | None = None,
        text: str = "",
    ) -> list[RunSummary]:
        """Newest first. `after` is the last run of the page before. `text` is in the id, objective or principal."""
        only_unfinished = f"WHERE {_UNFINISHED}" if status and ENDED.isdisjoint(status) else ""
        rows = await self._database.rows(
            f"""
            SELECT id, shown, objective, tenant, principal, created, updated, in_doubt FROM (
                SELECT *, CASE WHEN owner IN (SELECT value FROM json_each(:alive)) THEN status
                               WHEN status IN (SELECT value FROM json_each(:ended)) THEN status
                               WHEN quarantine IS NOT NULL THEN 'quarantined'
                               WHEN status IN (SELECT value FROM json_each(:active)) THEN 'interrupted'
                               ELSE status END AS shown
                FROM runs {only_unfinished}
            ) AS runs
            WHERE number < :before AND instr(id, :unlisted) != 1 AND tenant = coalesce(:tenant, tenant)
              AND (:status = '[]' OR shown IN (SELECT value FROM json_each(:status)))
              AND (:text = '' OR instr(lower(substr(id, instr(id, '/') + 1) || :newline || principal || :newline
                                             || coalesce(objective, '')), lower(:text)) > 0)
            ORDER BY number DESC LIMIT :limit
            """,
            {
                "active": json.dumps(list(ACTIVE)),
                "ended": json.dumps(list(ENDED)),
                "alive": json.dumps(list(await self.owners.alive())),
                "before": 2**63 - 1 if after is None else (await self._row("number", after))[0],
                "unlisted": UNLISTED,
                "tenant": tenant,
                "status": json.dumps(list(status)),
                "text": storable(text),
                "newline": "\n",
                "limit": 2**62 if limit is None else limit,
            },
        )
        return [RunSummary(**dict(zip(RunSummary.model_fields, row, strict=True))) for row in rows]

    async def last_named(self, prefixes: Collection[str], tenant: str) -> RunSummary | None:
        """Of the tenant's runs whose ids sort last under one of `prefixes`, the newest, with its stored status."""
        rows = await self._database.rows(
            "SELECT id, status, objective, tenant, principal, created, updated, in_doubt FROM runs WHERE id IN "
            "(SELECT (SELECT max(id) FROM runs WHERE id > value AND id < value || '~') FROM json_each(?)) "
            "AND tenant = ? ORDER BY number DESC LIMIT 1",
            [json.dumps(list(prefixes)), tenant],
        )
        return RunSummary(**dict(zip(RunSummary.model_fields, rows[0], strict=True))) if rows else None

    async def marks(self, runs: Collection[str], tenant: str | None = None) -> list[Mark]:
        """Of those of `runs` that exist and, if one is named, are the tenant's."""
        return await self._marks(f"id IN {EACH} AND tenant = coalesce(?, tenant)", json.dumps(list(runs)), tenant)

    async def unsettled(self, tenant: str) -> list[Mark]:
        """The tenant's runs that can have an open wait: those that have not ended, and those in doubt."""
        where = f"tenant = ? AND instr(id, ?) != 1 AND (in_doubt OR {_UNFINISHED})"
        return await self._marks(where, tenant, UNLISTED)

    async def family(self, created: RunCreated, parents: Collection[str]) -> list[tuple[str, RunStatus, float]]:
        """The id, status and last change of `parents`, and of each fork and retry whose events begin with `created`."""
        rows = await self._database.rows(
            f"SELECT id, status, updated FROM runs WHERE tenant = ? AND (id IN {EACH} OR submission = '' "
            "AND EXISTS (SELECT 1 FROM batches WHERE run = runs.id AND first = 0 AND instr(batches.events, ?) > 0)) "
            "ORDER BY number",
            [created.principal.tenant, json.dumps(list(parents)), created.uid.encode()],
        )
        return [(run, status, updated) for run, status, updated in rows]

    async def long_and_still(self, events: int, since: float) -> list[Mark]:
        """The served runs with more than so many events that have stopped since this time, for now or for good."""
        still = f"served AND events > ? AND updated > ? AND status NOT IN {EACH}"
        if self._database.shared and events >= _LONG:
            still += " AND is_long"
        return await self._marks(still, events, since, json.dumps(list(ACTIVE)))

    async def _marks(self, where: str, *parameters: str | float | None) -> list[Mark]:
        alive = await self.owners.alive()
        read = f"SELECT id, created, events, status, served, owner, quarantine FROM runs WHERE {where}"
        rows = await self._database.rows(read, parameters)
        return [
            Mark(run, created, events, status, owner in alive or bool(served), None if owner in alive else quarantine)
            for run, created, events, status, served, owner, quarantine in rows
        ]

    async def census(self) -> tuple[dict[str, int], dict[str, int]]:
        """How many runs have each status, and how many events each has that is active or in doubt."""
        alive = await self.owners.alive()
        statuses: Counter[str] = Counter()
        count = "SELECT status, owner, quarantine IS NOT NULL, count(*) FROM runs {} GROUP BY 1, 2, 3 {}"
        if self._database.shared:
            with suppress(PlanrayError):  # It only saves time later, and a full disk must not stop the metrics.
                await self._database.rows(_SUM_ENDINGS)
            ended = "UNION ALL SELECT status, NULL, FALSE, CAST(sum(runs) AS bigint) FROM endings GROUP BY 1"
            count = count.format(f"WHERE {_UNFINISHED}", ended)
        else:
            count = count.format("", "")
        for status, owner, quarantined, runs in await self._database.rows(count):
            statuses[status if owner in alive else _without_owner(status, quarantined)] += runs
        open_runs = f"SELECT id, events FROM runs WHERE in_doubt OR summary IS NULL AND {_UNFINISHED}"
        return +statuses, dict(await self._database.rows(open_runs))

    async def resting_counts(self) -> RunCounts:
        """Of all the waiting and paused runs that `census` leaves out."""
        resting = "WHERE status IN ('waiting', 'paused') AND NOT in_doubt GROUP BY key"
        waits = await self._database.rows(
            "SELECT key, sum(CAST(json_extract(value, '$[0]') AS integer)), "
            "min(CAST(json_extract(value, '$[1]') AS double precision)) "
            f"FROM runs, json_each(summary, '$.waits') {resting}"
        )
        steps = await self._database.rows(
            f"SELECT key, sum(CAST(value AS integer)) FROM runs, json_each(summary, '$.steps') {resting}"
        )
        return RunCounts({kind: (count, opened) for kind, count, opened in waits}, dict(steps))

    async def serve(self, run: str) -> None:
        """From now on a server answers for the run."""
        await self._database.rows("UPDATE runs SET served = TRUE WHERE id = ? AND NOT served", [run])

    async def served_count(self, tenant: str) -> int:
        """How many unfinished runs of the tenant a server answers for."""
        return int((await self._database.rows(SERVED_COUNT, [tenant]))[0][0])

    async def lateness(self, now: float) -> float:
        """For how long the most overdue run has been due, of those that a server or a live process answers for."""
        due = "wake <= :now AND quarantine IS NULL AND status IN ('planning', 'running', 'waiting')"
        # A run that is simply to be loaded again has the wake time 0, and has been due since its last commit.
        since = "CASE WHEN wake > updated THEN wake ELSE updated END AS since"
        rows = await self._database.rows(
            f"SELECT min(since) FROM (SELECT {since} FROM runs INDEXED BY served_waking WHERE served AND {due} "
            f"UNION ALL SELECT {since} FROM runs WHERE {due} AND owner IN (SELECT value FROM json_each(:alive))) AS d",
            {"now": now, "alive": json.dumps(list(await self.owners.alive()))},
        )
        return max(now - float(rows[0][0] or now), 0)

    async def served_with_work(self, except_of: str, now: float) -> list[str]:
        """The served runs that have no live owner, and are active, due, or have a decision to answer.

        Also those that `except_of` owns and has not adopted, as after a commit that got no answer.
        """
        active = f"{_STANDING} runs WHERE {_SERVED_UNFINISHED} AND {_SERVED_ACTIVE}"
        rows = await self._database.rows(
            f"""
            SELECT DISTINCT number, id, owner FROM (
                {_ACTIVE_UNLESS_LEASED if isinstance(self.owners, LeasedOwners) else active}
                UNION ALL {_STANDING} runs INDEXED BY served_waking WHERE served AND wake <= :now
                UNION ALL {_STANDING} inbox INDEXED BY unanswered CROSS JOIN runs ON runs.id = run WHERE NOT answered
            ) AS found WHERE served AND status IN ('planning', 'running', 'waiting') AND quarantine IS NULL
              AND (coalesce(owner, '') != :owner OR NOT adopted) ORDER BY number
            """,
            {"now": now, "owner": except_of},
        )
        alive = await self.owners.alive({owner for _, _, owner in rows if owner})
        return [run for _, run, owner in rows if owner not in alive or owner == except_of]


def _waits_for(*kinds: WaitKind) -> str:
    return " OR ".join(f"json_extract(summary, '$.waits.{kind}') IS NOT NULL" for kind in kinds)


def _without_owner(status: RunStatus, quarantined: bool) -> RunStatus:
    if quarantined and status not in ENDED:
        return "quarantined"
    return "interrupted" if status in ACTIVE else status
