"""Takes a decision to a run, whoever owns it.

The decision is stored first. A live owner then applies it; if there is none, or it dies meanwhile, whoever posted
takes the run for an instant and does so itself.
"""

import asyncio
from collections.abc import Callable, Iterator

from planray.contracts.decisions import Decision
from planray.contracts.errors import PlanrayError
from planray.runtime import clock
from planray.runtime.engine.offline import OfflineRun
from planray.runtime.journal.sqlite.journal import Journal
from planray.runtime.journal.sqlite.locks import Owner, process_of

ANSWER_PATIENCE = 60.0


def pauses(longest: float = 0.1) -> Iterator[float]:
    """Seconds between looks at the journal: short at first, when an answer is likeliest."""
    pause = 0.002
    while True:
        yield pause
        pause = min(pause * 1.5, longest)


async def deliver(journal: Journal, run: str, decision: Decision, nudge: Callable[[], None] | None = None) -> None:
    """Return once the decision has been applied, or raise its refusal. `nudge` wakes an owner in this process."""
    posted = await journal.inbox.post(run, decision)
    if nudge:
        nudge()
    deadline = clock.monotonic() + ANSWER_PATIENCE
    for pause in pauses():
        answered, refusal = await journal.inbox.answer(posted)
        if refusal:
            raise PlanrayError(refusal.code, refusal.message)
        if answered:
            return
        owner = (await journal.index.head(run)).owner
        if owner is None:
            await _stand_in(journal, run)
        elif clock.monotonic() < deadline:
            await asyncio.sleep(pause)
        else:
            raise PlanrayError(
                "decision_pending",
                f"process {process_of(owner)} owns the run {run} and does not answer. "
                "The decision is stored, and will be applied when that process goes on or the run is resumed",
            )


async def _stand_in(journal: Journal, run: str) -> None:
    """Take a run that has no live owner, for just long enough to apply its inbox."""
    owner = Owner(journal.home)
    try:
        await answer_inbox(journal, owner.name, await take_offline(journal, owner.name, run, patience=0))
    except PlanrayError as error:
        if error.code != "run_busy":
            raise
    finally:
        owner.close()


async def take_offline(journal: Journal, owner: str, run: str, patience: float | None = None) -> OfflineRun:
    """Make `owner` the run's owner, and load it. Raises `run_busy` if another stays alive for `patience` seconds."""
    taken = await journal.leases.take(owner, run, patience)
    return OfflineRun(run, taken.events, taken.epoch, journal.blobs.read)


async def answer_inbox(journal: Journal, owner: str, run: OfflineRun) -> None:
    await journal.commit(run.answer_inbox(await journal.inbox.unanswered(owner), clock.now()))
