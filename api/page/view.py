"""The one view of a run, as plain data, behind the live page, the file and Mermaid. It does not grow with the run."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from planray.contracts.events import Event
from planray.page import dag, details
from planray.page.details import BRIEF, WHOLE, Details, clipped
from planray.page.history import History, phase
from planray.page.timeline import critical_path, timeline
from planray.runtime.state.node import PLANNED_ROLES, Node
from planray.runtime.state.run_state import RunState

MAX_STEPS = 250
MAX_DRAWINGS = 20
MAX_WAITS = 20
MAX_VERSIONS = 20
MAX_FAILURES = 5


def view(
    run: str, events: Sequence[Event], load: Callable[[str], bytes], now: float, step: str | None = None
) -> dict[str, Any]:
    """`step` is the key of a step to include whatever else is left out, with more of its values."""
    history = History(run, events, load, now)
    state, describe = history.state, Details(history)
    critical = dict.fromkeys(critical_path(history, state.root))
    open_waits = islice(state.waits.values(), MAX_WAITS)
    waits = [describe.wait(node.wait.wait, node.key) for node in open_waits if node.wait]
    failures, times = _failures(history, describe), timeline(history, critical)

    collector = _StepCollector(history, describe, critical)
    collector.draw(state.root)
    failed = [failure["key"] for kind in failures.values() for failure in kind["first"]]
    boxes = [box["key"] for box in collector.drawings[""]["boxes"]]
    collector.visit(step, [*failed, *boxes, *(each["key"] for each in (*waits, *times["rows"]))])

    error = state.last_status.error
    objective = state.goal.objective if state.goal else state.plan and state.plan.objective
    return {
        "run": run,
        "status": state.status,
        "events": state.event_count,
        "objective": objective and clipped(objective),
        "principal": state.created.principal.name,
        "usage": dict(state.account.usage()),
        "tally": history.tally(node for node in state.nodes.values() if _counts(node)),
        "error": error and dict(error, message=clipped(error.message, 4 * BRIEF)),
        "output": _output(state, describe),
        "failures": failures,
        "waits": waits,
        "more_waits": len(state.waits) - len(waits),
        "drawings": collector.drawings,
        "steps": collector.steps,
        "timeline": times,
        "versions": [details.version(version) for version in state.versions[-MAX_VERSIONS:]],
        "more_versions": max(len(state.versions) - MAX_VERSIONS, 0),
    }


def _counts(node: Node) -> bool:
    return node.role in PLANNED_ROLES and not node.retired


def _output(state: RunState, describe: Details) -> str | None:
    """A plan with no `output` gives its last steps' outputs, which those steps show."""
    output = state.last_status.output
    return None if output is None else describe.text(output, 4 * BRIEF)


def _failures(history: History, describe: Details) -> dict[str, dict[str, Any]]:
    """Where failures began, by phase. A block that failed only because its child did is left out."""
    found: dict[str, list[Node]] = {"planning": [], "execution": []}
    for node in history.state.nodes.values():
        if history.status(node) == "failed" and not any(member.status == "failed" for member in node.members()):
            found[phase(node)].append(node)

    def described(node: Node) -> dict[str, Any]:
        message = history.faults.get(node.key) or (node.error.message if node.error else "")
        replaced = node.retired and node.role != "plan"
        return describe.link(node) | {"message": clipped(message), "replaced": replaced}

    # What ended the run comes first: the planner's last call, or the step that the run's error names.
    error = history.state.last_status.error
    verdict = error.message if error else ""
    found["planning"].reverse()
    found["execution"].sort(key=lambda node: (node.retired, not verdict.startswith(f"{node.name}: ")))
    return {
        name: {"count": len(nodes), "first": [described(node) for node in nodes[:MAX_FAILURES]]}
        for name, nodes in found.items()
    }


class _StepCollector:
    """Collects the steps that a reader is likeliest to open, and the drawings that they are in."""

    def __init__(self, history: History, describe: Details, critical: dict[Node, None]) -> None:
        self._history, self._describe, self._critical = history, describe, critical
        self._folds: dag.Boxes = {}
        self._boxes: dict[Node, str] = {}
        self.drawings: dict[str, dict[str, Any]] = {}
        self.steps: dict[str, dict[str, Any]] = {}

    def draw(self, scope: Node) -> None:
        boxes = dag.fold(scope)
        self._folds |= {key: steps for key, steps in boxes.items() if len(steps) > 1}
        self._boxes |= {node: key for key, steps in boxes.items() for node in steps}
        path = [node for node in self._critical if node.parent is scope and node in self._boxes]
        self.drawings[scope.key] = dag.drawing(self._history, boxes, self._critical, path)

    def visit(self, asked: str | None, keys: Sequence[str | None]) -> None:
        """Collect the step `asked` and the steps `keys`, then the steps inside them, breadth first."""
        todo = deque([asked, *keys])
        while todo and len(self.steps) < MAX_STEPS:
            key = todo.popleft()
            node = self._history.state.nodes.get(key.removesuffix(dag.FOLDED)) if key else None
            if not key or not node or node.role == "root" or key in self.steps:
                continue
            place = self._place(node, within=key == node.key)
            if key == node.key:
                self.steps[key] = self._describe.step(node, WHOLE if key == asked else BRIEF) | place
            elif key in self._folds:
                self.steps[key] = self._describe.fold(self._folds[key]) | place
            todo += (member["key"] for member in self.steps.get(key, {}).get("members", ()))

    def _place(self, node: Node, within: bool) -> dict[str, Any]:
        """The drawing to show beside the node, the box in it that holds the node, and the way down to it."""
        line = list(node.ancestry())
        scope = next(each for each in (*line[0 if within else 1 :], self._history.state.root) if each.steps is not None)
        if scope.key not in self.drawings and len(self.drawings) < MAX_DRAWINGS:
            self.draw(scope)
        return {
            "drawing": scope.key if scope.key in self.drawings else "",
            "box": next((self._boxes[each] for each in line if each in self._boxes), None),
            "above": [self._describe.link(each) for each in reversed(line[1:])],
        }
