"""What a retry does to the tree of a run that has ended: it keeps what succeeded, at any depth, and renews the rest.

A `for_each`, a block, a loop or a sub-plan that failed in part is opened again, and only those members get new nodes. A
step that succeeded is done again only if something that it depends on is, since its input changes; even then one that
made a write, slept or took a signal is kept. A renewed write that was in fact made is matched, as after a replan.

Matching knows a write only by its arguments, which change with `now`, or if a read before it is made again. So a new
node has the `earlier` one that it replaces, and their members are paired by id, by round or by item. If the earlier one
stands, the new one takes its output and does nothing. If it failed but may have written, the new one has its arguments.
"""

from collections import defaultdict, deque

from planray.contracts.values import fingerprint
from planray.runtime.state import graft, taint
from planray.runtime.state.node import PLANNED_ROLES, Node
from planray.runtime.state.run_state import RunState

_CONTAINERS = ("each", "block", "loop", "goal")


def reopen(state: RunState) -> None:
    state.replacements += 1
    state.reusable_reads.clear()
    if state.root.graph:
        again = _reopen_steps(state, state.root)
        state.checkpoints = {id: checkpoint for id, checkpoint in state.checkpoints.items() if id not in again}


def _reopen_steps(state: RunState, owner: Node) -> set[str]:
    """Returns the ids of the steps that will run again, whole or in part."""
    assert owner.graph and owner.steps is not None
    steps = dict(owner.steps)
    again = {id for id, node in steps.items() if _falls_short(node)}
    stale, todo = set(), list(again)
    while todo:
        for id in steps[todo.pop()].vertex.dependents:
            if id not in stale and (id in again or not _stands(steps[id])):
                stale.add(id)
                todo.append(id)
    for id, node in steps.items():
        if id in stale or id in again:
            steps[id] = _renewed(state, node) if id in stale else _reopened(state, node)
        elif owner is not state.root:
            _keep(state, node)
    graft.link(state, owner, owner.graph, steps)
    return again | stale


def _falls_short(node: Node) -> bool:
    """Whether the node, or any part of it, did not succeed or has been undone."""
    if node.status not in ("succeeded", "skipped") or _is_undone(node):
        return True
    if node.kind == "loop":
        return any(map(_is_undone, node.subtree()))  # An earlier round may fail in part, and a later one mend that.
    return any(_falls_short(each) if each.role in PLANNED_ROLES else _is_undone(each) for each in node.members())


def _is_undone(node: Node) -> bool:
    call = node.call
    if call and call.matched:
        return _is_undone(call.matched)
    return (call is not None and call.effect.status == "compensated") or bool(
        node.undo and node.undo.status == "succeeded"
    )


def _stands(node: Node) -> bool:
    """Whether a step that succeeded is kept although its input will change."""
    # A `for_each` may now have more items. The writes of those that it had are matched.
    return node.status == "succeeded" and node.kind != "each" and any(map(_happens_once, node.subtree()))


def _happens_once(node: Node) -> bool:
    if node.kept_from:
        return True
    if node.call and node.call.matched:
        return _happens_once(node.call.matched)
    return node.kind in ("sleep", "wait_for") or (node.call is not None and node.call.effect.status == "applied")


def _reopened(state: RunState, node: Node) -> Node:
    """The node itself, running again, if the fault lies in its members. Otherwise a new one."""
    members = node.members() if node.kind in _CONTAINERS else []
    if node.kind == "loop":
        members = [] if any(map(_falls_short, members[:-1])) else members[-1:]
    short = {member for member in members if _falls_short(member)}
    if not short or _is_undone(node):
        return _renewed(state, node)
    node.status, node.output, node.error = "running", None, None
    node.origin = node.origin._replace(created_in=state.replacements, uid=state.uid)
    if node.scope:
        node.scope.start_afresh()
    if node.children is None:
        _reopen_steps(state, node)
        return node
    for index, child in enumerate(node.children):
        if child in short:
            node.children[index] = _reopened(state, child)
            state.affected.append(node.children[index])
        else:
            _keep(state, child)
    node.open_children = len(short)
    return node


def _renewed(state: RunState, old: Node) -> Node:
    if old.role == "step":
        node = graft.add_step(state, old.parent, old.vertex)
    else:
        label = f"[{old.index}]" if old.role == "item" else f"/{old.index + 1}"
        node = graft.add(state, old.parent, old.role, label, index=old.index)
    node.origin = old.origin._replace(created_in=state.replacements, uid=state.uid)
    # A loop that failed by itself, as when it ran out of rounds, would only fail again with the same ones.
    if not (old.kind == "loop" and old.error and old.members() and not any(map(_falls_short, old.members()))):
        node.earlier = _furthest(old)
    graft.retire(state, old)
    return node


def _keep(state: RunState, top: Node) -> None:
    """Count a kept member as this version's own. Or its write would stand in for an equal one by a renewed member."""
    for node in top.subtree():
        node.origin = node.origin._replace(created_in=state.replacements)
        if node.kept_from:
            _keep(state, node.kept_from)


def _furthest(node: Node) -> Node | None:
    """What the node's successor can build on: the node or, if it had done nothing yet, the one before it."""
    if _is_undone(node):
        return None
    did_something = node.status == "succeeded" or node.members() or may_have_written(node)
    return node.kept_from or (node if did_something else node.earlier)


def may_have_written(node: Node) -> bool:
    return node.call is not None and node.call.effect.status in ("applied", "unknown")


def can_be_kept(node: Node) -> bool:
    return _stands(node) and not _falls_short(node)


def pair_members(state: RunState, node: Node, members: list[Node]) -> None:
    """Give these new members of a node that has an `earlier` one theirs."""
    assert node.earlier
    olds: defaultdict[str | int, deque[Node]] = defaultdict(deque)
    for old in node.earlier.members():
        olds[_identity(old)].append(old)
    for member in members:
        if equal := olds[_identity(member)]:
            member.earlier = _furthest(equal.popleft())
            _reserve(state, member.earlier)


def _identity(member: Node) -> str | int:
    if member.role == "item":
        assert member.parent.items
        return fingerprint(member.parent.items[member.index])
    return member.index if member.role == "round" else member.step.id


def _reserve(state: RunState, old: Node | None) -> None:
    """`_keep` all that will be kept, before another member can be matched to it. Items are not known yet."""
    if old and can_be_kept(old):
        _keep(state, old)
    elif old and old.kind in ("block", "loop"):
        for member in old.members():
            _reserve(state, _furthest(member))


def note_success(node: Node) -> None:
    """A node that has an `earlier` one has succeeded without starting."""
    if node.earlier and can_be_kept(node.earlier):
        node.kept_from = node.earlier
        node.output_taint = taint.merge(node.output_taint, node.earlier.output_taint)
