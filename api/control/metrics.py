"""A runtime's Prometheus metrics. A scrape includes all that was committed before it, and waits for no dead actor."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Self

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import Metric

from planray.actors.hosting.host import Host, Stats
from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import Probe
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.control.owner import LiveRuns
from planray.observability import gauges
from planray.observability.counters import Counters
from planray.observability.journal_tail import JournalTail
from planray.runtime import clock
from planray.runtime.journal.journal import Journal

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_PROBE_TIMEOUT = 0.5


class Metrics:
    """Counts the events of this process's runs, and adds the current state of its runs and pools at each scrape."""

    def __init__(self, journal: Journal, live: LiveRuns, settings: Settings, catalog: Catalog) -> None:
        self._journal = journal
        self._live = live
        self._budgets = settings.tenant_budgets()
        self._counters = Counters(settings, catalog)
        self._tail = JournalTail(journal, live.owner, self._counters)
        self._probing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def gathering(self) -> AsyncIterator[Self]:
        async with self._tail.following():
            yield self

    async def text(self, *, by_tenant: bool) -> bytes:
        return generate_latest(_FixedCollector(await self.families(by_tenant=by_tenant)))

    async def families(self, *, by_tenant: bool = True) -> list[Metric]:
        host = self._live.host
        if host:
            # The Orchestrator reports each commit's timing only once. Cancelling a slow probe would lose those
            # timings, so it keeps running and a later scrape includes them.
            if not self._probing or self._probing.done():
                self._probing = asyncio.create_task(self._probe(host))
            await asyncio.wait([self._probing], timeout=_PROBE_TIMEOUT)
        statuses, open_runs = await self._journal.index.census()
        trackers = await self._tail.trackers_of(open_runs)
        stats = host.stats() if host else Stats(pools={}, restarts={})
        servers, spending = self._journal.servers, self._journal.spending
        stranded, lateness = len(await servers.stranded(limit=2**31)), await self._journal.index.lateness(clock.now())
        return [
            *gauges.of_servers(await servers.listed(), self._live.owner, self._live.takeovers, stranded, lateness),
            *gauges.of_budgets([await spending.use_of(*each) for each in self._budgets.items()], by_tenant),
            *gauges.of_runs(statuses, trackers, await self._journal.index.resting_counts(), clock.now()),
            *gauges.of_actors({name: dict(pool) for name, pool in stats.pools.items()}, stats.restarts),
            *self._counters.families(),
        ]

    async def _probe(self, host: Host) -> None:
        with suppress(PlanrayError):  # The runtime is closing, or its Orchestrator cannot start.
            self._counters.committed((await host.request(Probe())).commits)

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[str]:
        """Serve the metrics on a port of their own. Gives their URL."""
        registry = CollectorRegistry()
        registry.register(_ThreadCollector(self, asyncio.get_running_loop()))
        try:
            server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            raise PlanrayError("cannot_listen", f"cannot serve metrics on {host} port {port}: {error}") from None
        with server:
            try:
                yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
            finally:
                await asyncio.to_thread(server.shutdown)


@dataclass
class _FixedCollector:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


@dataclass(eq=False)
class _ThreadCollector:
    metrics: Metrics
    loop: asyncio.AbstractEventLoop

    def collect(self) -> list[Metric]:
        return asyncio.run_coroutine_threadsafe(self.metrics.families(), self.loop).result()
