"""The steps that only wait: for a time, a signal or an answer. Each opens a wait, and ends when that is closed.

A signal is stored as it arrives, and belongs to the run until a step takes it. Each is taken by one step: the one that
has waited longest among those whose `returns` it fits or, if none waits, the first such step that begins.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from planray.contracts.decisions import Signal
from planray.contracts.errors import PlanrayError
from planray.contracts.events import SignalReceived
from planray.contracts.limits import MAX_BUFFERED_SIGNALS, MAX_SIGNAL_BYTES
from planray.contracts.plan import Step
from planray.contracts.results import ENDED
from planray.contracts.signal_urls import checked_name, unknown_url
from planray.contracts.values import pack, preview
from planray.runtime.engine.active_run import ActiveRun, ShownInWait
from planray.runtime.language.answers import fitted
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import all_steps


def advance_sleep(run: ActiveRun, node: Node) -> None:
    run.open_wait(node, "timer", {"expires": max(node.until, run.now)})


def advance_ask(run: ActiveRun, node: Node) -> None:
    choices = run.bindings(node).render(node.step.choices)
    if choices is not None and not isinstance(choices, list):
        raise PlanrayError("not_a_list", f"choices needs a list, and got {preview(choices, 60)}")
    shown: ShownInWait = {"message": node.text, "choices": choices or None, "untrusted": list(node.input_taint)}
    run.open_wait(node, "question", shown | _terms(run, node))


def advance_wait_for(run: ActiveRun, node: Node) -> None:
    shown: ShownInWait = {"signal": checked_name(node.text)}
    early = _early_signal(run, node)
    run.open_wait(node, "signal", shown | _terms(run, node))
    if early:
        _take(run, node, *early)


def _early_signal(run: ActiveRun, node: Node) -> tuple[int, Any] | None:
    """The number and value of the oldest signal that fits. Many may not, so the search can be postponed."""

    def fit(signal: SignalReceived) -> Any:
        return fitted(node.step.returns, run.values.get(signal.value), "invalid_signal")

    for number, signal in run.state.signals.items():
        if signal.name == node.text:
            with suppress(PlanrayError):
                return number, run.evaluations.result((fitted, number), partial(fit, signal))
    return None


def _terms(run: ActiveRun, node: Node) -> ShownInWait:
    terms: ShownInWait = {}
    if node.step.returns is not None:
        terms["returns"] = node.step.returns
    if node.step.timeout is not None:
        terms["expires"] = run.now + node.step.timeout
    return terms


def _take(run: ActiveRun, node: Node, number: int, value: Any) -> None:
    by = run.state.signals[number].by
    run.close_wait(node, "answered", by=by, value=run.values.stow(value, "the signal"), signal=number)


def check_signal(signal: Signal) -> None:
    """Raises PlanrayError for a signal that no run would accept."""
    checked_name(signal.name)
    if signal.id is not None:
        checked_name(signal.id, "id")
    if (size := len(pack(signal.value))) > MAX_SIGNAL_BYTES:
        message = (
            f"the signal's value has {size:,} bytes, and the limit is {MAX_SIGNAL_BYTES:,}; send where to fetch it"
        )
        raise PlanrayError("signal_too_large", message)


def receive_signal(run: ActiveRun, signal: Signal) -> None:
    """Store a signal, and give it to a step if one waits for it. Raises PlanrayError, with no event, to refuse it."""
    state = run.state
    if signal.uid not in (None, state.uid):
        raise unknown_url()
    if signal.id in state.signal_ids:
        return
    if signal.after is not None and state.last_signals.get(signal.name, 0) > signal.after:
        raise PlanrayError("wait_closed", f"another signal {signal.name} came first, so this one was not sent")
    if state.status in ENDED:
        raise PlanrayError("run_ended", f"run {state.id} has already ended: {state.status}")
    if state.halt and (state.halt.cause != "rollback" or state.cancel):
        raise PlanrayError("run_stopping", f"run {state.id} is stopping")
    taker, value = _taker(run, signal)
    if taker is None and len(state.signals) >= MAX_BUFFERED_SIGNALS:
        raise PlanrayError("too_many_signals", f"run {state.id} holds {len(state.signals):,} signals that no step took")
    stowed = run.values.stow(signal.value, "the signal")
    run.emit(SignalReceived, name=signal.name, value=stowed, id=signal.id, by=signal.by)
    if taker:
        _take(run, taker, state.event_count, value)


def _taker(run: ActiveRun, signal: Signal) -> tuple[Node | None, Any]:
    """The waiting step that takes the signal, with its value. Raises if steps want this name, and it fits none."""
    misfit, tried = None, set()
    for node in run.state.listening.get(signal.name, ()):
        expires = node.wait and node.wait.wait.expires
        if id(node.step) not in tried and not run.stops(node) and not (expires and expires <= run.now):
            tried.add(id(node.step))
            try:
                return node, fitted(node.step.returns, signal.value, "invalid_signal")
            except PlanrayError as error:
                misfit = misfit or error
    # It may be early, for a step that has yet to begin. What that step will want is in the plan.
    wanting = {id(step): step for step in _steps_to_come(run.state.root) if step.wait_for == signal.name}
    for step in wanting.values():
        try:
            fitted(step.returns, signal.value, "invalid_signal")
            return None, None
        except PlanrayError as error:
            misfit = misfit or error
    # A rollback has yet to put steps back to their start, and one of those may want it.
    if misfit and not run.state.halt:
        raise misfit
    return None, None


def _steps_to_come(node: Node) -> Iterator[Step]:
    """The steps at or beneath the node that may yet begin, in sub-plans too. One may be given several times."""
    if node.finished:
        return
    if node.status == "pending" or node.kind == "loop":
        yield from all_steps([node.step])
    for member in node.members():
        yield from _steps_to_come(member)
