"""The host's side of one Ray actor: it starts it, polls it for messages, notices its death, and confirms it."""

import asyncio
import contextlib
import logging
import math
import threading
from collections.abc import Callable
from dataclasses import astuple
from typing import Any, cast

import ray
from ray.exceptions import ActorUnavailableError, RayError, TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from planray.actors.hosting.actor_spec import ActorSpec
from planray.actors.hosting.executor_locks import ExecutorLock, RemoteExecutor
from planray.actors.hosting.lease import RENEWALS, lease_length
from planray.actors.hosting.supervisor import STOP_TIME, ActorFailed, ActorLocation, Death, describe
from planray.actors.mailbox import Mailbox
from planray.actors.ray import code_shipping
from planray.actors.ray.actor import NAMESPACE, InheritedEnvironment, ProcessIdentity, RemoteActor, find
from planray.actors.ray.cluster_watch import ClusterWatch
from planray.contracts.protocol import Member
from planray.contracts.settings.core import Settings
from planray.contracts.values import unpack
from planray.runtime.messaging.links import Envelope

log = logging.getLogger("planray.actors")

MIN_SILENCE_LIMIT = {"executor": 5.0, "replanner": 5.0, "orchestrator": 60.0, "scheduler": 60.0}
"""Seconds that an actor may be silent however low `stall` is, so that a busy machine is not taken for a hang."""
HEARTBEATS = 4
"""How many polls, at the least, an idle actor answers within its silence limit."""
MAX_POLL_TIME = 4.0
LAUNCH_TIME = 120.0
"""How long Ray may take to find a process for an actor that needs no resources."""
RETRY_DELAY = 0.1
EXIT_TIME = 0.5
"""How long Ray gets to end a process itself."""


class _Killed(Exception):
    pass


def cluster_name() -> str:
    return str(ray.get_runtime_context().get_session_name())


class _LeaseRenewer:
    """Renews an executor's lease, and holds its lock, until `stop`.

    It has a thread of its own, because the event loop is the user's and may stand still for longer than a lease.
    """

    def __init__(self, handle: Any, length: float, executor_lock: ExecutorLock) -> None:
        self._held = executor_lock.hold()
        self._stopped = threading.Event()
        self._calling = threading.Lock()
        """Held during a call to Ray, so that none is made after `stop`, when Ray may have been shut down."""
        if length != math.inf:
            threading.Thread(target=self._renew, args=(handle, length), name="planray-lease", daemon=True).start()

    def stop(self) -> None:
        with self._calling:
            self._stopped.set()
        self._held.release()

    def _renew(self, handle: Any, length: float) -> None:
        since = None
        while not self._stopped.wait(length / RENEWALS):
            with self._calling:
                if self._stopped.is_set():
                    return
                answer = handle.renew.remote(since).future()
            with contextlib.suppress(RayError, TimeoutError):
                since = answer.result(length)


class RayProcess:
    """An `ActorProcess` that is a Ray actor."""

    def __init__(
        self,
        member: Member,
        make_spec: Callable[[], ActorSpec],
        settings: Settings,
        mailbox: Mailbox,
        executor_lock: ExecutorLock,
        cluster: ClusterWatch,
    ) -> None:
        self._cluster = cluster
        self._member = member
        self._make_spec = make_spec
        self._settings = settings
        self._mailbox = mailbox
        self._executor_lock = executor_lock
        self._home_node = ray.get_runtime_context().get_node_id()
        self._process: ProcessIdentity | None = None
        self._renewer: _LeaseRenewer | None = None
        self._killed = asyncio.Event()
        self.handle: Any = None
        self.silence = 0.0
        """For how many seconds the latest poll has gone unanswered."""

    async def start(self) -> ActorLocation:
        with contextlib.suppress(_Killed):
            await self._wait_for(self._cluster.answer(), None)
        if self._killed.is_set():
            raise ActorFailed("it was killed before it started")
        try:
            spec = self._make_spec()
            pickled = code_shipping.dumps(spec)
            options = self._placement(runs_tools=spec.pool_tools is not None)
            address = self._member.address
            self.handle = RemoteActor.options(name=address, namespace=NAMESPACE, **options).remote(address)
            located = _future(self.handle.locate.remote())
            if not await self._wait_for(located, None if spec.pool_tools else LAUNCH_TIME):
                raise ActorFailed(f"Ray gave it no process within {LAUNCH_TIME:g} seconds")
            self._process = process = located.result()
            at_home = process.node == self._home_node
            if not at_home:
                length = lease_length(self._settings)
                self._executor_lock.note_remote(RemoteExecutor(cluster_name(), length, astuple(process)))
                self._renewer = _LeaseRenewer(self.handle, length, self._executor_lock)
            error = await self._call(
                self.handle.start.remote(pickled, InheritedEnvironment.here() if at_home else None)
            )
        except ActorFailed:
            raise
        except _Killed:
            error = "it was killed as it started"
        except RayError as failure:
            error = "its process died" if self._process else str(failure).strip().rpartition("\n")[2]
        except Exception as failure:
            error = describe(failure)
        if error is not None:
            raise ActorFailed(error)
        return ActorLocation(process.pid, process.node)

    async def watch(self) -> None:
        silence_limit = max(self._settings.stall, MIN_SILENCE_LIMIT[self._member.role])
        acknowledged = 0
        while True:
            try:
                reply = await self._poll(acknowledged, silence_limit)
            except TimeoutError:
                address = self._member.address
                log.warning("%s has not answered for %g seconds, and is being replaced", address, silence_limit)
                return
            except (RayError, _Killed):
                return
            if isinstance(reply, str):
                raise ActorFailed(reply)
            if reply is not None:
                envelope = Envelope(*unpack(reply))
                self._mailbox.accept(envelope)
                acknowledged = envelope.number

    async def _poll(self, acknowledged: int, silence_limit: float) -> bytes | str | None:
        # This process may itself be paused, as when a laptop sleeps. Count the waits that timed out and not the time
        # that passed, so that such a pause is not taken for a hung actor.
        self.silence, poll, interval = 0.0, None, min(silence_limit / HEARTBEATS, MAX_POLL_TIME)
        while self.silence <= silence_limit:
            poll = poll or _future(self.handle.poll.remote(acknowledged, interval))
            if not await self._wait_for(poll, interval):
                self.silence += interval
            elif isinstance(poll.exception(), ActorUnavailableError):
                self.silence, poll = self.silence + RETRY_DELAY, None
                await asyncio.sleep(RETRY_DELAY)
            else:
                return cast(bytes | str | None, poll.result())
        raise TimeoutError

    async def stop(self) -> None:
        try:
            if self._process and not self._killed.is_set():
                with contextlib.suppress(RayError, TimeoutError, _Killed):
                    await asyncio.wait_for(self._call(self.handle.stop.remote()), STOP_TIME)
        finally:
            self.kill()

    def kill(self) -> None:
        if self._renewer:
            self._renewer.stop()
        if self.handle and not (self._killed.is_set() or self._cluster.lost):
            ray.kill(self.handle)
        self._killed.set()

    async def ensure_dead(self) -> Death:
        self.kill()
        if self._process and self._process.node == self._home_node:
            await asyncio.to_thread(self._process.end, EXIT_TIME)
        elif self._process and (self._cluster.lost or not await end_remotely(self._process)):
            return Death(proven=False, bound=lease_length(self._settings))
        self._executor_lock.erase()
        return Death(proven=True)

    async def _call(self, reference: Any) -> Any:
        result = _future(reference)
        await self._wait_for(result, None)
        return result.result()

    async def _wait_for(self, result: asyncio.Future[Any], timeout: float | None) -> bool:
        """Whether the call ended in time. Raises `_Killed` on a kill, as Ray may never answer for a hung actor."""
        killed = asyncio.ensure_future(self._killed.wait())
        try:
            await asyncio.wait([result, killed], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            killed.cancel()
        if self._killed.is_set() and not result.done():
            raise _Killed
        return result.done()

    def _placement(self, runs_tools: bool) -> dict[str, Any]:
        if not runs_tools:
            return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(self._home_node, soft=False)}
        specialist = self._settings.specialist(self._member.pool or "")
        return {
            "num_cpus": specialist.cpus,
            "num_gpus": specialist.gpus,
            "resources": specialist.resources,
            "memory": 2**20,  # An actor that asks for nothing is placed at random, not spread.
            "scheduling_strategy": "SPREAD",
        }


def _future(reference: Any) -> asyncio.Future[Any]:
    """A Ray call as a future that may be abandoned. Calls to a killed actor fail, and asyncio need not log that."""
    future = asyncio.wrap_future(reference.future())
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


async def kill_by_address(address: str) -> None:
    """Kill another runtime's actor if this cluster still has it, and return when it is dead."""
    if handle := find(address):
        with contextlib.suppress(RayError, TimeoutError):
            process = await asyncio.wait_for(_future(handle.locate.remote()), STOP_TIME)
            ray.kill(handle)
            await end_remotely(process)
        while find(address):
            ray.kill(handle)
            await asyncio.sleep(RETRY_DELAY)


async def end_remotely(process: ProcessIdentity) -> bool:
    """`ray.kill` does not wait, so run a task on the node that ends the process, and return True when it has.

    False if Ray declares the node dead. That means only that the node stopped answering, and proves nothing.
    """
    there = NodeAffinitySchedulingStrategy(process.node, soft=False)
    end = ray.remote(lambda: process.end(EXIT_TIME)).options(num_cpus=0, scheduling_strategy=there)
    while True:
        try:
            await end.remote()
            return True
        except TaskUnschedulableError:
            return False
        except RayError as error:
            log.warning("cannot yet confirm the end of process %d on node %s: %s", process.pid, process.node, error)
            await asyncio.sleep(STOP_TIME)
