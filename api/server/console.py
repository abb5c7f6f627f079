"""What the live page reads. It keeps the runs that people are looking at in memory, and decides nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from planray.contracts.errors import PlanrayError
from planray.contracts.events import (
    Event,
    RunCreated,
    RunForked,
    RunHalted,
    RunPaused,
    RunResumed,
    StatusChanged,
)
from planray.contracts.results import ACTIVE, ENDED, Failure
from planray.contracts.tools import Catalog
from planray.control.snapshots import LONG_RUN, Snapshot, Snapshots
from planray.page.cache import Digests, Views
from planray.page.cards import card
from planray.page.controls import controls_by_status, shown_status
from planray.page.inbox import Inbox, OpenWait, groups, note_twins
from planray.page.outline import outline
from planray.page.text import clipped
from planray.page.view import RunView
from planray.runtime import clock
from planray.runtime.journal.interface import Head, Mark
from planray.runtime.journal.journal import Journal
from planray.server.lifecycle import log
from planray.server.run_ids import public
from planray.server.tokens import Caller

T = TypeVar("T")

RUNS = 50
"""On one page of the list."""
BATCH = 10_000
"""The most calls in one table."""
SNAPSHOT_INTERVAL = 5.0
SNAPSHOTS_AT_START = 86400
"""A server that starts looks so many seconds back for long runs that have no snapshot."""


@dataclass(frozen=True)
class WaitFilter:
    """Which of a tenant's waits are meant. `run` is the id that the tenant uses."""

    run: str | None = None
    group: str | None = None
    text: str = ""


@dataclass(slots=True)
class _Standing:
    """What the list says of a run that its row does not."""

    error: Failure | None = None
    paused: bool = False
    halted: bool = False

    def fold(self, event: Event) -> None:
        if isinstance(event, StatusChanged):
            self.error, self.halted = event.error, self.halted and event.status in ACTIVE
        elif isinstance(event, RunHalted):
            self.halted = True
        else:
            self.paused = isinstance(event, RunPaused)


class Console:
    """Answers the page's questions. Each is about the caller's tenant."""

    def __init__(self, journal: Journal, catalog: Catalog) -> None:
        self._journal, self._catalog = journal, catalog
        self.views = Views(journal)
        self._snapshots = Snapshots(journal, "page")
        self._inboxes: dict[str, Inbox] = {}
        kinds = (StatusChanged, RunHalted, RunPaused, RunResumed)
        self._standings = defaultdict[str, Digests[_Standing]](
            lambda: Digests(journal, kinds, _Standing, _Standing.fold)
        )

    async def look(self, run: str, at: Callable[[RunView], T]) -> T:
        mark, head = await self._mark(run), await self._journal.index.head(run)
        return await self.views.read(mark, lambda view: at(_timed(view, head)))

    async def _mark(self, run: str) -> Mark:
        marks = await self._journal.index.marks([run])
        if not marks:
            raise self._journal.unknown(run)
        return marks[0]

    async def head(self, run: str) -> dict[str, Any]:
        """What is known of a run without its events. It is enough to stop one that is slow to load, or damaged."""
        head = await self._journal.index.head(run)
        reason = head.quarantine if head.status == "quarantined" else None
        shown = {"run": public(run), "status": head.status, "events": head.events, "quarantine": reason}
        stranded = next((each.reason for each in await self._journal.servers.stranded(run=run)), None)
        return shown | {"controls": controls_by_status(head.status), "stranded": stranded}

    async def outline(self, run: str) -> dict[str, Any] | None:
        """What to show of a run while it is being read. None if its `view` will come at once."""
        mark, head = await self._mark(run), await self._journal.index.head(run)
        if not self._is_slow(mark) or await self._current_snapshot(mark, head):
            return None
        return await asyncio.to_thread(outline, await self._journal.log.stored(run), self._catalog)

    def _is_slow(self, mark: Mark) -> bool:
        return mark.events > LONG_RUN and not self.views.has(mark)

    async def _current_snapshot(self, mark: Mark, head: Head) -> dict[str, Any] | None:
        kept = await self._snapshots.get(mark)
        return kept.value if kept and (kept.events, kept.value["status"]) == (head.events, head.status) else None

    async def copies(self, run: str) -> list[dict[str, Any]]:
        """The runs that share its past by a fork or a retry, and may have made writes that it knows nothing of."""
        mark = await self._mark(run)
        events = (await self._journal.log.select({run: (0, mark.events)}, (RunCreated, RunForked))).get(run)
        if not events:
            return []
        created = events[0]
        assert isinstance(created, RunCreated)
        parents = [event.parent for event in events if isinstance(event, RunForked)]
        return [
            {"run": public(other), "status": status}
            for other, status, updated in await self._journal.index.family(created, parents)
            if other != run and not (other in parents and status in ENDED and updated <= mark.created)
        ]

    async def view(self, run: str, step: str | None, whole: bool) -> dict[str, Any]:
        """Until a long run has been read, this is its snapshot, which says that it is `provisional`."""
        mark, head = await self._mark(run), await self._journal.index.head(run)
        about = {"run": public(run), "quarantine": mark.quarantine}
        unread = not whole and self._is_slow(mark)
        if unread and (page := await self._current_snapshot(mark, head)):
            return page | about | {"provisional": True, "opened": page["opened"] if step is None else step}

        def look(view: RunView) -> dict[str, Any]:
            view = _timed(view, head)
            status = head.status if head.events == view.history.state.event_count else None
            return view.file(self._catalog, status) if whole else view.page(self._catalog, status, mark.attended, step)

        page = await self.views.read(mark, look)
        if unread and step is None:
            await self._snapshots.put(mark, Snapshot(page["events"], page))
        return page | about

    async def keep_snapshots(self) -> None:
        """Store the page of each long run soon after it has stopped, until cancelled."""
        since = clock.now() - SNAPSHOTS_AT_START
        while True:
            await asyncio.sleep(SNAPSHOT_INTERVAL)
            try:
                began, marks = clock.now(), await self._journal.index.long_and_still(LONG_RUN, since)
            except PlanrayError:
                continue
            since = began - 60  # A commit is stamped before it is stored, and may take a while.
            for mark in marks:
                try:
                    await self._refresh_snapshot(mark)
                except Exception as error:
                    log.warning("The page of the run %s was not stored: %r", mark.run, error)

    async def _refresh_snapshot(self, mark: Mark) -> None:
        kept = await self._snapshots.get(mark)
        # A run that stops at each of many approvals must not be read again after every one.
        if kept and kept.events >= mark.events * (1 if mark.status in ENDED else 0.8):
            return
        page = await self.views.read_and_forget(mark, lambda view: view.page(self._catalog))
        await self._snapshots.put(mark, Snapshot(page["events"], page))

    async def runs(self, caller: Caller, status: Collection[str], text: str, after: str | None) -> dict[str, Any]:
        tenant = caller.tenant
        found = await self._journal.index.runs(status, tenant, RUNS + 1, after, text)
        marks = await self._journal.index.marks([each.run for each in found[:RUNS] if each.status != "succeeded"])
        standings = dict(zip((mark.run for mark in marks), await self._standings[tenant].of(marks), strict=True))
        quarantines, rows = {mark.run: mark.quarantine for mark in marks}, []
        # An error can quote what was said in a thread, so even those who decide its waits do not get it.
        reader = None if "impersonate" in caller.may else caller.name
        private = await self._journal.threads.of_others({mark.run for mark in marks}, reader)
        stranded = {
            each.run: f"No server can take it: {each.reason}" for each in await self._journal.servers.stranded(tenant)
        }
        for summary in found[:RUNS]:
            standing = standings.get(summary.run) or _Standing()
            error = quarantines.get(summary.run) or stranded.get(summary.run)
            error = error or (standing.error.message if standing.error else None)
            rows.append(
                dict(summary)
                | {
                    "run": public(summary.run),
                    "status": shown_status(summary.status, paused=standing.paused, halted=standing.halted),
                    "objective": summary.objective and clipped(summary.objective, 200),
                    "took": (clock.now() if summary.status in ACTIVE else summary.updated) - summary.created,
                    "error": clipped(error, 200) if error and summary.run not in private else None,
                }
            )
        return {"runs": rows, "next": rows[-1]["run"] if len(found) > RUNS else None}

    async def inbox(self, caller: Caller, which: WaitFilter, keep: Sequence[str], limit: int) -> dict[str, Any]:
        """The cards of the waits in `keep`, each `RUN/WAIT`, whether open or not, then of the `limit` oldest open.

        A long run takes seconds to read, and must not hold up the others. While it is among those `reading`, it has no
        cards, and its waits are only described, as `early`.
        """
        every, repeats, unreadable = await self._open_waits(caller, which.run)
        matching = _matching(every, which)
        wanted = [*(entry.rpartition("/")[::2] for entry in keep)]
        wanted += [(public(mark.run), wait.id) for wait, mark in matching[:limit]]
        ids: defaultdict[str, list[str]] = defaultdict(list)
        for run, id in wanted:
            ids[run].append(id)
        cards, marks = {}, await self._marks_by_id(caller, ids)
        reading = [run for run, mark in marks.items() if self._is_slow(mark) and not self.views.prepare(mark)]
        early = [
            {"run": public(mark.run), "step": wait.step, "kind": wait.kind, "tool": wait.tool, "args": wait.args}
            for wait, mark in matching[:limit]
            if public(mark.run) in reading
        ]
        for run, mark in marks.items():
            if run in reading:
                continue
            try:
                for id, shown in (await self.views.read(mark, partial(self._cards, mark, ids[run]))).items():
                    cards[run, id] = shown | {"run": run, "twin": repeats.get((mark.run, shown["id"]))}
            except Exception as error:  # One run that cannot be replayed must not hide the waits of the others.
                log.warning("The waits of the run %s cannot be shown: %r", mark.run, error)
                unreadable.append(run)
        in_order = {cards[each]["slot"]: cards[each] for each in wanted if each in cards}
        counts = {"total": len(every), "matching": len(matching), "groups": groups(every)}
        return counts | {"cards": list(in_order.values()), "unreadable": unreadable, "reading": reading, "early": early}

    def _cards(self, mark: Mark, ids: list[str], view: RunView) -> dict[str, dict[str, Any]]:
        records = view.history.waits_by_id
        known = [id for id in dict.fromkeys(ids) if (record := records.get(id)) and record.for_people]
        return {id: card(view.history, id, self._catalog, mark) for id in known}

    async def batch(self, caller: Caller, which: WaitFilter) -> dict[str, Any]:
        """The calls of one group, as the rows of a table."""
        every, repeats, _ = await self._open_waits(caller, which.run)
        matching = [(wait, mark) for wait, mark in _matching(every, which) if wait.kind == "approval"]
        rows = [
            {"run": public(mark.run), "id": wait.id, "step": wait.step, "args": wait.args, "created": mark.created}
            | {"caution": _caution(wait, repeats.get((mark.run, wait.id)))}
            | {"idle": mark.status == "paused" or not mark.attended}
            for wait, mark in matching[:BATCH]
        ]
        return {"rows": rows, "more": len(matching) - len(rows)}

    async def _open_waits(
        self, caller: Caller, run: str | None
    ) -> tuple[list[tuple[OpenWait, Mark]], dict[tuple[str, str], dict[str, str]], list[str]]:
        """The waits, their twins in any run that the caller may see, and the runs that cannot be read."""
        tenant = caller.tenant
        if tenant not in self._inboxes:
            self._inboxes[tenant] = Inbox(self._journal, tenant)
        waits, damaged = await self._inboxes[tenant].waits()
        # An id names `TENANT/ID` if there is such a run. A decision could not reach another that has the plain id.
        plain = {f"{tenant}/{mark.run}" for _, mark in waits if "/" not in mark.run}
        hidden = {public(mark.run) for mark in await self._journal.index.marks(plain, tenant)}
        named = [mark for _, mark in waits] + [wait.twin.mark for wait, _ in waits if wait.twin]
        hidden |= await self._private(caller, named)
        waits = [(wait, mark) for wait, mark in waits if mark.run not in hidden]
        shown = [(wait, mark) for wait, mark in waits if run in (None, public(mark.run))]
        note_twins(waits)
        twins = {
            (mark.run, wait.id): {"run": public(wait.twin.mark.run), "step": wait.twin.step}
            for wait, mark in shown
            if wait.twin and wait.twin.mark.run not in hidden
        }
        return shown, twins, [*map(public, damaged)]

    async def _marks_by_id(self, caller: Caller, ids: Collection[str]) -> dict[str, Mark]:
        tenant = caller.tenant
        names = [name for id in ids if "/" not in id for name in (id, f"{tenant}/{id}")]
        marks = await self._journal.index.marks(names, tenant)
        private = await self._private(caller, marks)
        marks = [mark for mark in marks if mark.run not in private]
        return {public(mark.run): mark for mark in sorted(marks, key=lambda mark: "/" in mark.run)}

    async def _private(self, caller: Caller, marks: Sequence[Mark]) -> set[str]:
        """The runs among these whose waits the caller may not see."""
        return await self._journal.threads.of_others({mark.run for mark in marks}, caller.confined_to)


def _timed(view: RunView, head: Head) -> RunView:
    """No process has an interrupted run, so its time stops at its last event, and its bars do not grow."""
    return RunView(view.history, 0) if head.status == "interrupted" else view


def _caution(wait: OpenWait, twin: dict[str, str] | None) -> str | None:
    return f"the same call as {twin['step']} of {twin['run']}" if twin else wait.caution


def _matching(waits: list[tuple[OpenWait, Mark]], which: WaitFilter) -> list[tuple[OpenWait, Mark]]:
    text = which.text.casefold()
    return [
        (wait, mark)
        for wait, mark in waits
        if which.group in (None, wait.group)
        and (not text or text in public(mark.run).casefold() or wait.mentions(text))
    ]
