"""Takes a decision to a run, whoever owns it.

The decision is stored first. A live owner then applies it; if there is none, or it dies meanwhile, whoever posted
takes the run for an instant and does so itself.
"""

import asyncio
import time
from collections.abc import Callable, Iterator

from planray.contracts.decisions import Decision
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event
from planray.contracts.results import Failure
from planray.runtime.engine.offline import decide
from planray.runtime.journal.interface import Append
from planray.runtime.journal.sqlite.journal import Journal
from planray.runtime.journal.sqlite.locks import Owner, process_of
from planray.runtime.state.fold import replay
from planray.runtime.state.run_state import RunState

ANSWER_PATIENCE = 60.0


def pauses(longest: float = 0.1) -> Iterator[float]:
    """Seconds between looks at the journal: short at first, when an answer is likeliest."""
    pause = 0.002
    while True:
        yield pause
        pause = min(pause * 1.5, longest)


async def deliver(journal: Journal, run: str, decision: Decision, nudge: Callable[[], None] | None = None) -> None:
    """Return once the decision has been applied, or raise its refusal. `nudge` wakes an owner in this process."""
    posted = await journal.post(run, decision)
    if nudge:
        nudge()
    deadline = time.monotonic() + ANSWER_PATIENCE
    for pause in pauses():
        answered, refusal = await journal.answer(posted)
        if refusal:
            raise PlanrayError(refusal.code, refusal.message)
        if answered:
            return
        owner = (await journal.head(run)).owner
        if owner is None:
            await _stand_in(journal, run)
        elif time.monotonic() < deadline:
            await asyncio.sleep(pause)
        else:
            raise PlanrayError(
                "decision_pending",
                f"process {process_of(owner)} owns the run {run} and does not answer. "
                "The decision is stored, and will be applied when that process goes on or the run is resumed",
            )


async def _stand_in(journal: Journal, run: str) -> None:
    owner = Owner(journal.home)
    try:
        taken = await journal.take(owner.name, run, patience=0)
        await settle(journal, owner.name, taken.epoch, replay(run, taken.events, journal.value))
    except PlanrayError as error:
        if error.code != "run_busy":
            raise
    finally:
        owner.close()


async def settle(journal: Journal, owner: str, epoch: int, state: RunState) -> None:
    """Apply the inbox of a run that `owner` has taken and that no Orchestrator holds."""
    first = state.event_count
    events: list[Event] = []
    answers: dict[int, Failure | None] = {}
    for posted in await journal.inbox(owner):
        if posted.run != state.id:
            continue
        try:
            events += decide(state, posted.decision, time.time())
            answers[posted.id] = None
        except PlanrayError as error:
            answers[posted.id] = Failure(code=error.code, message=error.message)
    if answers:
        append = Append(state.id, epoch, first, events, state.status, state.in_doubt, state.blobs.unsaved)
        await journal.commit([append], answers)
