"""A server's start and stop: it resumes unfinished runs while it is up, and lets writes finish before it exits."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import planray
from planray.actors.hosting.host import Host
from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import Drain
from planray.control.plane import ControlPlane
from planray.control.schedules import Ticker
from planray.runtime import clock

T = TypeVar("T")

SWEEP_INTERVAL = 0.25
RETRY_INTERVAL = 2.0
RESUMED_AT_ONCE = 50
PROBE_TIME = 5.0
"""How long a trial write to the journal may take."""
PROBE_INTERVAL = 2.0
"""For how long its outcome stands. Anyone may ask whether the server is ready, and each write costs a sync."""

log = logging.getLogger("planray.server")


class Lifecycle:
    """Starts the actors, resumes the served runs that have no owner, fires schedules, and drains."""

    def __init__(self, control: ControlPlane, ticker: Ticker) -> None:
        self.started = asyncio.Event()
        """Set once the actors are up and the first unfinished runs have been taken up."""
        self.stopping = asyncio.Event()
        """Set when the drain begins."""
        self._control = control
        self._ticker = ticker
        self._runs = control.runs
        self._probing = asyncio.Lock()
        self._next_probe = 0.0
        self._writable = True
        self._runs.take_up = self._take_up
        self._refused_until: dict[str, float] = {}
        """When to try again to resume a run."""
        self._refused_at: dict[str, int] = {}
        """For a reason that lasts, as changed tools do: how many events the run had. It is left until it has more."""

    async def sweep(self, url: str) -> None:
        """Start the actors, then resume each served run that has work and no live owner, repeatedly, until cancelled.

        One sweep is not enough: the previous server may still be draining, and it owns its runs until it exits.
        Raises if the actors cannot be started or restarted, so that the process exits and its supervisor restarts it.
        """
        host = await self._runs.start()
        firing = asyncio.create_task(self._ticker.run())
        try:
            await self._sweep(host, url)
        finally:
            firing.cancel()

    async def _sweep(self, host: Host, url: str) -> None:
        journal, budgets = self._control.journal, self._control.settings.tenant_budgets()
        listed = False
        while not host.failure:
            try:
                if not listed:
                    await journal.servers.add(self._runs.owner, url, planray.__version__)
                    listed = True
                runs = await journal.index.served_with_work(self._runs.owner, clock.now())
                runs += await journal.spending.affordable(budgets, None)
                for first in range(0, len(runs), RESUMED_AT_ONCE):
                    await asyncio.gather(*map(self._take_up, runs[first : first + RESUMED_AT_ONCE]))
                    self.started.set()
                await self._runs.pass_on_news(served=True)
            except PlanrayError as error:
                log.error("Cannot look for unfinished runs: %s", error)
            self.started.set()
            await asyncio.sleep(SWEEP_INTERVAL)
        raise host.failure

    async def _take_up(self, run: str) -> None:
        if self._runs.host and not self._runs.host.is_working():
            return
        if self.stopping.is_set() or clock.monotonic() < self._refused_until.get(run, 0):
            return
        # The Orchestrator may have given it up because its commit does not fit on the disk.
        if self._runs.host and self._runs.host.gave_up(run) and run not in self._refused_until:
            self._refused_until[run] = clock.monotonic() + RETRY_INTERVAL
            return
        try:
            if run in self._refused_at and self._refused_at[run] == (await self._runs.head(run)).events:
                self._refused_until[run] = clock.monotonic() + RETRY_INTERVAL
                return
            self._refused_at.pop(run, None)
            await self._runs.resume(run, "server", None, accept_changes=False, unpause=False)
            self._refused_until.pop(run, None)
        except PlanrayError as error:
            self._refused_until[run] = clock.monotonic() + RETRY_INTERVAL
            if error.code not in ("run_busy", "run_quarantined", "journal_failed", "fenced"):
                with suppress(PlanrayError):
                    await self._refuse(run, error)
            if error.code != "run_busy":  # Another server was quicker.
                log.warning("The run %s was not resumed: %s", run, error)

    async def _refuse(self, run: str, error: PlanrayError) -> None:
        """Leave the run to the other servers, and say so in the journal, which shows a run that all have refused."""
        # The run's tenant reads the reason, and other messages may name the server's files.
        told = error.code in ("tools_changed", "run_too_new")
        reason = error.message if told else f"{error.code}; the server's log says more"
        events = (await self._runs.head(run)).events
        await self._control.journal.servers.refuse(self._runs.owner, run, events, reason)
        self._refused_at[run] = events

    async def require_ready(self) -> None:
        """Raises, with the reason, unless a run that was submitted now would be stored and started."""
        if self.stopping.is_set():
            raise stopping_error()
        if not (self.started.is_set() and self._runs.host):
            raise PlanrayError("server_starting", "the server is starting")
        if trouble := self._runs.host.trouble():
            raise PlanrayError("server_unready", trouble)
        if self._runs.host.journal_trouble or not await self._journal_is_writable():
            raise PlanrayError("server_unready", "the journal cannot be written")

    async def _journal_is_writable(self) -> bool:
        async with self._probing:
            if clock.monotonic() >= self._next_probe:
                try:
                    await asyncio.wait_for(self._control.journal.probe(), PROBE_TIME)
                    self._writable = True
                except (TimeoutError, PlanrayError) as error:
                    log.error("Not ready: %s", str(error) or f"a write to the journal took over {PROBE_TIME:g} seconds")
                    self._writable = False
                self._next_probe = clock.monotonic() + PROBE_INTERVAL
            return self._writable

    async def drain(self) -> None:
        """Start no new attempts, and wait up to `server.drain` seconds for the writes under way to finish."""
        self.stopping.set()
        if self._runs.host is None:
            return
        noting = asyncio.create_task(self._note_stopping())
        try:
            await asyncio.wait_for(self._runs.host.request(Drain()), self._control.settings.server.drain)
        except (TimeoutError, PlanrayError):
            log.warning("Writes may still be under way. The next start reconciles them, or reports them as unknown.")
            await self.stop_now()
        finally:
            noting.cancel()

    async def _note_stopping(self) -> None:
        with suppress(PlanrayError):
            await self._control.journal.servers.stop(self._runs.owner)

    async def stop_now(self) -> None:
        """Stop the actors without waiting for the writes under way."""
        if self._runs.host:
            await self._runs.host.close(drain=False)

    async def unless_stopping(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`. It may never end once a drain begins, so then cancel it and raise `server_stopping`."""
        task, stop = asyncio.create_task(work), asyncio.create_task(self.stopping.wait())
        try:
            await asyncio.wait([task, stop], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise stopping_error()
            return task.result()
        finally:
            task.cancel()
            stop.cancel()


def stopping_error() -> PlanrayError:
    return PlanrayError("server_stopping", "the server is stopping; its runs go on when it has started again")
