"""The shipped cores of the Orchestrator and the Scheduler, driven as their actors drive them, on virtual time."""

from itertools import count
from random import Random

from planray.contracts.results import Failure
from planray.runtime.engine.active_run import EngineContext
from planray.runtime.engine.orchestrator import OrchestratorCore
from planray.runtime.journal.interface import Fenced
from planray.runtime.scheduling.scheduler import SchedulerCore
from simulation.network import Actor
from simulation.slots import Slots
from simulation.tools import CATALOG

INBOX_INTERVAL = 0.5


def _raise(run, error):
    raise error


class Orchestrator(Actor):
    def __init__(self, sim, host, address):
        super().__init__(sim, host, address)
        world = EngineContext(sim.settings, CATALOG, random=Random(sim.random.random()))
        self.core = OrchestratorCore(world, sim.journal.value, _raise)
        self._committing = False

    def listen(self):
        if not self._committing:
            super().listen()

    def turn(self, batch):
        sim, core, now = self.sim, self.core, self.sim.clock.now
        for sender, message in batch:
            core.handle(sender, message, now)
        if core.to_load:
            core.load(sim.journal.adopt(self.host.owner, core.to_load), now)
        if core.wants_inbox or sim.random.random() < 0.3:
            core.decide(sim.journal.inbox(self.host.owner), now)
        steps, slice = count(), sim.random.choice([2, 10, 1000, 1000])
        core.advance(now, lambda: next(steps) < slice)
        if any(core.pending()):
            self._committing = True
            self.later(sim.faults.latency(), self.commit)
        else:
            self.release()

    def commit(self):
        if self.may_crash("before a commit"):
            return
        self.store()
        if not self.may_crash("between commit and send"):
            self.later(self.sim.faults.latency() / 10, self._go_on)

    def store(self):
        core = self.core
        while any(pending := core.pending()):
            if self.sim.faults.strikes("failed commit"):
                self._give_up(core.pending_runs(), "journal_failed")
                continue
            try:
                return self.sim.journal.commit(*pending)
            except Fenced as error:
                self._give_up(error.runs, "fenced")
        return None

    def _give_up(self, runs, code):
        self.sim.note(self.address, f"gives up {sorted(runs)}: {code}", count=code)
        self.core.give_up(sorted(runs), Failure(code=code, message=code))

    def _go_on(self):
        self._committing = False
        self.release()
        self.stir()

    def release(self):
        sim, core = self.sim, self.core
        released, messages = core.committed()
        sim.journal.release(self.host.owner, released)
        for to, message in messages:
            sim.promises.on_sent(self, message)
            self.send(to, message)
        sim.promises.on_turn_ended(self)
        if core.wake_at is not None:
            self.stir(max(core.wake_at - sim.clock.now, 1e-4))
        if core.runs:
            self.stir(1e-4 if core.wants_inbox else INBOX_INTERVAL)


class Scheduler(Actor):
    def __init__(self, sim, host, address):
        super().__init__(sim, host, address)
        self._dispatcher = SchedulerCore(sim.settings, CATALOG)
        self.slots = Slots(sim.settings, host.last_dispatch)

    def turn(self, batch):
        now = self.sim.clock.now
        for sender, message in batch:
            self.slots.heard(sender, message, now)
            self._dispatcher.handle(sender, message, now)
        for to, message in self._dispatcher.dispatch(now):
            self.slots.said(to, message, now)
            self.sim.promises.on_dispatched(self, message)
            self.send(to, message)
        self.slots.check_none_is_idle(now)
        if self._dispatcher.wake_at is not None:
            self.stir(self._dispatcher.wake_at - now + 1e-9)
