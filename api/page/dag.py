"""The steps of one plan or block as a drawing of at most `MAX_BOXES` boxes. Every step is in exactly one of them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from planray.page.history import History, activity, phase
from planray.page.layout import Edge, layout
from planray.runtime.language.graph import in_order
from planray.runtime.state.node import Node

MAX_BOXES = 40
_WIDE = 6
"""More steps than this, side by side and with one tool, are a fan-out."""
_BANDS = 8
FOLDED = "/[more]"
"""Ends the key of a box of several steps. No step has such a key."""

Boxes = dict[str, list[Node]]


def fold(scope: Node) -> Boxes:
    """The steps in each box, by its key.

    Only steps of one depth, or of one range of depths, share a box, so the boxes are a DAG too.
    """
    steps = list((scope.steps or {}).values())
    depths: dict[str, int] = {}
    for vertex in in_order(scope.graph) if scope.graph else ():
        depths[vertex.step.id] = max((depths[need] + 1 for need in vertex.needs), default=0)
    deepest = max(depths.values(), default=0) + 1

    def depth(node: Node) -> int:
        return depths.get(node.step.id, 0)

    def grouped(by: Callable[[Node], Hashable], above: int) -> Iterator[list[Node]]:
        groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
        for node in steps:
            groups[by(node)].append(node)
        for group in groups.values():
            yield from [group] if len(group) > above else ([node] for node in group)

    boxes = list(grouped(lambda node: (depth(node), activity(node)), _WIDE))
    if len(boxes) > MAX_BOXES:
        boxes = list(grouped(depth, 1))
    if len(boxes) > MAX_BOXES:
        boxes = list(grouped(lambda node: depth(node) * _BANDS // deepest, 1))
    return {box[0].key if len(box) == 1 else box[0].key + FOLDED: box for box in boxes}


def title(steps: list[Node]) -> str:
    return " … ".join(dict.fromkeys((steps[0].step.id, steps[-1].step.id)))


def drawing(history: History, scope: Node, boxes: Boxes, critical: Mapping[Node, int]) -> dict[str, Any]:
    """`critical` has the place of each node on the critical path."""
    path = sorted((node for node in (scope.steps or {}).values() if node in critical), key=critical.__getitem__)
    place = {node.step.id: number for number, steps in enumerate(boxes.values()) for node in steps}
    needs = ((need, node.step.id) for steps in boxes.values() for node in steps for need in node.vertex.needs)
    edges = sorted({(place[need], place[id]) for need, id in needs if need in place and place[need] != place[id]})
    if len(edges) > 2 * MAX_BOXES:
        edges = _essential(edges)
    laid = layout(len(boxes), tuple(edges))
    taken = set(pairwise(place[node.step.id] for node in path))
    return {
        "boxes": [
            {"key": key, "at": at, "critical": any(node in critical for node in steps), **_box(history, steps)}
            for (key, steps), at in zip(boxes.items(), laid.boxes, strict=True)
        ],
        "edges": [{"from": a, "to": b, "via": laid.bends[a, b], "critical": (a, b) in taken} for a, b in edges],
    }


def _box(history: History, steps: list[Node]) -> dict[str, Any]:
    first, tally = steps[0], history.tally(steps)
    inside = tally if len(steps) > 1 else history.tally(first.members())
    status = next(iter(tally))
    lossy = any(member.status == "failed" for node in steps if node.kind == "each" for member in node.members())
    activities = list(dict.fromkeys(map(activity, steps)))
    return {
        "label": title(steps)[:200],
        "does": activities[0] if len(activities) == 1 else f"{len(activities):,} kinds of step",
        "status": "partial" if status == "succeeded" and lossy else status,
        "phase": phase(first),
        "inside": inside,
    }


def _essential(edges: list[Edge]) -> list[Edge]:
    """The edges, without those that a longer path implies."""
    after: defaultdict[int, set[int]] = defaultdict(set)
    for source, target in edges:
        after[source].add(target)
    beyond: dict[int, set[int]] = {}

    def indirect(box: int) -> set[int]:
        if box not in beyond:
            beyond[box] = {far for near in after[box] for far in after[near] | indirect(near)}
        return beyond[box]

    return [(source, target) for source, target in edges if target not in indirect(source)]
