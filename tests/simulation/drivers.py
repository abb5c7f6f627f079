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
        world = EngineContext(sim.settings, CATALOG, random=Random(sim.random.random()), validate=True)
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
        ready = core.take_ready()
        if ready.empty:
            self.send_all(ready)
        else:
            self._committing = True
            self.commit_later(ready)

    def commit_later(self, ready):
        self.later(self.sim.faults.latency(), self._commit, ready)

    def _commit(self, ready):
        if self.may_crash("before a commit"):
            return
        stored = self._store(ready)
        if not self.may_crash("between commit and send"):
            self.later(self.sim.faults.latency() / 10, self._go_on, stored)

    def _store(self, ready):
        while True:
            if ready.runs() and self.sim.faults.strikes("failed commit"):
                ready = self._give_up(ready, ready.runs(), "journal_failed")
                continue
            try:
                self.sim.journal.commit(ready)
                return ready
            except Fenced as error:
                ready = self._give_up(ready, error.runs, "fenced")

    def _give_up(self, ready, runs, code):
        self.sim.note(self.address, f"gives up {sorted(runs)}: {code}", count=code)
        return self.core.give_up(ready, sorted(runs), Failure(code=code, message=code))

    def _go_on(self, stored):
        self._committing = False
        self.send_all(stored)
        self.stir()

    def send_all(self, ready):
        sim, core = self.sim, self.core
        for to, message in ready.messages:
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
