"""Serves a `Run` handle from the journal alone. It needs no Ray, no tools and no model."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from planray.arguments import PlanLike
from planray.contracts.decisions import Amend, Decision
from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event, RunCreated
from planray.contracts.plan import PlanVersion
from planray.contracts.planning import Goal
from planray.contracts.records import in_bulk
from planray.contracts.results import ACTIVE, ENDED, Checkpoint, Failure, Result
from planray.contracts.values import Ref, unpack, with_tables
from planray.control.decisions import deliver, off_loop, pauses
from planray.control.followers import Followers
from planray.control.snapshots import LONG_RUN, Snapshot, Snapshots
from planray.control.stream import Entry, Interleaving
from planray.runtime import clock
from planray.runtime.engine.faults import DAMAGED, quarantined
from planray.runtime.engine.offline import OfflineRun
from planray.runtime.journal.interface import FORMAT, Head, NewRun, too_new
from planray.runtime.journal.journal import Journal
from planray.runtime.messaging.listeners import Listeners
from planray.runtime.state.blobs import BlobCache
from planray.runtime.state.fold import replay
from planray.runtime.state.report import report
from planray.runtime.state.run_state import RunState

T = TypeVar("T")

MAX_ID_LENGTH = 200


def run_id(id: str | None, what: str = "run's id") -> str:
    """A new id, or the given one if it is safe in a URL, a command line and a log."""
    if id is None:
        return f"r{clock.token(6)}"
    fits = isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()
    if not fits or id != id.strip() or "/" in id or id[0] == "-" or not id.strip("."):
        raise PlanrayError(
            "invalid_argument",
            f"a {what} is 1 to {MAX_ID_LENGTH} printable characters, with no slash, no leading dash "
            f"and no space at either end; {id!r:.80} is not",
        )
    return id


class StoredRuns:
    """The backend of a `Run` from a `Home`: it reads runs, forks them and delivers decisions to them."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._listeners = Listeners()
        self._relay = journal.new_relay(self._listeners)
        self._followers = Followers(journal)
        self._tasks: set[asyncio.Task[Any]] = set()

    async def close(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self._followers.close()
        if self._relay:
            await self._relay.close()

    async def head(self, run: str) -> Head:
        head = await self.journal.index.head(run)
        if not head.behind or await self._news_will_come(run):
            return head
        # The news may have come just now, and then the row that was read is out of date.
        again = await self.journal.index.head(run)
        return replace(again, behind=again.events != head.events)

    async def _news_will_come(self, run: str) -> bool:
        for earlier, seen in (await self.journal.threads.awaited_by(run)).items():
            head = await self.head(earlier)
            if head.events != seen if head.status in ENDED else head.goes_on(clock.now()):
                return True
        return False

    async def _head_to_wait_on(self, run: str) -> Head:
        return await self.head(run)

    async def state(self, run: str) -> RunState:
        events = await self.journal.log.stored(run)
        if not events:
            raise self.journal.unknown(run)
        return await self.journal.blobs.unblocked(off_loop(len(events), replay, run, events, self.journal.blobs.read))

    async def status(self, run: str) -> Result:
        return await self.journal.blobs.unblocked(self._status(run))

    async def _status(self, run: str) -> Result:
        head = await self.head(run)
        if head.quarantine and not head.owner:
            return await self._status_in_quarantine(run, head)
        with _reading(run, head):
            events, result = await self._report(run, head)
        try:
            await off_loop(events, self._with_blobs_loaded, result)
        except PlanrayError as error:
            if error.code not in DAMAGED or result.status != "cancelled":
                raise
            # Cancelling is the way out of quarantine, so whoever took it must be able to see that it worked.
            return Result(run=run, status="cancelled", error=Failure(code=error.code, message=error.message))
        if head.status == "interrupted" and head.events == events:
            result.status = "interrupted"
        if head.served and not head.owner and head.status not in ENDED:
            for each in await self.journal.servers.stranded(run=run):
                result.error = Failure(code="stranded", message=f"no server can take this run: {each.reason}")
        return result

    async def _report(self, run: str, head: Head) -> tuple[int, Result]:
        """The run's report, and how many events it covers. That of a long run which has stopped is made only once."""
        marks = await self.journal.index.marks([run]) if head.events > LONG_RUN and head.status not in ACTIVE else []
        kept = await Snapshots(self.journal, "status").get(marks[0]) if marks else None
        if kept and kept.events == marks[0].events:
            return kept.events, await asyncio.to_thread(in_bulk()(Result.model_validate), kept.value)
        state = await self.state(run)
        result = await off_loop(state.event_count, report, state)
        if marks:
            await Snapshots(self.journal, "status").put(marks[0], Snapshot(state.event_count, result))
        return state.event_count, result

    async def _status_in_quarantine(self, run: str, head: Head) -> Result:
        """As much as can be read, with the status from the run's row and the reason as its error."""
        result = Result(run=run, status=head.status)
        with suppress(Exception):
            result = self._with_blobs_loaded(report(await self.state(run)))
        result.status, result.error = head.status, quarantined(run, head.quarantine or "")
        return result

    async def result(self, run: str) -> Result:
        wait = pauses()
        while True:
            head = await self._head_to_wait_on(run)
            if not head.goes_on(clock.now()):
                result = await self.status(run)
                # A decision may have come between the two reads, and given a run that still says `waiting` work to do.
                changed = result.status == "waiting" and (await self.head(run)).events != head.events
                changed |= result.status == "interrupted" != head.status
                if result.status not in ACTIVE and not changed:
                    return result
            await asyncio.sleep(next(wait))

    async def entries(self, run: str, after: int, follow: bool) -> AsyncIterator[tuple[int, Event]]:
        async for batch in self.entry_batches(run, after, follow):
            for entry in batch:
                yield entry

    async def entry_batches(
        self, run: str, after: int, follow: bool, check: Callable[[], None] = lambda: None
    ) -> AsyncIterator[list[tuple[int, Event]]]:
        """The run's events after the number `after`, each with its number, in one list for each read of the journal.

        With `follow` it goes on until the run ends or can only wait. `check` is called before each wait, and may raise.
        """
        async for entries, seen, goes_on in self._reads(run, after):
            yield entries
            if not follow:
                return
            if goes_on:
                check()
                await self._followers.next_read(run, seen)

    async def _reads(self, run: str, after: int) -> AsyncIterator[tuple[list[tuple[int, Event]], int, bool]]:
        """For each read, with no pause: the new events, the number of the last, and whether the run goes on."""
        while True:
            # The run may end between these two reads. Reading the status first ensures that no event is missed.
            head = await self._head_to_wait_on(run)
            with _reading(run, head):
                fresh = await self.journal.log.events(run, after) if head.events > after else []
                if fresh and isinstance(first := fresh[0], RunCreated) and isinstance(first.tools, Ref):
                    fresh = [await self.journal.blobs.unblocked(self._with_tools(first, first.tools)), *fresh[1:]]
            goes_on = head.goes_on(clock.now())
            yield list(enumerate(fresh, after + 1)), after + len(fresh), goes_on
            after += len(fresh)
            # The caller may have answered a wait among these events, which makes the run active again. So stop only
            # after a read that found nothing new.
            if not (goes_on or fresh):
                return

    async def _with_tools(self, created: RunCreated, tools: Ref) -> RunCreated:
        """A long list of tools is stored once for all runs, but a reader finds it in the event."""
        return created.model_copy(update={"tools": unpack(self.journal.blobs.read(tools.digest))})

    async def stream(self, run: str, after: int) -> AsyncIterator[Entry]:
        async with aclosing(self.stream_batches(run, after)) as batches:
            async for batch in batches:
                for entry in batch:
                    yield entry

    async def stream_batches(
        self, run: str, after: int, check: Callable[[], None] = lambda: None
    ) -> AsyncGenerator[list[Entry], None]:
        """As `entry_batches`, with the provisional items that reach this process. Text waits for no timer."""
        interleaving, woken = Interleaving(), asyncio.Event()
        if await self.journal.threads.place(run):
            interleaving = Interleaving(BlobCache(self.journal.blobs.read).get)
            interleaving.skip((await self.journal.log.events(run))[:after] if after else ())

        with self._listeners.listening(run, woken.set) as queue:

            def merged(events: list[tuple[int, Event]]) -> list[Entry]:
                arrived = list(queue)
                queue.clear()
                entries = interleaving.merge(events, arrived)
                # Text that has overtaken its attempt's event is held, and needs another read at once.
                if interleaving.needs_a_read(()) and any(each.adds for each in arrived):
                    woken.set()
                else:
                    woken.clear()
                return entries

            async for events, seen, goes_on in self._reads(run, after):
                yield merged(events)
                if not goes_on:
                    continue
                check()
                due = self._followers.next_read(run, seen, lambda: bool(queue) or interleaving.needs_a_read(()))
                due.add_done_callback(lambda done: None if done.cancelled() else woken.set())
                try:
                    while await woken.wait() and not (due.done() or interleaving.needs_a_read(queue)):
                        yield merged([])
                finally:
                    due.cancel()

    async def versions(self, run: str) -> list[PlanVersion]:
        return list((await self.state(run)).versions)

    async def checkpoints(self, run: str) -> list[Checkpoint]:
        return list((await self.state(run)).checkpoints.values())

    async def view(self, run: str, whole: bool) -> dict[str, Any]:
        from planray.page.history import History
        from planray.page.view import RunView

        head, events = await self.head(run), await self.journal.log.events(run)
        if not events:
            raise self.journal.unknown(run)
        now = clock.now() if head.status in ACTIVE else events[-1].at
        status = head.status if head.events == len(events) else None

        def shown() -> dict[str, Any]:
            view = RunView(History(run, events, self.journal.blobs.read), now)
            return view.file({}, status) if whole else view.page({}, status)

        return await asyncio.to_thread(shown)

    async def launch(self, run: str) -> dict[str, Any]:
        return (await self.journal.log.created(run)).launch

    async def decide(self, run: str, decision: Decision) -> None:
        await self._shielded(self._deliver(run, decision))

    async def amend(self, run: str, plan: "PlanLike | None", goal: Goal | None, by: str) -> None:
        if plan is not None:
            raise _needs_runtime("A new plan is checked against the tools")
        await self.decide(run, Amend(by=by, goal=goal))

    async def rollback(self, run: str, to: str | None, by: str) -> Result:
        raise _needs_runtime("A rollback calls tools")

    async def fork(self, run: str, at: str | None, id: str | None, by: str) -> str:
        return await self.fork_as(run, at, run_id(id), by)

    async def fork_as(self, run: str, at: str | None, id: str, by: str) -> str:
        events = await self.journal.log.events(run)
        fork = OfflineRun(run, events, 0, self.journal.blobs.read)
        fork.fork(at=at, uid=clock.token(16), by=by, now=clock.now())
        if not await self._store_copy(fork, events, id):
            raise PlanrayError("id_taken", f"there is already a run {id}; choose another id")
        return id

    async def retry(self, run: str, by: str) -> str:
        raise _needs_runtime("A retry calls tools")

    async def _store_copy(self, fork: OfflineRun, events: list[Event], id: str) -> bool:
        """Store a fork of the run that has `events`. False if `id` is taken."""
        state, blobs = fork.state, fork.values.unsaved
        objective = state.goal.objective if state.goal else state.plan.objective if state.plan else None
        new = NewRun(id, events + fork.events, state.status, None, objective, blobs, state.in_doubt, parent=state.id)
        return not await self.journal.create([new])

    async def _deliver(self, run: str, decision: Decision) -> None:
        await deliver(self.journal, run, decision)

    def _shielded(self, work: Coroutine[Any, Any, T]) -> "asyncio.Future[T]":
        """Run `work` to its end even if the caller is cancelled. `close` waits for it."""
        return asyncio.shield(self._spawn(work))

    def _spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        def done(task: "asyncio.Task[T]") -> None:
            self._tasks.discard(task)
            work.close()  # The task may have been cancelled before it began.
            if not task.cancelled():
                # If the caller was cancelled, nobody reads the exception. Read it, or asyncio logs a warning.
                task.exception()

        task = asyncio.create_task(self.journal.blobs.unblocked(work))
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    def _with_blobs_loaded(self, result: Result) -> Result:
        load = cache(lambda digest: unpack(self.journal.blobs.read(digest)))
        # A step's table stays a description. Only the tables in the run's own output are loaded.
        result.output = with_tables(
            _loaded(result.output, load), lambda table: table.with_data(_loaded(table.data, load))
        )
        for step in result.steps.values():
            if type(step.output) in _MAY_HOLD_A_REF:
                step.output = _loaded(step.output, load)
        for wait in result.waiting:
            wait.args = _loaded(wait.args, load)
        return result


@contextmanager
def _reading(run: str, head: Head) -> Iterator[None]:
    """Events that cannot be decoded are not damaged if a newer release wrote them."""
    try:
        yield
    except PlanrayError as error:
        if head.format > FORMAT and error.code in DAMAGED:
            raise too_new(run) from None
        raise


_MAY_HOLD_A_REF = (Ref, dict, list)


def _loaded(value: Any, load: Callable[[str], Any]) -> Any:
    """A copy of `value` with the value behind each `Ref` in its place."""
    if type(value) is Ref:
        return load(value.digest)
    if type(value) is dict:
        return {key: _loaded(member, load) for key, member in value.items()}
    return [_loaded(member, load) for member in value] if type(value) is list else value


def _needs_runtime(reason: str) -> PlanrayError:
    return PlanrayError("needs_runtime", f"{reason}, so get the run from a Runtime that has them, not from a Home")
