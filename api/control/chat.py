"""Adds a message to a thread. The message is on disk, in its place in the thread, before anything else is done."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from planray.contracts.decisions import Cancel
from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunCreated, ThreadJoined
from planray.contracts.limits import INLINE_REPEATED_BYTES, MAX_UNFINISHED_MESSAGES
from planray.contracts.results import ENDED
from planray.contracts.threads import REPLY, Busy, Doubt, InThread, Saying
from planray.contracts.tools import DEFAULT_POOL
from planray.contracts.values import fingerprint, stow
from planray.control.admission import Admitted, Needs
from planray.control.reader import run_id
from planray.control.threads import past_after, thread_id
from planray.runtime.engine.offline import begin
from planray.runtime.engine.threads import open_doubts
from planray.runtime.journal.interface import NewMessage, NewRun
from planray.runtime.journal.threads import MessageRow
from planray.runtime.language.spelling import choice

if TYPE_CHECKING:
    from planray.control.plane import ControlPlane, RunRequest

_ENDING = ("run_ended", "run_stopping")


class Chat:
    def __init__(self, control: "ControlPlane") -> None:
        self._control = control
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """By thread, so that this process's messages keep their order. Between processes the journal decides."""

    async def send(self, run: str, name: str, saying: Saying, request: "RunRequest", *, served: bool = False) -> bool:
        """Returns False if the same message is already stored as `run`. Raises `id_taken` if something else is."""
        control, blobs = self._control, dict[str, bytes]()
        created = control.run_created(request, blobs)
        thread = thread_id(created.principal, run_id(name or "", "thread's name"))
        async with self._locks.setdefault(thread, asyncio.Lock()):
            said = self._said(saying)
            created.thread = InThread(name=name, said=stow(said, blobs, "the message", INLINE_REPEATED_BYTES))
            created.submission = fingerprint(
                [thread, created.thread.said, saying.specialist, saying.returns, created.deps]
            )
            fresh = False
            while not fresh and not await control.journal.index.has(run):
                admitted = await self._admitted(saying, created)
                tail = await control.journal.threads.tail(thread)
                self._require_room(name, tail, saying.busy)
                new = await self._new_run(run, thread, created, admitted, tail, blobs)
                new.served = served
                fresh = await control.runs.create(new)  # It is refused if another message has got in first.
                if fresh and new.message and not new.message.awaits:
                    return True
            if not fresh:
                await control.require_same(run, created)
            await self._get_going(run, thread, created.principal.name, saying.busy)
        return fresh

    def _said(self, saying: Saying) -> dict[str, Any]:
        if not (saying.text.strip() or saying.files):
            raise PlanrayError("invalid_argument", "the message is empty")
        said: dict[str, Any] = {"text": saying.text, "files": saying.files} if saying.files else {"text": saying.text}
        self._control.admission.no_secrets(said, "the message")
        return said

    async def _admitted(self, saying: Saying, created: RunCreated) -> Admitted:
        """The message's text is not in its plan, so nothing in it is taken for a template."""
        settings, admission = self._control.settings, self._control.admission
        specialist = saying.specialist or DEFAULT_POOL
        known = {DEFAULT_POOL, *settings.specialists, *(spec.specialist for spec in self._control.catalog.values())}
        if specialist not in known:
            cure = choice(specialist, sorted(known), "specialists")
            raise PlanrayError("unknown_specialist", f"there is no specialist {specialist!r:.80} ({cure})")
        await admission.models(Needs(specialists=frozenset([specialist])), created.budget, created.principal)
        options: Mapping[str, Any] = {"specialist": saying.specialist, "returns": saying.returns}
        step = {"id": REPLY, "task": "Reply to the message"} | {key: value for key, value in options.items() if value}
        return admission.plan({"steps": [step], "output": f"${{{REPLY}}}"}, ())

    def _require_room(self, name: str, tail: Sequence[MessageRow], busy: Busy) -> None:
        unfinished = [row.run.rpartition("/")[2] for row in tail if row.status not in ENDED]
        if unfinished and busy == "refuse":
            raise PlanrayError("thread_busy", f"the thread {name} is still answering, in the run {unfinished[0]}")
        if len(unfinished) >= MAX_UNFINISHED_MESSAGES and busy == "queue":
            problem = f"the thread {name} has {len(unfinished)} messages without an answer; wait, or interrupt them"
            raise PlanrayError("thread_busy", problem)

    async def _new_run(
        self,
        run: str,
        thread: str,
        created: RunCreated,
        admitted: Admitted,
        tail: Sequence[MessageRow],
        blobs: Mapping[str, bytes],
    ) -> NewRun:
        runs, unfinished = self._control.runs, [row.run for row in tail if row.status not in ENDED]
        assert created.thread
        events = begin(created, admitted.plan, created.principal.name)
        if unfinished:
            created.thread.doubts, awaits = await self._doubts_in(tail), {unfinished[-1]}
            created.thread.unfinished = {row.run: row.events for row in tail if row.status not in ENDED}
        else:
            created.thread.doubts, created.thread.unfinished = [], {}
            join = await past_after(runs, tail, created.thread)
            events.append(ThreadJoined(at=created.at, past=join.past))
            blobs = {**blobs, **join.blobs}
            awaits = {doubt.run for doubt in join.past.doubts}
        after = tail[-1].run if tail else None
        message = NewMessage(thread, created.thread.name, created.principal, after, not unfinished, sorted(awaits))
        return NewRun(run, events, "running", runs.owner, "A message in a thread", blobs, message=message)

    async def _doubts_in(self, tail: Sequence[MessageRow]) -> list[Doubt]:
        """The writes that a busy thread is unsure of, as the latest message to have been given its past sees them."""
        busy = next(index for index, row in enumerate(tail) if row.status not in ENDED)
        for row in reversed(tail[: busy + 1]):
            if (state := await self._control.runs.state(row.run)).past:
                break
        return open_doubts(state)

    async def _get_going(self, run: str, thread: str, by: str, busy: Busy) -> None:
        """Cancel what the message interrupts, and take up the messages up to it that a dead process has left."""
        runs = self._control.runs
        place = await runs.journal.threads.place(run)
        tail = await runs.journal.threads.tail(thread)
        unfinished = [row.run for row in tail if place and row.number <= place[1] and row.status not in ENDED]
        for each in reversed(unfinished):  # The last first, so that none starts because the one before has ended.
            try:
                if busy == "interrupt" and each != run:
                    await runs.decide(each, Cancel(by=by))
            except PlanrayError as error:
                if error.code not in _ENDING:
                    raise
        for each in unfinished:
            if (await runs.head(each)).owner is None:
                # One that cannot be resumed, as when its tools have changed, stays as it is until someone sees to it.
                with suppress(PlanrayError):
                    await runs.resume(each, by, None, accept_changes=False, unpause=False)
