"""The host's hold on one Ray actor: it places it, listens to it, notices its death, and makes sure of it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any, cast

import ray
from ray.exceptions import ActorUnavailableError, RayError, TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from planray.actors.hosting.actor_spec import ActorSpec
from planray.actors.hosting.executor_locks import ExecutorLock
from planray.actors.hosting.supervisor import STOP_TIME, ActorFailed, Place, describe
from planray.actors.mailbox import Mailbox
from planray.actors.ray import code_shipping as shipping
from planray.actors.ray.actor import NAMESPACE, Process, RayShell, Surroundings, find
from planray.contracts.protocol import Member
from planray.contracts.settings.core import Settings
from planray.contracts.values import unpack
from planray.runtime.messaging.links import Envelope

log = logging.getLogger("planray.actors")

LEAST_PATIENCE = {"executor": 5.0, "replanner": 5.0, "orchestrator": 60.0, "scheduler": 60.0}
"""The seconds that an actor may be silent, however low `stall` is. A busy machine must not pass for a hung actor."""
BEATS = 4
RETRY_DELAY = 0.1
EXIT_TIME = 0.5
"""How long Ray gets to end a process itself."""


class _Killed(Exception):
    pass


def cluster_name() -> str:
    return str(ray.get_runtime_context().get_session_name())


class RayProcess:
    def __init__(
        self,
        member: Member,
        recipe: Callable[[], ActorSpec],
        settings: Settings,
        mailbox: Mailbox,
        presence: ExecutorLock,
    ) -> None:
        self._member = member
        self._recipe = recipe
        self._settings = settings
        self._mailbox = mailbox
        self._presence = presence
        self._home_node = ray.get_runtime_context().get_node_id()
        self._process: Process | None = None
        self._exited = False
        self._killed = asyncio.Event()
        self.handle: Any = None

    async def start(self) -> Place:
        if self._killed.is_set():
            raise ActorFailed("it was killed before it started")
        try:
            recipe = self._recipe()
            pickled = shipping.dumps(recipe)
            options = self._placement(runs_tools=recipe.kit is not None)
            address = self._member.address
            self.handle = RayShell.options(name=address, namespace=NAMESPACE, **options).remote(address)
            self._process = process = await self._call(self.handle.locate.remote())
            at_home = process.node == self._home_node
            if not at_home:
                self._presence.note_cluster(cluster_name())
            error = await self._call(self.handle.start.remote(pickled, Surroundings.here() if at_home else None))
        except _Killed:
            error = "it was killed as it started"
        except RayError as failure:
            error = "its process died" if self._process else str(failure).strip().rpartition("\n")[2]
        except Exception as failure:
            error = describe(failure)
        if error is not None:
            raise ActorFailed(error)
        return Place(process.pid, process.node)

    async def watch(self) -> None:
        patience = max(self._settings.stall, LEAST_PATIENCE[self._member.role])
        acknowledged = 0
        while True:
            try:
                news = await self._poll(acknowledged, beat=patience / BEATS)
            except TimeoutError:
                log.warning("%s has not answered for %g seconds, and is being replaced", self._member.address, patience)
                return
            except (RayError, _Killed):
                self._exited = not self._killed.is_set()
                return
            if isinstance(news, str):
                raise ActorFailed(news)
            if news is not None:
                envelope = Envelope(*unpack(news))
                self._mailbox.accept(envelope)
                acknowledged = envelope.number

    async def _poll(self, acknowledged: int, beat: float) -> bytes | str | None:
        # Counting beats, not seconds, keeps a pause of this process from passing for the actor's silence.
        silence, poll = 0.0, None
        while silence <= BEATS * beat:
            poll = poll or _future(self.handle.poll.remote(acknowledged, beat))
            if not await self._settles(poll, beat):
                silence += beat
            elif isinstance(poll.exception(), ActorUnavailableError):
                silence, poll = silence + RETRY_DELAY, None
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
        if self.handle and not self._killed.is_set():
            ray.kill(self.handle)
        self._killed.set()

    async def bury(self) -> None:
        self.kill()
        if self._process and self._process.node == self._home_node:
            await asyncio.to_thread(self._process.end, EXIT_TIME)
        elif self._process and not self._exited:
            await _end_remotely(self._process)
        self._presence.erase()

    async def _call(self, reference: Any) -> Any:
        result = _future(reference)
        await self._settles(result, None)
        return result.result()

    async def _settles(self, result: asyncio.Future[Any], timeout: float | None) -> bool:
        """Ray may never answer for an actor that was killed while it hung, so a kill ends the wait too."""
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
    """A call's result, which may be abandoned: the failure of a call to an actor that we killed is no news."""
    future = asyncio.wrap_future(reference.future())
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


async def put_down(address: str) -> None:
    """Kill another runtime's actor if this cluster still has it, and return when it is dead."""
    if handle := find(address):
        with contextlib.suppress(RayError, TimeoutError):
            process = await asyncio.wait_for(_future(handle.locate.remote()), STOP_TIME)
            ray.kill(handle)
            await _end_remotely(process)
        while find(address):
            ray.kill(handle)
            await asyncio.sleep(RETRY_DELAY)


async def _end_remotely(process: Process) -> None:
    """`ray.kill` only asks. Go to the node and see the process gone, unless Ray declares the whole node dead."""
    there = NodeAffinitySchedulingStrategy(process.node, soft=False)
    end = ray.remote(lambda: process.end(EXIT_TIME)).options(num_cpus=0, scheduling_strategy=there)
    while True:
        try:
            await end.remote()
            return
        except TaskUnschedulableError:
            return
        except RayError as error:
            log.warning("cannot yet confirm the end of process %d on node %s: %s", process.pid, process.node, error)
            await asyncio.sleep(STOP_TIME)
