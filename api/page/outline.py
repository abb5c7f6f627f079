"""What can be said of a run by skimming its events, which takes a tenth as long as replaying them."""

from collections import Counter
from itertools import islice
from typing import Any

from planray.contracts.events import PlanCommitted, RunCreated, StatusChanged, StepFinished, StepStarted, step_name
from planray.contracts.records import in_bulk, restore
from planray.contracts.tools import Catalog
from planray.page.plan_steps import plan_steps
from planray.page.text import BRIEF, as_text, clipped
from planray.runtime.journal.checks import StoredEvents

_LISTED = 30
_FAILURES = 5
_KEPT = frozenset((RunCreated.type, PlanCommitted.type, StatusChanged.type))


@in_bulk()
def outline(stored: StoredEvents, catalog: Catalog) -> dict[str, Any]:
    events, calls, errors = _skim(stored)
    created = events[0]
    plans = [event.version.plan for event in events if isinstance(event, PlanCommitted) and not event.version.scope]
    last = next((event for event in reversed(events) if isinstance(event, StatusChanged)), None)
    plan = plans[-1] if plans else None
    objective = plan.objective if plan and plan.objective else created.goal and created.goal.objective
    failures = [
        {"key": key, "label": clipped(step_name(key), 200), "status": "failed", "message": clipped(message)}
        for key, message in islice(errors.items(), _FAILURES)
    ]

    def writes(tool: str) -> bool:
        return tool not in catalog or catalog[tool].effect != "read"

    return {
        "objective": objective and clipped(objective),
        "principal": created.principal.name,
        "start": created.at,
        "calls": dict(Counter(calls.values()).most_common()),
        "failures": {"count": len(errors), "first": failures},
        "error": last and last.error and {"code": last.error.code, "message": clipped(last.error.message, 4 * BRIEF)},
        "output": as_text(last.output, 4 * BRIEF) if last and last.output is not None else None,
        "plan": plan and plan_steps(plan, writes, BRIEF // 2, _LISTED),
    }


def _skim(stored: StoredEvents) -> tuple[list[Any], dict[str, str], dict[str, str]]:
    """The events about the run as a whole. Then, by step, how each call of a tool stands, and why it failed."""
    events, calls, errors = [], {}, {}
    started, finished = StepStarted.type, StepFinished.type
    for name, fields in stored.unvalidated():
        if name == started and fields.get("tool"):
            calls[fields["step"]] = "unfinished"
        elif name == finished and fields["step"] in calls:
            calls[fields["step"]] = fields["status"]
            if fields["status"] == "failed" and fields.get("error"):
                errors[fields["step"]] = fields["error"]["message"]
        elif name in _KEPT:
            events.append(restore(name, fields))
    return events, calls, errors
