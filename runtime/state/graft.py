"""How the tree of a run grows, and how a new version is grafted onto what has already happened."""

from collections.abc import Callable, Collection
from itertools import chain

from planray.contracts.plan import PlanVersion, Step
from planray.contracts.tools import DEFAULT_POOL
from planray.contracts.units import higher
from planray.contracts.values import fingerprint
from planray.runtime.language.graph import Graph, Vertex, build
from planray.runtime.state.node import PLANNED_ROLES, Kind, Node, Origin, Role
from planray.runtime.state.run_state import Gate, Guarded, RunState, all_steps, tools_of


def add(state: RunState, parent: Node, role: Role, label: str, vertex: Vertex | None = None, index: int = 0) -> Node:
    """A new node under `parent`, keyed by `label` and, if that key has been used, by its instance."""
    key = base = parent.key + label
    instance = 1
    while key in state.nodes:
        instance += 1
        key = f"{base}@{instance}"
    vertex = vertex or parent.vertex
    node = state.nodes[key] = Node(key, parent, role, _kind(role, vertex.step), vertex, parent.origin, index)
    return node


def add_step(state: RunState, parent: Node, vertex: Vertex) -> Node:
    return add(state, parent, "step", f".{vertex.step.id}" if parent.key else vertex.step.id, vertex)


def _kind(role: Role, step: Step) -> Kind:
    if role not in PLANNED_ROLES:
        return "call"
    if role == "step" and step.for_each is not None:
        return "each"
    if role != "round" and step.until is not None:
        return "loop"
    kind = step.kind
    return "call" if kind == "tool" else kind


def open_block(state: RunState, node: Node) -> None:
    graph = node.vertex.body
    assert graph
    link(state, node, graph, {id: add_step(state, node, vertex) for id, vertex in graph.vertices.items()})


def link(state: RunState, parent: Node, graph: Graph, steps: dict[str, Node]) -> None:
    """Make `steps` the parent's, and count what each still waits for."""
    parent.graph, parent.steps, parent.open_children = graph, steps, 0
    for id, node in steps.items():
        node.vertex = graph.vertices[id]
        node.unmet = sum(not steps[need].finished for need in node.vertex.needs)
        if not node.finished:
            parent.open_children += 1
            if not node.unmet:
                state.affected.append(node)
    state.affected.append(parent)


def install(state: RunState, owner: Node, version: PlanVersion, failed: Collection[Node]) -> None:
    """Make `version` the plan of `owner`. Unchanged steps keep their nodes; the `failed` ones get another try."""
    graph = build(version.plan.steps, version.plan.output)
    old = owner.steps or {}
    changed = {id for id, vertex in graph.vertices.items() if id not in old or not _stands_for(old[id], vertex.step)}
    retried = {id for id, node in old.items() if node in failed or (node.draft and _ended_without_success(node))}
    state.replacements += version.parent is not None
    # The first version of a sub-plan replaces nothing. For write matching, its steps count as part of its `goal` step.
    created_in = state.replacements if version.parent else owner.origin.created_in
    fresh = Origin(created_in, created_in, "", state.uid, version.by_planner, tuple(version.untrusted))
    if not version.parent and owner.role != "root":
        fresh = fresh._replace(written_in=owner.origin.written_in, step=owner.origin.step)
    _renew(state, owner, graph, changed, retried, fresh, carry=True)
    _keep_safeguards(state, version)


def rewind(state: RunState, kept: Collection[str]) -> None:
    """Put every top-level step but the `kept` ones back to its start."""
    root = state.root
    state.replacements += 1
    state.reusable_reads.clear()
    state.checkpoints = {id: checkpoint for id, checkpoint in state.checkpoints.items() if id in kept}
    if root.graph:
        again = {id for id in root.graph.vertices if id not in kept}
        _renew(state, root, root.graph, set(), again, root.origin._replace(created_in=state.replacements), carry=False)


def _renew(
    state: RunState, owner: Node, graph: Graph, changed: set[str], retried: set[str], fresh: Origin, *, carry: bool
) -> None:
    """Give new nodes to the `changed` and `retried` steps, and to those that failed or were skipped because of them.

    With `carry`, reads that had finished inside the replaced steps can be reused.
    """
    old = owner.steps or {}
    renewed = changed | (retried & graph.vertices.keys())
    todo = list(renewed) if old else []
    while todo:
        for id in graph.vertices[todo.pop()].dependents:
            if id not in renewed and _ended_without_success(old[id]):
                renewed.add(id)
                todo.append(id)

    replaced = {id: node for id, node in old.items() if id in renewed or id not in graph.vertices}
    steps = {}
    for id, vertex in graph.vertices.items():
        if id not in renewed:
            node = old[id]
            node.draft = False
            if node.status != "pending" and (pins := replaced.keys() & set(node.vertex.needs)):
                node.pinned = {need: replaced[need] for need in pins} | (node.pinned or {})
        elif id in changed:
            node = add_step(state, owner, vertex)
            node.origin = fresh._replace(step=fresh.step or node.name)
        else:
            node = add_step(state, owner, vertex)
            node.origin = old[id].origin._replace(created_in=fresh.created_in, uid=state.uid)
        steps[id] = node
    for id, node in replaced.items():
        if carry and node.status != "succeeded":
            _carry_reads(state, node)
        if owner is state.root:
            state.checkpoints.pop(id, None)
        retire(state, node)
    link(state, owner, graph, steps)


def _ended_without_success(node: Node) -> bool:
    return node.finished and node.status != "succeeded"


def _stands_for(node: Node, step: Step) -> bool:
    """Whether the node can stand for `step`. Its order and its wording no longer matter once it has started."""
    ignored = ("description", "estimate", "checkpoint") if node.draft else ("description", "estimate", "depends_on")
    blank = dict.fromkeys(ignored if node.status == "running" or node.status == "succeeded" else ())
    return node.step.__dict__ | blank == step.__dict__ | blank


def retire(state: RunState, top: Node) -> None:
    """Mark a node, and all beneath it, as replaced."""
    for node in top.subtree():
        node.retired = True
        if not node.finished:
            state.affected.append(node)


def _carry_reads(state: RunState, node: Node) -> None:
    # A loop or an agent reads in order to see what is there now, and a read that failed `ensures` gave a bad
    # answer. Neither is reused.
    if node.kind in ("loop", "task") or (node.error and node.error.code == "postcondition_failed"):
        return
    call = node.call
    if call and call.answered and call.effect.declared == "read" and not call.matched:
        state.reusable_reads[node.name, fingerprint([call.tool, call.args])] = node
    for member in node.members():
        _carry_reads(state, member)


def _keep_safeguards(state: RunState, version: PlanVersion) -> None:
    """Note the tools on which this version puts `approval` or `risk`. Only a person's whole plan can lift them."""
    if not version.by_planner and not version.scope:
        state.gated_tools.clear()
        state.raised_risks.clear()
    if version.by_planner and version.parent:
        # Going back to a planner's version needs the safeguards of its time, which a person may have lifted since.
        going_back = version.trigger in ("rollback", "fork")
        for earlier in state.versions:
            if earlier.scope == version.scope and (going_back or earlier.version == version.parent):
                _note_safeguards(state, earlier, _named_by)
                # A goal that may use every tool guards them all. That begins only when a planner could have dropped
                # it, or it would hold up the sub-plans of its neighbours too.
                _note_safeguards(state, earlier, _left_open_by)
    _note_safeguards(state, version, _named_by)


def _note_safeguards(state: RunState, version: PlanVersion, reach: Callable[[Step], list[Guarded]]) -> None:
    for step in all_steps(version.plan.steps):
        if step.approval or step.risk:
            for guarded in chain.from_iterable(map(reach, all_steps([step]))):
                if step.approval:
                    state.gated_tools.setdefault(guarded, Gate(step.approval, version.by_planner))
                state.raised_risks[guarded] = higher(state.raised_risks.get(guarded), step.risk)


def _named_by(step: Step) -> list[Guarded]:
    named = [Guarded(tool) for tool in tools_of(step)]
    if step.tools is None and step.specialist not in (None, DEFAULT_POOL):
        named.append(Guarded(specialist=step.specialist))
    return named


def _left_open_by(step: Step) -> list[Guarded]:
    return [Guarded()] if step.goal and step.tools is None and step.specialist in (None, DEFAULT_POOL) else []


def progress(state: RunState) -> int:
    """How many different calls have succeeded."""
    calls = [node.call for node in state.nodes.values() if node.call and node.status == "succeeded"]
    return len({fingerprint([call.tool, call.args]) for call in calls if call.kind == "call"})
