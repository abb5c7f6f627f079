"""The runs that this process owns: storing them, taking them over, and handing them to the actors.

A run is on disk, with this process as its owner, before the Orchestrator hears of it. The actors start when the
first run needs them.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from planray.actors.hosting.host import Deployment, Host
from planray.arguments import PlanLike
from planray.contracts.decisions import Amend, Decision, Resume, Rollback
from planray.contracts.errors import PlanrayError
from planray.contracts.planning import Goal
from planray.contracts.protocol import Watch
from planray.contracts.results import ACTIVE, ENDED, Result
from planray.contracts.retry_ids import retry_id
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Budget
from planray.control.admission import GOAL, Admission, Admitted
from planray.control.decisions import answer_inbox, decide_offline, deliver, off_loop, pauses, take_offline
from planray.control.reader import StoredRuns
from planray.control.threads import pass_on_news
from planray.runtime import clock
from planray.runtime.engine.faults import DAMAGED
from planray.runtime.engine.offline import OfflineRun
from planray.runtime.journal.database import Owner
from planray.runtime.journal.interface import Head, NewRun
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.leased_owners import Lease
from planray.runtime.journal.queue_bound import QueueFull
from planray.specialists.models.local.serve import serve_local_models
from planray.specialists.planning.interface import Planner
from planray.specialists.tools.registry import Toolbox

RELEASE_INTERVAL = 0.2
"""Seconds between tries at giving up a run."""
THREAD_INTERVAL = 0.05
"""Seconds between looks for news of earlier messages, while a run of this process waits for any."""

log = logging.getLogger("planray")

AdmitPlan = Callable[[PlanLike, Collection[str]], Awaitable[Admitted]]
"""Validates a plan, given the names of the run's inputs."""


class LiveRuns(StoredRuns):
    """Extends `StoredRuns` with what needs tools and actors: creating, resuming, amending and rolling back runs."""

    def __init__(
        self,
        journal: Journal,
        owner: Owner,
        settings: Settings,
        toolbox: Toolbox,
        planner: Planner | None,
        admission: Admission,
        new_host: Callable[[Deployment], Host],
    ) -> None:
        super().__init__(journal)
        self.host: Host | None = None
        self.take_up: Callable[[str], Coroutine[Any, Any, None]] | None = None
        """In a server: resumes a served run that has no live owner, if it can."""
        self.takeovers = 0
        """How many interrupted runs this process has gone on with."""
        self._owner = owner
        self._deployment = Deployment(
            journal.home, self._owner.name, settings, toolbox, planner, self._listeners, journal.url
        )
        self._admission = admission
        self._new_host = new_host
        self._exits = AsyncExitStack()
        self._exits.push_async_callback(self._owner.close)
        self._starting = asyncio.Lock()
        self._resume_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unstored: list[tuple[NewRun, asyncio.Future[bool]]] = []
        self._storing = False
        self._being_stored: Collection[str] = ()
        self._unreleased: dict[str, asyncio.Task[None]] = {}
        """The runs that this process failed to take over and then to give up, each with the task that keeps trying."""
        self._thread_watch: asyncio.Task[None] | None = None
        self._look_again = self._closing = self._handed_over = False
        self._passing_on: dict[str, asyncio.Task[None]] = {}

    @property
    def owner(self) -> str:
        return self._owner.name

    @property
    def started(self) -> bool:
        """Whether the actors have started, or are starting."""
        return self.host is not None or self._starting.locked()

    async def close(self) -> None:
        """Let writes under way finish, and stop. What is unfinished can be resumed."""
        async with self._exits:
            self._closing = True
            for task in filter(None, [self._thread_watch, *self._passing_on.values()]):
                task.cancel()
            await super().close()
            for releasing in self._unreleased.values():
                releasing.cancel()

    async def hand_over(self) -> None:
        """Stop the actors and cease to be an owner, so that others need not wait for this process to exit."""
        self._handed_over = True
        if self.host:
            await self.host.stop_actors()
        await self._owner.close()

    async def start(self) -> Host:
        """The actors' host. The first call starts it, with any local model servers."""
        if self.host is not None:
            return self.host
        async with self._starting, AsyncExitStack() as exits:
            if self.host is None:
                settings = await exits.enter_async_context(serve_local_models(self._deployment.settings))
                host = self._new_host(replace(self._deployment, settings=settings))
                await host.start()
                exits.push_async_callback(host.close, drain=True)
                self._exits.push_async_exit(exits.pop_all())
                self.host = host
                if self._relay:
                    self._relay.start()
                if isinstance(self._owner, Lease):
                    self._owner.is_working, self._owner.on_lapse = host.is_working, host.limit_executors
            return self.host

    async def create(self, new: NewRun) -> bool:
        """Store a run and hand it to the actors. Returns False if its id is taken."""
        host = await self.start()
        stored = asyncio.get_running_loop().create_future()
        self._unstored.append((new, stored))
        if not self._storing:
            self._storing = True
            self._spawn(self._store(host))
        return bool(await stored)

    async def _store(self, host: Host) -> None:
        """Store the queued runs, one commit for each batch. If a batch has an id twice, the first to arrive wins."""
        while self._unstored:
            waiting, self._unstored = self._unstored, []
            firsts = {new.run: new for new, _ in reversed(waiting)}
            self._being_stored = firsts.keys()
            try:
                taken = await self.journal.create([new for new, _ in waiting if firsts[new.run] is new])
                host.adopt([run for run in reversed(firsts) if run not in taken])
                if any(new.message and new.message.awaits for new, _ in waiting):
                    self._watch_threads()
                for new, stored in waiting:
                    if not stored.done():
                        stored.set_result(firsts[new.run] is new and new.run not in taken)
            except Exception as error:
                failed = error.runs if isinstance(error, QueueFull) else firsts
                self._unstored[:0] = [(new, stored) for new, stored in waiting if new.run not in failed]
                for new, stored in waiting:
                    if new.run in failed and not stored.done():
                        stored.set_exception(error)
        self._storing, self._being_stored = False, ()

    def _watch_threads(self) -> None:
        """Pass on news of earlier messages to this process's runs, for as long as any of them waits for some."""
        self._look_again = True
        if not self._closing and (self._thread_watch is None or self._thread_watch.done()):
            self._thread_watch = self._spawn(self._look_for_news())

    async def _look_for_news(self) -> None:
        while self._look_again:
            self._look_again = False
            try:
                awaiting = await self.pass_on_news(served=False)
            except PlanrayError as error:
                log.error("Cannot look for queued messages: %s", error)
                awaiting = True
            if awaiting:
                self._look_again = True
                await asyncio.sleep(THREAD_INTERVAL)

    async def pass_on_news(self, *, served: bool) -> bool:
        """Begin to do so for each run that has news: its own, and perhaps all served ones. False if none awaits any."""

        async def pass_on(run: str) -> None:
            try:
                await pass_on_news(self, run)
            except Exception as error:
                unforeseen = not isinstance(error, PlanrayError)
                log.error("The run %s was not told of the messages before it: %s", run, error, exc_info=unforeseen)
                await asyncio.sleep(10 * RELEASE_INTERVAL)
            finally:
                del self._passing_on[run]

        awaiting = await self.journal.threads.awaiting(self.owner, served)
        for run, has_news in awaiting.items():
            if has_news and run not in self._passing_on and not self._closing:
                self._passing_on[run] = self._spawn(pass_on(run))
        return bool(awaiting)

    async def resume(self, run: str, by: str, budget: Budget | None, accept_changes: bool, unpause: bool) -> None:
        """Make this process the run's owner, and go on with it. Raises `run_busy` if another live process owns it."""
        async with self._resume_locks.setdefault(run, asyncio.Lock()):
            head = await self.head(run)
            # An ended run can be quarantined too. Until that is lifted, a write of it that is in doubt stays so.
            if head.status in ENDED and not (head.quarantine and unpause):
                return
            # A commit that made it ours may have been stored and got no answer. Then the actors never heard of it.
            in_hand = head.adopted or run in self._being_stored or (self.host is not None and self.host.holds(run))
            if head.owner != self.owner or run in self._unreleased or not in_hand:
                active = await self.journal.blobs.unblocked(self._take_over(run, by, budget, accept_changes, unpause))
                self.takeovers += active and head.status == "interrupted"
                return
            if not (budget or unpause):
                return
            # A run that was asked to pause is still `running` until its attempts end. Only its state shows the request.
            state = await self.state(run)
            if budget:
                await self._admission.models_to_resume(state, budget)
            if budget or (unpause and state.pause):
                await self.decide(run, Resume(by=by, budget=budget))

    async def _take_over(self, run: str, by: str, budget: Budget | None, accept_changes: bool, unpause: bool) -> bool:
        """Returns whether the run was active. Another server may have been quicker, and have finished it since."""
        if self._handed_over:
            raise PlanrayError("runtime_closed", "this server has handed its runs over; ask another, or try again")
        if releasing := self._unreleased.pop(run, None):
            releasing.cancel()
        try:
            taken = await take_offline(self.journal, self.owner, run, despite_quarantine=unpause)
            active = taken.state.status in ACTIVE
            await answer_inbox(self.journal, self.owner, taken)
            state = taken.state
            changed = self._admission.changed_tools(state, accept_changes)
            if unpause:
                await self._admission.models_to_resume(state, budget)
            host = await self.start()
            claimants = state.claimants()
            unconfirmed = await host.confirm_dead(claimants) if claimants else set()
            if state.status not in ENDED and (changed or budget or (unpause and state.pause)):
                await decide_offline(self.journal, taken, Resume(by=by, budget=budget, tools=changed))
            # Starting may have taken seconds. A cancel that came meanwhile must be applied before anything runs.
            await answer_inbox(self.journal, self.owner, taken)
        except BaseException:
            await self._shielded(self._release(run))
            raise
        host.adopt([run], unconfirmed)
        if state.created.thread:
            self._watch_threads()
        return active

    async def _release(self, run: str) -> None:
        """Give up a run that the actors were never handed. While this process owns it, nobody can go on with it."""

        async def keep_trying() -> None:
            while True:
                await asyncio.sleep(RELEASE_INTERVAL)
                with suppress(PlanrayError):
                    await self.journal.leases.release(self.owner, [run])
                    del self._unreleased[run]
                    return

        try:
            await self.journal.leases.release(self.owner, [run])
        except PlanrayError:
            self._unreleased[run] = asyncio.create_task(keep_trying())

    async def head(self, run: str) -> Head:
        head = await super().head(run)
        # If the actors cannot be started, the journal still names this process as the owner, but nothing is running.
        if head.owner == self.owner and self.host is not None and self.host.failure and self.host.gave_up(run):
            return replace(head, owner=None, status="interrupted" if head.status in ACTIVE else head.status)
        return head

    async def result(self, run: str) -> Result:
        try:
            result, wait = await self._watch(run, load=False), pauses()
            while not _is_final(result) and await self._goes_on_here(run):
                if not _is_final(result := await self._watch(run, load=True)):
                    await asyncio.sleep(next(wait))
            if result and _is_final(result):
                return await self.journal.blobs.unblocked(off_loop(0, self._with_blobs_loaded, result))
        except PlanrayError as error:
            given_up = self.host is not None and self.host.gave_up(run)
            in_journal = error.code in ("fenced", "run_quarantined", *DAMAGED)
            if not in_journal and not (given_up and (await self.head(run)).status in ENDED):
                raise
        return await super().result(run)

    async def _watch(self, run: str, load: bool) -> Result | None:
        result = (await self.host.request(Watch(run=run, load=load))).result if self.host else None
        if result and self.journal.url and result.status not in ENDED:
            # The Orchestrator learns that a run has been taken only when it next stores something for it.
            head = await self.head(run)
            return result if head.owner == self.owner and head.adopted else None
        return result

    async def _goes_on_here(self, run: str) -> bool:
        head = await self._head_to_wait_on(run)
        return head.owner == self.owner and head.goes_on(clock.now())

    async def _head_to_wait_on(self, run: str) -> Head:
        """A server first takes up a served run that has work to do and no owner, as its next sweep would."""
        head = await self.head(run)
        if self._handed_over and head.needs_a_server(clock.now()):
            return replace(head, status="running")  # The next server goes on with it, so its streams must not end.
        if self.take_up and head.needs_a_server(clock.now()):
            await self._shielded(self.take_up(run))
            head = await self.head(run)
            # This server would not have it. It is as good as running for as long as another may.
            if head.needs_a_server(clock.now()) and await self.journal.servers.may_take(run) - {self.owner}:
                return replace(head, status="running")
        return head

    async def _deliver(self, run: str, decision: Decision) -> None:
        decision = self._admission.decision(decision)
        if self.host is None:
            await super()._deliver(run, decision)
            return
        if self.host.failure and self.host.gave_up(run):
            await self.journal.leases.release(self.owner, [run])
        await deliver(self.journal, run, decision, self.host.nudge)
        if self.take_up:
            await self._head_to_wait_on(run)

    async def amend(
        self, run: str, plan: "PlanLike | None", goal: Goal | None, by: str, admit: AdmitPlan | None = None
    ) -> None:
        """Check a new plan or goal as a submission is checked, and give it to the run.

        `admit` validates the plan in place of `Admission.plan`. A server passes one, because it must not take a
        caller's text for the path of a file.
        """
        created = await self.journal.log.created(run)
        if plan is None:
            self._admission.no_secrets(goal and goal.model_dump(), "the goal")
            await self._admission.models(GOAL, created.budget, created.principal)
            await self.decide(run, Amend(by=by, goal=goal))
        else:
            admitted = await admit(plan, created.inputs) if admit else self._admission.plan(plan, created.inputs)
            await self._admission.models(
                admitted.needs, created.budget.tightened(admitted.plan.budget), created.principal
            )
            await self.decide(run, Amend(by=by, plan=admitted.plan))

    async def retry(self, run: str, by: str) -> str:
        """Start the retry of a run, and return its id: `RUN.retry1`, then `RUN.retry2` for a retry of that.

        A run has one retry. Two would each make the writes that were left, so asking again goes on with the latest.
        """
        uid, latest = (await self.journal.log.created(run)).uid, run
        while await self.journal.index.has(id := retry_id(latest)):
            if (await self.journal.log.created(id)).uid != uid:  # A retry begins with its parent's events.
                raise PlanrayError("id_taken", f"the retry of {latest} would be {id}, and another run has that id")
            latest = id
        if latest == run or (await self.head(latest)).status in ENDED - {"succeeded"}:
            events = await self.journal.log.events(latest)
            copy = OfflineRun(latest, events, 0, self.journal.blobs.read)
            copy.retry(uid=clock.token(16), by=by, now=clock.now())
            await self._admission.models_to_resume(copy.state, None)
            await self._store_copy(copy, events, latest := id)
        if (await self.head(latest)).owner in (None, self.owner):
            await self.resume(latest, by, None, accept_changes=True, unpause=True)
        return latest

    async def rollback(self, run: str, to: str | None, by: str) -> Result:
        if (await self.head(run)).owner is None:
            self._admission.changed_tools(await self.state(run), accept=False)
        await self.decide(run, Rollback(by=by, to=to))
        # The decision is stored, but with no live owner nothing carries it out. Whoever holds the run at this instant
        # may only be applying another decision, so look again until the run has come to rest.
        while (result := await self.result(run)).status == "interrupted":
            try:
                await self.resume(run, by, None, accept_changes=False, unpause=False)
            except PlanrayError as error:
                if error.code != "run_busy":  # Another process took the run first, and will carry the rollback out.
                    raise
        return result


def _is_final(result: Result | None) -> bool:
    """The Orchestrator cannot tell whether a wait for an earlier message will end without anyone's decision."""
    return result is not None and all(wait.kind != "earlier_message" for wait in result.waiting)
