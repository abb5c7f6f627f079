"""Doubt is safe, but it costs a person's time. These checks fail if a write is put in doubt for no reason."""

from planray.contracts import events as ev
from simulation.broken import NO_NEEDLESS_DOUBT, require
from simulation.tools import CATALOG


def check_doubt(sim, story, event):
    if isinstance(event, ev.AttemptEnded):
        if event.outcome in ("lost", "interrupted") and not event.late:
            _check_loss(sim, story, story.attempts[event.step], event)
    elif event.wait.kind == "outcome_unknown":
        _check_question(sim, story, event)


def _check_loss(sim, story, started, event):
    """A write's result is given up only if its executor is gone, or its runtime has lost the run."""
    if started.effect == "read" or started.kind != "call":
        return
    if event.outcome == "interrupted" and story.cancelled and not event.over:
        return  # It was cancelled with no live owner, so nobody could ask the executor.
    if not all(process.alive for process in sim.promises.faulted.get(story.run, ())):
        return  # It was quarantined, and the Orchestrator that kept its results has died since.
    executor = sim.actors[started.executor]
    former = executor.runtime.runs
    given_up = story.run in sim.promises.faulted or former.host.gave_up(story.run)
    if sim.fleet and given_up and sim.journal.rows[story.run].owner != former.owner:
        return  # It was quarantined or could not be stored, and went to another server. Its results are passed on.
    gone = not executor.alive or executor.cut_off or not executor.runtime.usable
    gone = gone or (sim.fleet and sim.fleet.has_lapsed(executor.runtime))
    require(gone, NO_NEEDLESS_DOUBT, story.run, f"{started.step} is given up, and its executor could say how it went")


def _check_question(sim, story, opened):
    """A person is asked only if the write's own function did not say, and no reconciler can."""
    ended = story.write_ends[opened.step]
    said = ended.outcome in ("returned", "unstorable", "not_applied")
    require(not said, NO_NEEDLESS_DOUBT, story.run, f"a person is asked about {opened.step}, which was {ended.outcome}")
    if CATALOG[opened.wait.tool].reconciles and ended.over and not (story.forked or story.cancelled):
        asked = story.attempts[opened.step].kind == "reconcile"
        require(asked, NO_NEEDLESS_DOUBT, story.run, f"a person is asked about {opened.step} before its reconciler")
