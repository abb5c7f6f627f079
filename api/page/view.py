"""A run as plain data, behind the live page, the file and Mermaid. The live page's part does not grow with the run."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from heapq import nsmallest
from itertools import islice
from math import inf
from typing import Any

from planray.contracts.records import in_bulk
from planray.contracts.results import ACTIVE, FOR_PEOPLE
from planray.contracts.tools import Catalog
from planray.page import dag, details
from planray.page.cards import card, writes
from planray.page.controls import controls, shown_status
from planray.page.details import Details
from planray.page.history import URGENCY, History, is_counted, is_replaced, label, phase
from planray.page.text import BRIEF, WHOLE, clipped
from planray.page.timeline import Timeline
from planray.runtime.journal.checks import StoredEvents
from planray.runtime.state.node import PLANNED_ROLES, Node

FILE_STEPS = 5000
"""How many steps a file describes. The live page fetches each step as it is opened."""
FILE_WAITS = 100
MAX_VERSIONS = 20
LISTED = 5
ROWS = 15
_SHORT_RUN = 1000
"""Events. The timeline of a shorter run is drawn again at each look, so that its bars grow while nothing happens."""


class RunView:
    """A history at one moment. What takes a pass over every step is worked out once."""

    def __init__(self, history: History, now: float) -> None:
        state = history.state
        self.history = history
        self._now = max(now, state.last_at) if state.status in ACTIVE else state.last_at
        self._drawings: dict[Node, tuple[dag.Boxes, dict[str, Any]]] = {}

    def after(self, events: StoredEvents, now: float) -> "RunView":
        """The view once `events` have been added to its history. Only the view that this returns may be used."""
        state = self.history.state
        if not events and not (state.status in ACTIVE and state.event_count < _SHORT_RUN):
            return self
        self.history.extend(events)
        return RunView(self.history, now)

    @in_bulk()
    def page(
        self, catalog: Catalog, status: str | None = None, attended: bool = True, step: str | None = None
    ) -> dict[str, Any]:
        """`status` is the index's, if that is newer. `step` is the key of a step to describe, with its values whole."""
        state, describe = self.history.state, Details(self.history, self._now)
        status, error, output = status or state.status, state.last_status.error, state.last_status.output
        objective = state.goal.objective if state.goal else state.plan and state.plan.objective
        left = islice(state.not_undone.items(), LISTED)
        not_undone = [describe.link(node) | {"message": clipped(reason)} for node, reason in left]
        # With no step named, a run that ended badly opens on the failure that ended it.
        ended_by = self._failures[error.phase]["first"][:1] if error else []
        opened = step if step is not None else next((failure["key"] for failure in ended_by), None)
        steps = self._steps(describe, [opened] if opened else [], WHOLE)
        return {
            "run": state.id,
            "status": status,
            "shown_status": shown_status(status, paused=bool(state.pause), halted=bool(state.halt)),
            "events": state.event_count,
            "objective": objective and clipped(objective),
            "principal": state.created.principal.name,
            "stopped_by": stop.by if (stop := state.pause or state.cancel) else None,
            "usage": dict(state.account.usage()),
            "tally": self._tally,
            "error": error and dict(error, message=clipped(error.message, 4 * BRIEF)),
            "output": None if output is None else describe.text(output, 4 * BRIEF),
            "failures": self._failures,
            "not_undone": {"count": len(state.not_undone), "first": not_undone},
            "awaited": self._awaited,
            "controls": controls(state, status, attended),
            "opened": opened,
            "steps": steps,
            "drawings": self._drawings_of(steps),
            "timeline": self._times,
            "versions": [
                details.version(version, lambda tool: writes(state, catalog, tool))
                for version in state.versions[-MAX_VERSIONS:]
            ],
            "more_versions": max(len(state.versions) - MAX_VERSIONS, 0),
        }

    @in_bulk()
    def file(self, catalog: Catalog, status: str | None = None) -> dict[str, Any]:
        """The page with all that a reader could go on to fetch, as far as one file can hold it."""
        history, describe, page = self.history, Details(self.history, self._now), self.page(catalog, status)
        nodes = [node for node in history.state.nodes.values() if node.role != "root"]
        # What does not fit is the least urgent and the deepest.
        nodes.sort(key=lambda node: (node.parent.role != "root", URGENCY.index(history.status(node))))
        kept = dict.fromkeys(nodes[:FILE_STEPS])
        scopes = [history.state.root, *(node for node in kept if node.steps is not None)]
        folds = [key for scope in scopes for key in self._drawing(scope)[0] if key.endswith(dag.FOLDED)]
        steps = self._steps(describe, [*folds, *(node.key for node in kept)], BRIEF) | page["steps"]
        asked = [id for id in history.state.waits if history.waits_by_id[id].for_people]
        return page | {
            "steps": steps,
            "drawings": self._drawings_of(steps),
            "rows": [describe.row(node) for node in self._listed if node in kept],
            "more_steps": len(nodes) - len(kept),
            "waits": [card(history, id, catalog) for id in asked[:FILE_WAITS]],
            "more_waits": len(asked[FILE_WAITS:]),
        }

    @in_bulk()
    def table(self, text: str, status: str | None, offset: int) -> dict[str, Any]:
        """One page of the steps that have `text` in their name. `match` is the key of the step of just that name."""
        history, describe, wanted = self.history, Details(self.history, self._now), text.casefold()

        def standing(node: Node) -> str:
            return "replaced" if is_replaced(node) else history.status(node)

        named = [node for node in self._listed if wanted in node.name.casefold()] if text else self._listed
        counts = Counter(map(standing, named))
        found = [node for node in named if (standing(node) == status if status else not is_replaced(node))]
        return {
            "counts": {name: counts[name] for name in (*URGENCY, "replaced") if counts[name]},
            "total": len(found),
            "rows": [describe.row(node) for node in found[offset : offset + ROWS]],
            "match": self._current(text) if text else None,
        }

    def _current(self, name: str) -> str | None:
        """The first instance of a step has the step's name for its key, so a name must be tried before a key."""
        nodes = self.history.state.nodes
        instances = [node for node in nodes.values() if node.key[:1] == name[:1] and label(node) == name]
        node = next((node for node in instances if not node.retired), instances[-1] if instances else nodes.get(name))
        return node.key if node else None

    @cached_property
    def _listed(self) -> list[Node]:
        """The steps of the current plan, in its order, then those that were replaced."""
        state = self.history.state
        replaced = [node for node in state.nodes.values() if node.retired] if state.replacements else []
        return [node for node in dict.fromkeys([*state.root.subtree(), *replaced]) if is_counted(node)]

    @cached_property
    def _tally(self) -> dict[str, int]:
        return self.history.tally(node for node in self._listed if not node.retired)

    @cached_property
    def _awaited(self) -> dict[str, Any]:
        """What steps wait for that is not a person, the soonest first."""
        describe, nodes = Details(self.history, self._now), self.history.state.waits.values()
        waits = [(node.wait.wait, node) for node in nodes if node.wait and node.wait.wait.kind not in FOR_PEOPLE]
        soonest = nsmallest(LISTED, waits, key=lambda pair: pair[0].expires or inf)
        first = [
            describe.link(node)
            | {"kind": wait.kind, "signal": wait.signal, "until": wait.expires, "message": clipped(wait.message)}
            for wait, node in soonest
        ]
        return {"count": len(waits), "first": first}

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self.history, self._now)

    @cached_property
    def _times(self) -> dict[str, Any]:
        return self._timeline.data()

    @cached_property
    def _failures(self) -> dict[str, dict[str, Any]]:
        """Where failures began, by phase. A block that failed only because its child did is left out."""
        history, describe = self.history, Details(self.history, self._now)
        found: dict[str, list[Node]] = {"planning": [], "execution": []}
        for node in history.state.nodes.values():
            failed = node.status == "failed" or node.key in history.faults
            if failed and not any(member.status == "failed" for member in node.members()):
                found[phase(node)].append(node)

        def described(node: Node) -> dict[str, Any]:
            message = history.faults.get(node.key) or (node.error.message if node.error else "")
            return describe.link(node) | {"message": clipped(message), "replaced": is_replaced(node)}

        # What ended the run comes first: the planner's last call, or the step that the run's error names.
        error = history.state.last_status.error
        verdict = error.message if error else ""
        found["planning"].reverse()
        found["execution"].sort(key=lambda node: (node.retired, not verdict.startswith(f"{node.name}: ")))
        return {
            name: {
                "count": len(nodes),
                "standing": sum(node.role in PLANNED_ROLES and not node.retired for node in nodes),
                "first": [described(node) for node in nodes[:LISTED]],
            }
            for name, nodes in found.items()
        }

    def _drawing(self, scope: Node) -> tuple[dag.Boxes, dict[str, Any]]:
        if scope not in self._drawings:
            boxes = dag.fold(scope)
            self._drawings[scope] = boxes, dag.drawing(self.history, scope, boxes, self._timeline.critical)
        return self._drawings[scope]

    def _drawings_of(self, steps: dict[str, dict[str, Any]]) -> dict[str, Any]:
        scopes = {"", *(step["drawing"] for step in steps.values())}
        return {key: self._drawing(self.history.state.nodes[key])[1] for key in scopes}

    def _steps(self, describe: Details, keys: Iterable[str], length: int) -> dict[str, dict[str, Any]]:
        """Each of `keys` that names a step or a box of steps, with the drawing to show beside it."""
        state, steps = self.history.state, {}
        box_of: dict[Node, dict[Node, str]] = {}
        for key in keys:
            node = state.nodes.get(key.removesuffix(dag.FOLDED))
            if not node or node.role == "root":
                continue
            line = list(node.ancestry())
            scope = next(each for each in (*line[0 if key == node.key else 1 :], state.root) if each.steps is not None)
            boxes = self._drawing(scope)[0]
            if scope not in box_of:
                box_of[scope] = {member: box for box, members in boxes.items() for member in members}
            if key == node.key or key in boxes:
                steps[key] = (describe.step(node, length) if key == node.key else describe.fold(boxes[key])) | {
                    "drawing": scope.key,
                    "box": next((box_of[scope][each] for each in line if each in box_of[scope]), None),
                    "above": [describe.link(each) for each in reversed(line[1:])],
                }
        return steps
