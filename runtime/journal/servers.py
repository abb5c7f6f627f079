"""The servers that share the journal, and the runs that they have refused to take."""

import json
from collections import defaultdict
from typing import Any

from planray.contracts.fleet import ServerSummary, StrandedRun
from planray.runtime import clock
from planray.runtime.journal.database import storable
from planray.runtime.journal.tables import EACH, Tables

LISTED_WHEN_LOST = 3600.0
"""Seconds for which a server is still listed after its lease has run out."""

_REFUSED = """
FROM refusals CROSS JOIN runs ON runs.id = run
WHERE refusals.events = runs.events AND server IN (SELECT value FROM json_each(:servers))
"""
"""A refusal stands only for as long as the run has no new event."""


class Servers(Tables):
    """A server's name is its name as an owner of runs, so `owners` says whether it is alive."""

    async def add(self, name: str, url: str, version: str) -> None:
        """List a server that is starting, and forget those that are long gone."""
        known = {other for (other,) in await self._database.rows("SELECT name FROM servers")}
        gone = json.dumps(list(known - await self.owners.alive(known) - (await self._leases()).keys()))
        await self._database.rows(f"DELETE FROM refusals WHERE server IN {EACH}", [gone])
        await self._database.rows(f"DELETE FROM servers WHERE name IN {EACH}", [gone])
        add = "INSERT INTO servers VALUES (?, ?, ?, ?, FALSE) ON CONFLICT DO NOTHING"
        await self._database.rows(add, [name, url, version, clock.now()])

    async def stop(self, name: str) -> None:
        await self._database.rows("UPDATE servers SET stopping = TRUE WHERE name = ?", [name])

    async def listed(self) -> list[ServerSummary]:
        """Oldest first, without their runs."""
        rows = await self._database.rows("SELECT name, url, version, started, stopping FROM servers ORDER BY started")
        alive, leases = await self.owners.alive([row[0] for row in rows]), await self._leases()
        return [
            ServerSummary(
                name=name,
                url=url,
                version=version,
                started=started,
                status="lost" if name not in alive else "stopping" if stopping else "serving",
                lease=leases.get(name),
                runs={},
            )
            for name, url, version, started, stopping in rows
            if name in alive or leases.get(name, -LISTED_WHEN_LOST) > -LISTED_WHEN_LOST
        ]

    async def with_runs(self, tenant: str | None) -> list[ServerSummary]:
        """As `listed`, with the runs of `tenant`, or of all."""
        servers = await self.listed()
        runs: defaultdict[str, dict[Any, int]] = defaultdict(dict)
        for owner, status, count in await self._database.rows(
            f"SELECT owner, status, count(*) FROM runs WHERE owner IN {EACH} AND tenant = coalesce(?, tenant) "
            "AND status IN ('planning', 'running', 'waiting', 'paused') GROUP BY 1, 2",
            [json.dumps([server.name for server in servers]), tenant],
        ):
            runs[owner][status] = count
        return [server.model_copy(update={"runs": runs[server.name]}) for server in servers]

    async def _leases(self) -> dict[str, float]:
        read = "SELECT name, expires - clock() FROM owners"
        return dict(await self._database.rows(read)) if self._database.shared else {}

    async def refuse(self, server: str, run: str, events: int, reason: str) -> None:
        await self._database.rows(
            "INSERT INTO refusals VALUES (?, ?, ?, ?) "
            "ON CONFLICT (run, server) DO UPDATE SET events = excluded.events, reason = excluded.reason",
            [run, server, events, storable(reason)],
        )

    async def may_take(self, run: str) -> set[str]:
        """The servers that are serving and have not refused the run."""
        serving = await self.serving()
        read = f"SELECT server {_REFUSED} AND run = :run"
        return set(serving).difference(*await self._database.rows(read, {"servers": json.dumps(serving), "run": run}))

    async def stranded(self, tenant: str | None = None, run: str | None = None, limit: int = 1000) -> list[StrandedRun]:
        """The unfinished runs that have no live owner, and that all who are serving have refused. Oldest first."""
        only = "AND run = :run" if run else ""
        if not await self._database.rows(f"SELECT 1 FROM refusals WHERE TRUE {only} LIMIT 1", {"run": run}):
            return []
        serving = await self.serving()
        rows = await self._database.rows(
            f"SELECT run, min(reason) {_REFUSED} {only} AND tenant = coalesce(:tenant, tenant) "
            "AND status IN ('planning', 'running', 'waiting') AND quarantine IS NULL "
            "AND coalesce(owner, '') NOT IN (SELECT value FROM json_each(:alive)) "
            "GROUP BY run, number HAVING count(*) = :all ORDER BY number LIMIT :limit",
            {
                "servers": json.dumps(serving),
                "all": len(serving),
                "alive": json.dumps(list(await self.owners.alive())),
                "run": run,
                "tenant": tenant,
                "limit": limit,
            },
        )
        return [StrandedRun(run=run, reason=reason) for run, reason in rows]

    async def serving(self) -> list[str]:
        return [server.name for server in await self.listed() if server.status == "serving"]
