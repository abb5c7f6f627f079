"""Reads a whole journal and checks it, as it would be checked if each run were loaded. It changes nothing."""

from planray.contracts.errors import PlanrayError
from planray.control.decisions import off_loop
from planray.runtime.engine.faults import diagnose
from planray.runtime.journal.journal import Journal
from planray.runtime.state.fold import replay


async def verify(journal: Journal) -> tuple[int, dict[str, str]]:
    """How many runs there are, and what is wrong with each that is damaged."""
    runs, damage = await journal.index.runs(), {}
    sound_values: set[str] = set()
    for summary in runs:
        run = summary.run
        events, values = await journal.log.stored(run), set(await journal.blobs.of(run))
        try:
            if events:  # It may have been pruned meanwhile.
                await off_loop(len(events), replay, run, events, journal.blobs.read)
            for digest in values - sound_values:
                journal.blobs.read(digest)
                sound_values.add(digest)
        except Exception as error:
            told, reason = diagnose(run, error)
            if reason is None:
                raise PlanrayError(told.code, told.message) from error
            if await journal.index.has(run):
                damage[run] = reason
    return len(runs), damage
