"""A message's part in its thread: what it hands on, and how it waits for the messages before it.

The engine sees one run at a time. `api/control/threads.py` reads the earlier runs, and tells this one by two decisions:
`Join` gives it its past, and `Settle` the outcome of an earlier write. Until then it has an `earlier_message` wait.
"""

from typing import Any

from planray.contracts.decisions import Join, Settle
from planray.contracts.events import DoubtSettled, ThreadJoined
from planray.contracts.limits import INLINE_REPEATED_BYTES
from planray.contracts.results import ENDED
from planray.contracts.threads import REPLY, Doubt, Past
from planray.contracts.values import preview, stow
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.steps.agent import latest_recap, shown_history
from planray.runtime.state import taint
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState


def join(run: ActiveRun, decision: Join) -> None:
    """Several processes may tell a run the same, so a repeat is ignored."""
    if run.state.past is None and run.state.status not in ENDED:
        run.values.unsaved.update(decision.blobs)
        run.emit(ThreadJoined, past=decision.past)
        _stop_waiting(run, None)


def settle(run: ActiveRun, decision: Settle) -> None:
    if decision.doubt in run.state.doubts and run.state.status not in ENDED:
        run.emit(DoubtSettled, doubt=decision.doubt, applied=decision.applied, output=decision.output)
        _stop_waiting(run, decision.doubt.call)


def _stop_waiting(run: ActiveRun, call: str | None) -> None:
    for node in list(run.state.waits.values()):
        if node.wait and node.waits_for("earlier_message") and node.wait.call == call:
            run.close_wait(node)


def open_doubts(state: RunState) -> list[Doubt]:
    """The thread's writes whose outcome this run does not know."""
    return [*state.doubts, *(_doubt(state, node) for node in state.unresolved)]


def _doubt(state: RunState, node: Node) -> Doubt:
    call = node.own_call
    assert call.effect.fingerprint
    shown = f"{call.tool}({preview(call.args, 200)})"
    return Doubt(run=state.id, step=node.key, call=call.effect.fingerprint, shown=shown)


def settlement(state: RunState, doubt: Doubt) -> Settle | None:
    """What became of a write of the run that has this state. None while that is not known."""
    node = state.nodes[doubt.step]
    if node in state.unresolved:
        return None
    return Settle(by="planray", doubt=doubt, applied=node.own_call.effect.status == "applied", output=node.output)


def handed_on(run: ActiveRun, before: Past) -> Past:
    """The past of the message after this one, which has ended. Its large values are added to `run.values.unsaved`.

    A run that ended while it was queued has no past of its own, and adds its message to `before`. The result's `doubts`
    are all the writes that the history shows as unknown: the caller finds out which of them still are.
    """
    state, blobs = run.state, run.values.unsaved
    if state.past is None:
        run.emit(ThreadJoined, past=before)
    past, task = state.past, state.nodes[REPLY]
    assert past and state.created.thread

    history, earlier = shown_history(run, task)
    own = history[earlier:]
    unfinished = f"I did not finish this reply: its run is {state.status}."
    if _ran_own_loop(run, task):
        # Its answer holds its whole conversation. Its other turns mean something only to that run of its loop.
        own = own[-1:] if task.status == "succeeded" else []
        unfinished = " ".join([unfinished, *_calls_in_words(task)])
    if task.status != "succeeded":
        if own and not own[-1]["outcomes"]:
            own.pop()  # Nothing came of this reply.
        own.append({"reply": {"kind": "failed", "text": f"({unfinished})"}})
    own[0] = own[0] | {"said": state.created.thread.said, "news": past.news}

    recap = latest_recap(run, task)
    unknown = [node for node in state.nodes.values() if node in state.unresolved or _ended_in_doubt(node)]
    marks = [mark if mark in past.untrusted else f"{mark} of {_id(state.id)}" for mark in state.untrusted]
    return Past(
        history=stow({"exchanges": own, "before": past.history}, blobs, "the history", inline=0),
        shown=earlier + len(own),
        recap=recap.model_copy(update={"kept": 0, "number": 0, "files": True}),
        denials=stow(_denials(state), blobs, "the denials", INLINE_REPEATED_BYTES),
        untrusted=list(taint.merge(tuple(marks))),
        doubts=[*past.doubts, *(_doubt(state, node) for node in unknown)],
    )


def _ran_own_loop(run: ActiveRun, task: Node) -> bool:
    """By its replies, since a thread's past is worked out with no settings."""
    turns = (child for child in task.children or () if child.role == "turn")
    return any((run.values.output_of(turn) or {}).get("units") for turn in turns)


def _calls_in_words(task: Node) -> list[str]:
    calls = [child.call for child in task.children or () if child.role == "inner" and child.call]
    effects = [(call, "applied" if call.inherited else call.effect.status) for call in calls]
    return [f"The effect of {call.tool}({preview(call.args, 200)}): {effect}." for call, effect in effects]


def _ended_in_doubt(node: Node) -> bool:
    return bool(node.call and node.call.effect.fingerprint and node.error and node.error.code == "outcome_unknown")


def _denials(state: RunState) -> dict[str, Any] | None:
    calls = state.earlier_denials | state.denials
    return {"calls": calls, "tools": sorted(state.denied_tools)} if calls else None


def _id(run: str) -> str:
    return run.rpartition("/")[2]
