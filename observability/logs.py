"""A line of JSON on standard error for each event. It holds names and codes, never arguments, results or messages."""

import json
import sys
from datetime import UTC, datetime

from planray.contracts.events import step_name
from planray.observability.ids import attempt_span, step_span
from planray.observability.open_spans import Fields, RunListener, RunTracker, phase_of

_LEVELS = {"debug": 0, "info": 1, "warning": 2}
_DETAILS = frozenset({"step_started", "step_drafted", "child_added", "attempt_started", "attempt_ended"})
_WARNINGS = frozenset({"plan_rejected", "call_denied", "tool_paused", "undo_skipped"})
_UNKNOWN = "effect_changed", "unknown"
_SHOWN = ("status", "tool", "attempt", "outcome", "late", "effect", "trigger", "cause", "verdict", "rule", "by")


class Logs(RunListener):
    """Writes a log line for each event at or above the given level."""

    def __init__(self, level: str) -> None:
        self._least = _LEVELS[level]

    def on_event(self, tracker: RunTracker, type: str, event: Fields) -> None:
        is_warning = type in _WARNINGS or event.get("error") or (type, event.get("effect")) == _UNKNOWN
        level = "warning" if is_warning else "debug" if type in _DETAILS else "info"
        if _LEVELS[level] < self._least:
            return
        step = event.get("step", "")
        attempt = event if type == "attempt_started" else tracker.attempts.get(step)
        if attempt:
            span = attempt_span(tracker.uid, step, attempt.get("kind", "call"), attempt["attempt"])
        else:
            span = step_span(tracker.uid, step if step in tracker.steps or type == "step_started" else "")
        line = {
            "time": datetime.fromtimestamp(event["at"], UTC).isoformat(timespec="milliseconds"),
            "level": level,
            "event": type,
            "run": tracker.run,
            "step": step_name(step or event.get("scope", "")) or None,
            "trace_id": tracker.uid,
            "span_id": f"{span:016x}",
            "tool": (attempt or tracker.steps.get(step, {})).get("tool"),
            **{name: event[name] for name in _SHOWN if name in event},
            **_details(type, event),
        }
        sys.stderr.write(json.dumps({name: value for name, value in line.items() if value is not None}) + "\n")


def _details(type: str, event: Fields) -> Fields:
    if type == "wait_opened":
        return {"wait": event["wait"]["id"], "kind": event["wait"]["kind"]}
    if type == "plan_rejected":
        return {"code": "invalid_plan", "phase": "planning"}
    if version := event.get("version"):
        return {"version": version.get("version", 1), "trigger": version.get("trigger", "initial")}
    if error := event.get("error"):
        return {"code": error["code"], "phase": phase_of(event)}
    return {"wait": event.get("wait")}
