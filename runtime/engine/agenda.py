"""The nodes of one run that should be looked at, in the order in which they will be."""

from collections import deque
from collections.abc import Iterable

from planray.runtime.state.node import Node


class Agenda:
    """A node may be here twice, or have nothing to do: advancing a node is always safe. But one with work to do
    must be here, or in one of the collections of `ActiveRun` that will put it back.
    """

    def __init__(self) -> None:
        self._due: deque[Node] = deque()
        self._items: deque[Node] = deque()
        """Items that have not started. They come last, so that what follows a wide fan-out's first item need not wait
        for its last item to be sent."""

    def __bool__(self) -> bool:
        return bool(self._due or self._items)

    def add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.scope is not None:
                # One event can both free a step and give the planner a reason to replace it. The plan's owner goes
                # first, so that its round of planning has begun, and holds the step back, when the step is looked at.
                if not self._due or self._due[0] is not node:
                    self._due.appendleft(node)
            elif node.role == "item" and node.status == "pending":
                self._items.append(node)
            else:
                self._due.append(node)

    def pop(self) -> Node | None:
        queue = self._due or self._items
        return queue.popleft() if queue else None
