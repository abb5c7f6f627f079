"""A home: the folder that holds a journal. Any number of processes may open it at once."""

from collections.abc import Collection
from contextlib import AsyncExitStack
from datetime import timedelta
from pathlib import Path
from typing import Self, get_args

from planray.arguments import PrincipalLike
from planray.config import database_url, default_home, load_settings
from planray.contracts.errors import PlanrayError
from planray.contracts.fleet import Fleet, UsageReport
from planray.contracts.records import Model
from planray.contracts.results import Pruned, RunStatus, RunSummary
from planray.contracts.schedules import Schedule
from planray.contracts.settings.core import Settings
from planray.contracts.threads import ThreadSummary
from planray.contracts.tools import Principal
from planray.contracts.units import Duration
from planray.control import fleet, schedules
from planray.control.plan_memory import Memory
from planray.control.reader import StoredRuns
from planray.control.retention import prune_runs
from planray.control.threads import ALL, StoredThread
from planray.run_handle import Run
from planray.runtime.journal.journal import Journal
from planray.thread_handle import Thread
from planray.validation_errors import checked, nearest


class _Age(Model):
    older_than: Duration


class Home:
    """Reads runs and takes decisions about them, without running anything. Use it with `async with`.

    With the URL of a PostgreSQL `database`, or `PLANRAY_DATABASE`, the runs are there and not in the folder.
    """

    _journal: Journal
    memory: Memory
    _backend: StoredRuns

    def __init__(self, path: str | Path | None = None, *, database: str | None = None) -> None:
        self.path = default_home() if path is None else Path(path).expanduser().absolute()
        self._database = database_url(database)
        self._exits: AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        if self._exits is not None:
            raise PlanrayError("already_open", f"this {type(self).__name__} is open already")
        async with AsyncExitStack() as exits:
            self._backend, self.memory = await self._open(exits)
            self._journal = self._backend.journal
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        exits, self._exits = self._exits, None
        if exits is not None:
            await exits.aclose()

    async def _open(self, exits: AsyncExitStack) -> tuple[StoredRuns, Memory]:
        """Open the backend that `Run` handles use, and the plan memory. `exits` closes them."""
        journal = await Journal.open(self.path, self._database)
        exits.push_async_callback(journal.close)
        memory = Memory(journal)
        exits.push_async_callback(memory.close)
        runs = StoredRuns(journal)
        exits.push_async_callback(runs.close)
        return runs, memory

    def _require_open(self) -> None:
        if self._exits is None:
            name = type(self).__name__
            raise PlanrayError("closed", f"this {name} is not open; use it inside `async with planray.{name}(...)`")

    async def get(self, id: str) -> Run:
        """The run called `id`. Raises `unknown_run` if there is none."""
        self._require_open()
        await self._journal.index.head(id)
        return Run(self._backend, id)

    async def runs(
        self,
        status: str | Collection[str] | None = None,
        tenant: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[RunSummary]:
        """Runs, newest first. For the next page, `after` is the id of the last run of this one."""
        self._require_open()
        statuses = [name.strip().lower() for name in ([status] if isinstance(status, str) else status or ())]
        known = get_args(RunStatus)
        for name in statuses:
            if name not in known:
                cure = f"did you mean {meant}?" if (meant := nearest(name, known)) else f"known: {', '.join(known)}"
                raise PlanrayError("invalid_argument", f"there is no status {name!r} ({cure})")
        return await self._journal.index.runs(statuses, tenant, limit, after)

    async def thread(self, name: str, *, principal: PrincipalLike | None = None) -> Thread:
        """The principal's thread called `name`. Raises `unknown_thread` if it has none."""
        self._require_open()
        stored = StoredThread(self._backend, self._principal(principal), name)
        await stored.rows(last=1)
        return Thread(stored, name)

    async def threads(self, *, principal: PrincipalLike | None = None, limit: int | None = None) -> list[ThreadSummary]:
        """The principal's threads, the one that last had a message first."""
        self._require_open()
        return await self._journal.threads.of(self._principal(principal), ALL if limit is None else limit)

    def _principal(self, given: PrincipalLike | None) -> Principal:
        return load_settings(None).principal if given is None else checked(Principal, given, "principal")

    async def schedules(self, tenant: str | None = None) -> list[Schedule]:
        """The schedules, each with its next and last firing."""
        self._require_open()
        return await schedules.listed(self._journal, tenant)

    async def pause_schedule(self, name: str, paused: bool = True, *, tenant: str | None = None) -> None:
        """Stop a schedule from firing or, with `paused` false, let it again. Its runs go on either way."""
        await schedules.pause(self._journal, await self._tenant_of(name, tenant), name, paused)

    async def unschedule(self, name: str, *, tenant: str | None = None) -> None:
        await schedules.delete(self._journal, await self._tenant_of(name, tenant), name)

    async def _tenant_of(self, schedule: str, given: str | None) -> str:
        self._require_open()
        tenants = [row.tenant for row in await self._journal.schedules.of(given, schedule)]
        if len(tenants) > 1:
            raise PlanrayError("invalid_argument", f"{', '.join(tenants)} each have a {schedule}; name the tenant")
        return tenants[0] if tenants else given or ""

    async def servers(self) -> Fleet:
        """The servers with their runs and leases, and the runs that none of them can take."""
        self._require_open()
        return await fleet.servers(self._journal, None)

    async def usage(self, *, days: int = 30, tenant: str | None = None) -> UsageReport:
        """Spend by tenant, model and day, for today and the days before it, and how the configured budgets stand."""
        self._require_open()
        return await fleet.usage(self._journal, self._settings(), tenant, days)

    def _settings(self) -> Settings:
        return load_settings(None)

    async def prune(self, older_than: float | str | timedelta = 0, *, tenant: str | None = None) -> Pruned:
        """Delete the runs that ended at least `older_than` ago (seconds, or text such as "7d"), and free their space.

        A run that is unfinished, is in a thread, or has a write whose outcome is unknown, always stays.
        """
        self._require_open()
        age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        return await prune_runs(
            self._journal, self.memory, checked(_Age, {"older_than": age}, "prune").older_than, tenant
        )
