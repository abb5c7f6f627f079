"""The task that answers a message of a thread, and what it is shown of the earlier ones."""

from typing import Any

from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.state.node import Node


def is_reply(run: ActiveRun, task: Node) -> bool:
    """Whether the node is the task that answers a message of a thread."""
    return run.state.created.thread is not None and task.parent.role == "root"


def earlier_exchanges(run: ActiveRun, count: int) -> list[dict[str, Any]]:
    """The last `count` exchanges of the messages before this one in its thread, oldest first."""
    assert run.state.past
    found: list[dict[str, Any]] = []
    link = run.state.past.history
    while len(found) < count:
        message = run.values.get(link)
        found += reversed(message["exchanges"][len(found) - count :])
        link = message["before"]
    return found[::-1]
