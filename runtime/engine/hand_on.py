"""Two ways to put the slot of a call that has returned to use sooner than its `Release` would.

In a chain, the slot is handed to the run's next step, which skips the Scheduler's queue and so one hop of three. The
Scheduler is told, and counts the attempt as if it had placed it. So this is done only where the Scheduler would have
had no choice to make: no limit applies, and nothing could be waiting for that slot. If that next step is a write, it is
sent before anything is stored, so that one commit can hold both the result and the write's claim.

In wide work, the Scheduler hears that a batch of calls has returned before their results are stored. The executors then
work on the next batch while the Orchestrator works on this one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from planray.contracts.protocol import Attempt, Finished, Member, Message, Release, Roster, Vacated
from planray.runtime.engine.active_run import SCHEDULER, ActiveRun, EngineContext

WIDE = 32
"""Fewer results than this keep their slots until they are stored, so that their dependents can compete for them."""


class HandOn:
    """For one generation, whose tickets begin at `first_ticket`."""

    def __init__(self, context: EngineContext, runs: Mapping[str, ActiveRun], first_ticket: int) -> None:
        self._context = context
        self._runs = runs
        self._first_ticket = first_ticket
        self._executors: dict[str, Member] = {}
        self._freed: dict[int, str] = {}
        """By ticket, the executor of each attempt that has returned since the last commit."""
        self._has_vacated = False
        """Whether the Scheduler has been offered those slots already."""
        self._stopping: dict[int, str] = {}
        """By ticket, the executor of each call that was told to stop and has not. No run may count it any more."""
        self._let_through: set[str] = set()
        """The tools that the Scheduler has dispatched in this generation. It may remember a pause of any other."""
        self._paused: set[str] = set()
        """The tools that have had a pause. Only the Scheduler's clock says when one is over."""

    def on_roster(self, roster: Roster) -> None:
        self._executors = roster.executors()
        self._stopping = {ticket: at for ticket, at in self._stopping.items() if at in self._executors}

    def vacate(self, batch: Sequence[tuple[str, Message]]) -> Vacated | None:
        """What the Scheduler may be told at once. A failure among the results may call for a pause or a stop first."""
        results = [message for _, message in batch if isinstance(message, Finished)]
        is_wide = len(results) >= WIDE and all(result.outcome == "returned" for result in results)
        self._has_vacated = is_wide and not self._outrank_a_run(results)
        return Vacated([result.ticket for result in results]) if self._has_vacated else None

    def _outrank_a_run(self, results: list[Finished]) -> bool:
        """Whether their dependents could lose the slots to a run of lower priority."""
        lowest = min((run.state.created.priority for run in self._runs.values() if run.in_flight), default=0)
        known = filter(None, (self._context.attempts.get(result.ticket) for result in results))
        return any(sent.attempt.priority > lowest for sent in known)

    def note_whether_over(self, executor: str, result: Finished) -> None:
        if result.over:
            self._stopping.pop(result.ticket, None)
        elif executor in self._executors:
            self._stopping[result.ticket] = executor

    def on_result(self, attempt: Attempt, executor: str, result: Finished) -> None:
        if result.outcome == "returned" and attempt.ticket >= self._first_ticket and not attempt.suspicion:
            self._freed[attempt.ticket] = executor
            self._let_through.add(attempt.tool)

    def readdress(self, runs: list[ActiveRun]) -> None:
        """Before a commit: find the runs that have only one slot to free and one attempt to send."""
        freed, self._freed = {} if self._has_vacated else self._freed, {}
        self._paused.update(tool for tool, _ in self._context.pauses)
        for run in runs:
            match run.outbox:
                case [(_, Release() as release), (_, Attempt() as attempt)] if release.ticket in freed:
                    executor = self._executors.get(freed[release.ticket])
                    if executor and self._is_unlimited(attempt) and self._is_uncontested(executor, run, attempt):
                        placed = replace(attempt, placed_on=executor.address)
                        run.outbox = [(executor.address, placed), (SCHEDULER, placed), (SCHEDULER, release)]

    def take_write(self, run: ActiveRun) -> list[tuple[str, Message]]:
        """If the run hands its slot on to a write, the messages that do so. `Ready.split` says why they are safe."""
        self.readdress([run])
        match run.outbox:
            case [(_, Attempt(writes=True, own_loop=False) as placed), (_, Attempt()), (_, Release() as release)]:
                if placed.placed_on and not run.values.unsaved:
                    early, run.outbox = run.outbox[:2], run.outbox[2:]
                    return [*early, (SCHEDULER, Vacated([release.ticket]))]
        return []

    def _is_unlimited(self, attempt: Attempt) -> bool:
        settings, tool = self._context.settings, attempt.tool
        limits = self._context.catalog.get(tool) or settings.model.get(tool)
        tenant = settings.tenants.get(attempt.tenant)
        limited = (limits and (limits.concurrency or limits.rate)) or (tenant and tenant.concurrency)
        may_be_paused = tool not in self._let_through or tool in self._paused or attempt.scope
        return not (limited or may_be_paused or attempt.not_before > attempt.queued)

    def _is_uncontested(self, executor: Member, run: ActiveRun, attempt: Attempt) -> bool:
        settings, attempts = self._context.settings, self._context.attempts
        pool = settings.specialists.get(attempt.pool)
        room = min(filter(None, (executor.slots, settings.concurrency, pool.limit if pool else None)))
        if executor.pool != attempt.pool or executor.draining or len(attempts) + len(self._stopping) > room:
            return False
        if attempt.run_limit and len(run.in_flight) + len(run.overdue) + len(self._stopping) > attempt.run_limit:
            return False
        in_pool = [sent.attempt for sent in attempts.values() if sent.attempt.pool == attempt.pool]
        # Among several executors, chains that began on one would never spread to the others.
        has_choice = len(in_pool) > 1 and sum(each.pool == attempt.pool for each in self._executors.values()) > 1
        return not has_choice and not any(each.suspicion for each in in_pool)
