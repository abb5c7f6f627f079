"""Gives each message about an attempt to the code that deals with it."""

from planray.contracts.errors import PlanrayError
from planray.contracts.events import StateSaved
from planray.contracts.protocol import Claim, Drafted, Finished, Held, Lost, Running, Save, Saved, Withdrawn
from planray.contracts.results import Failure
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls.attempts import leave_flight, record_start
from planray.runtime.engine.calls.caching import cached_result
from planray.runtime.engine.calls.claim import on_claim
from planray.runtime.engine.calls.result import on_finished, on_lost
from planray.runtime.engine.evaluations import Postponed
from planray.runtime.engine.faults import UNREADABLE, Unreadable
from planray.runtime.engine.invariants import check_call_move
from planray.runtime.engine.planning.versions import on_drafted
from planray.runtime.engine.run_lifecycle import check_time_budget

AttemptNews = Finished | Claim | Running | Save | Drafted | Held | Lost | Withdrawn


def on_news(sent: InFlightAttempt, sender: str, news: AttemptNews) -> None:
    run, node = sent.run, sent.node
    match news:
        case Finished(outcome="aborted", error=Failure() as error) if error.code in UNREADABLE:
            raise Unreadable(PlanrayError(error.code, error.message))
        case Finished():
            try:
                run.evaluations.attempt(sent, on_finished, sent, sender, news)
                run.revisit(node)
            except Postponed:
                run.postponed_results[sent] = sender, news
        case Claim():
            # After a stall a claim is heard before the run's next turn, which would notice that its time is up.
            check_time_budget(run)
            on_claim(sent, sender, news)
            if (started := node.own_call.current_attempt) and started.cached and started.ticket == news.ticket:
                on_news(sent, sender, cached_result(run, news))
        case Running() if not sent.started:
            record_start(sent, sender, news.started)
        case Save():
            _on_save(sent, sender, news)
        case Drafted():
            on_drafted(sent, news)
        case Held():
            sent.held_by = news.by
        case Lost():
            on_lost(sent, news)
            run.revisit(node)
        case Withdrawn():
            leave_flight(sent)
            run.revisit(node)
    if run.context.validate:
        check_call_move(run, node)


def go_on_with_results(run: ActiveRun) -> None:
    """Deal with `run.postponed_results` in order, until one is postponed again."""
    for sent, (sender, result) in list(run.postponed_results.items()):
        # The read of a step that must stop is about to be aborted, so its result is not needed.
        if run.in_flight.get(sent.node) is sent and not run.stops(sent.node):
            on_news(sent, sender, result)
            if run.in_flight.get(sent.node) is sent:
                return
        del run.postponed_results[sent]
        run.evaluations.forget(sent)


def _on_save(sent: InFlightAttempt, executor: str, save: Save) -> None:
    """Only the call's current attempt may save. A write that has timed out still is that, and what it says of itself
    is what `reconcile` needs. One that was taken for lost may have a successor.
    """
    run, current = sent.run, sent.phase != "lost"
    if current:
        if not sent.started:
            record_start(sent, executor, save.started)
        run.values.unsaved.update(save.blobs)
        run.emit(StateSaved, step=sent.node.key, attempt=sent.attempt.number, state=save.state)
    run.send(Saved(ticket=save.ticket, number=save.number, stored=current), executor)
