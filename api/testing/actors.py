"""The shipped actors, in process, each extended to report to an `Observer` and to stop dead when it says so."""

import asyncio
import contextlib
import inspect
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from planray.actors.execution.prepared_call import PreparedCall
from planray.actors.execution.worker import AttemptWorker, _Job
from planray.actors.executor import Executor
from planray.actors.hosting.actor_spec import Actor, ActorSpec
from planray.actors.hosting.host import Deployment
from planray.actors.hosting.in_process import InProcessHost
from planray.actors.hosting.lease import Lease
from planray.actors.mailbox import Mailbox
from planray.actors.orchestrator import Orchestrator
from planray.actors.replanner import Replanner
from planray.contracts.protocol import Attempt, Member
from planray.contracts.records import decode
from planray.contracts.usage import Usage
from planray.runtime import clock
from planray.runtime.engine.orchestrator import OrchestratorCore
from planray.runtime.engine.ready import Ready
from planray.runtime.journal.journal import Journal
from planray.runtime.messaging.links import Envelope
from planray.specialists.models.messages import ModelReply
from planray.specialists.models.script import script
from planray.specialists.threads import tell
from planray.specialists.tools.registry import PoolTools
from planray.testing.fakes import Fakes
from planray.testing.observer import Observer

HEAD_START = 0.05
"""Seconds for which a sync tool has the process to itself. Quick ones then run one by one, in a repeatable order."""


class ObservedHost(InProcessHost):
    """Builds the observed actors, and carries none of their messages after the crash."""

    def __init__(self, deployment: Deployment, observer: Observer, fakes: Fakes) -> None:
        fakes.check(deployment.toolbox.catalog)
        super().__init__(deployment)
        self.observer, self._fakes = observer, fakes
        self.workers: list[AttemptWorker] = []

    async def die(self) -> None:
        """End every actor, as a crash would. A write that was sent still lands, as it would in another service."""
        loop = asyncio.get_running_loop()
        for worker in self.workers:
            landed = asyncio.Event()
            worker.after_last_write(partial(tell, loop, landed.set))
            await landed.wait()
        await self.close(drain=False)

    def _transmit(self, envelope: Envelope) -> None:
        if not self.observer.frozen:
            super()._transmit(envelope)

    def _make_spec(self, member: Member, start_error: str | None) -> ActorSpec:
        spec = super()._make_spec(member, start_error)
        if spec.pool_tools:
            tools = {name: self._fakes.replace(tool) for name, tool in spec.pool_tools.tools.items()}
            spec = replace(spec, pool_tools=PoolTools(tools))
        return _ObservedSpec(**vars(spec), host=self)


@dataclass(frozen=True)
class _ObservedSpec(ActorSpec):
    host: ObservedHost = field(kw_only=True)

    def build(self, mailbox: Mailbox, own_process: bool, lease: Lease | None = None) -> Actor:
        actor: _Orchestrator | _Worker
        if self.member.role == "orchestrator":
            actor = _Orchestrator(mailbox, self.home, self.owner, self.settings, self.catalog, self.custom_planner)
        elif self.member.role == "replanner":
            actor = _Replanner(mailbox, self.settings, self.planner, own_process)
        elif self.pool_tools:
            actor = _Executor(mailbox, self.settings, self.pool_tools, own_process)
        else:
            return super().build(mailbox, own_process, lease)
        actor.observer = self.host.observer
        if isinstance(actor, _Worker):
            self.host.workers.append(actor)
        return actor


class _Orchestrator(Orchestrator):
    observer: Observer
    # No other process knows this home, and looking ten times a second would make a skipped day take minutes.
    inbox_interval = 1e9

    async def _commit(self, core: OrchestratorCore, journal: Journal, ready: Ready) -> Ready:
        if self.observer.frozen:
            await asyncio.Event().wait()
        stored = await super()._commit(core, journal, ready)
        self.observer.stored([event for append in stored.appends for event in decode(append.events)])
        return stored


class _Worker(AttemptWorker):
    observer: Observer

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._args: dict[int, dict[str, Any]] = {}
        """By ticket, the arguments of the calls that are prepared and not yet started."""
        self._replies: dict[int, ModelReply | Exception] = {}
        """The same, for the replies to model calls."""
        self._on_threads: dict[_Job, threading.Event] = {}
        """For each sync tool that is running, an event that is set when it has returned."""

    def _on_fetched(self, job: _Job, args: dict[str, Any]) -> None:
        attempt = job.attempt
        if attempt.kind in ("turn", "plan") and attempt.tool:
            # Model calls are prepared on threads, in no fixed order, so each is given its reply before that.
            self._replies[attempt.ticket] = self.observer.script.take(attempt.step)
        super()._on_fetched(job, args)

    def _start(self, job: _Job, call: PreparedCall, allowance: Usage | None) -> None:
        if not self.observer.begins(job.attempt, self._args.pop(job.attempt.ticket, {})):
            return
        if call.is_async:
            call.function = partial(_on_the_loop, call.function, self._replies.pop(job.attempt.ticket, None))
            super()._start(job, call, allowance)
        else:
            call.function = partial(_on_a_thread, call.function)
            returned = self._on_threads[job] = threading.Event()
            super()._start(job, call, allowance)
            returned.wait(HEAD_START)

    def _on_returned(self, job: _Job, value: Any, error: BaseException | None) -> None:
        self.observer.ended(job.attempt, value, error)
        super()._on_returned(job, value, error)
        if returned := self._on_threads.pop(job, None):
            returned.set()


class _Executor(_Worker, Executor):
    def _prepare(self, attempt: Attempt, args: dict[str, Any]) -> PreparedCall | Coroutine[Any, Any, PreparedCall]:
        call = super()._prepare(attempt, args)
        if attempt.kind == "call":
            converted = self._tools[attempt.tool].convert(args).plain()
            self._args[attempt.ticket] = {name: converted.get(name, value) for name, value in args.items()}
        return call


class _Replanner(_Worker, Replanner):
    pass


def _on_a_thread(function: Callable[[Usage | None], Any], allowance: Usage | None) -> Any:
    value = function(allowance)
    # An async function behind a plain decorator gives a coroutine, which the runner takes to the loop.
    return _on_the_loop(lambda _: value, None, None) if inspect.iscoroutine(value) else value


async def _on_the_loop(
    function: Callable[[Usage | None], Any], reply: ModelReply | Exception | None, allowance: Usage | None
) -> Any:
    if isinstance(reply, Exception):
        raise reply
    if reply:
        script.set(lambda: reply)
    return await _skipping_only_sleeps(function(allowance))


@types.coroutine
def _skipping_only_sleeps(coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Await a tool's coroutine. Any wait but `asyncio.sleep` may be for a socket, so it passes at its real pace."""
    resume: Callable[[], Any] = partial(coroutine.send, None)
    while True:
        try:
            awaited = resume()
        except StopIteration as stop:
            return stop.value
        with contextlib.nullcontext() if _is_asleep(coroutine) else clock.working():
            try:
                resume = partial(coroutine.send, (yield awaited))
            except BaseException as error:
                resume = partial(coroutine.throw, error)


def _is_asleep(coroutine: Any) -> bool:
    while coroutine is not None and getattr(coroutine, "cr_code", None) is not asyncio.sleep.__code__:
        coroutine = getattr(coroutine, "cr_await", None)
    return coroutine is not None
