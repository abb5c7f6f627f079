"""A server's schedules: those in its configuration, and those that callers have put."""

from typing import TYPE_CHECKING, Any

from planray.contracts.errors import PlanrayError
from planray.contracts.schedules import Schedule, ScheduleSettings, StoredSchedule
from planray.control import schedules
from planray.control.schedules import SCHEDULED_AT, Ticker
from planray.runtime import clock
from planray.runtime.scheduling.firings import first_firing
from planray.server import schemas
from planray.server.tokens import Caller

if TYPE_CHECKING:
    from planray.server.service import Service


class ServedSchedules:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._control = service.control
        self._journal = service.control.journal
        self.ticker = Ticker(self._journal, lambda each: each.source != "runtime", self._start, service.run_ids.find)

    async def configure(self) -> None:
        """Make the stored schedules that came from a configuration those of this one. A bad one changes none."""
        settings = self._control.settings
        wanted = {name: await self._configured(name, each) for name, each in settings.schedules.items()}
        for schedule in wanted.values():
            await schedules.put(self._journal, schedule)
        for row in await self._journal.schedules.of(settings.principal.tenant):
            if row.name not in wanted and row.stored().source == "config":
                await self._journal.schedules.delete(row.tenant, row.name)

    async def _configured(self, name: str, wanted: ScheduleSettings) -> StoredSchedule:
        try:
            first_firing(wanted, clock.now())
            inputs = [*wanted.inputs, SCHEDULED_AT]
            admitted = None if wanted.plan is None else self._control.admission.plan(wanted.plan, inputs)
            return await self._control.checked_schedule(name, wanted, admitted, None, "config")
        except PlanrayError as error:
            raise PlanrayError("invalid_config", f"schedules.{name}: {error}") from None

    async def put(self, caller: Caller, name: str, wanted: ScheduleSettings) -> Schedule:
        for row in await self._journal.schedules.of(caller.tenant, name):
            schedules.require_not_configured(row.stored())
            _require_author(caller, row.stored())
        inputs = [*wanted.inputs, SCHEDULED_AT]
        admitted = None if wanted.plan is None else await self._service.admit(caller, wanted.plan, inputs)
        stored = await self._control.checked_schedule(name, wanted, admitted, caller.principal, "server")
        return await schedules.put(self._journal, stored)

    async def delete(self, caller: Caller, name: str) -> None:
        _require_author(caller, (await schedules.find(self._journal, caller.tenant, name)).stored())
        await schedules.delete(self._journal, caller.tenant, name)

    async def _start(self, schedule: StoredSchedule, id: str, inputs: dict[str, Any]) -> None:
        """The run acts with the rights that the schedule's principal has now."""
        name, tenant = schedule.principal.name, schedule.principal.tenant
        caller = (
            self._service.tokens.first if schedule.source == "config" else self._service.tokens.held_by(name, tenant)
        )
        if caller is None:
            raise PlanrayError("forbidden", f"{name} no longer has a token")
        caller.require("submit")
        await self._service.submit(
            caller, schemas.Submission(plan=schedule.plan, goal=schedule.goal, inputs=inputs, id=id)
        )


def _require_author(caller: Caller, schedule: StoredSchedule) -> None:
    if schedule.principal.name != caller.name:
        caller.require("impersonate")
