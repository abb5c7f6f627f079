"""Who owns each run. Every change of owner starts a new epoch, and a commit under an older one is refused."""

import asyncio
import json
from collections.abc import Collection
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.results import ENDED
from planray.runtime import clock
from planray.runtime.journal.checks import StoredBatch, StoredEvents
from planray.runtime.journal.interface import FORMAT, Adopted, process_of, too_new
from planray.runtime.journal.tables import EACH, Tables

OWNER_PATIENCE = 2.0
"""Seconds to wait for a live owner to let go. One that only applies a decision does so at once."""

_UNLEASED = " AND NOT EXISTS (SELECT 1 FROM owners WHERE name = runs.owner AND expires > clock())"


class Leases(Tables):
    """An owner keeps its runs for as long as it lives, which `owners` knows.

    `+owner` in a statement makes SQLite go by the runs' ids, and not through all that the owner has.
    """

    async def adopt(self, owner: str, runs: Collection[str]) -> dict[str, Adopted]:
        """Start a new epoch for those of `runs` that `owner` owns, and read them. This ends a quarantine."""
        adopt = (
            f"UPDATE runs SET epoch = epoch + 1, quarantine = NULL, adopted = TRUE, format = {FORMAT} "
            f"WHERE id IN {EACH} AND +owner = ?"
        )
        return await self._begin_epoch(adopt, [json.dumps(list(runs)), owner])

    async def reload(self, owner: str, runs: Collection[str]) -> dict[str, Adopted]:
        """The same, for runs that were adopted before and have been unloaded. One that is being taken over is not."""
        reload = f"UPDATE runs SET epoch = epoch + 1 WHERE id IN {EACH} AND +owner = ? AND adopted"
        return await self._begin_epoch(reload, [json.dumps(list(runs)), owner])

    async def due(self, owner: str, now: float, limit: int) -> tuple[list[str], float | None]:
        """The first of `owner`'s adopted runs whose time has come, and the time of the one after them."""
        rows = await self._database.rows(
            "SELECT id, wake FROM runs WHERE owner = ? AND wake IS NOT NULL AND adopted ORDER BY wake LIMIT ?",
            [owner, limit + 1],
        )
        due = [run for run, wake in rows[:limit] if wake <= now]
        return due, rows[len(due)][1] if len(rows) > len(due) else None

    async def left_behind(self, owner: str) -> tuple[list[str], bool]:
        """For an Orchestrator that replaces another: the runs that it must load, and whether there are others."""
        adopted = "SELECT id FROM runs WHERE owner = ? AND adopted"
        active = await self._database.rows(f"{adopted} AND (in_doubt OR status NOT IN ('waiting', 'paused'))", [owner])
        return [run for (run,) in active], bool(await self._database.rows(f"{adopted} LIMIT 1", [owner]))

    async def take(self, owner: str, run: str, patience: float | None = None) -> Adopted:
        """Make `owner` the owner of a run that has no other live one. Raises `run_busy` if it has."""
        deadline = clock.monotonic() + (OWNER_PATIENCE if patience is None else patience)
        while True:
            holder, epoch, format = await self._row("owner, epoch, format", run)
            if format > FORMAT:
                raise too_new(run)
            if holder in (None, owner) or not await self.owners.alive([holder]):
                swap = (
                    "UPDATE runs SET owner = ?, epoch = epoch + 1, adopted = FALSE "
                    f"WHERE id = ? AND epoch = ? AND format <= {FORMAT}"
                )
                # An owner that has renewed since we looked does not know of any lapse, and would not end its executors.
                swap += _UNLEASED if self._database.shared and holder != owner else ""
                if taken := await self._begin_epoch(swap, [owner, run, epoch]):
                    return taken[run]
            elif clock.monotonic() >= deadline:
                raise PlanrayError(
                    "run_busy",
                    f"the run {run} belongs to process {process_of(holder)}, which is still alive; "
                    "let it finish, or stop it first",
                )
            else:
                await asyncio.sleep(0.05)

    async def _begin_epoch(self, update: str, parameters: list[Any]) -> dict[str, Adopted]:
        taken = await self._change(f"{update} RETURNING id, epoch, events, quarantine, wake", parameters)
        batches: dict[str, list[StoredBatch]] = {row[0]: [] for row in taken}
        # The epoch has been raised, so no earlier owner can append between the two statements. If a newer one does, our
        # own first commit is refused.
        read = f"SELECT run, first, events, checksum FROM batches WHERE run IN {EACH} ORDER BY run, first"
        for run, *batch in await self._database.rows(read, [json.dumps(list(batches))]):
            batches[run].append(StoredBatch(*batch))
        return {
            run: Adopted(epoch, StoredEvents(run, [each for each in batches[run] if each.first < total], total), *rest)
            for run, epoch, total, *rest in taken
        }

    async def _change(self, update: str, parameters: list[Any]) -> list[Any]:
        """A lone statement that got no answer could arrive after the next, and fence its own sender. A transaction
        that got as far as its commit holds its rows, so the next waits for it.
        """
        return await self._database.transact(lambda db: db.execute(update, parameters).fetchall())

    async def no_longer_of(self, owner: str, runs: Collection[str]) -> dict[str, bool]:
        """Those of `runs` that are not `owner`'s, each with whether another's Orchestrator has it."""
        gone = f"SELECT id, owner IS NOT NULL AND adopted FROM runs WHERE id IN {EACH} AND coalesce(owner, '') != ?"
        return {run: bool(held) for run, held in await self._database.rows(gone, [json.dumps(list(runs)), owner])}

    async def raise_format(self, run: str) -> None:
        """Before events are added to a run that is taken but not adopted. One that is only looked at keeps its own."""
        await self._database.rows(f"UPDATE runs SET format = {FORMAT} WHERE id = ? AND format < {FORMAT}", [run])

    async def cancel_unloaded(self, run: str, epoch: int) -> None:
        """End a run that cannot be loaded, in its row alone, so that it can be pruned."""
        cancel = (
            f"UPDATE runs SET status = 'cancelled', updated = ? WHERE id = ? AND epoch = ? AND status NOT IN {EACH}"
        )
        await self._database.rows(cancel, [clock.now(), run, epoch, json.dumps(list(ENDED))])

    async def release(self, owner: str, runs: Collection[str] | None = None) -> None:
        """Give up `runs` or, without them, all that `owner` has."""
        update = "UPDATE runs SET owner = NULL, epoch = epoch + 1 WHERE"
        if runs is None:
            await self._change(f"{update} owner = ?", [owner])
        else:
            await self._change(f"{update} +owner = ? AND id IN {EACH}", [owner, json.dumps(list(runs))])
