"""The part of the fold that takes in what a message inherits from its thread."""

from collections.abc import Callable
from typing import Any

from planray.contracts import events as ev
from planray.runtime.state.run_state import RunState


def _thread_joined(state: RunState, event: ev.ThreadJoined) -> None:
    past = state.past = event.past
    state.doubts, state.made_earlier = list(past.doubts), dict(state.blobs.get(past.made) or {})
    state.untrusted = state.root.input_taint = tuple(past.untrusted)
    if denials := state.blobs.get(past.denials):
        state.earlier_denials = denials["calls"]
        state.denied_tools.update(denials["tools"])


def _doubt_settled(state: RunState, event: ev.DoubtSettled) -> None:
    state.doubts.remove(event.doubt)
    if event.applied:
        state.made_earlier[event.doubt.call] = event.output


def _call_inherited(state: RunState, event: ev.CallInherited) -> None:
    node = state.nodes[event.step]
    node.output, node.own_call.answered, node.own_call.inherited = state.made_earlier[event.call], True, True
    state.affected.append(node)


THREAD_FOLDS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.ThreadJoined: _thread_joined,
    ev.DoubtSettled: _doubt_settled,
    ev.CallInherited: _call_inherited,
}
