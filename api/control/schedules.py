"""Keeps schedules, and fires them.

A firing is first stored in its schedule's `queued`, then submitted, and only then taken off. Its run's id is made of
the schedule's name and the nominal time. So after a crash, or in two processes at once, it is submitted again and
starts nothing.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from planray.contracts.errors import PlanrayError
from planray.contracts.results import ENDED
from planray.contracts.schedules import Schedule, StoredSchedule
from planray.runtime import clock
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.schedules import ScheduleRow
from planray.runtime.scheduling.firings import first_firing, may_start, nominal, queue_due

TICK = 0.25
OTHERS_TURN = 3.0
"""Seconds for which a firing that this server refuses is left to the others, whose tools or tokens may differ."""
SCHEDULED_AT = "scheduled_at"
"""The input that has a firing's nominal time."""
_PASSING = ("journal_failed", "actor_failed", "runtime_closed", "closed")
"""After one of these a firing is tried again."""

Start = Callable[[StoredSchedule, str, dict[str, Any]], Awaitable[object]]
"""Submits a run of the schedule with this id and these inputs."""

log = logging.getLogger("planray.schedules")


async def listed(journal: Journal, tenant: str | None) -> list[Schedule]:
    return [row.stored().shown for row in await journal.schedules.of(tenant)]


async def find(journal: Journal, tenant: str, name: str) -> ScheduleRow:
    if rows := await journal.schedules.of(tenant, name):
        return rows[0]
    raise PlanrayError("unknown_schedule", f"there is no schedule {name!r:.110}")


async def put(journal: Journal, wanted: StoredSchedule) -> Schedule:
    """Add a schedule, or change it. It keeps its past and its pause and, if its times are the same, its next firing."""
    new = wanted.shown
    first = first_firing(new, clock.now())
    while True:
        rows = await journal.schedules.of(wanted.principal.tenant, new.name)
        new.next = first
        if rows:
            old = rows[0].stored().shown
            new.paused, new.last, new.last_run, new.queued = old.paused, old.last, old.last_run, old.queued
            if old.paused or (old.cron, old.timezone) == (new.cron, new.timezone):
                new.next = old.next
        if await journal.schedules.put(wanted, rows[0].revision if rows else 0):
            return new


async def pause(journal: Journal, tenant: str, name: str, paused: bool) -> None:
    """What would have fired during a pause is not made up for."""
    while True:
        row = await find(journal, tenant, name)
        stored = row.stored()
        if stored.shown.paused == paused:
            return
        stored.shown.paused, stored.shown.queued = paused, []
        stored.shown.next = None if paused else first_firing(stored.shown, clock.now())
        if await journal.schedules.put(stored, row.revision):
            return


async def delete(journal: Journal, tenant: str, name: str) -> None:
    require_not_configured((await find(journal, tenant, name)).stored())
    await journal.schedules.delete(tenant, name)


def require_not_configured(schedule: StoredSchedule) -> None:
    if schedule.source == "config":
        message = f"the schedule {schedule.shown.name} is in the server's configuration; change it there, or pause it"
        raise PlanrayError("schedule_configured", message)


class Ticker:
    """Fires the schedules that `is_mine` accepts. `stored_as` finds the journal's name for a tenant's run."""

    def __init__(
        self,
        journal: Journal,
        is_mine: Callable[[StoredSchedule], bool],
        start: Start,
        stored_as: Callable[[str, str], Awaitable[str | None]],
    ) -> None:
        self._journal = journal
        self._is_mine = is_mine
        self._start = start
        self._stored_as = stored_as
        self._broken: set[ScheduleRow] = set()
        self._refused: dict[tuple[str, str], tuple[str, float]] = {}
        """By tenant and schedule, the last firing that this process refused, and when it first did."""

    async def run(self) -> None:
        while True:
            try:
                for row in await self._journal.schedules.due(clock.now()):
                    await self._look_at(row)
            except PlanrayError as error:
                log.error("Cannot fire schedules: %s", error)
            await asyncio.sleep(TICK)

    async def _look_at(self, row: ScheduleRow) -> None:
        try:
            if row not in self._broken and self._is_mine(stored := row.stored()):
                await self._fire(stored, row.revision)
        except Exception as error:
            if isinstance(error, PlanrayError) and error.code in _PASSING:
                raise
            # A fault, such as a zone that this machine lacks, must not stop the other schedules.
            self._broken.add(row)
            log.exception("The schedule %s is left alone until it is changed", row.name)

    async def _fire(self, stored: StoredSchedule, revision: int) -> None:
        schedule, tenant = stored.shown, stored.principal.tenant
        last = schedule.last_run and await self._stored_as(tenant, schedule.last_run)
        busy = bool(last and (await self._journal.index.head(last)).status not in ENDED)
        before = schedule.next
        queue_due(schedule, clock.now(), busy)
        if schedule.next != before:
            if not await self._journal.schedules.put(stored, revision):
                return
            revision += 1
        if not may_start(schedule, busy):
            return
        time, *schedule.queued = schedule.queued
        id = f"{schedule.name}-{nominal(time)}"
        try:
            if not await self._stored_as(tenant, id):
                moment = datetime.fromtimestamp(time, ZoneInfo(schedule.timezone))
                await self._start(stored, id, stored.inputs | {SCHEDULED_AT: moment})
            schedule.last, schedule.last_run, schedule.error = time, id, None
        except PlanrayError as error:
            if error.code in _PASSING:
                raise
            if await self._is_left_to_others(stored, id):
                return
            schedule.error = f"the firing of {nominal(time)} was refused: {error}"
            log.warning("In the schedule %s, %s", schedule.name, schedule.error)
        await self._journal.schedules.put(stored, revision)

    async def _is_left_to_others(self, stored: StoredSchedule, id: str) -> bool:
        key, now = (stored.principal.tenant, stored.shown.name), clock.monotonic()
        if self._refused.get(key, ("", 0))[0] != id:
            self._refused[key] = id, now
        early = stored.source != "runtime" and now < self._refused[key][1] + OTHERS_TURN
        return early and len(await self._journal.servers.serving()) > 1
