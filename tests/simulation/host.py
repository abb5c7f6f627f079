"""The shipped host, supervisor and actors, in simulated processes on a network that loses, repeats and delays."""

import asyncio
import contextlib

from planray.actors.hosting.executor_locks import RemoteExecutor
from planray.actors.hosting.host import Host
from planray.actors.hosting.lease import lease_length
from planray.actors.hosting.supervisor import STOP_TIME, ActorFailed, ActorLocation, Death, describe
from planray.actors.mailbox import Mailbox
from planray.contracts import protocol as msg
from simulation.loop import Machine, Process, current
from simulation.slots import Slots

CLUSTER = "simulated"


class SimulatedHost(Host):
    """Gives the shipped `Host` the two things that a subclass must: processes and a transport."""

    def __init__(self, deployment):
        self.runtime = current()
        super().__init__(deployment)
        self.runtime.mailbox = self._mailbox

    def _create_process(self, member, make_spec):
        return Actor(self.runtime, member, make_spec)

    def _transmit(self, envelope):
        transmit(self.runtime, self.runtime, envelope)

    async def _kill_foreign(self, address):
        actor = self.runtime.sim.actors[address]
        if not actor.cut_off and self.runtime.sim.random.random() < 0.5:
            actor.die("at the hands of a new owner")

    async def _is_in_cluster(self, remote):
        return self.runtime.sim.same_cluster

    async def _prove_dead(self, remote):
        actor = self.runtime.sim.actors[remote.process[0]]
        actor.kill()
        return not actor.cut_off


def transmit(runtime, sender, envelope):
    sim, faults = sender.sim, sender.sim.faults
    receiver = runtime if envelope.to == msg.HOST else sim.actors[envelope.to]

    def arrive():
        receiver.mailbox.accept(envelope)
        if faults.strikes("lost envelope"):
            sender.later(0, sender.mailbox.resend, envelope)
        else:
            sender.later(faults.latency(), sender.mailbox.acknowledge, envelope.to, envelope.number)

    if not receiver.alive or faults.strikes("lost envelope"):
        sender.mailbox.resend(envelope)
        return
    for _ in range(1 + faults.strikes("repeated envelope")):
        receiver.later(faults.latency(), arrive)


class Actor(Process):
    """The `ActorProcess` of one actor, and what has been seen to pass through its mailbox."""

    def __init__(self, runtime, member, make_spec):
        sim = runtime.sim
        self.remote = member.role == "executor" and sim.random.random() < sim.remote_share
        machine = Machine(sim.faults.skew()) if self.remote else runtime.machine
        super().__init__(sim, member.address, machine)
        sim.actors[member.address] = self
        sim.processes.append(self)
        runtime.actors.append(self)
        self.runtime, self.role = runtime, member.role
        self.mailbox = _WatchedMailbox(self)
        self.body = None
        """The shipped actor."""
        self.core = None
        """An Orchestrator's core."""
        self.slots = Slots(sim.settings, runtime.last_dispatch, bool(sim.fleet)) if member.role == "scheduler" else None
        self.attempts = {}
        """By ticket, those that an executor has been given and not told to forget."""
        self.unbegun = set()
        """The tickets among them whose call has neither begun nor been reported as over."""
        self.grants = {}
        self.cut_off = False
        """Whether its machine is taken for dead, so that nobody can kill it or see it die."""
        self.dismissed = False
        """Whether its host has told it to stop, or has tried to kill it."""
        self.proven_dead = False
        self._make_spec = make_spec
        self._serving = None
        self._error = None
        self._gone = asyncio.Event()
        """Set, in the host's process, when the host takes it for dead."""

    # For the supervisor, in the host's process

    async def start(self):
        await asyncio.sleep(self.sim.faults.latency())
        if not self.alive:
            raise ActorFailed("it was killed as it started")
        self._serving = self.spawn(self._serve)
        return ActorLocation(0, "elsewhere" if self.remote else "home")

    async def watch(self):
        await self._gone.wait()
        if self._error:
            raise ActorFailed(self._error)

    async def stop(self):
        self.dismissed = True
        if self._serving:
            self.later(self.sim.faults.latency(), self._serving.cancel)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._gone.wait(), STOP_TIME)
        self.kill()

    def kill(self):
        self.dismissed = True
        if not self.cut_off:
            self.die("at its host's hands")

    async def ensure_dead(self):
        self.kill()
        if self.cut_off:
            return Death(proven=False, bound=lease_length(self.sim.settings))
        self.proven_dead = True
        return Death(proven=True)

    # Its life

    async def _serve(self):
        self.body = self._make_spec().build(self.mailbox, own_process=True)
        try:
            await self.body.serve()
        except Exception as error:
            self._error = describe(error)
            self.sim.promises.on_actor_raised(self, error)
        finally:
            self.die("of an error" if self._error else "when told to stop")

    def on_death(self):
        for deed in self.sim.ledger.running_in(self):
            deed.stop(self.sim.now)
        self.runtime.later(self.sim.random.random() / 3, self._gone.set)

    def cut(self):
        """Its machine is reported dead, and is not. It lives on until its lease runs out, at the latest."""
        self.sim.note(self.name, "is reported dead")
        self.cut_off = True
        self.runtime.later(0, self._gone.set)
        self.outlive_its_host()

    def outlive_its_host(self):
        seconds = min(self.sim.random.choice([1, 3, 8]) * self.sim.random.random(), lease_length(self.sim.settings))
        self.sim.world.later(seconds, self.die, "as an orphan")


class _WatchedMailbox(Mailbox):
    """Shows the checks what its actor hears and says."""

    def __init__(self, actor):
        super().__init__(actor.name, lambda envelope: transmit(actor.runtime, actor, envelope))
        self._actor, self._promises = actor, actor.sim.promises

    def send(self, to, message):
        actor = self._actor
        actor.sim.note(actor.name, message)
        if isinstance(message, msg.Finished) and message.over:
            actor.unbegun.discard(message.ticket)
        actor.sim.check(self._promises.on_said, actor, to, message)
        super().send(to, message)

    async def receive(self, timeout=None):
        actor = self._actor
        actor.sim.check(self._promises.on_turn_ended, actor)
        batch = await super().receive(timeout)
        for sender, message in batch:
            actor.sim.check(self._promises.on_heard, actor, sender, message)
            if actor.slots:
                continue
            if isinstance(message, msg.Attempt):
                actor.attempts[message.ticket] = message
                actor.unbegun.add(message.ticket)
            elif isinstance(message, msg.Grant):
                actor.grants[message.ticket] = message
                await actor.may_crash("with a grant in hand")
            elif isinstance(message, msg.Forget):
                actor.attempts.pop(message.ticket, None)
                actor.grants.pop(message.ticket, None)
                actor.unbegun.discard(message.ticket)
        return batch


class ExecutorLock:
    """In place of the files in a home that say whether an executor may be alive."""

    def __init__(self, home, address):
        self._actor = current().sim.actors[address]

    def is_held(self):
        actor = self._actor
        return actor.runtime.alive and not actor.dismissed if actor.remote else actor.alive

    def remote(self):
        actor = self._actor
        if actor.remote and not actor.proven_dead:
            return RemoteExecutor(CLUSTER, lease_length(actor.sim.settings), (actor.name, 0, 0))
        return None

    def erase(self):
        self._actor.proven_dead = True
