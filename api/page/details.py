"""One step, wait or version, close up. Values become text here, so that a browser never rounds a number."""

from collections.abc import Iterable, Sequence
from typing import Any

from planray.contracts.plan import Change, PlanVersion
from planray.contracts.results import Wait
from planray.contracts.values import Ref, pack, preview, to_json
from planray.page.dag import title
from planray.page.history import URGENCY, AttemptRecord, History, WaitRecord, activity, label, phase
from planray.runtime.state.lookup import needs
from planray.runtime.state.node import Node
from planray.runtime.state.report import effect_of

BRIEF = 600
WHOLE = 50_000
"""Characters of a value: for any step, and for a wait or the step that was asked for."""
_LISTED = 30
_ATTEMPTS = 10
_LOADED_BYTES = 16 * 2**20


def clipped(text: str, length: int = BRIEF) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


class Details:
    """Describes steps and waits for one view. It loads only a bounded number of bytes of stored values."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._room = _LOADED_BYTES

    def _loaded(self, value: Any) -> Any:
        """A large value stays a reference, shown as its size, once this view has loaded its share."""
        if type(value) is not Ref or value.size > self._room:
            return value
        self._room -= value.size
        return self._history.state.blobs.get(value)

    def text(self, value: Any, length: int) -> str:
        value = self._loaded(value)
        if isinstance(value, str):
            return clipped(value, length)
        short = preview(value, length)
        if not isinstance(value, dict) or not 45 < len(short) <= length or "…" in short:
            return short
        return "{\n" + ",\n".join(f"  {to_json({key: member})[1:-1]}" for key, member in value.items()) + "\n}"

    def _arguments(self, args: dict[str, Any] | None, length: int) -> str | None:
        return self.text({name: self._loaded(value) for name, value in args.items()}, length) if args else None

    def step(self, node: Node, length: int) -> dict[str, Any]:
        history, call = self._history, node.call
        attempts = history.attempts.get(node.key, [])
        converted = next((attempt.start.args for attempt in reversed(attempts) if attempt.start.args), None)
        output = history.proposals.get(node.key, node.output)
        if node.kind == "each" and node.status == "succeeded":
            output = [item.output for item in node.children or ()]
        error = history.faults.get(node.key) or (node.error and f"{node.error.message} [{node.error.code}]")
        written = node.step.model_dump(exclude_unset=True, exclude={"id", "steps"}, warnings=False)
        return {
            **self.group(history.children.get(node, ())),
            "label": clipped(label(node)),
            "does": activity(node),
            "status": history.status(node),
            "phase": phase(node),
            "span": history.span(node),
            "effect": effect_of(node),
            "error": error and clipped(error, 4 * length),
            "note": self._note(node),
            "needs": [self.link(need) for need in needs(node)[:_LISTED]],
            "written": self.text(written, length) if node.role == "step" else None,
            "asked": self.text(node.text, length) if node.text else None,
            "args": self._arguments(converted or (call.args if call else None), length),
            "output": None if output is None else self.text(output, length),
            "attempts": [_attempt(attempt) for attempt in attempts[-_ATTEMPTS:]],
            "decisions": [_decision(wait) for wait in history.waits.get(node.key, [])[-_ATTEMPTS:] if wait.closed],
        }

    def _note(self, node: Node) -> str | None:
        if reason := self._history.state.not_undone.get(node):
            return clipped(f"Not undone: {reason}")
        if node.call and node.call.matched:
            return f"Not sent again: it takes the outcome of the same call by {node.call.matched.name}."
        return "A later version or a rollback replaced it." if node.retired and node.role != "plan" else None

    def fold(self, steps: list[Node]) -> dict[str, Any]:
        return {**self.group(steps), "label": clipped(title(steps)), "status": next(iter(self._history.tally(steps)))}

    def group(self, nodes: Sequence[Node]) -> dict[str, Any]:
        urgent = sorted(nodes, key=lambda node: URGENCY.index(self._history.status(node)))[:_LISTED]
        listed = nodes if len(nodes) <= _LISTED else urgent
        return {"inside": self._history.tally(nodes), "members": [self.link(node) for node in listed]}

    def link(self, node: Node) -> dict[str, Any]:
        return {
            "key": node.key,
            "label": clipped(label(node), 200),
            "status": self._history.status(node),
            "phase": phase(node),
        }

    def wait(self, wait: Wait, key: str) -> dict[str, Any]:
        """An approval covers every character of a call or a plan, so `whole` says whether all of it is here."""
        args = {name: self._loaded(value) for name, value in (wait.args or {}).items()}
        plan = wait.plan.data() if wait.plan else None
        whole = not any(type(value) is Ref for value in args.values()) and len(pack([args, plan])) <= WHOLE
        shown = to_json if whole else preview
        return {
            **{name: getattr(wait, name) for name in ("id", "kind", "step", "tool", "opened", "expires")},
            "key": key,
            "operation": wait.key,
            "message": clipped(wait.message, WHOLE),
            "whole": whole,
            "args": [(name, shown(value)) for name, value in list(args.items())[: None if whole else _LISTED]],
            "choices": [clipped(to_json(choice)) for choice in (wait.choices or ())[:_LISTED]],
            "untrusted": wait.untrusted[:_LISTED],
            "plan": plan and ("\n".join(_plan_lines(plan)) if whole else preview(plan)),
            "changes": _changes(wait.diff or []),
        }


def version(version: PlanVersion) -> dict[str, Any]:
    plan = version.plan
    start = plan.model_copy(update={"steps": plan.steps[:_LISTED]}).data()
    return {
        **{name: getattr(version, name) for name in ("version", "parent", "scope", "author", "at", "trigger")},
        "reason": clipped(version.reason),
        "plan": clipped("\n".join(_plan_lines(start)), 10 * BRIEF),
        "more_steps": max(len(plan.steps) - _LISTED, 0),
        "changes": _changes(version.diff),
        "more_changes": max(len(version.diff) - _LISTED, 0),
    }


def _plan_lines(plan: dict[str, Any]) -> Iterable[str]:
    """YAML, with each step on a line."""
    for name, value in plan.items():
        if name == "steps":
            yield from ("steps:", *(f"  - {to_json(step)}" for step in value))
        else:
            yield f"{name}: {to_json(value)}"


def _changes(changes: Sequence[Change]) -> list[dict[str, Any]]:
    return [
        dict(change) | {side: None if value is None else preview(value, BRIEF // 2) for side, value in _sides(change)}
        for change in changes[:_LISTED]
    ]


def _sides(change: Change) -> list[tuple[str, Any]]:
    return [("before", change.before), ("after", change.after)]


def _attempt(attempt: AttemptRecord) -> dict[str, Any]:
    start, end = attempt.start, attempt.end
    return {
        "number": start.attempt,
        "kind": start.kind,
        "executor": start.executor,
        "rule": start.rule,
        "queued": max(start.started - start.queued, 0),
        "took": end and end.ended - start.started,
        "outcome": end.outcome if end else "running",
        "late": bool(end and end.late),
        "error": clipped(end.error.message) if end and end.error else None,
        "tokens": end.usage.tokens if end and end.usage else 0,
    }


def _decision(wait: WaitRecord) -> dict[str, Any]:
    closed = wait.closed
    assert closed
    said = closed.reason or (None if closed.value is None else preview(closed.value))
    return {"verdict": closed.verdict, "by": closed.by, "at": closed.at, "said": said and clipped(said)}
