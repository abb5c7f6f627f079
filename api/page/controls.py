"""What can be decided about a run as a whole, and what each decision would do. See `engine/decisions.py`."""

from collections import Counter
from itertools import islice
from typing import Any

from planray.contracts.results import ACTIVE, ENDED
from planray.contracts.tools import Catalog
from planray.page.fields import blank_field
from planray.page.text import clipped, counted
from planray.runtime.engine.compensation import obstacle_to_undo, writes_to_undo
from planray.runtime.state.run_state import RunState, all_steps

_LISTED = 30
_SIGNALS = 200
_FINAL = "No further step will start. A cancelled run cannot be resumed."


def shown_status(status: str, *, paused: bool, halted: bool) -> str:
    """A run that was told to pause or stop is stored as running until its calls have ended."""
    if status not in ACTIVE:
        return status
    return "stopping" if halted else "pausing" if paused else status


def controls(state: RunState, status: str, attended: bool) -> dict[str, Any]:
    """`actions` are those that the run would accept now. `status` is the index's, which may be `interrupted`."""
    if status == "quarantined":
        return controls_by_status(status)
    going = state.status not in ENDED and not state.halt
    signals = _signals(state) if going else []
    alone = state.created.thread is None  # A message is never amended, copied or rolled back.
    rewindable = alone and state.plan is not None and not state.unknown()
    allowed = {
        "pause": going and not state.pause,
        "resume": state.status not in ENDED and (state.pause or status == "interrupted" or not attended),
        "cancel": going or (state.status == "waiting" and state.halt and state.halt.cause != "cancel"),
        "retry": alone and state.status in ENDED and state.status != "succeeded",
        "signal": going and signals,
        "amend": alone and going,
        "rollback": rewindable and state.applied and (going or state.status in ENDED),
        "fork": alone and state.plan is not None and not any(node.own_call.writing for node in state.unresolved),
    }
    account = state.account
    return {
        "actions": [action for action, possible in allowed.items() if possible],
        "ended": state.status in ENDED,
        "cancelling": _cancelling(state),
        "signals": signals,
        "checkpoints": list(state.checkpoints)[-_LISTED:],
        "budget": [{"meter": meter, "limit": limit, "spent": account.spent[meter]} for meter, limit in account.budget],
    }


def controls_by_status(status: str) -> dict[str, Any]:
    """The controls of a run that has not been read, or cannot be."""
    stopped = status in ("paused", "interrupted", "quarantined")
    actions = [] if status in ENDED else ["resume" if stopped else "pause", "cancel"]
    cancelling = [_FINAL, "Writes under way run to their end, and no write is undone."]
    return {"actions": actions, "ended": status in ENDED, "cancelling": cancelling, "checkpoints": [], "budget": []}


def _signals(state: RunState) -> list[dict[str, Any]]:
    """The signals that steps wait for now, then those that the plan names, each with the field for its value."""
    schemas = {name: next(iter(nodes)).step.returns for name, nodes in state.listening.items() if nodes}
    for step in all_steps(state.plan.steps if state.plan else ()):
        if step.wait_for and "${" not in step.wait_for:
            schemas.setdefault(step.wait_for, step.returns)
    return [{"name": name, "value": blank_field("Value", schema)} for name, schema in islice(schemas.items(), _SIGNALS)]


def closable_waits(state: RunState) -> int:
    """How many waits would be closed if the run stopped. The question of an unknown outcome stays open."""
    return len(state.waits) - sum(node.waits_for("outcome_unknown") for node in state.unresolved)


def _cancelling(state: RunState) -> list[str]:
    under_way = sum(node.own_call.writing for node in state.unresolved)
    waits = closable_waits(state)
    lines = [
        _FINAL,
        waits and f"It closes {counted(waits, 'open wait')}, undecided.",
        under_way and f"It lets {counted(under_way, 'write')} under way run to the end.",
        state.applied and f"It does not undo the {counted(len(state.applied), 'write')} already made.",
    ]
    return [line for line in lines if isinstance(line, str)]


def rollback_preview(state: RunState, catalog: Catalog, checkpoint: str | None) -> dict[str, Any]:
    """The writes that a rollback would undo and those that it would leave, counted by tool."""
    writes = writes_to_undo(state, checkpoint if checkpoint in state.checkpoints else None)
    counts = Counter((write.own_call.tool, obstacle_to_undo(catalog, write)) for write in writes)
    found = [{"tool": tool, "count": n, "obstacle": why and clipped(why)} for (tool, why), n in counts.items()]
    return {"writes": found}
