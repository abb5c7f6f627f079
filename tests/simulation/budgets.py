"""Tenants with small budgets, an operator who raises them, and the check that none is passed in any period."""

from collections import Counter

from planray.contracts.events import AttemptStarted
from planray.contracts.settings.core import Tenant
from simulation.broken import TENANT_BUDGET, require

TENANTS = ("north", "south")
AMPLE = 1000


class Budgets:
    """A call may cost about 0.15, and most cost half of that."""

    def __init__(self, sim):
        self.sim = sim
        self._per = sim.random.choice([2, 5, 3600])
        self._spent = Counter()
        """By tenant and period, what the calls really cost."""
        self._least = sim.random.choice([0, 0.1, 0.2, 0.2, 0.4, 0.4])
        """The smallest budget that a runtime may still have."""
        self._set(self._least)

    def _set(self, cost):
        """For the runtimes that start from now on. Those that are running keep a smaller one."""
        self._cost = cost
        tenants = dict.fromkeys(TENANTS, Tenant(budget={"cost": cost, "per": self._per}))
        self.sim.settings = self.sim.settings.model_copy(update={"tenants": self.sim.settings.tenants | tenants})

    def attend(self):
        """Once the faults stop, a budget that would never do is raised, and the runtimes are replaced."""
        sim = self.sim
        too_small = self._least < 0.2 or (self._per > 5 and self._least < AMPLE)
        if sim.faults.stopped and too_small and self._count("budget_waits"):
            sim.note("operator", "raises the budgets", count="budget raised")
            self._least = AMPLE
            self._set(AMPLE)
            for runtime in sim.in_use:
                runtime.shut_down()
        elif not sim.faults.stopped and sim.random.random() < 0.03:
            self._set(self._cost + 0.1)

    def on_model_call(self, executor, attempt, usage):
        """A call belongs to the period in which the journal says that it started."""
        started = (event for event in self.sim.journal.events(attempt.run) if isinstance(event, AttemptStarted))
        (at,) = (event.at for event in started if (event.executor, event.ticket) == (executor.name, attempt.ticket))
        key = attempt.tenant, at // self._per
        self._spent[key] += usage.cost
        spent = self._spent[key]
        require(spent <= self._cost + 1e-9, TENANT_BUDGET, attempt.run, f"its tenant spends {spent} of {self._cost}")

    def at_the_end(self, results):
        """The table of spend has what the runs were charged, once, and nothing is left reserved or waiting."""
        sim, read = self.sim, "SELECT coalesce(sum(cost), 0), coalesce(sum(reserved), 0) FROM spend WHERE tenant = ?"
        for tenant in TENANTS:
            cost, reserved = sim.journal.sqlite.execute(read, [tenant]).fetchone()
            own = [story for story in sim.promises.stories.values() if story.created.principal.tenant == tenant]
            real = sum(spent for (whose, _), spent in self._spent.items() if whose == tenant)
            require(cost >= real - 1e-9, TENANT_BUDGET, None, f"{tenant} has spent {real}, and is charged {cost}")
            require(abs(reserved) < 1e-9, TENANT_BUDGET, None, f"{tenant} still has {reserved} reserved")
            if not any(story.forked for story in own):
                charged = sum(results[story.run].usage.cost for story in own)
                require(abs(cost - charged) < 1e-6, TENANT_BUDGET, None, f"{tenant}'s runs say {charged}, not {cost}")
        require(not self._count("budget_waits"), TENANT_BUDGET, None, "a run that has ended is listed as waiting")

    def _count(self, table):
        return self.sim.journal.sqlite.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
