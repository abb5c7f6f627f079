"""The host's hold on one Ray actor: it places it, listens to it, notices its death, and makes sure of it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, RayError, TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from planray.actors import shipping
from planray.actors.mailbox import Mailbox
from planray.actors.presence import Presence
from planray.actors.ray_shell import NAMESPACE, Process, RayShell, Surroundings, find
from planray.actors.recipe import Recipe
from planray.actors.supervisor import STOP_TIME, ActorFailed, Place, describe
from planray.contracts.messages import Member
from planray.contracts.settings import Settings
from planray.contracts.values import unpack
from planray.runtime.scheduling.post import Envelope

log = logging.getLogger("planray.actors")

LEAST_PATIENCE = 60.0
"""However low `stall` is, the seconds that an actor may be silent while it starts, or ever if it runs no tools."""
BEATS = 4
EXIT_TIME = 0.5
"""How long Ray gets to end a process itself."""


def cluster_name() -> str:
    return str(ray.get_runtime_context().get_session_name())


class RayBody:
    def __init__(
        self, member: Member, recipe: Callable[[], Recipe], settings: Settings, mailbox: Mailbox, presence: Presence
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
        except RayError as failure:
            error = "its process died" if self._process else str(failure).strip().rpartition("\n")[2]
        except Exception as failure:
            error = describe(failure)
        if error is not None:
            raise ActorFailed(error)
        return Place(process.pid, process.node)

    async def watch(self) -> None:
        least = max(self._settings.stall, LEAST_PATIENCE)
        usual = max(self._settings.stall, 1) if self._member.role == "executor" else least
        acknowledged, patience, missed = 0, least, 0.0
        while missed <= BEATS:
            try:
                poll = _future(self.handle.poll.remote(acknowledged, usual / BEATS))
                # Counting beats, not seconds, keeps a pause of this process from passing for the actor's silence.
                while missed <= BEATS and not await self._settles(poll, patience / BEATS):
                    missed += 1
                if not poll.done():
                    break
                news = poll.result()
            except ActorUnavailableError:
                missed += 0.1 * BEATS / patience
                await asyncio.sleep(0.1)
                continue
            except RayError:
                self._exited = not self._killed.is_set()
                return
            except ActorFailed:
                return
            if isinstance(news, str):
                raise ActorFailed(news)
            if news is not None:
                envelope = Envelope(*unpack(news))
                self._mailbox.accept(envelope)
                acknowledged = envelope.number
            patience, missed = usual, 0
        log.warning("%s has not answered for %g seconds, and is being replaced", self._member.address, patience)

    async def stop(self) -> None:
        try:
            if self._process and not self._killed.is_set():
                with contextlib.suppress(RayError, TimeoutError, ActorFailed):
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
            raise ActorFailed("it was killed")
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
        with contextlib.suppress(RayError):
            process = await handle.locate.remote()
            ray.kill(handle)
            await _end_remotely(process)
        while find(address):
            ray.kill(handle)
            await asyncio.sleep(0.1)


async def _end_remotely(process: Process) -> None:
    """`ray.kill` only asks. Go to the node and see the process gone, unless Ray declares the whole node dead."""
    there = NodeAffinitySchedulingStrategy(process.node, soft=False)
    end = ray.remote(num_cpus=0, scheduling_strategy=there, max_retries=-1)(lambda: process.end(EXIT_TIME))
    with contextlib.suppress(TaskUnschedulableError):
        await end.remote()
