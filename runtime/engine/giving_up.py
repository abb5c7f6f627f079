"""What becomes of the attempts and messages of a run whose latest events will not be stored."""

from dataclasses import replace

from planray.contracts import protocol as msg
from planray.contracts.protocol import Message
from planray.runtime.engine.active_run import SCHEDULER, ActiveRun, EngineContext, InFlightAttempt
from planray.runtime.engine.census import Stray, Strays


def take_back(run: ActiveRun | None, unsent: list[tuple[str, Message]], strays: Strays) -> list[tuple[str, Message]]:
    """What to send in place of `unsent`: what frees slots or pauses a tool, and the news that no state was saved."""
    ungranted = {message.ticket for _, message in unsent if isinstance(message, msg.Grant)}
    messages: list[tuple[str, Message]] = [
        (to, each) for to, each in unsent if isinstance(each, msg.Throttle | msg.Release | msg.Withdraw)
    ]
    messages += [(SCHEDULER, msg.Release(ticket=ticket)) for ticket in ungranted]
    messages += [(to, replace(each, stored=False)) for to, each in unsent if isinstance(each, msg.Saved)]
    for sent in (*run.in_flight.values(), *run.overdue.values()) if run else ():
        if withdrawal := _disown(sent, sent.attempt.ticket in ungranted, strays):
            messages.append((SCHEDULER, withdrawal))
    return messages


def _disown(sent: InFlightAttempt, ungranted: bool, strays: Strays) -> msg.Withdraw | None:
    ticket, call, context = sent.attempt.ticket, sent.node.own_call, sent.run.context
    context.attempts.pop(ticket, None)
    started = (call.current_attempt or call.unconfirmed_attempt) if sent.started else None
    if started is None:
        return msg.Withdraw(ticket=ticket, abort=True)
    placement = msg.Placement(attempt=sent.attempt, executor=started.executor)
    if not ungranted:
        return abandon(placement, context, strays)
    # The commit may have been stored although it failed. The journal then shows a call that never began.
    strays.add(Stray(placement, msg.Finished(ticket, "aborted", started=context.now, ended=context.now)))
    return None


def abandon(placement: msg.Placement, context: EngineContext, strays: Strays) -> msg.Withdraw:
    """Take back an attempt that no run follows. A write that has begun is left to run, and remembered."""
    attempt = placement.attempt
    spec = context.catalog.get(attempt.tool)
    writes = attempt.kind == "call" and (spec is None or spec.effect != "read")
    if writes:
        strays.add(Stray(placement))
    return msg.Withdraw(ticket=attempt.ticket, abort=not writes)
