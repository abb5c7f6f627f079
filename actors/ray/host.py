"""Runs each actor in a process of its own, on a Ray cluster. Ray is imported only once the cluster is on its way up."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from planray.actors.hosting.actor_spec import ActorSpec
from planray.actors.hosting.executor_locks import ExecutorLock, RemoteExecutor
from planray.actors.hosting.host import Deployment, Host
from planray.actors.hosting.supervisor import ActorProcess
from planray.actors.ray.connection import ClusterConnection
from planray.actors.ray.transport import RayTransport
from planray.contracts.protocol import Member
from planray.runtime.messaging.links import Envelope

if TYPE_CHECKING:
    from planray.actors.ray.cluster_watch import ClusterWatch
    from planray.actors.ray.process import RayProcess

TROUBLING_SILENCE = 12.0
"""Seconds for which an actor may be silent before the runtime counts as unable to work."""


class RayHost(Host):
    """A host whose actors are Ray actors, on the cluster at `address` or on an embedded one."""

    def __init__(self, deployment: Deployment, address: str | None = None) -> None:
        super().__init__(deployment)
        self._connection = ClusterConnection(address)
        self._transport = RayTransport(self._mailbox, self._handle_of)
        self._cluster: ClusterWatch | None = None

    async def start(self) -> None:
        try:
            await asyncio.to_thread(self._connection.open)
        except BaseException:
            await self.close(drain=False)
            raise
        from planray.actors.ray.cluster_watch import ClusterWatch

        self._cluster = ClusterWatch(self._supervisor.abandon)
        await super().start()

    async def close(self, drain: bool = True) -> None:
        try:
            await super().close(drain)
        finally:
            self._transport.close()
            try:
                if self._cluster:
                    await self._cluster.close()
            finally:
                await asyncio.to_thread(self._connection.close)

    def trouble(self) -> str | None:
        if self._cluster and self._cluster.silence:
            return "Ray does not answer"
        for actor in self._supervisor.actors.values():
            if actor.member.role != "executor" and cast("RayProcess", actor.process).silence >= TROUBLING_SILENCE:
                return f"the {actor.member.role.capitalize()} does not answer"
        return super().trouble()

    def _create_process(self, member: Member, make_spec: Callable[[], ActorSpec]) -> ActorProcess:
        from planray.actors.ray.process import RayProcess

        assert self._cluster
        executor_lock = ExecutorLock(self.deployment.home, member.address)
        return RayProcess(member, make_spec, self.deployment.settings, self._mailbox, executor_lock, self._cluster)

    def _transmit(self, envelope: Envelope) -> None:
        self._transport.transmit(envelope)

    def _handle_of(self, address: str) -> Any:
        actor = self._supervisor.actors.get(address)
        return actor and cast("RayProcess", actor.process).handle

    async def _connect(self) -> None:
        """Raises once the host has closed: a call to Ray after its shutdown would start a cluster, not on loopback."""
        await asyncio.to_thread(self._connection.open)
        self._require_open()

    async def _kill_foreign(self, address: str) -> None:
        await self._connect()
        from planray.actors.ray.process import kill_by_address

        await kill_by_address(address)

    async def _is_in_cluster(self, remote: RemoteExecutor) -> bool:
        await self._connect()
        from planray.actors.ray.process import cluster_name

        return remote.cluster == cluster_name()

    async def _prove_dead(self, remote: RemoteExecutor) -> bool:
        from planray.actors.ray.actor import ProcessIdentity
        from planray.actors.ray.process import end_remotely

        return remote.process is not None and await end_remotely(ProcessIdentity(*remote.process))
