"""The values of an active run: reading its steps' outputs, and setting large new ones aside for the next commit."""

from collections.abc import Callable, Hashable
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.limits import INLINE_REPEATED_BYTES, MAX_VALUE_DEPTH
from planray.contracts.plan import PlanVersion
from planray.contracts.values import Ref, stow
from planray.runtime.state.lookup import dependencies, nearest
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState

_NESTING = (list, dict)
_MOST_COPIED = 10_000_000
_COST_OF_A_CONTAINER = 20
"""A list or a mapping takes as long to go through as this many single values."""


class RunValues:
    """All but `unsaved` is a cache of what can be worked out from the state."""

    def __init__(self, state: RunState, unsaved: dict[str, bytes]) -> None:
        self._state = state
        self.get, self.get_each = state.blobs.get, state.blobs.get_each
        self.unsaved = unsaved
        """The large values, by digest, that the next commit must store."""
        self._lists: dict[Node, list[Any]] = {}
        """The output of each `for_each` that has been read. Each item of a later step may read it again."""
        self._inputs: dict[Node, tuple[PlanVersion | None, dict[str, Any]]] = {}
        """The inputs of each plan, with the version that they were worked out for."""
        self._repeated: dict[Hashable, Any] = {}

    def stow(self, value: Any, path: str) -> Any:
        """A small value as it is, or a reference to a large one. Raises PlanrayError, naming `path`, if too large."""
        # An output that a step passes on whole is the very object in the cache, so it need not be packed again.
        if known := self._state.blobs.ref_of(value):
            return known
        if type(value) in _NESTING:
            _check_shape(value, path)
        stowed = stow(value, self.unsaved, path)
        if stowed is not value and type(stowed) is Ref:
            self._state.blobs.remember(stowed, value)
        return stowed

    def stow_once(self, key: Hashable, make: Callable[[], Any], path: str) -> Any:
        """As `stow`, for what many requests to a model repeat. `make` is called only the first time for each key."""
        if key not in self._repeated:
            value = make()
            self._repeated[key] = (
                value if type(value) is Ref else stow(value, self.unsaved, path, INLINE_REPEATED_BYTES)
            )
        return self._repeated[key]

    def stow_each(self, values: dict[str, Any], step: str) -> dict[str, Any]:
        return {name: self.stow(value, f"the argument {name} of {step}") for name, value in values.items()}

    def output_of(self, node: Node) -> Any:
        """The node's output, loaded, or None if it has not succeeded."""
        if node.status != "succeeded":
            return None
        if node.kind != "each":
            return self.get(node.output)
        if node not in self._lists:
            self._lists[node] = [self.output_of(item) for item in node.children or ()]
        return self._lists[node]

    def item_of(self, item: Node) -> Any:
        assert item.parent.items
        return item.parent.items[item.index]

    def context_of(self, node: Node) -> dict[str, Any]:
        """All that an agent or a sub-plan is given: its dependencies' outputs, and its item."""
        context = {id: self.output_of(step) for id, step in dependencies(node).items()}
        if item := nearest(node, "item"):
            context["item"] = self.item_of(item)
        return context

    def inputs_of(self, owner: Node) -> dict[str, Any]:
        """The inputs of the plan of the root or of a `goal` step: the plan's defaults, under what it was given."""
        version, cached = owner.own_scope.version, self._inputs.get(owner)
        if cached is None or cached[0] is not version:
            given = self.get_each(self._state.created.inputs) if owner.role == "root" else self.context_of(owner)
            cached = self._inputs[owner] = version, (version.plan.inputs if version else {}) | given
        return cached[1]


def _check_shape(value: Any, path: str) -> None:
    """A step can wrap or repeat an earlier output at no cost, so a chain of them could make a value that is too deep to
    store, or that doubles at each step and takes minutes to pack.
    """
    level, seen, copied = [value], set(), 0
    for _ in range(MAX_VALUE_DEPTH + 1):
        below = []
        for part in level:
            if id(part) in seen:
                copied += _COST_OF_A_CONTAINER + len(part)
                if copied > _MOST_COPIED:
                    raise PlanrayError("value_too_large", f"{path} repeats millions of values; name each part once")
            seen.add(id(part))
            below += [member for member in (part.values() if type(part) is dict else part) if type(member) in _NESTING]
        if not (level := below):
            return
    raise PlanrayError("unstorable_value", f"{path} is nested more than {MAX_VALUE_DEPTH} levels deep")
