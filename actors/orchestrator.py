"""The Orchestrator: it drives its pure core and the journal, and sends nothing before what it rests on is stored."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

from planray.actors.mailbox import Mailbox
from planray.actors.read_cache import use_cache
from planray.contracts.decisions import LateResult
from planray.contracts.errors import PlanrayError
from planray.contracts.protocol import HOST, JournalTrouble, Message, Probe, Reply
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.runtime import clock
from planray.runtime.engine.active_run import EngineContext, InFlightAttempt
from planray.runtime.engine.orchestrator import OrchestratorCore
from planray.runtime.engine.ready import Ready
from planray.runtime.engine.steps.ending import failure
from planray.runtime.journal.interface import Append, Draw, Fenced
from planray.runtime.journal.journal import Journal

INBOX_INTERVAL = 0.1
"""How often to look for decisions that other processes have left."""

SWEEP_INTERVAL = 5.0

BUDGET_INTERVAL = 0.5
"""How often to look whether the runs that wait for their tenants' budgets now fit in them."""

SLICE = 0.025
"""How long to decide before committing and listening again. A run that gets no turn in it has to be stored twice."""

CLAIM_PATIENCE = 0.005
"""How long the commit of a result waits for the claim of the write that follows it."""

RELOADED_AT_ONCE = 50
"""When many runs fall due together, other work gets a turn after each so many."""

RETRY_INTERVAL = 0.2
REPORT_TROUBLE_AFTER = 5.0
"""How long the journal may fail before whoever waits for a run is told."""

REFUSALS_OF_A_LARGE_COMMIT = 3
"""How often a commit may fail, with a small one stored in between, before it is taken to be too large for the disk."""

T = TypeVar("T")

log = logging.getLogger("planray.orchestrator")


class Orchestrator:
    """The I/O around `OrchestratorCore`, whose file describes the loop."""

    inbox_interval = INBOX_INTERVAL

    def __init__(
        self,
        mailbox: Mailbox,
        home: Path,
        owner: str,
        settings: Settings,
        catalog: Catalog,
        custom_planner: bool,
        database: str | None = None,
    ) -> None:
        self._mailbox = mailbox
        self._open = partial(Journal.open, home, database)
        self._owner, self._is_shared = owner, bool(database)
        self._context = EngineContext(settings, catalog, custom_planner, clock.random(), stopwatch=clock.monotonic)
        self._commits: deque[tuple[float, int]] = deque(maxlen=100_000)
        self._inbox_at = self._sweep_at = self._budget_at = 0.0
        """By the monotonic clock: the wall clock may be set back, and a cancel must not wait for it to catch up."""

    async def serve(self) -> None:
        journal = await self._persist(self._open)
        try:
            await journal.blobs.unblocked(self._drive(journal), self._persist)
        finally:
            await journal.close()

    async def _drive(self, journal: Journal) -> None:
        core = OrchestratorCore(self._context, journal.blobs.read, _log_fault)
        self._context.signing_key = await self._persist(journal.signing_key)
        left, core.unloading.any = await self._persist(partial(journal.leases.left_behind, self._owner))
        core.to_load.update(dict.fromkeys(left))
        core.on_due([], 0 if core.unloading.any else None)
        while True:
            await self._decide(core, journal, self._patience(core))
            if write := core.take_next_write():
                self._send(write)
                await self._decide(core, journal, CLAIM_PATIENCE)
            ahead, ready = core.take_ready().split()
            self._send(ahead)
            self._send((await self._commit(core, journal, ready)).messages)
            for run, result in core.strays.take_forwarded():
                await self._persist(partial(_forward, journal, run, result))

    def _send(self, messages: Iterable[tuple[str, Message]]) -> None:
        for to, message in messages:
            self._mailbox.send(to, message)

    async def _decide(self, core: OrchestratorCore, journal: Journal, patience: float | None) -> None:
        await self._listen(core, journal, patience)
        deadline = clock.monotonic() + SLICE
        core.advance(clock.now(), lambda: clock.monotonic() < deadline)
        if self._context.new_pauses:
            await self._share_pauses(journal)

    async def _listen(self, core: OrchestratorCore, journal: Journal, patience: float | None) -> None:
        batch = await self._mailbox.receive(patience)
        if (vacated := core.hand_on.vacate(batch)) and (scheduler := self._mailbox.roster.address("scheduler")):
            self._mailbox.send(scheduler, vacated)
            await asyncio.sleep(0)  # Let it leave.
        await use_cache(journal, batch)
        now = clock.now()
        for sender, message in batch:
            if isinstance(message, Probe):
                self._mailbox.send(sender, Reply(id=message.id, commits=list(self._commits)))
                self._commits.clear()
            else:
                core.handle(sender, message, now)
        if core.to_load:
            core.load(await self._persist(partial(journal.leases.adopt, self._owner, core.to_load)), clock.now())
        if now >= core.reload_at:
            core.on_due(*await self._persist(partial(journal.leases.due, self._owner, now, RELOADED_AT_ONCE)))
        core.want(affordable := await self._affordable(journal))
        if core.to_reload:
            core.reload(await self._persist(partial(journal.leases.reload, self._owner, core.to_reload)), clock.now())
        core.on_affordable(affordable)
        if clock.monotonic() >= self._sweep_at:
            self._sweep_at = clock.monotonic() + SWEEP_INTERVAL
            await self._sweep(core, journal)
        if core.wants_inbox or clock.monotonic() >= self._inbox_at:
            self._inbox_at = clock.monotonic() + self.inbox_interval
            if self._is_shared:
                inbox, pauses = await self._persist(partial(journal.inbox.with_pauses, self._owner))
                core.on_pauses(pauses, clock.now())
            else:
                inbox = await self._persist(partial(journal.inbox.unanswered, self._owner))
            core.decide(inbox, clock.now())
        if self._context.drawing:
            await self._draw(core, journal)

    async def _sweep(self, core: OrchestratorCore, journal: Journal) -> None:
        """Let go of what belongs to runs that have ended, or have gone to another owner."""
        if kept := core.strays.with_results():
            core.strays.drop_results(set(await self._persist(partial(journal.index.ended, kept))))
        # A run that only waits stores nothing, so no refused commit would show that another server has taken it.
        followed = core.followed() if self._is_shared else []
        if kept or followed:
            gone = await self._persist(partial(journal.leases.no_longer_of, self._owner, [*kept, *followed]))
            core.strays.note_taken({run for run in kept if gone.get(run)})
            core.on_taken([run for run in followed if run in gone])

    async def _affordable(self, journal: Journal) -> list[str]:
        budgets = self._context.tenant_budgets
        if not budgets or clock.monotonic() < self._budget_at:
            return []
        self._budget_at = clock.monotonic() + BUDGET_INTERVAL
        return await self._persist(partial(journal.spending.affordable, budgets, self._owner))

    async def _draw(self, core: OrchestratorCore, journal: Journal) -> None:
        """The core's time stands still meanwhile, so each call begins in the period that it has drawn on."""
        context = self._context
        wanted: defaultdict[str, dict[InFlightAttempt, Draw]] = defaultdict(dict)
        for sent, (_, _, price) in context.drawing.items():
            wanted[sent.attempt.tenant][sent] = Draw(sent.attempt.run, sent.run.epoch, price)
        for tenant, draws in wanted.items():
            budget = context.tenant_budgets[tenant]
            draw = partial(journal.spending.draw, tenant, budget, budget.period(context.now), list(draws.values()))
            core.on_drawn(zip(draws, await self._persist(draw), strict=True))

    async def _share_pauses(self, journal: Journal) -> None:
        """Before the slots of the calls that met them are released, so that no server gets their permits first."""
        ends, self._context.new_pauses = self._context.new_pauses, {}

        async def store() -> None:
            await journal.limits.pause(self._owner, {calls: end - clock.now() for calls, end in ends.items()})

        if self._is_shared:
            await self._persist(store)

    def _patience(self, core: OrchestratorCore) -> float | None:
        """How long to wait for a message."""
        waits = [] if core.wake_at is None else [core.wake_at - clock.now()]
        if core.runs or core.unloading.any:
            waits.append(0 if core.wants_inbox else self._inbox_at - clock.monotonic())
        if core.strays.attempts:
            waits.append(self._sweep_at - clock.monotonic())
        return max(min(waits), 0) if waits else None

    async def _commit(self, core: OrchestratorCore, journal: Journal, ready: Ready) -> Ready:
        """Store `ready`, less the runs whose share the journal refuses, and return what was stored.

        While the journal can store nothing, nothing is decided or sent, so the executors keep their results.
        """
        refusals = 0
        while not ready.empty:
            began = clock.monotonic()
            try:
                await journal.commit(ready)
            except Fenced as error:
                ready = core.give_up(ready, error.runs, failure(error))
            except PlanrayError as error:
                await asyncio.sleep(RETRY_INTERVAL)
                await self._persist(journal.probe)
                refusals += 1
                if refusals >= REFUSALS_OF_A_LARGE_COMMIT and ready.appends:
                    ready = core.give_up(ready, [max(ready.appends, key=_size).run], failure(error))
            else:
                self._commits.append((clock.monotonic() - began, sum(append.length for append in ready.appends)))
                break
        return ready

    async def _persist(self, use_journal: Callable[[], Awaitable[T]]) -> T:
        """Try until it works. If that takes long, the host is told why."""
        report_at, reported = clock.monotonic() + REPORT_TROUBLE_AFTER, False
        while True:
            try:
                outcome = await use_journal()
            except PlanrayError as error:
                if clock.monotonic() >= report_at:
                    log.error("Nothing can go on until the journal works: %s", error)
                    self._mailbox.send(HOST, JournalTrouble(error=failure(error)))
                    report_at, reported = clock.monotonic() + REPORT_TROUBLE_AFTER, True
                await asyncio.sleep(RETRY_INTERVAL)
            else:
                if reported:
                    self._mailbox.send(HOST, JournalTrouble())
                return outcome


async def _forward(journal: Journal, run: str, result: LateResult) -> None:
    try:
        await journal.inbox.post(run, result)
    except PlanrayError as error:
        if error.code != "unknown_run":
            raise


def _size(append: Append) -> int:
    return len(append.events) + sum(map(len, append.blobs.values()))


def _log_fault(run: str, error: Exception) -> None:
    log.error("run %s was stopped by a fault", run, exc_info=error)
