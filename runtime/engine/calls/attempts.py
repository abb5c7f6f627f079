"""Hands attempts to the Scheduler, and takes them back."""

from typing import Any

from planray.contracts.events import AttemptEnded, AttemptKind, AttemptStarted
from planray.contracts.protocol import Attempt, Withdraw
from planray.contracts.values import fingerprint
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.state.node import Node

SUSPECT_LOSSES = 2
"""After losing this many executors, a call runs alone. One loss is more likely a neighbour's doing."""


def operation_key(node: Node) -> str:
    return fingerprint([node.origin.uid, node.key])


def dispatch(
    run: ActiveRun,
    node: Node,
    kind: AttemptKind,
    rule: str | None = None,
    *,
    pool: str,
    args: dict[str, Any],
    claim: bool = False,
    timeout: float | None = None,
    observed: bool = False,
    not_before: float | None = None,
) -> None:
    call, state = node.call, run.state
    assert call
    own, anyones = state.concurrency, run.context.settings.run_concurrency
    attempt = Attempt(
        ticket=next(run.context.tickets),
        run=state.id,
        step=node.key,
        number=(call.reconcile_attempts if kind == "reconcile" else call.attempts) + 1,
        tool=call.tool,
        pool=pool,
        args=args,
        kind=kind,
        key=operation_key(node),
        uid=state.uid,
        claim=claim,
        timeout=timeout,
        observed=observed,
        queued=run.now,
        tenant=state.created.principal.tenant,
        priority=state.created.priority,
        run_limit=min(own, anyones) if own and anyones else own or anyones,
        rank=_rank(node),
        not_before=call.retry_at if not_before is None else not_before,
        alone=call.losses >= SUSPECT_LOSSES and kind != "reconcile",
    )
    run.in_flight[node] = run.context.in_flight[attempt.ticket] = InFlightAttempt(run, node, attempt, rule)
    run.send(attempt)


def _rank(node: Node) -> float:
    """The longest path from the start of this node to the end of the run."""
    rank = node.vertex.length
    while node.role != "root":
        if node.role == "step":
            rank += node.vertex.rank - node.vertex.length
        node = node.parent
    return rank


def record_start(flight: InFlightAttempt, executor: str, at: float, **fields: Any) -> None:
    attempt, run = flight.attempt, flight.run
    flight.started = True
    spec = run.context.catalog.get(attempt.tool) if attempt.kind == "call" else None
    if spec and spec.untrusted:
        fields["untrusted"] = True
    if attempt.kind != "call":
        fields["kind"] = attempt.kind
    run.emit(
        AttemptStarted,
        step=attempt.step,
        attempt=attempt.number,
        ticket=attempt.ticket,
        tool=attempt.tool,
        pool=attempt.pool,
        executor=executor,
        queued=attempt.queued,
        started=at,
        rule=flight.rule,
        **fields,
    )


def land(flight: InFlightAttempt) -> None:
    """Stop expecting anything of this flight."""
    run = flight.run
    run.context.in_flight.pop(flight.attempt.ticket, None)
    for in_flight in (run.in_flight, run.overdue):
        if in_flight.get(flight.node) is flight:
            del in_flight[flight.node]


def abort(flight: InFlightAttempt) -> None:
    """Give up on an attempt that cannot have an effect: a read, or a write with no grant."""
    land(flight)
    flight.run.send(Withdraw(ticket=flight.attempt.ticket, abort=True))
    if flight.started:
        run, attempt = flight.run, flight.attempt
        run.emit(AttemptEnded, step=attempt.step, attempt=attempt.number, outcome="aborted", ended=run.now)
        run.wake(run.starved)


def recall(flight: InFlightAttempt) -> None:
    """Take an attempt back if it is still queued."""
    if not flight.started and not flight.recalled:
        flight.recalled = True
        flight.run.send(Withdraw(ticket=flight.attempt.ticket))
