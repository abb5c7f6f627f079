"""The writes that a compensation has yet to deal with."""

from functools import cached_property

from planray.runtime.state.lookup import lineage
from planray.runtime.state.node import Node


class UndoQueue:
    """A cache: it is made again from the state whenever a compensation starts or a run is loaded."""

    def __init__(self, writes: list[Node]) -> None:
        self.writes = writes
        """Oldest first. The last is the next to be undone."""
        self._needed: set[Node] = set()
        """The steps whose writes `needed_by` has given already."""

    def needed_by(self, write: Node) -> list[Node]:
        """The queued writes of the steps that this one depends on, less those that an earlier call gave."""
        steps = lineage(write, self._needed)
        self._needed |= steps
        places = {place for step in steps for place in self._places.get(step, ()) if place < len(self.writes)}
        return [self.writes[place] for place in sorted(places)]

    @cached_property
    def _places(self) -> dict[Node, list[int]]:
        """For each node, where the writes at or beneath it stand in `writes`."""
        places: dict[Node, list[int]] = {}
        for place, write in enumerate(self.writes):
            for node in write.ancestry():
                places.setdefault(node, []).append(place)
        return places
