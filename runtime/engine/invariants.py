"""What must be true of an active run between any two things that the engine does.

Each check restates a comment in `active_run.py` or `run_state.py`, or a table in `state/call.py`. They are too slow for
production, and run only with `EngineContext.validate`. A check that fails raises AssertionError or ValueError.
"""

from collections import Counter

from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.state.call import CALL_MOVES, require_move
from planray.runtime.state.lookup import needs
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState


def check_call_move(run: ActiveRun, node: Node) -> None:
    """Whatever move the node's call has made since the last check is in `CALL_MOVES`."""
    if node.call:
        phase = run.phase_of(node)
        before, run.seen_phases[node] = run.seen_phases.get(node, phase), phase
        if phase != before:
            require_move(CALL_MOVES, before, phase, node.key)


def check_invariants(run: ActiveRun) -> None:
    _check_attempts(run)
    _check_waiting_nodes(run)
    _check_writes(run.state)
    _check_tree(run.state)


def _check_attempts(run: ActiveRun) -> None:
    own = {sent for sent in run.context.attempts.values() if sent.run is run}
    assert own == {*run.in_flight.values(), *run.overdue.values(), *run.lost.values()}, "an attempt is misfiled"
    assert run.agenda.in_flight == Counter(node.top() for node in run.in_flight), "attempts are miscounted"
    for node, sent in run.in_flight.items():
        assert sent.node is node and sent.phase in ("queued", "recalled", "started"), node
        current = node.own_call.current_attempt
        assert (current.ticket if current else None) == (sent.attempt.ticket if sent.started else None), node
    for node, sent in run.overdue.items():
        assert sent.node is node and sent.phase == "overdue" and node.own_call.effect.declared != "read", node
        assert node not in run.in_flight or run.in_flight[node].attempt.kind == "reconcile", node
    for ticket, sent in run.lost.items():
        assert sent.attempt.ticket == ticket and sent.phase == "lost", sent.node
    if run.hold != "offline":
        for node in run.state.nodes.values():
            assert not (node.call and node.call.current_attempt) or node in run.in_flight, f"nobody follows {node}"


def _check_waiting_nodes(run: ActiveRun) -> None:
    # A node whose alarm has gone off stays in `sleeping` until it is advanced.
    assert run.agenda or run.sleeping <= run.alarms.keys(), "a node sleeps with no alarm"
    assert all(node.status != "pending" for node in run.sleeping), run.sleeping
    assert all(node.role == "step" for node in run.awaiting_planner), run.awaiting_planner
    for node in run.awaiting_budget:
        assert node.own_call.kind in ("turn", "plan") and node not in run.in_flight, node
    awaited = run.state.account.reservations or run.state.budget_wait
    assert awaited or not run.awaiting_budget, "a call waits for budget that nobody holds"


def _check_writes(state: RunState) -> None:
    calls = {node: node.call for node in state.nodes.values() if node.call}
    unresolved = {node for node, call in calls.items() if call.writing or call.effect.status == "unknown"}
    assert state.unresolved.keys() == unresolved, "`unresolved` is wrong"
    applied = {node for node, call in calls.items() if call.effect.status == "applied" and node.role != "undo"}
    assert state.applied.keys() == {node for node in applied if node.origin.uid == state.uid}, "`applied` is wrong"
    assert state.not_undone.keys() <= state.applied.keys(), "`not_undone` has a write that is not applied"
    for node, call in calls.items():
        assert not call.effect.fingerprint or node in state.writes[call.effect.fingerprint], node
        assert not call.matched or node in call.matched.own_call.followers, node
        assert all(follower.own_call.matched is node for follower in call.followers), node
    reserving = [call for call in calls.values() if call.current_attempt and call.current_attempt.reserved]
    assert state.account.reservations == len(reserving), "`reservations` is wrong"


def _check_tree(state: RunState) -> None:
    assert state.waits == {node.wait.wait.id: node for node in state.nodes.values() if node.wait}, "`waits` is wrong"
    for node in state.nodes.values():
        assert node.open_children == sum(not member.finished for member in node.members()), node
        if node.status == "pending" and node.attached:
            assert node.unmet == sum(not need.finished for need in needs(node)), node
