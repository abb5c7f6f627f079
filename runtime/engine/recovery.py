"""Compares a run's journal with the attempts that executors still hold, after a restart or a change of owner."""

from collections.abc import Callable

from planray.contracts.events import AttemptStarted
from planray.contracts.protocol import Placement, Roster
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls.news import on_news
from planray.runtime.engine.calls.pauses import pause
from planray.runtime.engine.calls.result import interrupt
from planray.runtime.engine.census import Stray, Strays, mark_in


def forget_attempts(run: ActiveRun) -> None:
    """A new generation has begun. The Scheduler's queue is gone, and the executors will say what they hold."""
    run.in_flight.clear()
    run.agenda.in_flight.clear()
    run.overdue.clear()
    run.lost.clear()
    run.to_recall.clear()
    run.awaiting_budget.clear()
    run.outbox.clear()
    run.seen_phases.clear()


def recover(run: ActiveRun, strays: Strays, roster: Roster, keep: Callable[[Stray], None]) -> None:
    """Give a loaded run its strays, and end its other attempts. `keep` is given each result until that is stored."""
    attempts = run.context.attempts
    for stray in strays.of(run.state.id):
        ticket = stray.placement.attempt.ticket
        if reclaim(run, stray.placement) or stray.over:
            del strays.attempts[ticket]
        if stray.result and (sent := attempts.get(ticket)):
            keep(stray)
            on_news(sent, stray.placement.executor, stray.result)
    alive = strays.executors | {stray.placement.executor for stray in strays.of(run.state.id)}
    here = mark_in(roster.address("orchestrator") or "")

    def may_be_running(started: AttemptStarted) -> bool:
        # A fork or a retry has its parent's attempts in its journal, and the parent may still be making one.
        # Another runtime may have used the same ticket, so the executor must be one of ours too.
        followed = strays.is_running(started.ticket) or started.ticket in attempts
        held_here = followed and started.executor in roster.executors()
        return held_here or started.executor in alive or mark_in(started.executor) != here

    interrupt_the_rest(run, may_be_running)
    _resume_throttles(run)


def reclaim(run: ActiveRun, placement: Placement) -> bool:
    """Take up an attempt that an executor holds. False if the run has no use for it."""
    attempt = placement.attempt
    if attempt.ticket in run.context.attempts:
        return True  # Its result was kept from before the census, which has listed it too.
    node = run.state.nodes.get(attempt.step)
    call = node.call if node and attempt.uid == run.state.uid else None
    if node is None or call is None:
        return False
    sent = InFlightAttempt(run, node, attempt)
    known = call.current_attempt or (call.unconfirmed_attempt if call.effect.declared != "read" else None)
    if known and (known.ticket, known.executor) == (attempt.ticket, placement.executor):
        sent.phase = "started" if call.current_attempt else "overdue"
    else:
        # A read that needs no claim may be running although the journal has no record of it. It is kept if it is the
        # very attempt that the call would make next.
        wanted = not (call.current_attempt or call.answered or call.retry.exhausted or node.finished)
        is_next = attempt.kind == "call" and attempt.number == call.attempts + 1 and node not in run.in_flight
        if attempt.claim or not (wanted and is_next):
            return False
    (run.overdue if sent.phase == "overdue" else run.in_flight)[node] = run.context.attempts[attempt.ticket] = sent
    run.agenda.in_flight[node.top()] += sent.phase != "overdue"
    return True


def interrupt_the_rest(run: ActiveRun, may_be_running: Callable[[AttemptStarted], bool]) -> None:
    """End each attempt that the journal shows under way and that no executor holds. A write among them is in doubt."""
    for node in list(run.state.nodes.values()):
        if (call := node.call) and node not in run.in_flight and node not in run.overdue:
            unconfirmed = call.unconfirmed_attempt if call.effect.status == "unknown" else None
            if started := call.current_attempt or unconfirmed:
                over = not (may_be_running(started) or started.executor in run.context.unproven)
                interrupt(run, node, started, over=over)
    run.revisit_all()


def _resume_throttles(run: ActiveRun) -> None:
    for node, until in run.state.throttles.items():
        if until > run.now:
            pause(run, node.own_call, until)
