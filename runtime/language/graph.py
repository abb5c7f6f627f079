"""The DAG of each scope of a plan. Naming a step is depending on it, and a name means the nearest step that has it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from planray.contracts.plan import Step
from planray.runtime.language.syntax import Expression, parse
from planray.runtime.language.templates import Path, pieces, templated

CONDITIONS = ("when", "requires", "until", "ensures", "approval")
TEMPLATES = ("for_each", "args", "task", "goal", "ask", "choices", "sleep", "wait_for", "output")
CALLS = ("fallback", "undo")


@dataclass(slots=True)
class Vertex:
    """A step in a `Graph`, with its dependencies."""

    step: Step
    position: int
    needs: tuple[str, ...]
    """The siblings that it waits for: its `depends_on`, and those named by it or by anything inside it."""
    reads: tuple[str, ...]
    """The steps, of its own scope or an enclosing one, that its own expressions name. A block's `output` is not one."""
    length: float
    body: "Graph | None"
    when_per_item: bool
    dependents: list[str] = field(default_factory=list)
    rank: float = 0
    """Seconds on the longest path from its start to the end of its scope."""


@dataclass(slots=True)
class Graph:
    """The steps of one plan or block, by id, and the dependencies between them."""

    vertices: dict[str, Vertex]
    sinks: tuple[str, ...]
    output_reads: tuple[str, ...]
    outside: tuple[str, ...]
    """The steps of enclosing scopes that anything in this one waits for."""


def sites(step: Step) -> Iterator[tuple[Path, str]]:
    """The step's own conditions, and its strings that hold `${`, each with its path."""
    given = step.model_fields_set
    for name in CONDITIONS:
        if name in given and isinstance(condition := getattr(step, name), str):
            yield (name,), condition
    for name in TEMPLATES:
        if name in given and (name != "output" or step.steps is None):
            yield from templated(getattr(step, name), (name,))
    for name in CALLS:
        if name in given and (call := getattr(step, name)):
            yield from templated(call.args, (name, "args"))


def steps_named(condition: str | bool | None) -> frozenset[str]:
    return frozenset(parse(condition).steps if isinstance(condition, str) else ())


def _named_in(text: str) -> Iterator[str]:
    return (name for piece in pieces(text) if isinstance(piece, Expression) for name in piece.steps)


def build(steps: Sequence[Step], output: Any = None) -> Graph:
    """The graph of a valid plan's steps, or of a block's."""
    ids = {step.id for step in steps}
    output_reads = tuple(dict.fromkeys(name for _, text in templated(output) for name in _named_in(text)))
    outside = dict.fromkeys(name for name in output_reads if name not in ids)
    vertices = {}
    for position, step in enumerate(steps):
        reads: dict[str, None] = {}
        for path, text in sites(step):
            reads |= dict.fromkeys(parse(text).steps if path[0] in CONDITIONS else _named_in(text))
        body = None if step.steps is None else build(step.steps, step.output)
        awaited = dict.fromkeys((*step.depends_on, *reads, *(body.outside if body else ())))
        outside |= dict.fromkeys(name for name in awaited if name not in ids)
        vertices[step.id] = Vertex(
            step,
            position,
            needs=tuple(name for name in awaited if name in ids),
            reads=tuple(reads),
            length=_length(step, body),
            body=body,
            when_per_item=step.for_each is not None and per_item(step.when),
        )
    for name, vertex in vertices.items():
        for need in vertex.needs:
            vertices[need].dependents.append(name)
    sinks = tuple(name for name, vertex in vertices.items() if not vertex.dependents)
    graph = Graph(vertices, sinks, output_reads, tuple(outside))
    for vertex in reversed(in_order(graph)):
        vertex.rank = vertex.length + max((vertices[name].rank for name in vertex.dependents), default=0)
    return graph


def per_item(condition: str | bool | None) -> bool:
    return isinstance(condition, str) and not parse(condition).context.isdisjoint(("item", "index"))


def _length(step: Step, body: Graph | None) -> float:
    if step.estimate and step.estimate.time is not None:
        return step.estimate.time
    return max((vertex.rank for vertex in body.vertices.values()), default=0) if body else 1


def in_order(graph: Graph) -> list[Vertex]:
    """The vertices, each after all that it needs."""
    waiting = {name: len(vertex.needs) for name, vertex in graph.vertices.items()}
    order = [vertex for vertex in graph.vertices.values() if not vertex.needs]
    for vertex in order:
        for name in vertex.dependents:
            waiting[name] -= 1
            if not waiting[name]:
                order.append(graph.vertices[name])
    return order
