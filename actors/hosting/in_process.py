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
from planray.actors.hosting.supervisor import STOP_TIME, ActorFailed, ActorLocation, ActorProcess, Death, describe
from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import HOST, Member
from planray.runtime.messaging.links import Envelope
from planray.specialists.threads import tell

log = logging.getLogger("planray.actors")


class InProcessHost(Host):
    """A host that needs no Ray: each actor is an asyncio task."""

    def __init__(self, deployment: Deployment) -> None:
        super().__init__(deployment)
        self._mailboxes = {HOST: self._mailbox}
        """By address, the mailbox of the host and of each actor that has not been killed."""

    def _create_process(self, member: Member, make_spec: Callable[[], ActorSpec]) -> ActorProcess:
        self._mailboxes[member.address] = Mailbox(member.address, self._transmit)
        return _TaskProcess(member, make_spec, self._mailboxes, ExecutorLock(self.deployment.home, member.address))

    def _transmit(self, envelope: Envelope) -> None:
        sender, receiver = self._mailboxes.get(envelope.sender), self._mailboxes.get(envelope.to)
        if sender and receiver:
            receiver.accept(envelope)
            sender.acknowledge(envelope.to, envelope.number)


class _TaskProcess:
    """An `ActorProcess` that is a task."""

    def __init__(
        self,
        member: Member,
        make_spec: Callable[[], ActorSpec],
        mailboxes: dict[str, Mailbox],
        executor_lock: ExecutorLock,
    ) -> None:
        self._member = member
        self._make_spec = make_spec
        self._mailboxes = mailboxes
        self._mailbox = mailboxes[member.address]
        self._executor_lock = executor_lock
        self._task: asyncio.Task[None] | None = None
        self._killed = False
        self._dead = asyncio.Event()

    async def start(self) -> ActorLocation:
        try:
            if self._killed:
                raise RuntimeError("it was killed before it started")
            actor = self._make_spec().build(self._mailbox, own_process=False)
            lock = self._executor_lock.hold() if self._member.role == "executor" else None
        except Exception as error:
            self._dead.set()
            raise ActorFailed(describe(error)) from error
        self._task = asyncio.create_task(actor.serve())
        self._task.add_done_callback(lambda _: self._mark_dead_after_writes(actor, lock))
        return ActorLocation(os.getpid(), "local")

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
        # A tool's thread may still be writing, and closing does not wait for it. The executor's lock stays held until
        # it returns, which tells the run's next owner to wait.
        self._dead.set()

    def kill(self) -> None:
        # Remove the mailbox first, so that messages sent during clean-up are dropped, as after a crash.
        self._mailboxes.pop(self._member.address, None)
        if self._task and not self._killed:
            self._task.cancel()
        self._killed = True

    async def ensure_dead(self) -> Death:
        self.kill()
        await self._dead.wait()
        return Death(proven=True)

    def _mark_dead_after_writes(self, actor: Actor, lock: BaseFileLock | None) -> None:
        """Cancelling a task stops no thread, so an executor is dead only when the last of its writes has returned."""
        loop = asyncio.get_running_loop()

        def release() -> None:
            if lock:
                lock.release()
                self._executor_lock.erase()
            tell(loop, self._dead.set)

        if isinstance(actor, AttemptWorker):
            actor.after_last_write(release)
        else:
            release()
