"""One seed: runs are submitted into a storm of faults; then the faults stop, and every run must end."""

from collections import Counter
from random import Random

from planray.contracts.errors import PlanrayError
from planray.contracts.records import in_bulk
from simulation import broken, schedules, stand_ins
from simulation.budgets import Budgets
from simulation.faults import Faults, Injected, usual_rates
from simulation.fleet import Fleet, fleet_settings
from simulation.journal import StoredRuns
from simulation.ledger import Ledger
from simulation.loop import Loop, Machine, Process
from simulation.people import People
from simulation.promises import Promises
from simulation.runtime import CommandLine, Runtime
from simulation.threads import Conversation
from simulation.tools import random_settings

BEAT = 0.3
PATIENCE = 400
"""Virtual seconds in which every run must end once the faults have stopped."""
LINGER = 10
"""Virtual seconds in which the memory of ended runs must then be returned."""


class Simulation:
    def __init__(self, seed, rates=None, threads=False, servers=0, budgets=False):
        """`rates` fixes how often some faults strike, in place of the seed's own choice.

        With `threads`, the runs are the messages of one conversation. With `servers`, so many share a database.
        With `budgets`, each tenant has one.
        """
        self.seed = seed
        self.random = random = Random(seed)
        self.trace = []
        self.seen = Counter()
        """How often each kind of thing happened."""
        self._names = Counter()
        self.faults = Faults(random, self.seen, usual_rates(servers), rates or {})
        self.settings = random_settings(random)
        self.remote_share = random.choice([0, 0.5, 1])
        """How many of the executors are on other machines than the home's."""
        self.same_cluster = random.random() < 0.7
        """Whether a runtime can reach the machines of those before it."""
        self.machine = Machine()
        self.world = Process(self, "world", Machine())
        """The process of the services, the people and the faults. Nothing goes wrong with it."""
        self.processes, self.runtimes = [], []
        self.actors, self.owners = {}, {}
        """Processes by their address, and by the name of each owner's lock that they hold."""
        self.ledger = Ledger()
        self.promises = Promises(self)
        self.journal = StoredRuns(lambda run, events: self.check(self.promises.on_stored, run, events))
        self.people = People(self)
        self.conversation = Conversation(self) if threads else None
        self.fleet = Fleet(self, servers) if servers else None
        if self.fleet:
            self.settings = fleet_settings(self.settings, seed)
            self.journal.share(lambda: self.now, lambda: self.now - self.fleet.database_started_at)
        self.budgets = Budgets(self) if budgets else None
        self.scheduled = schedules.Scheduled(self) if not threads and random.random() < schedules.SHARE else None
        self.loop = None
        self.over = self._lingered = False
        self._failure = None
        self._command_line = None
        self._calm_at = random.uniform(2, 10)

    @property
    def now(self):
        """True seconds since the seed began."""
        return self.loop.clock.elapsed

    @property
    def in_use(self):
        """The runtimes that people use now."""
        if self.fleet:
            return self.fleet.servers()
        if not (self.runtimes and self.runtimes[-1].usable):
            self.runtimes.append(Runtime(self))
        return self.runtimes[-1:]

    @property
    def runtime(self):
        """Any one of them."""
        return self.random.choice(self.in_use) if self.fleet else self.in_use[0]

    @property
    def command_line(self):
        if not (self._command_line and self._command_line.usable):
            self._command_line = CommandLine(self)
        return self._command_line

    def fresh(self, kind):
        self._names[kind] += 1
        return f"{kind}{self._names[kind]}"

    def note(self, who, what, count=None):
        if not self.over:
            self.trace.append((self.now, who, what))
            if count:
                self.seen[count] += 1

    def check(self, check, *args):
        """Make a check from within shipped code, which would catch what it raises."""
        try:
            if not self.over:
                check(*args)
        except Exception as error:
            self.fail(error)

    def fail(self, error):
        if not self.over:
            self._failure = error
            self._end()

    def fail_unless_injected(self, error):
        if not (isinstance(error, Injected) or (isinstance(error, PlanrayError) and error.code == "journal_failed")):
            self.fail(error)

    def _end(self):
        self.over = self.faults.stopped = True
        self.loop.stop()

    def run(self):
        """Raises `Broken`, or whatever shipped code raised."""
        loop = self.loop = Loop(self.seed)
        loop.process = self.world
        loop.set_debug(False)
        loop.set_exception_handler(self._on_loop_error)
        broken.reached.clear()
        if self.conversation:
            for delay in [0, *(self.random.uniform(0, self._calm_at) for _ in range(6))]:
                self.world.later(delay, self.conversation.say)
        else:
            self.world.later(0, self.people.submit)
            for _ in range(self.random.randint(0, 2)):
                self.world.later(self.random.uniform(0, 2), self.people.submit)
        self.world.later(BEAT, self._beat)
        with stand_ins.installed(self), in_bulk():
            try:
                loop.run_forever()
            finally:
                self.over = True
                for process in self.processes:
                    process.alive = False
                    process.go_on()
                loop.unwind()
        self.seen.update({f"check: {promise}": times for promise, times in broken.reached.items()})
        if self._failure:
            raise self._failure
        return self

    def _on_loop_error(self, loop, context):
        if "never retrieved" not in context["message"]:
            self.fail(context.get("exception") or RuntimeError(context["message"]))

    def _beat(self):
        self.faults.stopped = self.now > self._calm_at
        if self.faults.stopped and (self.now > self._calm_at + PATIENCE or not self.promises.unfinished()):
            # Some memory is returned by a sweep, so look once more later.
            remnant = self.promises.remnant()
            if remnant and not self._lingered:
                self._lingered = True
                self.world.later(LINGER, self._beat)
            else:
                self.promises.at_the_end(remnant)
                self._end()
            return
        if self.fleet and self.faults.stopped and self.settings.server.assume_stopped_after == "never":
            self.fleet.forget_the_lost()
        self.promises.check_quarantines()
        self._strike()
        self.people.attend()
        if self.budgets:
            self.budgets.attend()
        if self.scheduled:
            self.scheduled.attend()
        self.world.later(BEAT * self.random.uniform(0.2, 1.8), self._beat)

    def _strike(self):
        runtime, strikes, random = self.runtime, self.faults.strikes, self.random
        if self.fleet:
            runtime = self.fleet.prefer_busy(runtime)
        actors = [actor for actor in runtime.living() if not actor.cut_off]
        remote = [actor for actor in actors if actor.remote and actor.body]
        if self.journal.rows and strikes("meddling"):
            self.people.meddle()
        if actors and strikes("kill"):
            random.choice(actors).die("at random")
        if strikes("pause"):
            random.choice([runtime, *runtime.living()]).pause(random.choice([0.3, 1, 4]) * random.uniform(0.5, 1))
        if remote and strikes("false report of death"):
            random.choice([actor for actor in remote if actor.attempts] or remote).cut()
        if strikes("clock jump"):
            process, jump = random.choice([runtime, runtime, *remote]), self.faults.jump()
            if self.scheduled:
                self.scheduled.note_clocks()
            process.machine.skew += jump
            self.note(process.name, f"is on a machine whose clock jumps by {jump} s")
        if not self.faults.disk_is_full and strikes("full disk"):
            self.faults.disk_is_full = True
            self.world.later(random.choice([0.3, 1, 5]), setattr, self.faults, "disk_is_full", False)
        if strikes("outage"):
            runtime.die("in an outage")
        elif strikes("shutdown"):
            runtime.shut_down()
            self.world.later(5, runtime.die, "as it closes")
        elif self.fleet:
            self.fleet.strike(runtime)
        elif strikes("takeover"):
            # The runtime is taken for dead, and is not: it goes on until the fence stops it.
            self.note(runtime.name, "is taken for dead")
            runtime.taken_for_dead = True
            self.world.later(random.uniform(1, 5), runtime.die, "after a takeover")
