"""Several servers on one database, each on a machine of its own, with the shipped leases, sweep and drain.

Nobody resumes a lost server's runs by hand here: the other servers must take them. A server that exits is started
again, on its old machine or on a new one.
"""

import asyncio

from planray.contracts.errors import PlanrayError
from planray.server.lifecycle import Lifecycle
from simulation.loop import HOME, Machine
from simulation.runtime import Runtime
from simulation.shared_limits import SharedLimits

LEASE = 2
BOUND = 12
"""`assume_stopped_after`, in the seeds that set it. No process is paused for as long as half of it."""


def fleet_settings(settings, seed):
    bound = settings.server.assume_stopped_after
    server = {"lease": LEASE, "drain": 3, "assume_stopped_after": BOUND if isinstance(bound, float | int) else bound}
    at_once = [None, 1, 2][seed % 3]
    tenants = settings.tenants | {"north": settings.tenant("north").model_copy(update={"concurrency": at_once})}
    return settings.model_copy(update={"server": settings.server.model_copy(update=server), "tenants": tenants})


class _NoSchedules:
    async def run(self):
        pass


class Server(Runtime):
    """What `planray serve` runs, without HTTP."""

    def __init__(self, sim, machine):
        self.lifecycle = self._sweeping = None
        super().__init__(sim, machine)

    async def _open(self):
        try:
            await self._open_plane()
        except PlanrayError:
            self.die("as it starts")
            return
        scheduled = self.sim.scheduled
        self.lifecycle = Lifecycle(self.plane, scheduled.ticker(self.plane) if scheduled else _NoSchedules())
        self._sweeping = self.spawn(self._sweep)
        await self.lifecycle.started.wait()
        self.opened.set()

    async def _sweep(self):
        try:
            await self.lifecycle.sweep("http://simulated")
        except PlanrayError:
            self.die("because its actors cannot be started")

    async def _close(self):
        await self.opened.wait()
        self._sweeping.cancel()
        await self.lifecycle.drain()
        await asyncio.wait([self._sweeping])
        await super()._close()


class Fleet:
    def __init__(self, sim, size):
        self.sim, self.size = sim, size
        self.database_started_at = -LEASE
        self.lapsed = set()
        """The owners whose lease has run out at some time, or who have lost a run to a statement that came late."""
        self._expiries = {}
        self._places = []
        self.limits = SharedLimits(sim)

    def servers(self):
        """One for each place in the fleet, started again if it has exited or been told to stop."""
        sim = self.sim
        self._places += [self._start(None) for _ in range(self.size - len(self._places))]
        for place, server in enumerate(self._places):
            if not server.usable:
                self._places[place] = self._start(server.machine if sim.random.random() < 0.5 else None)
        return self._places

    def _start(self, machine):
        sim = self.sim
        if machine is None:
            machine = Machine(sim.faults.jump() if sim.faults.strikes("skew between servers") else 0)
            machine.home = HOME / sim.fresh("machine")
        sim.runtimes.append(Server(sim, machine))
        return sim.runtimes[-1]

    def look(self):
        """Catch up with a write to the leases."""
        self.lapsed.update(owner for owner, expires in self._expiries.items() if expires < self.sim.now)
        self._expiries = dict(self.sim.journal.sqlite.execute("SELECT name, expires FROM owners"))
        self.limits.on_leases(self._expiries)

    def forget_the_lost(self):
        """With `assume_stopped_after = "never"`, a lost server keeps its permits until its row goes, a day later."""
        for server in self.sim.runtimes:
            owner = server.runs and server.runs.owner
            if owner in self._expiries and not (server.alive or server.living() or self.is_alive(owner)):
                self.sim.journal.sqlite.execute("DELETE FROM owners WHERE name = ?", [owner])
                self.look()

    def is_alive(self, owner):
        return self._expiries.get(owner, 0) > self.sim.now

    def has_lapsed(self, server):
        return server.runs.owner in self.lapsed or not self.is_alive(server.runs.owner)

    def prefer_busy(self, server):
        """Mostly a server that has a call under way, since a fault in an idle one shows little."""
        busy = [one for one in self._places if any(actor.attempts for actor in one.living())]
        return self.sim.random.choice([server, *busy, *busy])

    def strike(self, server):
        sim, strikes, random = self.sim, self.sim.faults.strikes, self.sim.random
        seconds = random.choice([0.5, 1.5, 2.5]) * LEASE * random.uniform(0.6, 1)
        if strikes("partition"):
            sim.note(server.name, f"is cut off from the database for {seconds:.1f} s")
            self._cut(server.machine, seconds)
        elif strikes("paused machine"):
            for process in [server, *server.living()]:
                if process.machine is server.machine:
                    process.pause(seconds)
        elif strikes("database restart"):
            sim.note("world", f"the database is down for {seconds:.1f} s")
            self.database_started_at = sim.now + seconds
            for machine in {sim.machine, *(one.machine for one in sim.runtimes)}:
                self._cut(machine, seconds)

    def _cut(self, machine, seconds):
        machine.cut_until = max(machine.cut_until, self.sim.now + seconds)
