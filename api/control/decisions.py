"""Takes a decision to a run, whoever owns it.

The decision is stored first. A live owner then applies it; if there is none, or it dies meanwhile, whoever posted
takes the run for an instant and does so itself.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import ParamSpec, TypeVar

from planray.contracts.decisions import Decision, Signal
from planray.contracts.errors import PlanrayError
from planray.runtime import clock
from planray.runtime.engine.faults import diagnose, quarantined
from planray.runtime.engine.offline import OfflineRun, stand_in
from planray.runtime.engine.steps.waiting import check_signal
from planray.runtime.journal.interface import FORMAT, Commit, Ownership, process_of, too_new
from planray.runtime.journal.journal import Journal

P = ParamSpec("P")
T = TypeVar("T")

ANSWER_PATIENCE = 60.0
LONG_HISTORY = 2000


def pauses(longest: float = 0.1) -> Iterator[float]:
    """Seconds between looks at the journal: short at first, when an answer is likeliest."""
    pause = 0.002
    while True:
        yield pause
        pause = min(pause * 1.5, longest)


async def deliver(journal: Journal, run: str, decision: Decision, nudge: Callable[[], None] | None = None) -> None:
    """Return once the decision has been applied, or raise its refusal. `nudge` wakes an owner in this process."""
    if isinstance(decision, Signal):
        check_signal(decision)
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
        head = await journal.index.head(run)
        if head.owner is None and head.format <= FORMAT:
            await _stand_in(journal, run)
        elif clock.monotonic() < deadline:
            await asyncio.sleep(pause)
        elif head.owner is None:
            raise PlanrayError("decision_pending", f"{too_new(run)}. The decision is stored for that release to apply")
        else:
            raise PlanrayError(
                "decision_pending",
                f"process {process_of(head.owner)} owns the run {run} and does not answer. "
                "The decision is stored, and will be applied when that process goes on or the run is resumed",
            )


async def _stand_in(journal: Journal, run: str) -> None:
    """Take a run that has no live owner, for just long enough to apply its inbox."""
    owner = await journal.owners.join()
    try:
        stored = await journal.leases.take(owner.name, run, patience=0)
        inbox = await journal.inbox.unanswered(owner.name)
        done = await off_loop(len(stored.events), stand_in, run, stored, inbox, journal.blobs.read, clock.now())
        if done.cancelled_unloaded:
            await journal.leases.cancel_unloaded(run, stored.epoch)
        await _commit(journal, done.commit)
    except PlanrayError as error:
        if error.code not in ("run_busy", "fenced", "run_too_new"):
            raise
    finally:
        await owner.close()


async def off_loop(events: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Do work on a history of so many `events`: in a thread if it is long, so that one run holds up no other."""
    return await asyncio.to_thread(work, *args, **kwargs) if events > LONG_HISTORY else work(*args, **kwargs)


async def take_offline(journal: Journal, owner: str, run: str, *, despite_quarantine: bool) -> OfflineRun:
    """Make `owner` the run's owner, and load it. Raises `run_busy` if it has another that stays alive."""
    stored = await journal.leases.take(owner, run)
    if stored.quarantine and not despite_quarantine:
        raise PlanrayError("run_quarantined", quarantined(run, stored.quarantine).message)
    async with _quarantining(journal, run, stored.epoch):
        return await off_loop(len(stored.events), OfflineRun, run, stored.events, stored.epoch, journal.blobs.read)


async def answer_inbox(journal: Journal, owner: str, run: OfflineRun) -> None:
    inbox = await journal.inbox.unanswered(owner)
    async with _quarantining(journal, run.state.id, run.epoch):
        ready = run.answer_inbox(inbox, clock.now())
    await _commit(journal, ready)


async def decide_offline(journal: Journal, run: OfflineRun, decision: Decision) -> None:
    async with _quarantining(journal, run.state.id, run.epoch):
        ready = run.decide(decision, clock.now())
    await _commit(journal, ready)


async def _commit(journal: Journal, commit: Commit) -> None:
    for append in commit.appends:
        await journal.leases.raise_format(append.run)
    await journal.commit(commit)


@asynccontextmanager
async def _quarantining(journal: Journal, run: str, epoch: int) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        told, reason = diagnose(run, error)
        if reason:
            await journal.commit(Commit(releases=(Ownership(run, epoch, reason),)))
        raise PlanrayError(told.code, told.message) from error
