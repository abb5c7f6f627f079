"""Runs the actors as tasks of the caller's event loop. Messages are still encoded, so no two actors share an object."""

import asyncio
import logging
import os
from collections.abc import Callable

from filelock import BaseFileLock

from planray.actors.host import Deployment, Host
from planray.actors.mailbox import Mailbox
from planray.actors.presence import Presence
from planray.actors.recipe import Recipe
from planray.actors.supervisor import STOP_TIME, ActorFailed, Body, Place, describe
from planray.contracts.messages import HOST, Member
from planray.runtime.scheduling.post import Envelope

log = logging.getLogger("planray.actors")


class LocalHost(Host):
    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment)
        self._mailboxes = {HOST: self._mailbox}

    def _body(self, member: Member, recipe: Callable[[], Recipe]) -> Body:
        self._mailboxes[member.address] = Mailbox(member.address, self._transmit)
        return _Task(member, recipe, self._mailboxes, Presence(self.deployment.home, member.address))

    def _transmit(self, envelope: Envelope) -> None:
        sender, receiver = self._mailboxes.get(envelope.sender), self._mailboxes.get(envelope.to)
        if sender and receiver:
            receiver.accept(envelope)
            sender.acknowledge(envelope.to, envelope.number)


class _Task:
    def __init__(
        self, member: Member, recipe: Callable[[], Recipe], mailboxes: dict[str, Mailbox], presence: Presence
    ) -> None:
        self._member = member
        self._recipe = recipe
        self._mailboxes = mailboxes
        self._mailbox = mailboxes[member.address]
        self._presence = presence
        self._lock: BaseFileLock | None = None
        self._task: asyncio.Task[None] | None = None
        self._killed = False

    async def start(self) -> Place:
        if self._killed:
            raise ActorFailed("it was killed before it started")
        try:
            actor = self._recipe().build(self._mailbox, own_process=False)
            self._lock = self._presence.hold() if self._member.role == "executor" else None
        except Exception as error:
            raise ActorFailed(describe(error)) from error
        self._task = asyncio.create_task(actor.serve())
        return Place(os.getpid(), "local")

    async def watch(self) -> None:
        assert self._task
        await asyncio.wait([self._task])
        if not self._task.cancelled() and (error := self._task.exception()):
            log.info("%s raised", self._member.address, exc_info=error)
            raise ActorFailed(describe(error))

    async def stop(self) -> None:
        self.kill()
        if self._task:
            await asyncio.wait([self._task], timeout=STOP_TIME)

    def kill(self) -> None:
        # The dead say nothing, although a cancelled task still runs its clean-up.
        self._mailboxes.pop(self._member.address, None)
        if self._task and not self._killed:
            self._task.cancel()
        self._killed = True

    async def bury(self) -> None:
        self.kill()
        if self._lock:
            self._lock.release()
            self._presence.erase()
