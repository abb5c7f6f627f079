"""Which other nodes a node depends on, and which its expressions may name: those in scope, within its own plan."""

from collections.abc import Container

from planray.runtime.state.node import Node, Role


def needs(node: Node) -> list[Node]:
    """The siblings that this step waits for."""
    siblings = {**node.parent.steps, **node.pinned} if node.pinned and node.parent.steps else node.parent.steps
    return [siblings[id] for id in node.vertex.needs if id in siblings] if siblings and node.role == "step" else []


def lineage(node: Node, known: Container[Node] = ()) -> set[Node]:
    """Every step that had to finish before this node could start, short of the `known` ones and those before them."""
    found: set[Node] = set()
    todo = list(node.ancestry())
    while todo:
        fresh = [need for need in needs(todo.pop()) if need not in found and need not in known]
        found.update(fresh)
        todo += fresh
    return found


def nearest(node: Node, role: Role) -> Node | None:
    """The node itself or the closest above it that has this role, within its own plan."""
    while node.role != role:
        node = node.parent
        if node.scope:
            return None
    return node


def find_step(node: Node, id: str, *, inside: bool = False) -> Node | None:
    """The step that `id` means at this node. With `inside`, the node's own steps are looked at first."""
    while True:
        if inside and node.steps is not None:
            if id in node.steps:
                return node.steps[id]
            if node.scope:
                return None
        if node.pinned and id in node.pinned:
            return node.pinned[id]
        node, inside = node.parent, True


def dependencies(node: Node) -> dict[str, Node]:
    """The steps that a task or a goal names, in `depends_on` or in an expression."""
    found = {id: find_step(node, id) for id in (*node.step.depends_on, *node.vertex.reads)}
    return {id: step for id, step in found.items() if step}
