"""Many processes on one virtual-time event loop. Each callback belongs to the process that scheduled it.

A process that is paused or dead runs none of its callbacks, so a kill runs no `finally` block, as with SIGKILL. Two
processes must therefore share no future: one reaches another only through `Process.later`.
"""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from planray.actors.hosting.virtual_time import VirtualClock, VirtualTimeLoop

START = 1_000_000.0
HOME = Path("/simulated")


@dataclass(eq=False)
class Machine:
    skew: float = 0
    """How far its wall clock is ahead of the true time."""
    home: Path = HOME
    cut_until: float = 0
    """The true time until which it cannot reach the database."""


class Process:
    def __init__(self, sim, name, machine):
        self.sim, self.name, self.machine = sim, name, machine
        self.alive = self.running = True
        self.held = []
        """The callbacks that came due while it was not running."""

    def later(self, delay, action, *args):
        """Have this process call `action`, whichever process asks."""
        loop = self.sim.loop
        asking, loop.process = loop.process, self
        if delay:
            loop.call_later(delay, action, *args)
        else:
            loop.call_soon(action, *args)
        loop.process = asking

    def spawn(self, function, *args):
        """Start a task in this process. It is a failure of the seed if the task raises."""
        loop = self.sim.loop
        asking, loop.process = loop.process, self
        task = loop.create_task(function(*args))
        task.add_done_callback(self._on_done)
        loop.process = asking
        return task

    def _on_done(self, task):
        if not task.cancelled() and (error := task.exception()):
            self.sim.fail(error)

    def pause(self, seconds):
        if self.running:
            self.sim.note(self.name, f"is paused for {seconds:.1f} s")
            self.running = False
            self.sim.world.later(seconds, lambda: self.alive and self.go_on())

    def go_on(self):
        self.running = True
        held, self.held = self.held, []
        self.sim.loop._ready.extend(held)

    def die(self, moment):
        if self.alive:
            self.sim.note(self.name, f"dies {moment}", count=f"death {moment}")
            self.alive = self.running = False
            self.on_death()

    def on_death(self):
        pass

    async def may_crash(self, moment):
        """Die here now and then, and so never return. Chance alone would seldom hit the narrow moments."""
        if self.sim.faults.strikes("crash"):
            self.die(moment)
            await asyncio.Future()


def current():
    """The process whose code is running."""
    return asyncio.get_running_loop().process


class _Callback:
    __slots__ = ("function", "handle", "loop", "process")

    def __init__(self, loop, function):
        self.loop, self.process, self.function = loop, loop.process, function

    def __call__(self, *args):
        if self.process.running:
            self.loop.process, self.handle = self.process, None
            self.function(*args)
        else:
            self.process.held.append(self.handle)


class _Clock(VirtualClock):
    """Reads the wall clock of the running process's machine. There are no threads, which no seed could order."""

    def now(self):
        return self.start + self.elapsed + self.loop.process.machine.skew

    def working(self):
        return nullcontext()

    def hand_off(self, job, start_thread):
        self.loop.call_soon(job)


class Loop(VirtualTimeLoop):
    process = None
    """The process whose callback is running."""

    def __init__(self, seed):
        super().__init__(_Clock(START, seed))
        self.clock.loop = self
        self._tasks = set()
        """Nothing else refers to the tasks of a dead process, and the collector would run their `finally` blocks."""

    def create_task(self, *args, **kwargs):
        task = super().create_task(*args, **kwargs)
        self._tasks.add(task)
        return task

    def call_soon(self, callback, *args, context=None):
        wrapped = _Callback(self, callback)
        handle = wrapped.handle = super().call_soon(wrapped, *args, context=context)
        return handle

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *args, context=None):
        wrapped = _Callback(self, callback)
        handle = wrapped.handle = super().call_at(when, wrapped, *args, context=context)
        return handle

    def unwind(self):
        """Cancel every task, those of dead processes too, and close."""
        for _ in range(100):
            tasks = asyncio.all_tasks(self)
            for task in tasks:
                task.cancel()
            self.call_soon(self.stop)
            self.run_forever()
            if not tasks:
                break  # That last turn ran the callbacks of the tasks that ended in the one before.
        self.close()
