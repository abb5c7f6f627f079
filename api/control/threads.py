"""Reads threads, and passes on to each message what it needs of the earlier ones.

A message that is sent to a busy thread is stored at once, as a run that waits. The table `awaited` says which earlier
run it needs news of. `pass_on_news` delivers the news as a decision, and only then changes the table, so a crash in
between repeats a decision that the run ignores.
"""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from planray.contracts.decisions import Cancel, Join
from planray.contracts.errors import PlanrayError
from planray.contracts.events import AttemptStarted, Event, RunCreated, StatusChanged
from planray.contracts.limits import INLINE_REPEATED_BYTES
from planray.contracts.planning import UserMessage
from planray.contracts.results import ENDED
from planray.contracts.threads import InThread, Message, Past
from planray.contracts.tools import Principal
from planray.contracts.values import fingerprint, stow, to_json
from planray.control.decisions import off_loop
from planray.runtime.engine.faults import DAMAGED, Unreadable
from planray.runtime.engine.offline import OfflineRun
from planray.runtime.engine.threads import handed_on, settlement
from planray.runtime.journal.threads import MessageRow
from planray.runtime.state.blobs import BlobCache
from planray.runtime.state.run_state import RunState

if TYPE_CHECKING:
    from planray.control.reader import StoredRuns

ALL = 2**31 - 1

log = logging.getLogger("planray")


def thread_id(principal: Principal, name: str) -> str:
    """Each principal has its own names, so none can read, add to or detect another's thread."""
    return fingerprint([principal.tenant, principal.name, name])


def unknown_thread(name: str) -> PlanrayError:
    return PlanrayError("unknown_thread", f"there is no thread {name!r:.210}")


class StoredThread:
    """The backend of a `Thread` from a `Home`, a `Runtime` or a server."""

    def __init__(self, runs: "StoredRuns", principal: Principal, name: str) -> None:
        self._runs, self._journal = runs, runs.journal
        self._id, self._name = thread_id(principal, name), name

    async def rows(self, last: int | None) -> list[MessageRow]:
        """Raises `unknown_thread`."""
        if last is not None and not (type(last) is int and last > 0):
            raise PlanrayError("invalid_argument", f"last is a number of runs, at least 1, and not {last!r:.40}")
        rows = await self._journal.threads.messages(self._id, min(last or ALL, ALL))
        if not rows:
            raise unknown_thread(self._name)
        return rows

    async def messages(self, last: int | None) -> list[Message]:
        rows = await self.rows(last)
        found = await self._journal.log.select({row.run: (0, row.events) for row in rows}, [RunCreated, StatusChanged])
        blobs, messages = BlobCache(self._journal.blobs.read), []
        for row in rows:
            if not (events := found.get(row.run)):
                raise PlanrayError("journal_damaged", f"the run {row.run} of the thread {self._name} cannot be read")
            if row.status not in ENDED:
                row = row._replace(status=(await self._runs.head(row.run)).status)
            messages += _messages_of(row, events, blobs)
        return messages

    async def delete(self) -> None:
        await self.rows(1)
        if not await self._journal.delete_thread(self._id):
            raise PlanrayError(
                "thread_busy",
                f"the thread {self._name} has a message that is unfinished, or a write whose outcome is unknown; "
                "cancel or resolve that first",
            )


def _messages_of(row: MessageRow, events: Sequence[Event], blobs: BlobCache) -> list[Message]:
    created, end = events[0], events[-1]
    assert isinstance(created, RunCreated) and created.thread
    said = UserMessage.model_validate(blobs.get(created.thread.said))
    asked = Message(role="user", text=said.text, files=said.files, run=row.run, status=row.status, at=created.at)
    if not (isinstance(end, StatusChanged) and end.status == "succeeded"):
        return [asked]
    output = blobs.get(end.output)
    text = output if isinstance(output, str) else to_json(output)
    return [asked, Message(role="assistant", text=text, output=output, run=row.run, status=end.status, at=end.at)]


async def past_after(runs: "StoredRuns", earlier: Sequence[MessageRow], sent: InThread) -> Join:
    """The past of the message that follows the `earlier` ones, which are a thread's tail and have all ended.

    A write that was in doubt when the message was `sent` stays among the doubts even if its outcome is known by now.
    The user did not know it, so "try again" still means that write. The same goes for one that had not begun.
    """
    past, blobs, states = Past(), dict[str, bytes](), dict[str, RunState]()
    for row in earlier:
        events = await runs.journal.log.stored(row.run)
        if not events:
            raise runs.journal.unknown(row.run)
        try:
            run = await off_loop(len(events), OfflineRun, row.run, events, 0, runs.journal.blobs.read)
            run.values.unsaved.update(blobs)
            past = await off_loop(len(events), handed_on, run, past)
        except Unreadable as error:
            raise error.cause from None
        blobs, states[row.run] = run.values.unsaved, run.state

    async def state_of(run: str) -> RunState:
        if run not in states:
            states[run] = await runs.state(run)
        return states[run]

    doubts, news, made = list(sent.doubts), [], {}
    for doubt in past.doubts:
        if settled := settlement(await state_of(doubt.run), doubt):
            news.append(f"{doubt.shown} {'did' if settled.applied else 'did not'} take effect.")
        elif doubt not in doubts:
            doubts.append(doubt)
    for other, seen in sent.unfinished.items():
        for event in await runs.journal.log.events(other, seen):
            if isinstance(event, AttemptStarted) and event.call and event.effect != "read":
                node = (await state_of(other)).nodes[event.step]
                if node.own_call.effect.status == "applied":
                    made[event.call] = node.output
    stored = stow(made or None, blobs, "the earlier writes", INLINE_REPEATED_BYTES)
    return Join(
        by="planray", past=past.model_copy(update={"doubts": doubts, "made": stored, "news": news}), blobs=blobs
    )


async def pass_on_news(runs: "StoredRuns", run: str) -> None:
    """Tell a message all that can now be told of the earlier ones. If they cannot be read, it is cancelled."""
    try:
        await _pass_on(runs, run)
    except PlanrayError as error:
        if error.code not in DAMAGED:
            raise
        log.error("The run %s is cancelled, since its thread cannot be read: %s", run, error)
        if (await runs.head(run)).status not in ENDED:
            await runs.decide(run, Cancel(by="planray"))
        await runs.journal.threads.await_news(run, {})


async def _pass_on(runs: "StoredRuns", run: str) -> None:
    threads = runs.journal.threads
    place = await threads.place(run)
    if place is None or (await runs.head(run)).status in ENDED:
        return await threads.await_news(run, {})
    # The tail is read first. If the run has no past after that, the tail began before it.
    earlier = [row for row in await threads.tail(place[0]) if row.number < place[1]]
    state = await runs.state(run)
    assert state.created.thread
    if state.past is None:
        if unfinished := [row.run for row in earlier if row.status not in ENDED]:
            return await threads.await_news(run, {unfinished[-1]: 0})
        await runs.decide(run, await past_after(runs, earlier, state.created.thread))
        state = await runs.state(run)

    awaited, doubts = {}, state.doubts
    for other in dict.fromkeys(doubt.run for doubt in doubts):
        known = await runs.state(other)
        for doubt in (doubt for doubt in doubts if doubt.run == other):
            if settled := settlement(known, doubt):
                await runs.decide(run, settled)
            else:
                awaited[other] = known.event_count
    return await threads.await_news(run, awaited, place if state.past else None)
