"""The job as Planray runs it. `blind_send` is the same write with no way to look it up."""

from typing import Any

from benchmarks.crash.service import LANES, Service
from planray import NOT_APPLIED, tool


@tool
def send(folder: str, write: str) -> str:
    """Make a refund, or send an email."""
    return Service(folder).send(write)


@send.reconcile
def find(folder: str, write: str) -> Any:
    return Service(folder).look_up(write) or NOT_APPLIED


@tool
def blind_send(folder: str, write: str) -> str:
    """Make a refund, or send an email."""
    return Service(folder).send(write)


def plan(service: Service, lookup: bool) -> dict[str, Any]:
    steps = [
        {
            "id": write,
            "tool": "send" if lookup else "blind_send",
            "args": {"folder": str(service.folder), "write": write},
            "depends_on": lane[:place][-1:],
        }
        for lane in LANES
        for place, write in enumerate(lane)
    ]
    return {"steps": steps}
