"""The schedules that a `Runtime` fires: those that it has been given since it was opened."""

import asyncio
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.schedules import Schedule, StoredSchedule
from planray.control import schedules
from planray.control.plane import ControlPlane, RunRequest


class OwnSchedules:
    def __init__(self, control: ControlPlane) -> None:
        self._control = control
        self._names: set[tuple[str, str]] = set()
        self._firing: asyncio.Task[None] | None = None

    async def put(self, wanted: StoredSchedule) -> Schedule:
        journal, key = self._control.journal, (wanted.principal.tenant, wanted.shown.name)
        for row in await journal.schedules.of(*key):
            schedules.require_not_configured(row.stored())
        shown = await schedules.put(journal, wanted)
        if shown.last_run and key not in self._names:
            # No server answers for it, and an unfinished run would hold back every later firing.
            try:
                await self._control.runs.resume(shown.last_run, "schedule", None, accept_changes=False, unpause=False)
            except PlanrayError as error:
                if error.code not in ("unknown_run", "run_busy"):
                    schedules.log.warning("The run %s was not resumed: %s", shown.last_run, error)
        self._names.add(key)
        if self._firing is None:
            self._firing = asyncio.create_task(schedules.Ticker(journal, self._is_mine, self._start, self._find).run())
        return shown

    async def close(self) -> None:
        if self._firing:
            self._firing.cancel()
            await asyncio.wait([self._firing])

    def _is_mine(self, schedule: StoredSchedule) -> bool:
        return schedule.source == "runtime" and (schedule.principal.tenant, schedule.shown.name) in self._names

    async def _start(self, schedule: StoredSchedule, id: str, inputs: dict[str, Any]) -> None:
        admitted = schedule.plan and self._control.admission.validated(schedule.plan, inputs)
        await self._control.submit(id, admitted, RunRequest(schedule.goal, inputs, schedule.principal, review=False))

    async def _find(self, tenant: str, id: str) -> str | None:
        return id if await self._control.journal.index.has(id) else None
