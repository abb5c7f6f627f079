"""Hands attempts to the Scheduler, records their start, and takes them back."""

from typing import Any, TypedDict, Unpack

from planray.contracts.events import AttemptEnded, AttemptKind, AttemptStarted, Limit
from planray.contracts.protocol import Attempt, Withdraw
from planray.contracts.tools import ToolSpec
from planray.contracts.units import EffectClass
from planray.contracts.usage import Usage
from planray.contracts.values import fingerprint
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls.pauses import show_pause
from planray.runtime.engine.calls.questions import reply_for
from planray.runtime.engine.calls.spending import charge_end
from planray.runtime.engine.invariants import check_call_move
from planray.runtime.engine.steps.own_loop import has_own_loop
from planray.runtime.state.call import AttemptPhase
from planray.runtime.state.node import PLANNED_ROLES, Node

RECALLED_AT_ONCE = 2000


def operation_key(node: Node) -> str:
    """`ctx.key`: the same in every attempt at this call, and different for every other call.

    The exception is a key that a fencing `reconcile` may have voided. The service would refuse it, so it is replaced.
    """
    voided = node.own_call.effect.voided_keys
    return fingerprint([node.origin.uid, node.key, voided] if voided else [node.origin.uid, node.key])


def timeout_of(node: Node, spec: ToolSpec) -> float | None:
    own = node.step.timeout if node.role in (*PLANNED_ROLES, "fallback") else None
    return spec.timeout if own is None else own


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
    """Queue the node's next attempt. No event records this: an attempt that is only queued has done nothing."""
    call, state = node.own_call, run.state
    run_limit, runtime_limit = state.concurrency, run.context.settings.run_concurrency
    spec = run.context.catalog.get(call.tool)
    attempt = Attempt(
        ticket=next(run.context.tickets),
        run=state.id,
        step=node.key,
        number=(call.effect.reconcile_attempts if kind == "reconcile" else call.attempts) + 1,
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
        own_loop=kind != "reconcile" and has_own_loop(run, node),
        reply=reply_for(run, node) if call.reply else None,
        saved=call.saved,
        caller=run.caller,
        signal_key=run.signal_key,
        tenant=state.created.principal.tenant,
        priority=state.created.priority,
        run_limit=min(run_limit, runtime_limit) if run_limit and runtime_limit else run_limit or runtime_limit,
        rank=_rank(node),
        not_before=call.retry.not_before if not_before is None else not_before,
        writes=kind == "call" and spec is not None and spec.effect != "read",
        scope=spec.scope(call.args) if spec else "",
        suspicion=run.suspicions.get(node) if run.suspicions and kind != "reconcile" else None,
    )
    if run.context.pauses:
        show_pause(run, attempt)
    run.in_flight[node] = run.context.attempts[attempt.ticket] = InFlightAttempt(run, node, attempt, rule)
    run.agenda.in_flight[node.top()] += 1
    run.send(attempt)


def _rank(node: Node) -> float:
    """The longest path from the start of this node to the end of the run."""
    rank = node.vertex.length
    while node.role != "root":
        if node.role == "step":
            rank += node.vertex.rank - node.vertex.length
        node = node.parent
    return rank


class StartFields(TypedDict, total=False):
    """The fields of an `AttemptStarted` that are stored only where they apply."""

    kind: AttemptKind
    claimed: bool
    effect: EffectClass
    args: dict[str, Any]
    call: str
    reserved: Usage
    period: float
    untrusted: bool
    cached: bool
    fences: bool
    held_by: Limit


def record_start(sent: InFlightAttempt, executor: str, at: float, **fields: Unpack[StartFields]) -> None:
    attempt, run = sent.attempt, sent.run
    spec = run.context.catalog.get(attempt.tool) if attempt.kind == "call" else None
    if spec and spec.untrusted:
        fields["untrusted"] = True
    if spec and spec.fences:
        fields["fences"] = True
    if sent.held_by:
        fields["held_by"] = sent.held_by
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
        rule=sent.rule,
        **fields,
    )
    sent.move("started")


def leave_flight(sent: InFlightAttempt, phase: AttemptPhase = "ended") -> None:
    """Move an attempt to `ended`, `overdue` or `lost`, and to the run's collection for that phase."""
    run, node, ticket = sent.run, sent.node, sent.attempt.ticket
    if sent.phase == "lost":
        del run.lost[ticket]
    elif sent.phase == "overdue":
        del run.overdue[node]
    else:
        del run.in_flight[node]
        run.agenda.in_flight[node.top()] -= 1
    sent.move(phase)
    if phase == "overdue":
        run.overdue[node] = sent
    elif phase == "lost":
        run.lost[ticket] = sent
    else:
        del run.context.attempts[ticket]


def abort(sent: InFlightAttempt) -> None:
    """Give up on an attempt that cannot have an effect: a read, or a write that has no grant."""
    run, attempt = sent.run, sent.attempt
    run.send(Withdraw(ticket=attempt.ticket, abort=True))
    if sent.started:
        if (started := sent.node.own_call.current_attempt) and started.reserved:
            charge_end(run, started, None)
        run.emit(AttemptEnded, step=attempt.step, attempt=attempt.number, outcome="aborted", ended=run.now)
        run.wake(run.awaiting_budget)
    leave_flight(sent)
    if run.context.validate:
        # The call may move again before its advance is over.
        check_call_move(run, sent.node)


def recall(sent: InFlightAttempt) -> None:
    """Ask the Scheduler for an attempt back, if it has not started. If it is still queued, `Withdrawn` answers."""
    if sent.phase == "queued":
        sent.move("recalled")
        sent.run.send(Withdraw(ticket=sent.attempt.ticket))


def recall_some(run: ActiveRun) -> None:
    """Go on with `run.to_recall`. A run may have so many that all at once would hold up the other runs."""
    for _ in range(min(len(run.to_recall), RECALLED_AT_ONCE)):
        recall(run.to_recall.pop())
