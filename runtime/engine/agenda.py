"""The nodes of one run that should be looked at, in the order in which they will be."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Reversible

from planray.runtime.state.node import Node

WINDOW = 10_000
"""While a top-level step has this many attempts in flight, no more of its items start."""
BACKLOG = 1000
"""While this many items wait here, a `for_each` that has not started waits behind them, as its own items would.
Making its items is one piece of work, so wide steps that started together would hold up the other runs in a row."""
SWEPT_AT_ONCE = 1000
"""When a whole run must be looked at again, this many of its nodes are sorted onto the agenda at a time."""


class Agenda:
    """A node may be here twice, or have nothing to do: advancing a node is always safe. But one with work to do
    must be here, or in one of the collections of `ActiveRun` that will put it back.
    """

    def __init__(self, is_open: Callable[[Node], bool]) -> None:
        self._is_open = is_open
        self.in_flight: Counter[Node] = Counter()
        """How many of the run's `in_flight` each top-level step has."""
        self._due: deque[Node] = deque()
        self._items: dict[Node, dict[Node, deque[Node]]] = {}
        """Items that have not started, by top-level step and then by `for_each`. They come last, so that what follows
        a wide fan-out's first item need not wait for its last item to be sent. The newest `for_each` goes first, so
        that an inner one is worked off before the next outer item makes another."""

        self._backlog = 0
        """How many nodes are in `_items`, with each `for_each` that waits behind them."""
        self._emptied: Node | None = None
        """A top-level step that keeps its place in `_items`, for the items that its `for_each` is about to make."""
        self._put_back: Node | None = None
        self._unswept: list[Node] = []
        """The nodes that the latest `sweep` has yet to reach, last first."""

    def __bool__(self) -> bool:
        return bool(self._due or self._backlog or self._unswept)

    @property
    def is_sweeping(self) -> bool:
        return bool(self._unswept)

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
                    each, items = node.parent, self._queue_of(node)
                items.append(node)
                self._backlog += 1
            else:
                self._due.append(node)

    def sweep(self, nodes: Reversible[Node]) -> None:
        """Add those of `nodes` that may have something to do: the first of them now, and the rest as it empties."""
        self._unswept = list(reversed(nodes))
        self._sweep_on()

    def put_back(self, node: Node) -> None:
        self._due.appendleft(node)
        self._put_back = node

    def pop(self) -> Node | None:
        """The next node. If there is none while it `is_sweeping`, ask again."""
        if self._unswept and not self._due:
            self._sweep_on()
        while self._due:
            node = self._due.popleft()
            if self._backlog < BACKLOG or node.kind != "each" or node.status != "pending" or node is self._put_back:
                return node
            self._queue_of(node).append(node)
            self._backlog += 1
        return self._pop_item() if self._items else None

    def _sweep_on(self) -> None:
        nodes = self._unswept[-SWEPT_AT_ONCE:]
        del self._unswept[-SWEPT_AT_ONCE:]
        self.add(filter(self._is_open, reversed(nodes)))

    def _queue_of(self, node: Node) -> deque[Node]:
        return self._items.setdefault(node.top(), {}).setdefault(node.parent, deque())

    def _pop_item(self) -> Node | None:
        if self._emptied and not self._items[self._emptied]:
            del self._items[self._emptied]
        self._emptied = None
        for top, groups in self._items.items():
            if self.in_flight[top] < WINDOW:
                parent = next(reversed(groups))
                item = groups[parent].popleft()
                self._backlog -= 1
                if not groups[parent]:
                    del groups[parent]
                if not groups and item.kind == "each":
                    self._emptied = top
                elif not groups:
                    del self._items[top]
                return item
        return None
