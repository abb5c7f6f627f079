"""The processes that people use: a runtime with the shipped control plane, and a command line with only the journal."""

import asyncio
from collections import defaultdict

from planray.control.options import RuntimeOptions
from planray.control.plane import ControlPlane
from planray.control.reader import StoredRuns
from simulation.calls import TOOLS
from simulation.host import SimulatedHost
from simulation.journal import open_journal
from simulation.loop import Process, current


class CommandLine(Process):
    def __init__(self, sim, kind="cli", machine=None):
        super().__init__(sim, sim.fresh(kind), machine or sim.machine)
        sim.processes.append(self)
        self.runs = None
        self.taken_for_dead = False
        """Whether others find its locks free although it lives."""
        self.opened = asyncio.Event()
        self.spawn(self._open)

    @property
    def usable(self):
        return self.alive

    async def _open(self):
        self.runs = StoredRuns(await open_journal(self.machine.home))
        self.opened.set()


class Runtime(CommandLine):
    def __init__(self, sim, machine=None):
        super().__init__(sim, "runtime", machine)
        self.plane = self.mailbox = self._firing = None
        self.actors = []
        self.closing = False
        self.last_dispatch = {}
        self.began = defaultdict(list)
        """By tool or model, the true times at which its calls began."""

    @property
    def usable(self):
        return self.alive and not (self.closing or self.taken_for_dead)

    async def _open(self):
        await self._open_plane()
        if self.sim.scheduled:
            self._firing = self.spawn(self.sim.scheduled.ticker(self.plane).run)
        self.opened.set()

    async def _open_plane(self):
        options = RuntimeOptions(TOOLS, self.sim.settings, None, None, True, None, {}, host=SimulatedHost)
        self.plane = await ControlPlane(self.machine.home, None, options).__aenter__()
        self.runs = self.plane.runs

    def living(self):
        return [actor for actor in self.actors if actor.alive]

    def shut_down(self):
        self.closing = True
        self.spawn(self._close)

    async def _close(self):
        await self.opened.wait()
        if self._firing:
            self._firing.cancel()
        await self.plane.__aexit__()
        self.die("when it has closed")

    def on_death(self):
        """Its actors die with it, but an executor may go on for a while, with nobody to hear it."""
        orphans = self.sim.random.random() < 0.4
        for actor in self.living():
            if actor.role == "executor" and orphans:
                actor.outlive_its_host()
            elif not actor.cut_off:
                actor.die("with its host")


class Owner:
    """In place of the OS lock that shows an owner of runs to be alive."""

    def __init__(self, home):
        process = current()
        self._owners, self.name = process.sim.owners, process.sim.fresh("owner")
        self._owners[self.name] = process

    async def close(self):
        del self._owners[self.name]


def is_alive(owner, sim):
    if sim.fleet:
        return sim.fleet.is_alive(owner)
    process = sim.owners.get(owner)
    return process is not None and process.alive and not process.taken_for_dead
