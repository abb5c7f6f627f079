"""Follows untrusted content through references, conditions and model calls."""

from planray.runtime.state.bindings import dependencies, find_step
from planray.runtime.state.node import Node

MAX_SOURCES = 5
"""A mark names this many of its sources; one is enough to be a mark."""


def merge(*marks: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({source for mark in marks for source in mark})[:MAX_SOURCES])


def mark_start(node: Node) -> None:
    """Record what has decided whether, and with what, the node runs."""
    parent = node.parent
    # A round, a turn or a fallback follows from what its elder siblings returned; a step or an item does not.
    marks = [node.origin.untrusted, parent.shaped, () if node.role in ("step", "item") else parent.taint]
    if node.step.kind in ("task", "goal"):
        marks += [step.taint for step in dependencies(node).values()]
    marks += [step.taint for id in node.vertex.reads if (step := find_step(node, id))]
    marks += [need.taint if need.step.ensures or need.step.until else need.shaped for need in node.needs()]
    node.shaped = merge(*marks)
    node.taint = merge(node.taint, node.shaped)


def mark_end(node: Node) -> None:
    if node.graph:
        read = [find_step(node, id, inside=True) for id in node.graph.output_reads]
        node.taint = merge(node.taint, *(step.taint for step in read if step))
    if node.call and node.call.leader:
        node.taint = merge(node.taint, node.call.leader.taint)
    if node.taint:
        node.parent.taint = merge(node.parent.taint, node.taint)
