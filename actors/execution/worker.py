"""What an Executor or the Replanner does with each attempt, from its arrival until the Scheduler says to forget it.

An attempt is in one of these states, which the fields of its `_Job` record:

    fetching   Large arguments arrived as references, and are being fetched from the Orchestrator.
    preparing  The arguments are being converted, or the model call built. An error here finishes it as `refused`.
    claiming   `Claim` is sent, and it waits for `Grant`. Only an attempt marked `claim` has this state.
    running    The function has been handed to the `ToolRunner`.
    stopping   It timed out or was aborted, but the function has not stopped. Unless it stops at once, a `Finished` with
               `over=False` is sent, and another when it does stop. One that will not stop is reported as `Stuck`.
    finished   `Finished` is sent. It is kept until `Forget`, so that it can be sent again to a new Orchestrator.

`Abort` finishes an attempt at once if its function has not begun. After that it cancels a read, and lets a write end.

Two rules prevent duplicate writes. A function that needs a grant begins only on that grant, and only once. And
`over=True` is reported only when the function is not running and never will.
"""

import asyncio
import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from planray.actors.execution.blob_fetcher import BlobFetcher
from planray.actors.execution.call_link import CallLink, WorkerSide
from planray.actors.execution.outcomes import AttemptResult, ResultBuilder
from planray.actors.execution.prepared_call import PreparedCall
from planray.actors.execution.running_writes import RunningWrites
from planray.actors.execution.stream_sender import StreamSender
from planray.actors.execution.tool_runner import CallQueue, Invocation, ToolRunner
from planray.actors.mailbox import Mailbox
from planray.contracts.events import step_name
from planray.contracts.planning import Note, Observation
from planray.contracts.protocol import (
    Abort,
    Attempt,
    Begun,
    Blob,
    Fetch,
    Finished,
    Forget,
    Grant,
    Holding,
    Message,
    Observed,
    Role,
    Roster,
    Running,
    Saved,
    Stuck,
)
from planray.contracts.results import Failure
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Usage
from planray.observability.otel_env import trace_exporter
from planray.runtime import clock
from planray.specialists.secrets import Redactor
from planray.specialists.threads import in_thread

if TYPE_CHECKING:
    from planray.observability.tool_spans import ToolSpans

REPORT_RUNNING_AFTER = 0.05
"""Seconds after which an unclaimed attempt is reported as running."""
TIME_TO_UNWIND = 0.05
"""How long a cancelled coroutine may take before it is reported as not over."""
TIME_TO_STOP = 2.0
"""How long a function may go on after its timeout or abort before its executor asks to be replaced."""
STUCK_CHECK_INTERVAL = 0.25
MAX_NOTES = 50
TIME_TO_FLUSH = 1.5
"""How long the tools' last spans may take to leave."""


@dataclass(slots=True, eq=False)
class _Job:
    """One attempt on this worker, and how far it has got."""

    attempt: Attempt
    preparing: asyncio.Task[PreparedCall] | None = None
    """The task that builds a model call. Other calls are prepared without one."""
    call: PreparedCall | None = None
    """Set from the claim, or the start, until the function ends."""
    invocation: Invocation | None = None
    """Set from the start until the function ends."""
    timer: asyncio.TimerHandle | None = None
    """The timeout or, once stopped, the delay before it is reported as still running."""
    stopped: Literal["timeout", "aborted"] | None = None
    """Why the function was told to stop, if it was."""
    stopped_at: float = 0
    silent_for: float | None = None
    """The heartbeat that it missed, if that is why it timed out."""
    finished: Finished | None = None
    """The last result that was sent."""

    @property
    def link(self) -> CallLink | None:
        return self.call.link if self.call else None


class AttemptWorker(ABC):
    """The base of the Executor and the Replanner. It runs attempts; a subclass says how to prepare one."""

    def __init__(self, mailbox: Mailbox, settings: Settings, own_process: bool) -> None:
        self._mailbox = mailbox
        self._settings = settings
        self._own_process = own_process
        self._redactor = Redactor(settings)
        self._results = ResultBuilder(self._redactor)
        self._fetcher = BlobFetcher(lambda digest: self._send("orchestrator", Fetch(digest=digest)))
        self._jobs: dict[int, _Job] = {}
        """By ticket, every attempt received and not yet forgotten, finished ones included."""
        self._running: dict[_Job, Invocation] = {}
        """Jobs whose function was handed to the runner and has not ended or been revoked. A forgotten job leaves
        `_jobs` at once, but stays here until then.
        """
        self._unreported: dict[_Job, Invocation] = {}
        """Running jobs that needed no claim, for which this generation has had no `Running` or `Finished` yet."""
        self._aborted_early: set[int] = set()
        """The tickets whose `Abort`, from the Scheduler, has overtaken an attempt sent by the Orchestrator."""
        self._report_timer: asyncio.TimerHandle | None = None
        self._stuck_timer: asyncio.TimerHandle | None = None
        self._stuck: list[int] = []
        """The tickets in the last `Stuck` that was sent."""
        self._generation: int | None = None
        self._addresses: dict[Role, str] = {}
        """An address for each role in the latest roster. Empty after shutdown, so that nothing more is sent."""
        self._writes = RunningWrites()
        self._tool_spans = _open_tool_spans()

    @abstractmethod
    def _prepare(self, attempt: Attempt, args: dict[str, Any]) -> PreparedCall | Coroutine[Any, Any, PreparedCall]:
        """Build the call, now or in a coroutine. Raises if the attempt cannot be made."""

    def _observe(self, observation: Observation) -> None:  # noqa: B027
        """Take note of how an executor's attempt went. Only the Replanner is sent observations."""

    async def serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._call_on_worker_loop = CallQueue(self._loop)
        self._runner = ToolRunner(self._own_process)
        to_orchestrator = partial(self._send, "orchestrator")
        self._side = WorkerSide(self._call_on_worker_loop, to_orchestrator, StreamSender(self._mailbox), self._redactor)
        try:
            while True:
                for _, message in await self._mailbox.receive():
                    self._handle(message)
        finally:
            self._shut_down()
            await self._runner.close()
            if self._tool_spans:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(in_thread(self._tool_spans.flush), TIME_TO_FLUSH)

    def after_last_write(self, callback: Callable[[], None]) -> None:
        """For a worker that has stopped serving: call back, on any thread, once none of its writes is running."""
        self._writes.when_empty(callback)

    def _shut_down(self) -> None:
        self._addresses = {}
        for job in [*self._jobs.values(), *self._running]:
            for pending in (job.timer, job.preparing):
                if pending:
                    pending.cancel()
        for job, invocation in list(self._running.items()):
            self._revoke(job, invocation)
            if job.call and job.call.link:
                job.call.link.should_stop |= not job.call.writes
                job.call.link.close()
        self._side.stream.close()
        self._jobs.clear()
        self._running.clear()
        self._unreported.clear()

    def _send(self, role: Role, message: Message) -> None:
        if role in self._addresses:
            self._mailbox.send(self._addresses[role], message)

    def _handle(self, message: Message) -> None:
        if isinstance(message, Attempt):
            if message.ticket not in self._jobs:
                job = self._jobs[message.ticket] = _Job(message)
                if message.ticket in self._aborted_early:
                    self._aborted_early.remove(message.ticket)
                    self._abort(job)
                elif message.saved is None:
                    self._fetch(job, message.args, self._on_fetched)
                else:
                    self._fetch(job, {"saved": message.saved}, self._on_saved_fetched)
        elif isinstance(message, Forget):
            if held := self._jobs.pop(message.ticket, None):
                self._abort(held)
                if held.link:
                    held.link.close()
        elif isinstance(message, Grant):
            held = self._jobs.get(message.ticket)
            if held and held.call and not (held.invocation or held.finished):
                self._start(held, held.call, message.allowance)
        elif isinstance(message, Abort):
            if held := self._jobs.get(message.ticket):
                self._abort(held)
            else:
                self._aborted_early.add(message.ticket)
        elif isinstance(message, Blob) and message.error:
            self._fetcher.fail(message.digest, message.error)
        elif isinstance(message, Saved):
            if (held := self._jobs.get(message.ticket)) and held.link:
                held.link.on_saved(message)
        elif isinstance(message, Blob):
            self._fetcher.receive(message.digest, message.data)
        elif isinstance(message, Roster):
            self._addresses = {member.role: member.address for member in message.members}
            if message.generation != self._generation:
                self._generation = message.generation
                self._resend_state()
        elif isinstance(message, Observed):
            self._observe(message.observation)

    def _resend_state(self) -> None:
        """The Orchestrator or the Scheduler was replaced, so messages in transit were dropped. Report all again."""
        self._fetcher.forget_waiting()
        self._aborted_early.clear()
        attempts = [replace(job.attempt, args={}, saved=None) for job in self._jobs.values()]
        self._send("orchestrator", Holding(attempts=attempts))
        for job in self._jobs.values():
            if job.link:
                job.link.resend()
            if job.finished:
                self._send("orchestrator", job.finished)
            elif not job.invocation:
                # The claim may be stored and its grant lost. Reporting `aborted` proves that the tool never ran;
                # otherwise the write's effect would be unknown.
                self._abort(job)
            elif not job.attempt.claim:
                self._report_running_later(job, job.invocation)
        if self._stuck:
            self._send("scheduler", Stuck(tickets=self._stuck))

    def _holds(self, job: _Job) -> bool:
        return self._jobs.get(job.attempt.ticket) is job

    def _fetch(self, job: _Job, values: dict[str, Any], then: Callable[[_Job, dict[str, Any]], None]) -> None:
        self._fetcher.resolve(values, partial(then, job), partial(self._on_unreadable, job))

    def _on_saved_fetched(self, job: _Job, fetched: dict[str, Any]) -> None:
        job.attempt = replace(job.attempt, saved=fetched["saved"])
        self._fetch(job, job.attempt.args, self._on_fetched)

    def _on_fetched(self, job: _Job, args: dict[str, Any]) -> None:
        self._claim_or_start(job, partial(self._prepare, job.attempt, args))

    def _on_unreadable(self, job: _Job, error: Failure) -> None:
        if not job.finished:
            self._finish(job, AttemptResult("aborted", error=error))

    def _claim_or_start(
        self, job: _Job, prepare: Callable[[], PreparedCall | Coroutine[Any, Any, PreparedCall]]
    ) -> None:
        if job.finished or not self._holds(job):
            return
        try:
            call = prepare()
        except (Exception, SystemExit) as error:
            self._finish(job, self._results.unprepared(job.attempt, error))
            return
        if not isinstance(call, PreparedCall):
            job.preparing = self._loop.create_task(call)
            job.preparing.add_done_callback(
                lambda task: None if task.cancelled() else self._claim_or_start(job, task.result)
            )
        elif job.attempt.claim:
            job.call = call
            self._send("orchestrator", call.claim.message(job.attempt.ticket))
        else:
            self._start(job, call, None)

    def _start(self, job: _Job, call: PreparedCall, allowance: Usage | None) -> None:
        if job.attempt.paced:
            call.announce(partial(self._call_on_worker_loop, self._on_begun, job))
        function = partial(call.function, allowance)
        if self._tool_spans:
            function = partial(self._tool_spans.within, job.attempt, function)
        invocation = Invocation(function, call.is_async, partial(self._on_returned, job))
        job.call, job.invocation, self._running[job] = call, invocation, invocation
        limit = min((each for each in (job.attempt.timeout, call.heartbeat) if each is not None), default=None)
        if call.writes:
            self._writes.add(invocation)
            if call.is_async and limit is not None and not self._own_process:
                self._runner.track_threads()
        self._runner.start(invocation)
        if limit is not None:
            job.timer = self._loop.call_later(limit, self._time_out, job, invocation)
        if not job.attempt.claim:
            self._report_running_later(job, invocation)
        if self._own_process and not self._stuck_timer:
            self._stuck_timer = self._loop.call_later(STUCK_CHECK_INTERVAL, self._check_stuck)

    def _on_begun(self, job: _Job) -> None:
        # `Holding` lists this attempt, and must not make a new Scheduler wait for a `Begun` that was already sent.
        job.attempt = replace(job.attempt, paced=False)
        self._send("scheduler", Begun(ticket=job.attempt.ticket))

    def _on_returned(self, job: _Job, value: Any, error: BaseException | None) -> None:
        """Build the result on the function's own thread, so that packing a large one does not block the worker's loop,
        and the tool cannot change the value first.
        """
        assert job.invocation and job.call
        results, attempt = self._results, job.attempt
        if value is None and error is None:
            error = job.call.if_none
        result = results.returned(attempt, value) if error is None else results.raised(attempt, error)
        self._writes.discard(job.invocation)
        if job.invocation.on_loop and not self._own_process:
            self._on_ended(job, result)
        else:
            self._call_on_worker_loop(self._on_ended, job, result)

    def _on_ended(self, job: _Job, result: AttemptResult) -> None:
        if not self._running.pop(job, None):
            return
        # A tool that returns because it saw `ctx.cancelled` has not done all its work, whatever it returns.
        cut_short = job.link and job.link.saw_stop and result.outcome in ("returned", "unstorable", "not_applied")
        if job.stopped == "aborted":
            result = AttemptResult("aborted")
        elif job.stopped and (result.outcome == "raised" or cut_short):
            result = self._results.timed_out(job.attempt, job.silent_for)
        if job.link:
            job.link.close()
        self._finish(job, result)
        # The invocation's callback refers back to the job. Break the cycle, so that the arguments are freed now and not
        # at the next garbage collection.
        job.call = job.invocation = None

    def _revoke(self, job: _Job, invocation: Invocation) -> bool:
        """Finish the job as aborted if its function has not begun. False if it has."""
        if not invocation.revoke():
            return False
        self._writes.discard(invocation)
        del self._running[job]
        self._finish(job, AttemptResult("aborted"))
        return True

    def _abort(self, job: _Job) -> None:
        if invocation := self._running.get(job):
            assert job.call
            if not (self._revoke(job, invocation) or job.call.writes or job.stopped):
                self._stop(job, invocation, "aborted")
        elif not job.finished:
            if job.preparing:
                job.preparing.cancel()
            self._finish(job, AttemptResult("aborted"))

    def _time_out(self, job: _Job, invocation: Invocation) -> None:
        """The timeout counts from when the function began, which may be later than the timer was set."""
        assert job.call
        now, timeout, heartbeat = clock.monotonic(), job.attempt.timeout, job.call.heartbeat
        began = now + 0.01 if invocation.began is None else invocation.began
        ends = math.inf if timeout is None else began + timeout
        falls_silent = max(began, job.link.silent_since()) + heartbeat if job.link and heartbeat else math.inf
        if (left := min(ends, falls_silent) - now) > 0:
            job.timer = self._loop.call_later(left, self._time_out, job, invocation)
        else:
            job.silent_for = heartbeat if falls_silent < ends else None
            self._stop(job, invocation, "timeout")

    def _stop(self, job: _Job, invocation: Invocation, why: Literal["timeout", "aborted"]) -> None:
        """Cancel a function that has begun. A thread cannot be cancelled, so it is reported as not over at once."""
        job.stopped, job.stopped_at = why, clock.monotonic()
        if job.timer:
            job.timer.cancel()
        if job.link:
            job.link.should_stop = True
        self._runner.cancel(invocation)
        result = self._results.timed_out(job.attempt, job.silent_for) if why == "timeout" else AttemptResult(why)
        result.over = False
        delay = TIME_TO_UNWIND if invocation.on_loop else 0
        job.timer = self._loop.call_later(delay, self._finish, job, result)

    def _finish(self, job: _Job, result: AttemptResult) -> None:
        if job.timer:
            job.timer.cancel()
        self._unreported.pop(job, None)
        if not self._holds(job):
            return
        attempt, call, now = job.attempt, job.call, clock.now()
        finished = job.finished = Finished(
            ticket=attempt.ticket,
            outcome=result.outcome,
            started=(job.invocation and job.invocation.started) or now,
            ended=now,
            over=result.over,
            output=result.output,
            blobs=result.blobs,
            error=result.error,
            traceback=result.traceback,
            retry_after=result.retry_after,
        )
        if call and result.outcome == "returned":
            finished.cache = call.claim.cache
        if call and call.spent:
            finished.usage, finished.input_tokens = call.spent
        if call and call.notes:
            finished.notes = [self._redacted(note) for note in call.notes[-MAX_NOTES:]]
        if attempt.kind != "plan" and (finished.error or (attempt.observed and finished.outcome == "returned")):
            self._send("replanner", Observed(_observation(attempt, finished, result.preview)))
        self._send("orchestrator", finished)

    def _redacted(self, note: Note) -> Note:
        return Note(text=self._results.text(note.text), refutes=note.refutes and self._results.text(note.refutes))

    def _report_running_later(self, job: _Job, invocation: Invocation) -> None:
        self._unreported[job] = invocation
        if not self._report_timer:
            self._report_timer = self._loop.call_later(REPORT_RUNNING_AFTER, self._report_running)

    def _report_running(self) -> None:
        """Send `Running` for the jobs that have lasted a while. Quick ones finish first, which saves a message each."""
        since = clock.monotonic() - REPORT_RUNNING_AFTER / 2
        for job, invocation in list(self._unreported.items()):
            if invocation.began is not None and invocation.began <= since:
                del self._unreported[job]
                if self._holds(job):
                    self._send("orchestrator", Running(ticket=job.attempt.ticket, started=invocation.started))
        self._report_timer = (
            self._loop.call_later(REPORT_RUNNING_AFTER / 2, self._report_running) if self._unreported else None
        )

    def _check_stuck(self) -> None:
        """Report the attempts that can be stopped only by killing this process: those that ignore a timeout or an
        abort, and all those on the tools' event loop if it is blocked.
        """
        overdue_since = clock.monotonic() - TIME_TO_STOP
        stuck = {job for job in self._running if job.stopped and job.stopped_at <= overdue_since}
        on_loop = {job: invocation for job, invocation in self._running.items() if invocation.on_loop}
        stall_limit = self._settings.stall
        if stuck & on_loop.keys():
            stall_limit = min(stall_limit, TIME_TO_STOP)
        if on_loop and self._runner.blocked_for() > stall_limit:
            stuck |= on_loop.keys()
        tickets = sorted(job.attempt.ticket for job in stuck)
        if tickets != self._stuck:
            self._stuck = tickets
            self._send("scheduler", Stuck(tickets=tickets))
        for job in stuck:
            # A call may only be queued behind the one that blocks the loop. Report it as aborted now, so that its
            # effect is not unknown when this process is killed.
            self._revoke(job, self._running[job])
        self._stuck_timer = self._loop.call_later(STUCK_CHECK_INTERVAL, self._check_stuck) if self._running else None


def _open_tool_spans() -> "ToolSpans | None":
    if exporter := trace_exporter():
        from planray.observability.tool_spans import ToolSpans

        return ToolSpans(exporter)
    return None


def _observation(attempt: Attempt, finished: Finished, preview: str | None) -> Observation:
    return Observation(
        run=attempt.run,
        step=step_name(attempt.step),
        tool=attempt.tool,
        attempt=attempt.number,
        seconds=finished.ended - finished.started,
        preview=preview,
        error=finished.error,
        notes=finished.notes,
    )
