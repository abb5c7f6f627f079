"""The schedules' rows."""

from typing import NamedTuple

from planray.contracts.schedules import Schedule, StoredSchedule
from planray.contracts.tools import Principal
from planray.contracts.values import pack, unpack
from planray.runtime.journal.database import storable
from planray.runtime.journal.tables import Tables


class ScheduleRow(NamedTuple):
    tenant: str
    name: str
    revision: int
    packed: bytes

    def stored(self) -> StoredSchedule:
        """A damaged row gives a schedule that never fires and says why, so that it can be replaced or removed."""
        try:
            return StoredSchedule.model_validate(unpack(self.packed))
        except Exception:  # On malformed bytes, msgpack's extension decoders can raise any exception.
            shown = Schedule(name=self.name, cron="", error="it is damaged in the journal; give it again, or delete it")
            return StoredSchedule(shown=shown, principal=Principal(name="", tenant=self.tenant), source="server")


class Schedules(Tables):
    async def of(self, tenant: str | None = None, name: str | None = None) -> list[ScheduleRow]:
        return await self._rows(
            "tenant = coalesce(?, tenant) AND name = coalesce(?, name)", tenant, name and storable(name)
        )

    async def due(self, now: float) -> list[ScheduleRow]:
        return await self._rows("due <= ?", now)

    async def _rows(self, where: str, *parameters: object) -> list[ScheduleRow]:
        read = f"SELECT tenant, name, revision, state FROM schedules WHERE {where} ORDER BY tenant, name"
        return [ScheduleRow(*row) for row in await self._database.rows(read, parameters)]

    async def put(self, schedule: StoredSchedule, revision: int) -> bool:
        """Store it, unless its row has changed since it had this `revision`. One that has no row has revision 0."""
        shown = schedule.shown
        due = None if shown.paused else min([*shown.queued[:1], *filter(None, [shown.next])], default=None)
        row = [due, pack(schedule), schedule.principal.tenant, shown.name]
        if revision:
            put = "UPDATE schedules SET revision = revision + 1, due = ?, state = ? "
            put += "WHERE tenant = ? AND name = ? AND revision = ?"
        else:
            put = "INSERT INTO schedules (due, state, tenant, name, revision) VALUES (?, ?, ?, ?, ? + 1) "
            put += "ON CONFLICT DO NOTHING"
        return bool(await self._database.rows(f"{put} RETURNING 1", [*row, revision]))

    async def delete(self, tenant: str, name: str) -> None:
        await self._database.rows("DELETE FROM schedules WHERE tenant = ? AND name = ?", [tenant, name])
