"""What a run's journal says about how it went. Every approach is measured by the same code."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from planray.contracts.events import (
    AttemptEnded,
    AttemptStarted,
    CallDenied,
    Event,
    PlanCommitted,
    PlanningStarted,
    PlanRejected,
    StepStarted,
)
from planray.contracts.plan import Plan
from planray.contracts.planning import Rejection
from planray.contracts.records import Model
from planray.contracts.results import Failure
from planray.contracts.values import jsonable, preview
from planray.runtime.language.diff import diff

_OWN_FAULTS = ("prompt_too_long", "model_declined", "budget_exhausted")
"""Failures of a model call that count against the approach. Any other is the provider's."""


class ToolCall(Model):
    """One call to a tool in a trial, and how it ended."""

    step: str
    tool: str
    args: Any
    outcome: str
    result: str
    """The start of its output, or its error."""


class Planning(Model):
    """How well the planner did in one trial."""

    valid_at_first_try: bool | None
    """None if the planner proposed no plan."""
    unused_steps: int
    deviation: float | None
    replans: int
    versions: list[dict[str, Any]] = Field(default_factory=list)
    rejections: list[Rejection] = Field(default_factory=list)


def model_rounds(events: Sequence[Event]) -> int:
    """The longest chain of answered model calls in which each began after the one before had ended."""
    longest, depths = 0, {}
    for event in events:
        if isinstance(event, AttemptStarted) and event.kind in ("plan", "turn"):
            depths[event.step] = longest + 1
        elif isinstance(event, AttemptEnded) and event.outcome == "returned":
            longest = max(longest, depths.get(event.step, 0))
    return longest


def provider_failure(events: Sequence[Event]) -> Failure | None:
    """Why a model call got no reply for all its retries, if one did not."""
    last = {start.step: end for start, end in _attempts(events) if start.kind in ("plan", "turn")}
    errors = (end.error for end in last.values() if end.outcome != "aborted")
    return next((error for error in errors if error and error.code not in _OWN_FAULTS), None)


def tool_calls(events: Sequence[Event]) -> list[ToolCall]:
    written = {event.step: event.args for event in events if isinstance(event, StepStarted)}
    return [
        ToolCall(
            step=start.step,
            tool=start.tool,
            args=jsonable(start.args or written.get(start.step)),
            outcome=end.outcome,
            result=end.error.message if end.error else preview(end.output, 1500),
        )
        for start, end in _attempts(events)
        if start.kind == "call"
    ]


def duplicate_writes(runs: Sequence[Sequence[Event]]) -> int:
    """Writes that returned after an equal one had. Repeating an idempotent call does no harm, and is not counted."""
    made = Counter(
        start.call
        for events in runs
        for start, end in _attempts(events)
        if start.kind == "call" and start.effect == "write" and end.outcome == "returned"
    )
    return made.total() - len(made)


def denials(events: Sequence[Event]) -> int:
    return sum(isinstance(event, CallDenied) for event in events)


def agents_plans(events: Sequence[Event]) -> int:
    """How many plans ran in a message's run, beside the one step that every message has."""
    return sum(isinstance(event, PlanCommitted) and bool(event.version.scope) for event in events)


def root_plans(events: Sequence[Event]) -> list[Plan]:
    return [event.version.plan for event in events if isinstance(event, PlanCommitted) and not event.version.scope]


def planning(events: Sequence[Event], unused_steps: int) -> Planning:
    plans = root_plans(events)
    first = next((event for event in events if isinstance(event, PlanCommitted | PlanRejected)), None)
    versions = [event.version for event in events if isinstance(event, PlanCommitted)]
    return Planning(
        valid_at_first_try=None if first is None else isinstance(first, PlanCommitted),
        unused_steps=unused_steps,
        deviation=_deviation(plans[0], plans[-1]) if plans else None,
        replans=sum(isinstance(event, PlanningStarted) and event.trigger != "initial" for event in events),
        versions=[
            version.model_dump(include={"scope", "version", "trigger", "reason"})
            | {"plan": jsonable(version.plan.data())}
            for version in versions
        ],
        rejections=[event.rejection for event in events if isinstance(event, PlanRejected)],
    )


def _deviation(first: Plan, last: Plan) -> float:
    """The share of top-level steps that were added, dropped or changed."""
    touched = {change.step for change in diff(first, last) if change.step}
    return len(touched) / len({step.id for step in (*first.steps, *last.steps)})


def _attempts(events: Sequence[Event]) -> list[tuple[AttemptStarted, AttemptEnded]]:
    ends = {(event.step, event.attempt): event for event in events if isinstance(event, AttemptEnded)}
    starts = (event for event in events if isinstance(event, AttemptStarted))
    return [(start, end) for start in starts if (end := ends.get((start.step, start.attempt)))]
