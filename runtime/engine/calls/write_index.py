"""Finds the earlier write that a call restates, without looking at every equal write again for each call."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush

from planray.runtime.state.node import Node


class WriteIndex:
    """The writes with one fingerprint, as the calls of one version see them. `matching.py` has the rules.

    A write that is not `available` is dropped when it is met. If it may have become so again, the fold appends it to
    `writes` once more, and it is taken in again with its first position.
    """

    def __init__(self, writes: Sequence[Node], available: Callable[[Node], bool]) -> None:
        self._writes, self._available = writes, available
        self._taken_in = 0
        self._positions: dict[Node, int] = {}
        self._by_version: dict[int, list[tuple[int, Node]]] = {}
        """Heaps by `written_in`, oldest write first."""
        self._by_step: dict[tuple[int, str], list[tuple[int, Node]]] = {}
        """The same writes, by `written_in` and top-level step."""

    def oldest(self, written_in: int, step: str) -> Node | None:
        """The oldest available write of this step, or of any step that was written in another version."""
        for write in self._writes[self._taken_in :]:
            entry = self._positions.setdefault(write, len(self._positions)), write
            if self._available(write):
                heappush(self._by_version.setdefault(write.origin.written_in, []), entry)
                heappush(self._by_step.setdefault((write.origin.written_in, write.origin.step), []), entry)
        self._taken_in = len(self._writes)

        heaps = [heap for version, heap in self._by_version.items() if version != written_in]
        heaps.append(self._by_step.get((written_in, step), []))
        for heap in heaps:
            while heap and not self._available(heap[0][1]):
                heappop(heap)
        return min((heap[0] for heap in heaps if heap), default=(0, None))[1]
