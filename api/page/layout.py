"""Where the boxes of a DAG go, and where its edges bend. Sugiyama's method does the work."""

from functools import lru_cache
from typing import NamedTuple

from fast_sugiyama import from_edges

Edge = tuple[int, int]
Point = tuple[int, float]
"""A column and a row. A box is one unit each way."""

_SPACING = 100
_BEND = 0.35
"""The rows that an edge takes up where it passes between boxes."""


class Layout(NamedTuple):
    """The position of each box, and the points that each edge passes through."""

    boxes: list[Point]
    bends: dict[Edge, list[Point]]


@lru_cache(maxsize=256)
def layout(boxes: int, edges: tuple[Edge, ...]) -> Layout:
    """Lay out a DAG. The library breaks ties at random, so without the cache a live graph would move at each update."""
    if not boxes:
        return Layout([], {})
    # The library lays out each unconnected part separately, so join the parts under one hidden parent.
    top, targets = boxes, {target for _, target in edges}
    rooted = [*edges, *((top, box) for box in range(boxes) if box not in targets)]
    positions, _, _, segments = from_edges(rooted, vertex_spacing=_SPACING, ranking_type="up")[0]
    found = {int(id): (x, y) for id, (x, y) in positions}
    columns: dict[int, list[int]] = {}
    for id in sorted(found, key=found.__getitem__):
        columns.setdefault(round((found[top][1] - found[id][1]) / _SPACING) - 1, []).append(id)
    points = _packed(columns, boxes)

    onward = {int(source): int(target) for source, target in segments or () if int(source) > top}
    bends = {}
    for source, target in ((int(source), int(target)) for source, target in segments or ()):
        if source < top:
            via = []
            while target > top:
                via.append(points[target])
                target = onward[target]
            bends[source, target] = via
    return Layout([points[box] for box in range(boxes)], bends)


def _packed(columns: dict[int, list[int]], boxes: int) -> dict[int, Point]:
    """Centre each column, in the library's order. Its own coordinates are for points, so boxes would overlap."""
    heights = {id: 1 if id < boxes else _BEND for ids in columns.values() for id in ids}
    totals = {column: sum(heights[id] for id in ids) for column, ids in columns.items()}
    points = {}
    for column, ids in columns.items():
        row = (max(totals.values()) - totals[column]) / 2
        for id in ids:
            points[id] = column, round(row + heights[id] / 2, 2)
            row += heights[id]
    return points
