"""Follows untrusted content through references, conditions and model calls."""

from planray.runtime.state.lookup import dependencies, find_step, needs
from planray.runtime.state.node import Node

MAX_SOURCES = 5
"""A mark names at most this many of its sources. Policy asks only whether there is any."""


def merge(*marks: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({source for mark in marks for source in mark})[:MAX_SOURCES])


def mark_start(node: Node) -> None:
    """Record what has decided whether, and with what, the node runs."""
    parent = node.parent
    # A round, a turn or a fallback exists because of what the parent's earlier children returned, and the parent's
    # output taint has theirs. A step or an item does not depend on those before it.
    marks = [node.origin.untrusted, parent.input_taint, () if node.role in ("step", "item") else parent.output_taint]
    if node.step.kind in ("task", "goal"):
        marks += [step.output_taint for step in dependencies(node).values()]
    marks += [step.output_taint for id in node.vertex.reads if (step := find_step(node, id))]
    marks += [need.output_taint if need.step.ensures or need.step.until else need.input_taint for need in needs(node)]
    node.input_taint = merge(*marks)
    node.output_taint = merge(node.output_taint, node.input_taint)


def mark_end(node: Node) -> None:
    """Record what is in the node's output, and so in its parent's."""
    if node.graph:
        read = [find_step(node, id, inside=True) for id in node.graph.output_reads]
        node.output_taint = merge(node.output_taint, *(step.output_taint for step in read if step))
    if node.kind in ("task", "goal"):
        # A later version may have given it dependencies since it started.
        node.output_taint = merge(node.output_taint, *(step.output_taint for step in dependencies(node).values()))
    if node.scope and node.scope.version:
        node.output_taint = merge(node.output_taint, tuple(node.scope.version.untrusted))
    if node.call and node.call.matched:
        node.output_taint = merge(node.output_taint, node.call.matched.output_taint)
    if node.output_taint:
        node.parent.output_taint = merge(node.parent.output_taint, node.output_taint)
