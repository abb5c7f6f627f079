"""One step or version, close up."""

from collections.abc import Callable, Sequence
from typing import Any

from planray.contracts.events import WaitClosed
from planray.contracts.plan import PlanVersion
from planray.contracts.planning import TurnReply
from planray.contracts.values import Ref, preview
from planray.page.changes import changes
from planray.page.dag import title
from planray.page.history import URGENCY, AttemptRecord, History, activity, is_replaced, label, phase
from planray.page.plan_steps import plan_steps
from planray.page.text import BRIEF, Loader, as_text, clipped, named_values
from planray.page.timeline import attempt_status, delays
from planray.runtime.state.lookup import needs
from planray.runtime.state.node import Node
from planray.runtime.state.report import effect_of

_LISTED = 30
_ATTEMPTS = 10
_TRANSCRIPT = 100


class Details:
    """Describes steps for one reply."""

    def __init__(self, history: History, now: float) -> None:
        self._history, self._now = history, now
        self._load = Loader(history.state.blobs)

    def text(self, value: Any, length: int) -> str:
        return as_text(self._load(value), length)

    def arguments(self, args: dict[str, Any] | None, length: int) -> list[dict[str, Any]]:
        return named_values({name: self._load(value) for name, value in (args or {}).items()}, length)

    def step(self, node: Node, length: int) -> dict[str, Any]:
        history, call = self._history, node.call
        attempts = history.attempts.get(node.key, [])
        converted = next((attempt.start.args for attempt in reversed(attempts) if attempt.start.args), None)
        output = history.proposals.get(node.key, node.output)
        if node.kind == "each" and node.status == "succeeded":
            output = [item.output for item in node.children or ()]
        error = history.faults.get(node.key) or (node.error and f"{node.error.message} [{node.error.code}]")
        written = node.step.model_dump(exclude_unset=True, exclude={"id", "steps", "args"}, warnings=False)
        written |= {f"args.{name}": value for name, value in node.step.args.items()}
        members = node.members()
        waits = history.waits.get(node.key, [])[-_ATTEMPTS:]
        decided = [wait.closed for wait in waits if wait.closed and (wait.for_people or wait.opened.wait.signal)]
        return {
            **self.group([] if node.kind == "task" else members),
            **self.link(node),
            "does": activity(node),
            "replaced": is_replaced(node),
            "span": history.span(node, self._now),
            "effect": effect_of(node),
            "error": error and clipped(error, 4 * length),
            "note": self._note(node),
            "needs": [self.link(need) for need in needs(node)[:_LISTED]],
            "related": [self.link(child) for child in history.children.get(node, ()) if not child.attached][-_LISTED:],
            "written": named_values(written, length) if node.role == "step" else [],
            "asked": self.text(node.text, length) if node.text else None,
            "args": self.arguments(converted or (call.args if call else None), length),
            "output": None if output is None else self.text(output, length),
            "transcript": [self._said(member, length) for member in members[-_TRANSCRIPT:] if node.kind == "task"],
            "attempts": [_attempt(*pair) for pair in list(zip(attempts, [None, *attempts], strict=False))[-_ATTEMPTS:]],
            "decisions": [_decision(closed) for closed in decided],
        }

    def _said(self, node: Node, length: int) -> dict[str, Any]:
        """One line of an agent's transcript: a reply of its model, or a call that it made."""
        length, output = min(length, 4 * BRIEF), self._load(node.output)
        error = node.error and clipped(node.error.message)
        line: dict[str, Any] = self.link(node) | {"tool": None, "args": [], "text": error}
        if node.role != "turn":
            line |= {"tool": activity(node), "args": self.arguments(node.call.args if node.call else None, BRIEF)}
        elif output is not None and type(output) is not Ref:
            reply = TurnReply.model_validate(output)
            recap = reply.recap and f"A summary of the earlier turns: {reply.recap.text}"
            problem = reply.failure.message if reply.failure else reply.problem
            problem = problem and (f"Rejected: {problem}" if reply.kind == "invalid" else problem)
            output = recap or problem or (reply.text if reply.answer is None else reply.answer)
            line["markdown"] = isinstance(output, str) and not problem
        return line if output is None or node.error else line | {"text": as_text(output, length)}

    def _note(self, node: Node) -> str | None:
        if reason := self._history.state.not_undone.get(node):
            return clipped(f"Not undone: {reason}")
        if node.call and node.call.matched:
            return f"Not sent again: it takes the outcome of the same call by {node.call.matched.name}."
        if node.call and not node.finished and (left := node.call.retry.not_before - self._now) > 0:
            return f"Backing off: the next attempt is due in {left:,.0f} s."
        if node.call and self._history.status(node) == "pending":
            ends = [until for (tool, _), until in self._history.state.pauses_met.items() if tool == node.call.tool]
            if (left := max(ends, default=0) - self._now) > 0:
                return f"The service has asked for a pause in calls to {node.call.tool}, for {left:,.0f} s more."
        return "A later version or a rollback replaced it." if is_replaced(node) else None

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

    def row(self, node: Node) -> dict[str, Any]:
        """A line of the table of steps."""
        span, error = self._history.span(node, self._now), node.error
        return self.link(node) | {
            "does": activity(node),
            "took": span and span[1] - span[0],
            "error": error and clipped(error.message, 200),
            "replaced": is_replaced(node),
        }


def version(version: PlanVersion, writes: Callable[[str], bool]) -> dict[str, Any]:
    return {
        **{name: getattr(version, name) for name in ("version", "parent", "scope", "author", "at", "trigger")},
        "reason": clipped(version.reason),
        "plan": plan_steps(version.plan, writes, BRIEF // 2, _LISTED),
        "changes": changes(version.diff),
    }


def _attempt(attempt: AttemptRecord, before: AttemptRecord | None) -> dict[str, Any]:
    start, end = attempt.start, attempt.end
    return {
        "number": start.attempt,
        "kind": start.kind,
        "status": attempt_status(attempt),
        "executor": start.executor,
        "rule": start.rule,
        "cached": start.cached,
        "delays": [{"cause": cause, "took": until - since} for cause, since, until in delays(attempt, before)],
        # An attempt that was cut off by a crash is ended by the next owner, which cannot know how long it ran.
        "took": end.ended - start.started if end and end.outcome != "interrupted" else None,
        "outcome": end.outcome if end else "running",
        "late": bool(end and end.late),
        "error": clipped(end.error.message) if end and end.error else None,
        "traceback": clipped(end.traceback, 8 * BRIEF) if end and end.traceback else None,
        "tokens": end.usage.tokens if end and end.usage else 0,
    }


def _decision(closed: WaitClosed) -> dict[str, Any]:
    said = closed.reason or (None if closed.value is None else preview(closed.value))
    return {"verdict": closed.verdict, "by": closed.by, "at": closed.at, "said": said and clipped(said)}
