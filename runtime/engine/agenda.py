"""The nodes of one run that should be looked at, in the order in which they will be."""

from collections import Counter, deque
from collections.abc import Iterable

from planray.runtime.state.node import Node

WINDOW = 10_000
"""While a top-level step has this many attempts in flight, no more of its items start."""


class Agenda:
    """A node may be here twice, or have nothing to do: advancing a node is always safe. But one with work to do
    must be here, or in one of the collections of `ActiveRun` that will put it back.
    """

    def __init__(self) -> None:
        self.in_flight: Counter[Node] = Counter()
        """How many of the run's `in_flight` each top-level step has."""
        self._due: deque[Node] = deque()
        self._items: dict[Node, dict[Node, deque[Node]]] = {}
        """Items that have not started, by top-level step and then by `for_each`. They come last, so that what follows
        a wide fan-out's first item need not wait for its last item to be sent. The newest `for_each` goes first, so
        that an inner one is worked off before the next outer item makes another."""

    def __bool__(self) -> bool:
        return bool(self._due or self._items)

    def add(self, nodes: Iterable[Node]) -> None:
        each, items = None, self._due
        for node in nodes:
            if node.scope is not None:
                # One event can both free a step and give the planner a reason to replace it. The plan's owner goes
                # first, so that its round of planning has begun, and holds the step back, when the step is looked at.
                if not self._due or self._due[0] is not node:
                    self._due.appendleft(node)
            elif node.role == "item" and node.status == "pending":
                if node.parent is not each:
                    each = node.parent
                    items = self._items.setdefault(each.top(), {}).setdefault(each, deque())
                items.append(node)
            else:
                self._due.append(node)

    def put_back(self, node: Node) -> None:
        self._due.appendleft(node)

    def pop(self) -> Node | None:
        if self._due:
            return self._due.popleft()
        for top, groups in self._items.items():
            if self.in_flight[top] < WINDOW:
                each = next(reversed(groups))
                item = groups[each].popleft()
                if not groups[each]:
                    del groups[each]
                if not groups:
                    del self._items[top]
                return item
        return None
