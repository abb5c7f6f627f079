"""Gives each message about an attempt to the code that deals with it."""

from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import Claim, Drafted, Finished, Lost, Running, Withdrawn
from planray.contracts.results import Failure
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.engine.calls.attempts import leave_flight, record_start
from planray.runtime.engine.calls.claim import on_claim
from planray.runtime.engine.calls.result import on_finished, on_lost
from planray.runtime.engine.evaluations import Postponed
from planray.runtime.engine.faults import UNREADABLE, Unreadable
from planray.runtime.engine.invariants import check_call_move
from planray.runtime.engine.planning.versions import on_drafted

AttemptNews = Finished | Claim | Running | Drafted | Lost | Withdrawn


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
            on_claim(sent, sender, news)
        case Running() if not sent.started:
            record_start(sent, sender, news.started)
        case Drafted():
            on_drafted(sent, news)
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
        if run.in_flight.get(sent.node) is sent:
            on_news(sent, sender, result)
            if run.in_flight.get(sent.node) is sent:
                return
        del run.postponed_results[sent]
        run.evaluations.forget(sent)
