"""Runs the actors as tasks of the caller's event loop. Messages are still encoded, so no two actors share an object."""

import asyncio
import logging
import os
from collections.abc import Callable

from filelock import BaseFileLock

from planray.actors.execution.worker import AttemptWorker
from planray.actors.hosting.actor_spec import Actor, ActorSpec
from planray.actors.hosting.executor_locks import ExecutorLock
from planray.actors.hosting.host import Deployment, Host
from planray.actors.hosting.supervisor import STOP_TIME, ActorFailed, ActorProcess, Place, describe
from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import HOST, Member
from planray.runtime.messaging.links import Envelope
from planray.specialists.threads import tell

log = logging.getLogger("planray.actors")


class InProcessHost(Host):
    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment)
        self._mailboxes = {HOST: self._mailbox}

    def _body(self, member: Member, recipe: Callable[[], ActorSpec]) -> ActorProcess:
        self._mailboxes[member.address] = Mailbox(member.address, self._transmit)
        return _Task(member, recipe, self._mailboxes, ExecutorLock(self.deployment.home, member.address))

    def _transmit(self, envelope: Envelope) -> None:
        sender, receiver = self._mailboxes.get(envelope.sender), self._mailboxes.get(envelope.to)
        if sender and receiver:
            receiver.accept(envelope)
            sender.acknowledge(envelope.to, envelope.number)


class _Task:
    def __init__(
        self, member: Member, recipe: Callable[[], ActorSpec], mailboxes: dict[str, Mailbox], presence: ExecutorLock
    ) -> None:
        self._member = member
        self._recipe = recipe
        self._mailboxes = mailboxes
        self._mailbox = mailboxes[member.address]
        self._presence = presence
        self._task: asyncio.Task[None] | None = None
        self._killed = False
        self._over = asyncio.Event()

    async def start(self) -> Place:
        try:
            if self._killed:
                raise RuntimeError("it was killed before it started")
            actor = self._recipe().build(self._mailbox, own_process=False)
            lock = self._presence.hold() if self._member.role == "executor" else None
        except Exception as error:
            self._over.set()
            raise ActorFailed(describe(error)) from error
        self._task = asyncio.create_task(actor.serve())
        self._task.add_done_callback(lambda _: self._outlast_threads(actor, lock))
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
        # A runtime that is closing does not wait for a stuck thread. The lock tells the next owner of it.
        self._over.set()

    def kill(self) -> None:
        # The dead say nothing, although a cancelled task still runs its clean-up.
        self._mailboxes.pop(self._member.address, None)
        if self._task and not self._killed:
            self._task.cancel()
        self._killed = True

    async def bury(self) -> None:
        self.kill()
        await self._over.wait()

    def _outlast_threads(self, actor: Actor, lock: BaseFileLock | None) -> None:
        """Cancelling a task stops no thread, so an executor is dead only when the last of its writes has returned."""
        loop = asyncio.get_running_loop()

        def release() -> None:
            if lock:
                lock.release()
                self._presence.erase()
            tell(loop, self._over.set)

        if isinstance(actor, AttemptWorker):
            actor.when_still(release)
        else:
            release()
