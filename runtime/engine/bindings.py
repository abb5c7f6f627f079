"""The names that a node's expressions can see: the steps in scope, and nothing outside its own plan."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from planray.runtime.language.expressions import holds
from planray.runtime.language.templates import render
from planray.runtime.state.lookup import find_step, nearest
from planray.runtime.state.node import Node, Role

if TYPE_CHECKING:
    from planray.runtime.engine.active_run import ActiveRun

NO_OUTPUT: Any = object()


class Bindings:
    """Gives each name its value at one node, and raises KeyError for a name that has none there.

    With `inside`, the node's own steps are in scope, as they are for a block's `output`. `output` is the value of the
    name `output`, which only `ensures`, `until` and `undo` have.
    """

    def __init__(self, run: "ActiveRun", node: Node, inside: bool = False, output: Any = NO_OUTPUT) -> None:
        self._run = run
        self._values = run.values
        self._node = node
        self._now = run.now
        self._inside = inside
        self._output = output

    def render(self, template: Any) -> Any:
        """The template, filled in. Like `holds`, it may raise `Postponed`: see `evaluations.py`."""
        return self._evaluate(render, template)

    def holds(self, condition: str | bool) -> bool:
        return bool(self._evaluate(holds, condition))

    def _evaluate(self, evaluate: Callable[[Any, "Bindings"], Any], source: Any) -> Any:
        # A new version may change what a name means, so an evaluation that began before it does not go on.
        key = evaluate, id(source), self._node, self._inside, id(type(self)), self._run.state.replacements
        return self._run.evaluations.result(key, partial(evaluate, source, self))

    def value(self, name: str) -> Any:
        if name == "item":
            return self._values.item_of(self._nearest("item", name))
        if name == "index":
            return self._nearest("item", name).index
        if name == "inputs":
            return self._values.inputs_of(self._node if self._inside and self._node.scope else self._node.owner()[0])
        if name == "output" and self._output is not NO_OUTPUT:
            return self._values.get(self._output)
        if name == "previous":
            return self._previous()
        if name == "now":
            return datetime.fromtimestamp(self._now, UTC)
        return self.output(self._step(name))

    def output(self, step: Node) -> Any:
        return self._values.output_of(step)

    def error(self, step: str) -> dict[str, Any] | None:
        error = self._step(step).error
        return error.model_dump() if error else None

    def _step(self, id: str) -> Node:
        step = find_step(self._node, id, inside=self._inside)
        if step is None:
            raise KeyError(id)
        return step

    def _nearest(self, role: Role, name: str) -> Node:
        node = nearest(self._node, role)
        if node is None:
            raise KeyError(name)
        return node

    def _previous(self) -> list[Any]:
        """The outputs of the rounds before the current one."""
        if self._node.kind == "loop" and self._node.children:
            loop, rounds = self._node, len(self._node.children) - 1
        else:
            current = self._nearest("round", "previous")
            loop, rounds = current.parent, current.index
        return [self._values.output_of(round) for round in (loop.children or [])[:rounds]]
