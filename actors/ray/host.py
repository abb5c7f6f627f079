"""Runs each actor in a process of its own, on a Ray cluster. Ray is imported only once the cluster is on its way up."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from planray.actors.hosting.actor_spec import ActorSpec
from planray.actors.hosting.executor_locks import ExecutorLock
from planray.actors.hosting.host import Deployment, Host
from planray.actors.hosting.supervisor import ActorProcess
from planray.actors.ray.connection import Connection
from planray.actors.ray.transport import RayTransport
from planray.contracts.protocol import Member
from planray.runtime.messaging.links import Envelope

if TYPE_CHECKING:
    from planray.actors.ray.process import RayProcess


class RayHost(Host):
    def __init__(self, deployment: Deployment, address: str | None = None) -> None:
        super().__init__(deployment)
        self._connection = Connection(address)
        self._courier = RayTransport(self._mailbox, self._handle_of)

    async def start(self) -> None:
        try:
            await asyncio.to_thread(self._connection.open)
        except BaseException:
            await self.close(drain=False)
            raise
        await super().start()

    async def close(self, drain: bool = True) -> None:
        try:
            await super().close(drain)
        finally:
            self._courier.keep(())
            await asyncio.to_thread(self._connection.close)

    def _body(self, member: Member, recipe: Callable[[], ActorSpec]) -> ActorProcess:
        from planray.actors.ray.process import RayProcess

        presence = ExecutorLock(self.deployment.home, member.address)
        return RayProcess(member, recipe, self.deployment.settings, self._mailbox, presence)

    def _transmit(self, envelope: Envelope) -> None:
        self._courier.carry(envelope)

    def _handle_of(self, address: str) -> Any:
        seat = self._supervisor.seats.get(address)
        return seat and cast("RayProcess", seat.body).handle

    async def _outlive(self, address: str, presence: ExecutorLock) -> bool:
        if not presence.is_held() and presence.cluster() is None:
            return True
        await asyncio.to_thread(self._connection.open)
        from planray.actors.ray.process import cluster_name, put_down

        await put_down(address)
        return presence.cluster() == cluster_name() or await super()._outlive(address, presence)
