"""What can be said of a run from a few of its events, while the rest, which may take seconds, are being read."""

from collections.abc import Sequence
from typing import Any

from planray.contracts.events import Event, PlanCommitted, RunCreated, StatusChanged
from planray.contracts.tools import Catalog
from planray.page.plan_steps import plan_steps
from planray.page.text import BRIEF, as_text, clipped

_LISTED = 30


def outline(events: Sequence[Event], catalog: Catalog) -> dict[str, Any]:
    """`events` has the run's first, its plans and its changes of status."""
    created = events[0]
    assert isinstance(created, RunCreated)
    plans = [event.version.plan for event in events if isinstance(event, PlanCommitted) and not event.version.scope]
    last = next((event for event in reversed(events) if isinstance(event, StatusChanged)), None)
    plan = plans[-1] if plans else None
    objective = plan.objective if plan and plan.objective else created.goal and created.goal.objective

    def writes(tool: str) -> bool:
        return tool not in catalog or catalog[tool].effect != "read"

    return {
        "objective": objective and clipped(objective),
        "principal": created.principal.name,
        "start": created.at,
        "error": last and last.error and {"code": last.error.code, "message": clipped(last.error.message, 4 * BRIEF)},
        "output": as_text(last.output, 4 * BRIEF) if last and last.output is not None else None,
        "plan": plan and plan_steps(plan, writes, BRIEF // 2, _LISTED),
    }
