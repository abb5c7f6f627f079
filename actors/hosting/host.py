"""A runtime's link to its actors. It hands them runs and requests, and sends both again in each new generation.

A subclass provides only the process that an actor runs in, and the transport for envelopes.
"""

import asyncio
import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from planray.actors.hosting.actor_spec import ActorSpec
from planray.actors.hosting.executor_locks import ExecutorLock, RemoteExecutor, mark_of
from planray.actors.hosting.lease import lease_length
from planray.actors.hosting.supervisor import ActorProcess, Supervisor
from planray.actors.mailbox import Mailbox
from planray.contracts.errors import PlanrayError
from planray.contracts.limits import MAX_EXECUTORS
from planray.contracts.protocol import (
    HOST,
    Adopt,
    Dismissed,
    Drain,
    Emptied,
    Jammed,
    JournalTrouble,
    Load,
    Loads,
    Member,
    Message,
    Nudge,
    Reply,
    Request,
    Role,
    Roster,
    Streamed,
    Watch,
)
from planray.contracts.records import Model
from planray.contracts.settings.core import Settings
from planray.contracts.tools import DEFAULT_POOL
from planray.runtime.messaging.links import Envelope
from planray.runtime.messaging.listeners import Listeners
from planray.specialists.mcp.config import servers

if TYPE_CHECKING:
    from planray.specialists.tools.registry import Toolbox

DRAIN_TIME = 30.0
"""How long `close` waits for the writes under way."""
CONFIRM_TIME = 10.0
"""How long `confirm_dead` waits for another runtime's executors to die."""


@dataclass(frozen=True)
class Deployment:
    """What a runtime gives its host to build the actors from."""

    home: Path
    owner: str
    settings: Settings
    toolbox: "Toolbox"
    planner: Any = None
    listeners: Listeners = field(default_factory=Listeners)
    database: str | None = field(default=None, repr=False)
    """The URL of the journal, if other machines share it."""


class PoolStats(Model):
    """One pool's executors and attempts at this moment."""

    executors: int
    """Those that can be given work."""
    slots: int
    queued: int
    running: int
    unplaced: int
    """Executors that are starting, or that wait for a node with room for them."""
    draining: int


class Stats(Model):
    """The size and load of each pool, and how often actors have been replaced."""

    pools: dict[str, PoolStats]
    restarts: dict[str, int]
    """By role."""


class MemberInfo(Model):
    """A running actor, and where it runs."""

    address: str
    role: Role
    pool: str | None
    pid: int
    node: str


class _Adoption(NamedTuple):
    number: int
    """That of the run's latest `Adopt`."""
    again: bool
    """Whether the run had been adopted already, and not dismissed."""


class Host(ABC):
    """Starts and stops a runtime's actors, and carries its requests to the Orchestrator."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        settings, catalog = deployment.settings, deployment.toolbox.catalog
        pools = dict.fromkeys([DEFAULT_POOL, *(spec.specialist for spec in catalog.values()), *settings.specialists])
        self._mailbox = Mailbox(HOST, self._transmit)
        self._mark = mark_of(deployment.home) if deployment.database else ""
        self._supervisor = Supervisor(
            settings, list(pools), self._new_actor_process, self._publish, self._fail_requests, self._mark
        )
        self._runs: dict[str, _Adoption] = {}
        """The runs adopted and not since dismissed."""
        self._adopts = 0
        """The number of the latest `Adopt`."""
        self._given_up: dict[str, PlanrayError] = {}
        """The runs that the Orchestrator dismissed with an error and that have not been adopted since."""
        self._unconfirmed: set[str] = set()
        """The addresses of earlier owners' executors that could not be confirmed dead."""
        self._requests: dict[int, tuple[Request, asyncio.Future[Reply]]] = {}
        """By id, the requests whose callers still wait, each with the future for its reply."""
        self.journal_trouble: PlanrayError | None = None
        """Why the Orchestrator has for some seconds been unable to store anything. It keeps trying."""
        self._ids = count(1)
        self._listener: asyncio.Task[None] | None = None
        self._closed = False

    @abstractmethod
    def _create_process(self, member: Member, make_spec: Callable[[], ActorSpec]) -> ActorProcess: ...

    @abstractmethod
    def _transmit(self, envelope: Envelope) -> None: ...

    async def start(self) -> None:
        """Return when runs can be taken. Executors join as they become ready."""
        self._listener = asyncio.create_task(self._listen())
        self._listener.add_done_callback(self._on_listener_done)
        self._supervisor.start()
        try:
            await self._supervisor.ready.wait()
            if self._supervisor.failure:
                raise self._supervisor.failure
        except BaseException:
            await self.close(drain=False)
            raise

    async def close(self, drain: bool = True) -> None:
        """Stop the actors, and let go of whatever they ran on."""
        await self.stop_actors(drain)

    async def stop_actors(self, drain: bool = True) -> None:
        """Stop every actor. With `drain`, the writes under way are first seen to their end, for a bounded time."""
        if self._closed:
            return
        try:
            if drain and self._listener:
                with contextlib.suppress(TimeoutError, PlanrayError):
                    await asyncio.wait_for(self.request(Drain()), DRAIN_TIME)
        finally:
            self._closed = True
            self._fail_requests(_closed())
            if self._listener:
                self._listener.cancel()
            await self._supervisor.close(graceful=drain)

    def adopt(self, runs: Iterable[str], unconfirmed: Iterable[str] = ()) -> None:
        """Have the Orchestrator run these runs. `unconfirmed` is what `confirm_dead` returned for their executors."""
        runs = list(runs)
        self._unconfirmed.update(unconfirmed)
        self._adopts += 1
        for run in runs:
            self._runs[run] = _Adoption(self._adopts, again=run in self._runs)
            self._given_up.pop(run, None)
        self._send_to_orchestrator(Adopt(runs, sorted(self._unconfirmed), self._adopts))
        if self._supervisor.failure and not self._closed:
            self._supervisor.start()

    def holds(self, run: str) -> bool:
        return run in self._runs

    def is_working(self) -> bool:
        return not (self.trouble() or self.journal_trouble)

    def limit_executors(self, only: Collection[str] | None = None) -> None:
        """Other servers may have taken our runs, and may take our writes for stopped after `assume_stopped_after`.

        Make that true: after a quarter of that time these executors get no new work, and after half they are killed.
        """
        bound = self.deployment.settings.server.assume_stopped_after
        for address, actor in self._supervisor.actors.items():
            if isinstance(bound, float | int) and actor.member.role == "executor" and (only is None or address in only):
                asyncio.get_running_loop().call_later(bound / 4, self._supervisor.replace, address)
                asyncio.get_running_loop().call_later(bound / 2, self._kill_if_there, address)

    def _kill_if_there(self, address: str) -> None:
        if actor := self._supervisor.actors.get(address):
            actor.process.kill()

    def gave_up(self, run: str) -> bool:
        """Whether the run was adopted and, because of an error, is no longer being run."""
        return run in self._given_up or (self._supervisor.failure is not None and run in self._runs)

    @property
    def failure(self) -> PlanrayError | None:
        """Why the actors cannot be started, if they cannot."""
        return self._supervisor.failure

    def trouble(self) -> str | None:
        """Why no run can make progress at this moment, if none can. The words name no file, tool or address."""
        if self.failure:
            return "the actors cannot be started"
        return self._supervisor.trouble()

    def nudge(self) -> None:
        """Have the Orchestrator read the journal's inbox now."""
        self._send_to_orchestrator(Nudge())

    async def request(self, request: Request) -> Reply:
        """Send a request to the Orchestrator and await its reply. Raises if the host has closed or failed."""
        self._require_open()
        if self._supervisor.failure:
            raise self._supervisor.failure
        if isinstance(request, Watch) and request.run in self._given_up:
            raise self._given_up[request.run]
        request = replace(request, id=next(self._ids))
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._requests[request.id] = request, reply
        self._send_to_orchestrator(request)
        try:
            return await reply
        finally:
            del self._requests[request.id]

    def _require_open(self) -> None:
        if self._closed:
            raise _closed()

    async def confirm_dead(self, executors: set[str]) -> set[str]:
        """Wait a bounded time for proof that earlier owners' executors are dead. Return those that may not be.

        This host's own are left out: the Orchestrator knows which attempts they hold.
        """
        bounds = dict.fromkeys(executors - self._supervisor.actors.keys(), math.inf)

        async def confirm(address: str) -> None:
            if not address.endswith(self._mark):
                # It was another machine's. This home knows nothing of it, and its silence proves nothing.
                if self.deployment.settings.server.assume_stopped_after is not None:
                    bounds[address] = lease_length(self.deployment.settings)
                return
            executor_lock = ExecutorLock(self.deployment.home, address)
            if executor_lock.is_held():
                await self._kill_foreign(address)
            while executor_lock.is_held():
                await asyncio.sleep(0.05)
            if remote := executor_lock.remote():
                # Nobody renews its lease any more. In a cluster that is not ours, only the operator may rely on that.
                settings, reachable = self.deployment.settings, await self._is_in_cluster(remote)
                if reachable or settings.server.assume_stopped_after is not None:
                    bounds[address] = max(remote.lease, lease_length(settings))
                if not (reachable and await self._prove_dead(remote)):
                    return
            executor_lock.erase()
            del bounds[address]

        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(confirm, sorted(bounds))), CONFIRM_TIME)
        for address in sorted(bounds):
            self._supervisor.note_unproven(address, bounds[address])
        return set(bounds)

    async def _kill_foreign(self, address: str) -> None:  # noqa: B027
        """Kill another runtime's executor, if this host can reach it."""

    async def _is_in_cluster(self, remote: RemoteExecutor) -> bool:
        return False

    async def _prove_dead(self, remote: RemoteExecutor) -> bool:
        """End an executor on another node of this host's cluster. True if its process was seen to be gone."""
        return False

    async def scale(self, pool: str, executors: int) -> None:
        """Set a pool's size. Those that must go finish their attempts first."""
        if pool not in self._supervisor.sizes:
            known = ", ".join(sorted(self._supervisor.sizes))
            raise PlanrayError("unknown_specialist", f"There is no specialist called {pool!r}. There are: {known}.")
        if not 0 <= executors <= MAX_EXECUTORS:
            raise PlanrayError("invalid_size", f"A pool has from 0 to {MAX_EXECUTORS} executors, not {executors}.")
        for name, server in servers(self.deployment.settings).items():
            if server.pool(name) == pool and not server.stateless and executors != 1:
                raise PlanrayError(
                    "invalid_size",
                    f"The MCP server {name} needs one lasting connection, so {pool} keeps one executor. "
                    f"Set stateless = true in [mcp.{name}] if it keeps nothing between calls.",
                )
        self._supervisor.scale(pool, executors)

    def stats(self) -> Stats:
        pools = {pool: self._pool_stats(pool) for pool in self._supervisor.sizes}
        return Stats(pools=pools, restarts=dict(+self._supervisor.restarts))

    def members(self) -> list[MemberInfo]:
        """The actors that have started and are not known to be dead."""
        return [
            MemberInfo(
                address=address, role=actor.member.role, pool=actor.member.pool, pid=location.pid, node=location.node
            )
            for address, actor in self._supervisor.actors.items()
            if (location := actor.location)
        ]

    async def kill(self, address: str) -> None:
        """End an actor as a crash would, and return when it has left the roster."""
        self._kill_if_there(address)
        while address in self._supervisor.actors:
            await asyncio.sleep(0.005)

    def _pool_stats(self, pool: str) -> PoolStats:
        actors = [
            actor
            for actor in self._supervisor.actors.values()
            if actor.member.pool == pool and not actor.is_failed_pool
        ]
        staying = [actor for actor in actors if not actor.member.draining]
        ready = [actor.member for actor in staying if actor.location]
        load = self._supervisor.loads.pools.get(pool) or Load()
        return PoolStats(
            executors=len(ready),
            slots=sum(member.slots for member in ready),
            queued=load.queued,
            running=load.running,
            unplaced=len(staying) - len(ready),
            draining=len(actors) - len(staying),
        )

    def _new_actor_process(self, member: Member, start_error: str | None) -> ActorProcess:
        return self._create_process(member, partial(self._make_spec, member, start_error))

    def _make_spec(self, member: Member, start_error: str | None) -> ActorSpec:
        deployment = self.deployment
        spec = ActorSpec(member, deployment.home, deployment.owner, deployment.settings, start_error=start_error)
        if member.role == "replanner":
            return replace(spec, planner=deployment.planner)
        if member.pool is None:
            catalog = dict(deployment.toolbox.catalog)
            return replace(
                spec, database=deployment.database, catalog=catalog, custom_planner=deployment.planner is not None
            )
        return spec if start_error else replace(spec, pool_tools=deployment.toolbox.pool_tools(member.pool))

    def _publish(self, roster: Roster) -> None:
        new_generation = roster.generation != self._mailbox.roster.generation
        # A new generation drops the messages on their way, and one may have said that an attempt has ended.
        if gone := self._mailbox.roster.executors().keys() - (() if new_generation else roster.executors().keys()):
            self.deployment.listeners.forget_executors(gone)
        self._mailbox.publish(roster)
        if new_generation:
            self.journal_trouble = None
            self._send_to_orchestrator(Adopt(list(self._runs), sorted(self._unconfirmed), self._adopts))
            for request, _ in self._requests.values():
                self._send_to_orchestrator(request)

    def _send_to_orchestrator(self, message: Message) -> None:
        if orchestrator := self._mailbox.roster.address("orchestrator"):
            self._mailbox.send(orchestrator, message)

    async def _listen(self) -> None:
        while True:
            for _, message in await self._mailbox.receive():
                match message:
                    case Reply():
                        _, reply = self._requests.get(message.id, (None, None))
                        if reply and not reply.done():
                            reply.set_result(message)
                    case Streamed() if message.executor in self._supervisor.actors:
                        self.deployment.listeners.publish(message)
                    case Dismissed():
                        self.deployment.listeners.forget(message.run)
                        self._on_dismissed(message)
                    case JournalTrouble():
                        self._on_journal_trouble(message)
                    case Loads():
                        self._supervisor.observe(message)
                    case Jammed():
                        self._supervisor.replace(message.executor)
                    case Emptied():
                        self._supervisor.retire(message.executor)

    def _on_listener_done(self, listener: asyncio.Task[None]) -> None:
        if not listener.cancelled():
            message = f"The runtime can no longer hear its actors: {listener.exception()!r}"
            self._supervisor.failure = PlanrayError("actor_failed", message)
            self._fail_requests(self._supervisor.failure)

    def _on_dismissed(self, message: Dismissed) -> None:
        if self.deployment.database and message.writers:
            self.limit_executors(message.writers)
        adoption = self._runs.pop(message.run, None)
        if adoption and message.after < adoption.number:
            # This crossed the run's `Adopt`, which the Orchestrator has yet to act on.
            self._runs[message.run] = adoption._replace(again=False)
        elif adoption and (adoption.again or message.again):
            # The Orchestrator may have held the run under its old epoch when the second `Adopt` came, and so not have
            # loaded it. Adopt it once more instead of forgetting it.
            self.adopt([message.run])
        elif message.error:
            self._given_up[message.run] = PlanrayError(message.error.code, message.error.message)
            self._fail_requests(self._given_up[message.run], message.run)

    def _on_journal_trouble(self, message: JournalTrouble) -> None:
        self.journal_trouble = PlanrayError(message.error.code, message.error.message) if message.error else None
        if self.journal_trouble:
            self._fail_requests(self.journal_trouble)

    def _fail_requests(self, error: PlanrayError, run: str | None = None) -> None:
        for request, reply in self._requests.values():
            if not reply.done() and (run is None or (isinstance(request, Watch) and request.run == run)):
                reply.set_exception(error)


def _closed() -> PlanrayError:
    return PlanrayError("runtime_closed", "The runtime has been closed. Its unfinished runs can be resumed.")
