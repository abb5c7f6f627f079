"""Which run an MCP call belongs to. MCP has no id for a call, and a model that is told to wait will ask again.

So a run is named for its caller and its content, with a number that counts the equal calls. A new call joins the latest
of those runs if the caller may still be waiting for it, and otherwise takes the next number. Nothing is kept in memory,
so this holds across connections and restarts.
"""

import re
from typing import Any

from planray.contracts.events import Event, RunPaused, WaitOpened
from planray.contracts.results import ENDED
from planray.contracts.values import fingerprint
from planray.runtime import clock
from planray.server.run_ids import public
from planray.server.service import Service
from planray.server.tokens import Caller

KEPT_AFTER_A_WAIT = 24 * 3600
"""For how long after its end a run that had to wait answers equal calls."""
SLOW = 20
"""A run that took this many seconds may have outlasted its client's timeout."""
KEPT_IF_SLOW = 600


def keyed_run(caller: Caller, key: Any) -> str:
    """The id for a call whose client has given it a key of its own."""
    return f"mcp-{fingerprint([caller.tenant, caller.name, key])[:24]}"


async def run_for(service: Service, caller: Caller, content: Any) -> tuple[str, bool]:
    """The id of the run for a call with this content, and whether that run has ended already."""
    prefix = f"{keyed_run(caller, content)}-"
    last = await service.control.journal.index.last_named([prefix, f"{caller.tenant}/{prefix}"], caller.tenant)
    # A run's retry has a name that sorts after it, and takes its place.
    named = re.fullmatch(r"([0-9]+)(\.retry[0-9]+)?", public(last.run).removeprefix(prefix)) if last else None
    if last is None or named is None:
        return f"{prefix}{1:09}", False
    number, retried = named.groups()
    if last.status not in ENDED:
        return public(last.run), False
    age = clock.now() - last.updated
    slow = last.updated - last.created > SLOW and age < KEPT_IF_SLOW
    if last.in_doubt or slow or (age < KEPT_AFTER_A_WAIT and (retried or await _waited(service, last.run))):
        return public(last.run), True
    return f"{prefix}{int(number) + 1:09}", False


async def _waited(service: Service, run: str) -> bool:
    return any([_is_long(event) async for _, event in service.control.runs.entries(run, 0, False)])


def _is_long(event: Event) -> bool:
    """Whether it is a pause or a wait at which the call returned. A call stays through a short timer."""
    if not isinstance(event, WaitOpened):
        return isinstance(event, RunPaused)
    return event.wait.kind != "timer" or (event.wait.expires or 0) - event.wait.opened > SLOW
