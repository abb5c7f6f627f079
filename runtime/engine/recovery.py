"""Squares a run's journal with what the executors still hold, after a restart or a change of owner."""

from collections.abc import Callable

from planray.contracts.protocol import Placement, Throttle
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls import result as results


def forget_flights(run: ActiveRun) -> None:
    run.in_flight.clear()
    run.overdue.clear()
    run.lost.clear()
    run.starved.clear()
    run.outbox.clear()


def reclaim(run: ActiveRun, placement: Placement) -> bool:
    """Take up an attempt that an executor holds. False if the run has no use for it."""
    attempt = placement.attempt
    node = run.state.nodes.get(attempt.step)
    call = node.call if node and attempt.uid == run.state.uid else None
    if node is None or call is None:
        return False
    flight = InFlightAttempt(run, node, attempt)
    known = call.current_attempt or (call.unconfirmed_attempt if call.effect_class != "read" else None)
    if known and (known.ticket, known.executor) == (attempt.ticket, placement.executor):
        flight.started, flight.ended = True, call.current_attempt is None
    else:
        # The journal has no word of a read that needed no claim, so the attempt's number must vouch for it.
        awaited = not (
            call.current_attempt or call.answered or call.exhausted or node.finished or node in run.in_flight
        )
        if attempt.claim or attempt.kind != "call" or attempt.number != call.attempts + 1 or not awaited:
            return False
    (run.overdue if flight.ended else run.in_flight)[node] = run.context.in_flight[attempt.ticket] = flight
    return True


def interrupt_the_rest(run: ActiveRun, may_be_alive: Callable[[str], bool]) -> None:
    """End each attempt that the journal has open and no executor holds."""
    for node in list(run.state.nodes.values()):
        call = node.call
        started = call and (call.current_attempt or (call.unconfirmed_attempt if call.effect == "unknown" else None))
        if started and node not in run.in_flight and node not in run.overdue:
            results.interrupt(run, node, started, over=not may_be_alive(started.executor))
    run.state.touch_all()


def resume_throttles(run: ActiveRun) -> None:
    for tool, until in run.state.throttles.items():
        if until > run.now:
            run.send(Throttle(tool=tool, until=until))
