"""What follows when a service says to come back later.

The call that was told so waits in full. Other calls to the same tool or model wait too, but at most `LONGEST_PAUSE`,
because one run's answer must not stop every tenant for a day.
"""

from planray.contracts.events import ToolPaused
from planray.contracts.protocol import Attempt, Throttle
from planray.runtime.engine.active_run import ActiveRun, EngineContext
from planray.runtime.journal.interface import Pauses
from planray.runtime.state.call import CallState

LONGEST_PAUSE = 30.0
WORTH_SHOWING = 2.0
"""A shorter pause is not recorded in the runs that it holds up."""


def pause(run: ActiveRun, call: CallState, until: float) -> float:
    """Have the Scheduler hold back the calls like this one, in every run. Returns when that ends."""
    until, context = min(until, run.now + LONGEST_PAUSE), run.context
    spec = context.catalog.get(call.tool)
    tool, scope = call.tool, spec.scope(call.args) if spec else ""
    context.pauses = {key: end for key, end in context.pauses.items() if end > run.now}
    context.pauses[tool, scope] = max(until, context.pauses.get((tool, scope), 0))
    context.new_pauses[tool, scope] = context.pauses[tool, scope]
    run.send(Throttle(tool=tool, scope=scope, until=until))
    return until


def adopt_pauses(context: EngineContext, pauses: Pauses, now: float) -> list[Throttle]:
    """Take note of other servers' pauses, and return what the Scheduler has yet to hear."""
    ends = {key: now + min(left, LONGEST_PAUSE) for key, left in pauses.items()}
    news = {key: end for key, end in ends.items() if end > context.pauses.get(key, 0)}
    if news:
        context.pauses = {key: end for key, end in context.pauses.items() if end > now} | news
    return [Throttle(tool=tool, scope=scope, until=end) for (tool, scope), end in news.items()]


def show_pause(run: ActiveRun, attempt: Attempt) -> None:
    """If a pause holds this attempt back, record that in its run, once for all the run's calls."""
    key = attempt.tool, attempt.scope
    until = run.context.pauses.get(key, 0)
    if until - max(run.now, attempt.not_before, run.state.pauses_met.get(key, 0)) > WORTH_SHOWING:
        run.emit(ToolPaused, tool=attempt.tool, scope=attempt.scope, until=until)


def show_pauses(run: ActiveRun) -> None:
    """The same for all that the run has queued."""
    for sent in run.in_flight.values():
        if not sent.started:
            show_pause(run, sent.attempt)
