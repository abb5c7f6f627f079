"""Runs each actor in a process of its own, on a Ray cluster. Ray is imported only once the cluster is on its way up."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from planray.actors.cluster import Connection
from planray.actors.courier import Courier
from planray.actors.host import Deployment, Host
from planray.actors.presence import Presence
from planray.actors.recipe import Recipe
from planray.actors.supervisor import Body
from planray.contracts.messages import Member
from planray.runtime.scheduling.post import Envelope

if TYPE_CHECKING:
    from planray.actors.ray_body import RayBody


class RayHost(Host):
    def __init__(self, deployment: Deployment, address: str | None = None) -> None:
        super().__init__(deployment)
        self._connection = Connection(address)
        self._courier = Courier(self._mailbox, self._handle_of)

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

    def _body(self, member: Member, recipe: Callable[[], Recipe]) -> Body:
        from planray.actors.ray_body import RayBody

        presence = Presence(self.deployment.home, member.address)
        return RayBody(member, recipe, self.deployment.settings, self._mailbox, presence)

    def _transmit(self, envelope: Envelope) -> None:
        self._courier.carry(envelope)

    def _handle_of(self, address: str) -> Any:
        seat = self._supervisor.seats.get(address)
        return seat and cast("RayBody", seat.body).handle

    async def _outlive(self, address: str, presence: Presence) -> bool:
        if not presence.is_held() and presence.cluster() is None:
            return True
        await asyncio.to_thread(self._connection.open)
        from planray.actors.ray_body import cluster_name, put_down

        await put_down(address)
        return presence.cluster() == cluster_name() or await super()._outlive(address, presence)
