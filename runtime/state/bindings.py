"""What the expressions of a node can see: the steps in scope, and nothing outside its own plan."""

from datetime import UTC, datetime
from typing import Any

from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState

_ABSENT: Any = object()


class Bindings:
    """With `inside`, the node's own steps are in scope, as they are for a block's `output`."""

    def __init__(self, state: RunState, node: Node, now: float, *, inside: bool = False, output: Any = _ABSENT) -> None:
        self._state = state
        self._node = node
        self._now = now
        self._inside = inside
        self._output = output

    def value(self, name: str) -> Any:
        if name == "item":
            item = self._nearest("item", name)
            return item.parent.value[item.index]
        if name == "index":
            return self._nearest("item", name).index
        if name == "inputs":
            return inputs_of(self._state, self._node if self._inside and self._node.scope else self._node.owner()[0])
        if name == "output" and self._output is not _ABSENT:
            return self._state.blobs.get(self._output)
        if name == "previous":
            return self._previous()
        if name == "now":
            return datetime.fromtimestamp(self._now, UTC)
        return self.output(self._step(name))

    def output(self, step: Node) -> Any:
        return output_of(self._state, step)

    def error(self, step: str) -> dict[str, Any] | None:
        error = self._step(step).error
        return error.model_dump() if error else None

    def _step(self, id: str) -> Node:
        step = find_step(self._node, id, inside=self._inside)
        if step is None:
            raise KeyError(id)
        return step

    def _nearest(self, role: str, name: str) -> Node:
        node = nearest(self._node, role)
        if node is None:
            raise KeyError(name)
        return node

    def _previous(self) -> list[Any]:
        if self._node.kind == "loop" and self._node.children:
            loop, rounds = self._node, len(self._node.children) - 1
        else:
            current = self._nearest("round", "previous")
            loop, rounds = current.parent, current.index
        return [output_of(self._state, round) for round in (loop.children or [])[:rounds]]


def nearest(node: Node, role: str) -> Node | None:
    """The node itself or the closest above it that has this role, within its own plan."""
    while node.role != role:
        node = node.parent
        if node.scope:
            return None
    return node


def find_step(node: Node, id: str, *, inside: bool = False) -> Node | None:
    while True:
        if inside and node.steps is not None:
            if id in node.steps:
                return node.steps[id]
            if node.scope:
                return None
        if node.pinned and id in node.pinned:
            return node.pinned[id]
        node, inside = node.parent, True


def output_of(state: RunState, node: Node) -> Any:
    """The node's output, loaded, or None if it has none."""
    if node.status != "succeeded":
        return None
    if node.kind == "each" and node.output is None:
        node.output = [output_of(state, item) for item in node.children or ()]
    return state.blobs.get(node.output)


def dependencies(node: Node) -> dict[str, Node]:
    """The steps that a task or a goal names, in `depends_on` or in an expression."""
    found = {id: find_step(node, id) for id in (*node.step.depends_on, *node.vertex.reads)}
    return {id: step for id, step in found.items() if step}


def context_of(state: RunState, node: Node) -> dict[str, Any]:
    """All that an agent or a sub-plan is given: its dependencies' outputs, and its item."""
    context = {id: output_of(state, step) for id, step in dependencies(node).items()}
    if item := nearest(node, "item"):
        context["item"] = item.parent.value[item.index]
    return context


def inputs_of(state: RunState, owner: Node) -> dict[str, Any]:
    scope = owner.scope
    assert scope
    if scope.inputs is None:
        given = state.blobs.get_each(state.created.inputs) if owner is state.root else context_of(state, owner)
        scope.inputs = (scope.version.plan.inputs if scope.version else {}) | given
    return scope.inputs
