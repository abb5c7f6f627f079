"""The Ray actor that each of Planray's actors lives in.

Its methods are synchronous, which is Ray's cheapest path, and only hand work to an event loop in another thread. The
host is not an actor and cannot be called, so it collects its envelopes with a long poll.
"""

import asyncio
import contextlib
import gc
import os
import pickle
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from typing import Any

import psutil
import ray

from planray.actors.hosting.actor_spec import ActorSpec
from planray.actors.hosting.executor_locks import ExecutorLock
from planray.actors.hosting.lease import Lease, lease_length
from planray.actors.hosting.supervisor import describe
from planray.actors.mailbox import Mailbox
from planray.actors.ray.transport import RayTransport, SocketListener
from planray.contracts.protocol import HOST
from planray.contracts.values import pack, unpack
from planray.runtime.messaging.links import Envelope

NAMESPACE = "planray"
GC_THRESHOLD = 50_000
GC_INTERVAL = 10.0
GC_SHARE = 0.001
"""The most of an actor's time that goes to the collections made by the clock."""


def find(address: str) -> Any:
    """The handle of the living actor at an address, or None."""
    try:
        return ray.get_actor(address, namespace=NAMESPACE)
    except ValueError:
        return None


@dataclass(frozen=True)
class ProcessIdentity:
    """Identifies an operating system process anywhere in the cluster."""

    node: str
    pid: int
    created: float
    """Tells it from a later process with the same id."""

    def end(self, grace: float) -> None:
        """On its own node: block until it has gone, and kill it once `grace` seconds have passed."""
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            while process.create_time() == self.created and process.status() != psutil.STATUS_ZOMBIE:
                if grace <= 0:
                    process.kill()
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(0.02)
                grace -= 0.02


@dataclass(frozen=True)
class InheritedEnvironment:
    """What an actor on the runtime's own node takes over from the runtime's process. It goes to no other node."""

    environment: dict[str, str]
    directory: str | None
    path: list[str]

    @classmethod
    def here(cls) -> "InheritedEnvironment":
        directory = None
        with contextlib.suppress(FileNotFoundError):  # A server's working directory may have been deleted.
            directory = os.getcwd()
        return cls(dict(os.environ), directory, list(sys.path))

    def apply(self) -> None:
        for name in {*os.environ, *self.environment}:
            if name.startswith("RAY_") or name.endswith("_VISIBLE_DEVICES"):
                continue
            if name in self.environment:
                os.environ[name] = self.environment[name]
            else:
                del os.environ[name]
        if self.directory:
            os.chdir(self.directory)
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])


class RayActor:
    """The Ray actor class. It holds one of Planray's actors, with its mailbox and its event loop."""

    def __init__(self, address: str) -> None:
        self._mailbox = Mailbox(address, self._transmit)
        self._transport = RayTransport(self._mailbox, self._handle_of)
        self._listener = SocketListener()
        self._peers: dict[str, Any] = {}
        """Cached Ray handles by address; None for an actor that was not found."""
        self._for_host: Envelope | None = None
        """The envelope that `poll` returns until the host acknowledges it."""
        self._has_reply = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None
        self._error: str | None = None
        self._lease: Lease | None = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, name="planray", daemon=True).start()

    def deliver(self, data: bytes, node: str) -> str | None:
        """Accept an envelope. A caller on the same node gets back the path of this actor's socket, which is quicker."""
        self._loop.call_soon_threadsafe(self._mailbox.accept, Envelope(*unpack(data)))
        return self._listener.path if node == self._transport.node else None

    @ray.method(concurrency_group="control")
    def locate(self) -> ProcessIdentity:
        return ProcessIdentity(ray.get_runtime_context().get_node_id(), os.getpid(), psutil.Process().create_time())

    @ray.method(concurrency_group="host")
    def start(self, pickled_spec: bytes, inherited: InheritedEnvironment | None) -> str | None:
        """Build the actor and let it serve. Returns the error if that fails."""
        try:
            if inherited:
                inherited.apply()
            spec: ActorSpec = pickle.loads(pickled_spec)
            if inherited and spec.member.role == "executor":
                self._lock = ExecutorLock(spec.home, spec.member.address).hold()
            if not inherited:
                self._lease = Lease(lease_length(spec.settings))
                threading.Thread(target=_exit_after, args=(self._lease,), name="planray-lease", daemon=True).start()
            asyncio.run_coroutine_threadsafe(self._start(spec), self._loop).result()
            # Messages are many, small and free of cycles. At its usual pace the collector takes a fifth of the time.
            gc.freeze()
            gc.set_threshold(GC_THRESHOLD)
            self._loop.call_soon_threadsafe(self._collect)
        except Exception as error:
            return describe(error)
        return None

    @ray.method(concurrency_group="host")
    def poll(self, acknowledged: int, timeout: float) -> bytes | str | None:
        """The next envelope for the host, or the error that ended the actor, or None as a sign of life."""
        return asyncio.run_coroutine_threadsafe(self._poll(acknowledged, timeout), self._loop).result()

    @ray.method(concurrency_group="control")
    def renew(self, since: float | None) -> float:
        return self._lease.renew(since) if self._lease else time.monotonic()

    @ray.method(concurrency_group="control")
    def stop(self) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()

    def _run(self) -> None:
        asyncio.set_event_loop(self._loop)
        try:
            self._loop.run_forever()
        finally:
            # The loop stops only if a task calls `sys.exit`. End the process, or it would look alive and do nothing.
            os._exit(1)

    async def _start(self, spec: ActorSpec) -> None:
        await self._listener.open(self._mailbox, ray.get_runtime_context().get_temp_dir())
        self._serving = asyncio.create_task(spec.build(self._mailbox, own_process=True, lease=self._lease).serve())
        self._serving.add_done_callback(self._ended)

    def _collect(self) -> None:
        """A run's nodes refer to each other. Under light load `GC_THRESHOLD` would keep ended runs' for hours."""
        began = time.thread_time()
        gc.collect()
        self._loop.call_later(max(GC_INTERVAL, (time.thread_time() - began) / GC_SHARE), self._collect)

    def _ended(self, serving: asyncio.Task[None]) -> None:
        if not serving.cancelled() and (error := serving.exception()):
            traceback.print_exception(error)
            self._error = describe(error)
            self._has_reply.set()

    async def _poll(self, acknowledged: int, timeout: float) -> bytes | str | None:
        if self._for_host and self._for_host.number == acknowledged:
            self._for_host = None
            self._mailbox.acknowledge(HOST, acknowledged)
            await asyncio.sleep(0)
        if not (self._for_host or self._error):
            self._has_reply.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_reply.wait(), timeout)
        return pack(self._for_host) if self._for_host else self._error

    async def _stop(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])
            self._listener.close()

    def _transmit(self, envelope: Envelope) -> None:
        if envelope.to == HOST:
            self._for_host = envelope
            self._has_reply.set()
        else:
            self._transport.transmit(envelope)

    def _handle_of(self, address: str) -> Any:
        if self._peers.get(address) is None:
            alive = {member.address for member in self._mailbox.roster.members}
            self._peers = {peer: handle for peer, handle in self._peers.items() if peer in alive}
            self._peers[address] = find(address)
        return self._peers[address]


def _exit_after(lease: Lease) -> None:
    """End this process, with the writes that it has begun, when its lease runs out."""
    while (left := lease.left) > 0:
        time.sleep(min(left, 1))
    os._exit(1)


_OPTIONS: dict[str, Any] = {"concurrency_groups": {"host": 1, "control": 1}, "enable_task_events": False}
RemoteActor: Any = ray.remote(**_OPTIONS)(RayActor)
