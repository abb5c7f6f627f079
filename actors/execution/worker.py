"""The protocol of the Executor and the Replanner: fetch, claim, call, report, and remember until told to forget.

A function that needs a grant begins only on that grant, and only once. `over` is said only of one that has stopped.
"""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from planray.actors.execution.blob_fetcher import BlobFetcher
from planray.actors.execution.outcomes import Ending, Endings
from planray.actors.execution.tool_runner import Bridge, Invocation, ToolRunner
from planray.actors.mailbox import Mailbox
from planray.contracts import protocol as msg
from planray.contracts.events import step_name
from planray.contracts.planning import Note, Observation
from planray.contracts.protocol import Message
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Usage
from planray.observability.otel_env import trace_exporter
from planray.specialists.secrets import Redactor
from planray.specialists.threads import in_thread

if TYPE_CHECKING:
    from planray.observability.tool_spans import ToolSpans
    from planray.specialists.models.calls import ModelCall

WORTH_SHOWING = 0.05
"""Seconds after which an unclaimed attempt is reported as running."""
TIME_TO_UNWIND = 0.05
"""How long a cancelled coroutine may take before it is reported as not over."""
TIME_TO_STOP = 2.0
"""How long a function may go on after its timeout or abort before its executor asks to be replaced."""
WATCH_INTERVAL = 0.25
MOST_NOTES = 50
TIME_TO_FLUSH = 1.5
"""How long the tools' last spans may take to leave."""


@dataclass(slots=True)
class PreparedCall:
    """An attempt that is ready to be claimed and called."""

    function: Callable[[Usage | None], Any]
    """Takes the allowance of its grant."""
    is_async: bool
    writes: bool = False
    claim: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    if_none: Exception | None = None
    """What it means if the function returns None."""
    spent: dict[str, Any] = field(default_factory=dict)
    """Where a model call leaves its `usage` and `input_tokens`."""


async def model_work(prepare: "Callable[[], ModelCall[Any]]") -> PreparedCall:
    """`prepare` runs on a thread, because it imports the model library."""
    call = await in_thread(prepare)

    async def send(allowance: Usage | None) -> Any:
        completion = await call.send(allowance)
        work.spent = {"usage": completion.usage, "input_tokens": completion.input_tokens}
        return completion.value

    work = PreparedCall(send, is_async=True, claim={"most": call.most, "least": call.least})
    return work


@dataclass(slots=True, eq=False)
class _Job:
    attempt: msg.Attempt
    preparing: asyncio.Task[PreparedCall] | None = None
    work: PreparedCall | None = None
    invocation: Invocation | None = None
    timer: asyncio.TimerHandle | None = None
    stopped: Literal["timeout", "aborted"] | None = None
    stopped_at: float = 0
    finished: msg.Finished | None = None


class AttemptWorker(ABC):
    def __init__(self, mailbox: Mailbox, settings: Settings, own_process: bool) -> None:
        self._mailbox = mailbox
        self._settings = settings
        self._own_process = own_process
        self._redactor = Redactor(settings)
        self._endings = Endings(self._redactor)
        self._fetcher = BlobFetcher(lambda digest: self._tell("orchestrator", msg.Fetch(digest=digest)))
        self._jobs: dict[int, _Job] = {}
        self._running: dict[_Job, Invocation] = {}
        self._unannounced: dict[_Job, Invocation] = {}
        self._announcer: asyncio.TimerHandle | None = None
        self._watcher: asyncio.TimerHandle | None = None
        self._stuck: list[int] = []
        self._generation: int | None = None
        self._addresses: dict[msg.Role, str] = {}
        self._writes: set[Invocation] = set()
        self._on_still: list[Callable[[], None]] = []
        self._tool_spans = _tool_spans()

    @abstractmethod
    def _prepare(self, attempt: msg.Attempt, args: dict[str, Any]) -> PreparedCall | Coroutine[Any, Any, PreparedCall]:
        """Raises if the attempt cannot be made."""

    def _hear(self, observation: Observation) -> None:  # noqa: B027
        """Only the Replanner is sent these."""

    async def serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._to_protocol = Bridge(self._loop)
        self._workshop = ToolRunner(self._own_process)
        try:
            while True:
                for _, message in await self._mailbox.receive():
                    self._handle(message)
        finally:
            self._fall_silent()
            await self._workshop.close()
            if self._tool_spans:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(in_thread(self._tool_spans.flush), TIME_TO_FLUSH)

    def when_still(self, callback: Callable[[], None]) -> None:
        """Once it has stopped serving: call back, on any thread, when the last of its writes has returned."""
        self._on_still.append(callback)
        self._report_stillness()

    def _report_stillness(self) -> None:
        while not self._writes:
            try:
                callback = self._on_still.pop()
            except IndexError:
                return
            callback()

    def _fall_silent(self) -> None:
        self._addresses = {}
        for job in [*self._jobs.values(), *self._running]:
            for pending in (job.timer, job.preparing):
                if pending:
                    pending.cancel()
        for job, invocation in list(self._running.items()):
            self._revoke(job, invocation)
        self._jobs.clear()
        self._running.clear()
        self._unannounced.clear()

    def _tell(self, role: msg.Role, message: Message) -> None:
        if role in self._addresses:
            self._mailbox.send(self._addresses[role], message)

    def _handle(self, message: Message) -> None:
        if isinstance(message, msg.Attempt):
            if message.ticket not in self._jobs:
                job = self._jobs[message.ticket] = _Job(message)
                self._fetcher.resolve(message.args, partial(self._fetched, job))
        elif isinstance(message, msg.Forget):
            if held := self._jobs.pop(message.ticket, None):
                self._abort(held)
        elif isinstance(message, msg.Grant):
            held = self._jobs.get(message.ticket)
            if held and held.work and not (held.invocation or held.finished):
                self._start(held, held.work, message.allowance)
        elif isinstance(message, msg.Abort):
            if held := self._jobs.get(message.ticket):
                self._abort(held)
        elif isinstance(message, msg.Blob):
            self._fetcher.receive(message.digest, message.data)
        elif isinstance(message, msg.Roster):
            self._addresses = {member.role: member.address for member in message.members}
            if message.generation != self._generation:
                self._generation = message.generation
                self._say_again()
        elif isinstance(message, msg.Observed):
            self._hear(message.observation)

    def _say_again(self) -> None:
        self._fetcher.forget_waiting()
        attempts = [replace(job.attempt, args={}) for job in self._jobs.values()]
        self._tell("orchestrator", msg.Holding(attempts=attempts))
        for job in self._jobs.values():
            if job.finished:
                self._tell("orchestrator", job.finished)
            elif not job.invocation:
                # Its claim may be committed and its grant lost. Only this word keeps that write out of doubt.
                self._abort(job)
            elif not job.attempt.claim:
                self._announce_later(job, job.invocation)
        if self._stuck:
            self._tell("scheduler", msg.Stuck(tickets=self._stuck))

    def _holds(self, job: _Job) -> bool:
        return self._jobs.get(job.attempt.ticket) is job

    def _fetched(self, job: _Job, args: dict[str, Any]) -> None:
        self._prepared(job, partial(self._prepare, job.attempt, args))

    def _prepared(self, job: _Job, prepare: Callable[[], PreparedCall | Coroutine[Any, Any, PreparedCall]]) -> None:
        if job.finished or not self._holds(job):
            return
        try:
            work = prepare()
        except (Exception, SystemExit) as error:
            self._finish(job, self._endings.unprepared(job.attempt, error))
            return
        if not isinstance(work, PreparedCall):
            job.preparing = self._loop.create_task(work)
            job.preparing.add_done_callback(lambda task: None if task.cancelled() else self._prepared(job, task.result))
        elif job.attempt.claim:
            job.work = work
            self._tell("orchestrator", msg.Claim(ticket=job.attempt.ticket, **work.claim))
        else:
            self._start(job, work, None)

    def _start(self, job: _Job, work: PreparedCall, allowance: Usage | None) -> None:
        function = partial(work.function, allowance)
        if self._tool_spans:
            function = partial(self._tool_spans.within, job.attempt, function)
        invocation = Invocation(function, work.is_async, partial(self._returned, job))
        job.work, job.invocation, self._running[job] = work, invocation, invocation
        if work.writes:
            self._writes.add(invocation)
            if work.is_async and job.attempt.timeout is not None and not self._own_process:
                self._workshop.follow_threads()
        self._workshop.start(invocation)
        if job.attempt.timeout is not None:
            job.timer = self._loop.call_later(job.attempt.timeout, self._time_out, job, invocation)
        if not job.attempt.claim:
            self._announce_later(job, invocation)
        if self._own_process and not self._watcher:
            self._watcher = self._loop.call_later(WATCH_INTERVAL, self._watch)

    def _returned(self, job: _Job, value: Any, error: BaseException | None) -> None:
        """On the function's own thread, so a large result is packed there, and before the tool can change it."""
        assert job.invocation and job.work
        endings, attempt = self._endings, job.attempt
        if value is None and error is None:
            error = job.work.if_none
        ending = endings.returned(attempt, value) if error is None else endings.raised(attempt, error)
        self._writes.discard(job.invocation)
        if self._on_still:
            self._report_stillness()
        if job.invocation.on_loop and not self._own_process:
            self._ended(job, ending)
        else:
            self._to_protocol(self._ended, job, ending)

    def _ended(self, job: _Job, ending: Ending) -> None:
        if not self._running.pop(job, None):
            return
        if job.stopped == "aborted":
            ending = {"outcome": "aborted"}
        elif job.stopped and ending["outcome"] == "raised":
            ending = self._endings.timed_out(job.attempt)
        self._finish(job, ending)
        # These refer back to the job, so they and the arguments in them would last until the collector came.
        job.work = job.invocation = None

    def _revoke(self, job: _Job, invocation: Invocation) -> bool:
        if not invocation.revoke():
            return False
        self._writes.discard(invocation)
        del self._running[job]
        self._finish(job, {"outcome": "aborted"})
        return True

    def _abort(self, job: _Job) -> None:
        if invocation := self._running.get(job):
            assert job.work
            if not (self._revoke(job, invocation) or job.work.writes or job.stopped):
                self._stop(job, invocation, "aborted")
        elif not job.finished:
            if job.preparing:
                job.preparing.cancel()
            self._finish(job, {"outcome": "aborted"})

    def _time_out(self, job: _Job, invocation: Invocation) -> None:
        now, timeout = time.monotonic(), job.attempt.timeout or 0
        left = max(timeout, 0.01) if invocation.began is None else invocation.began + timeout - now
        if left > 0:
            job.timer = self._loop.call_later(left, self._time_out, job, invocation)
        else:
            self._stop(job, invocation, "timeout")

    def _stop(self, job: _Job, invocation: Invocation, why: Literal["timeout", "aborted"]) -> None:
        job.stopped, job.stopped_at = why, time.monotonic()
        if job.timer:
            job.timer.cancel()
        self._workshop.cancel(invocation)
        ending = self._endings.timed_out(job.attempt) if why == "timeout" else {"outcome": why}
        delay = TIME_TO_UNWIND if invocation.on_loop else 0
        job.timer = self._loop.call_later(delay, self._finish, job, ending | {"over": False})

    def _finish(self, job: _Job, ending: Ending) -> None:
        if job.timer:
            job.timer.cancel()
        self._unannounced.pop(job, None)
        if not self._holds(job):
            return
        attempt, work, now = job.attempt, job.work, time.time()
        shown = ending.pop("preview", None)
        if work:
            ending |= work.spent
            if work.notes:
                ending["notes"] = [self._redacted(note) for note in work.notes[-MOST_NOTES:]]
        started = (job.invocation and job.invocation.started) or now
        finished = job.finished = msg.Finished(ticket=attempt.ticket, started=started, ended=now, **ending)
        if attempt.kind != "plan" and (finished.error or (attempt.observed and finished.outcome == "returned")):
            self._tell("replanner", msg.Observed(_observation(attempt, finished, shown)))
        self._tell("orchestrator", finished)

    def _redacted(self, note: Note) -> Note:
        return Note(text=self._endings.text(note.text), refutes=note.refutes and self._endings.text(note.refutes))

    def _announce_later(self, job: _Job, invocation: Invocation) -> None:
        self._unannounced[job] = invocation
        if not self._announcer:
            self._announcer = self._loop.call_later(WORTH_SHOWING, self._announce)

    def _announce(self) -> None:
        since = time.monotonic() - WORTH_SHOWING / 2
        for job, invocation in list(self._unannounced.items()):
            if invocation.began is not None and invocation.began <= since:
                del self._unannounced[job]
                if self._holds(job):
                    self._tell("orchestrator", msg.Running(ticket=job.attempt.ticket, started=invocation.started))
        self._announcer = self._loop.call_later(WORTH_SHOWING / 2, self._announce) if self._unannounced else None

    def _watch(self) -> None:
        """Find the attempts that only the end of this process can end."""
        overdue_since = time.monotonic() - TIME_TO_STOP
        stuck = {job for job in self._running if job.stopped and job.stopped_at <= overdue_since}
        on_loop = {job: invocation for job, invocation in self._running.items() if invocation.on_loop}
        patience = self._settings.stall
        if stuck & on_loop.keys():
            patience = min(patience, TIME_TO_STOP)
        if on_loop and self._workshop.blocked_for() > patience:
            stuck |= on_loop.keys()
        tickets = sorted(job.attempt.ticket for job in stuck)
        if tickets != self._stuck:
            self._stuck = tickets
            self._tell("scheduler", msg.Stuck(tickets=tickets))
        for job in stuck:
            # One that is only queued on a blocked loop is handed back, so it will not be in doubt.
            self._revoke(job, self._running[job])
        self._watcher = self._loop.call_later(WATCH_INTERVAL, self._watch) if self._running else None


def _tool_spans() -> "ToolSpans | None":
    if exporter := trace_exporter():
        from planray.observability.tool_spans import ToolSpans

        return ToolSpans(exporter)
    return None


def _observation(attempt: msg.Attempt, finished: msg.Finished, shown: str | None) -> Observation:
    return Observation(
        run=attempt.run,
        step=step_name(attempt.step),
        tool=attempt.tool,
        attempt=attempt.number,
        seconds=finished.ended - finished.started,
        preview=shown,
        error=finished.error,
        notes=finished.notes,
    )
