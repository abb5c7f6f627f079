"""Deletes old runs from a home."""

from planray.contracts.results import Pruned
from planray.control.plan_memory import Memory
from planray.runtime import clock
from planray.runtime.journal.journal import Journal


async def prune_runs(journal: Journal, memory: Memory, older_than: float, tenant: str | None) -> Pruned:
    """Delete the runs that ended at least `older_than` seconds ago."""
    before = clock.now() - older_than
    # Memory learns from a run's events only when it is next asked, so it must read them before they are deleted.
    await memory.learn()
    return await journal.prune(before, tenant)
