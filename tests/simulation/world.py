"""One seed: runs are submitted into a storm of faults; then the faults stop, and every run must end."""

from collections import Counter
from random import Random

from planray.contracts.protocol import Drain
from planray.contracts.results import ENDED
from simulation.clock import Clock
from simulation.faults import Faults
from simulation.host import Host
from simulation.journal import Journal
from simulation.ledger import Ledger
from simulation.people import People
from simulation.promises import Promises
from simulation.tools import random_settings

BEAT = 0.3
PATIENCE = 300
"""Virtual seconds in which every run must end once the faults have stopped."""
MOST_TICKS = 300_000


class Simulation:
    def __init__(self, seed):
        self.seed = seed
        self.random = Random(seed)
        self.clock = Clock()
        self.trace = []
        self.seen = Counter()
        """How often each kind of thing happened."""
        self._names = Counter()
        self.faults = Faults(self.random, self.seen)
        self.settings = random_settings(self.random)
        self.ledger = Ledger()
        self.promises = Promises(self)
        self.journal = Journal(self.promises.on_stored)
        self.people = People(self)
        self.hosts = [Host(self)]
        self._calm_at = self.clock.now + self.random.uniform(2, 10)
        self._over = False

    @property
    def host(self):
        """The runtime that people use now."""
        if not self.hosts[-1].alive:
            self.hosts.append(Host(self))
        return self.hosts[-1]

    def fresh(self, kind):
        self._names[kind] += 1
        return f"{kind}{self._names[kind]}"

    def note(self, who, what, count=None):
        self.trace.append((self.clock.now, who, what))
        if count:
            self.seen[count] += 1

    def run(self):
        """Raises `Broken`, or whatever the core raised."""
        self.people.submit()
        for _ in range(self.random.randint(0, 2)):
            self.clock.after(self.random.uniform(0, 2), self.people.submit)
        self.clock.after(BEAT, self._beat)
        for _ in range(MOST_TICKS):
            if self._over or not self.clock.tick():
                break
        self.promises.at_the_end()
        return self

    def _beat(self):
        now = self.clock.now
        self.faults.stopped = now > self._calm_at
        self._strike()
        self.people.attend()
        self._over = self.faults.stopped and (not self.promises.unfinished() or now > self._calm_at + PATIENCE)
        self.clock.after(BEAT * self.random.uniform(0.2, 1.8), self._beat)

    def _strike(self):
        host, strikes, random = self.host, self.faults.strikes, self.random
        if strikes("meddling"):
            self.people.meddle()
        if strikes("kill") and (living := host.living()):
            host.kill(random.choice(living))
        if strikes("outage"):
            host.crash(orphans=random.random() < 0.4)
        elif strikes("shutdown"):
            host.request(Drain)
            host.later(5, host.crash)
        elif strikes("takeover"):
            # The old runtime is taken for dead, and is not: it goes on until the fence stops it.
            host.later(random.uniform(1, 5), host.crash)
            self.hosts.append(Host(self))
            for run in list(host.runs):
                if self.journal.rows[run].status not in ENDED:
                    self.people.take_over(run)
