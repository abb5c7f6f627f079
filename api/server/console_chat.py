"""What the page's chat screen reads: a principal's threads, and the messages of one."""

from functools import partial
from typing import Any

from planray.contracts.events import RunCreated
from planray.contracts.tools import DEFAULT_POOL, Principal
from planray.contracts.values import Ref
from planray.control.plane import ControlPlane
from planray.control.threads import StoredThread
from planray.page.exchange import exchange
from planray.page.text import WHOLE, clipped
from planray.page.view import RunView
from planray.runtime.journal.interface import Mark
from planray.runtime.state.blobs import BlobCache
from planray.server.console import Console
from planray.server.run_ids import public

THREADS = 50


async def threads(control: ControlPlane, principal: Principal) -> dict[str, Any]:
    """The latest threads, each with the start of its last message, and the specialists that can hold one."""
    found = await control.journal.threads.of(principal, THREADS)
    firsts = await control.journal.log.select({each.latest: (0, 1) for each in found}, [RunCreated])
    blobs = BlobCache(control.journal.blobs.read)

    def start_of(run: str) -> str | None:
        created = next(iter(firsts.get(run, ())), None)
        said = created.thread.said if isinstance(created, RunCreated) and created.thread else None
        too_large = type(said) is Ref and said.size > WHOLE  # It has files.
        return None if said is None or too_large else clipped(blobs.get(said)["text"], 100)

    settings = control.settings
    named = {*settings.specialists, *(spec.specialist for spec in control.usable_tools(principal).values())}
    return {
        "threads": [each.model_dump(exclude={"latest"}) | {"said": start_of(each.latest)} for each in found],
        "specialists": sorted(name for name in named - {DEFAULT_POOL} if not settings.specialist(name).agent),
    }


async def thread(control: ControlPlane, console: Console, principal: Principal, name: str, last: int) -> dict[str, Any]:
    """The `last` so many messages, and how many came `earlier`."""

    def look(mark: Mark, view: RunView) -> dict[str, Any]:
        shown = exchange(view.history, control.catalog, mark, public(mark.run))
        return shown | {"status": "interrupted", "error": stranded[mark.run]} if mark.run in stranded else shown

    rows = await StoredThread(control.runs, principal, name).rows(last)
    stranded = {each.run: each.reason for each in await control.journal.servers.stranded(principal.tenant)}
    marks = {mark.run: mark for mark in await control.journal.index.marks([row.run for row in rows])}
    shown = [await console.views.read(mark, partial(look, mark)) for row in rows if (mark := marks.get(row.run))]
    return {"exchanges": shown, "earlier": rows[0].number - 1}
