"""The tests' loops over seeds. Any change to Planray changes what each seed does, so no test may count on a certain
seed, or on a certain number of them. Each loop goes on until it has seen what it looks for.
"""

import re
from collections import Counter

import pytest

from simulation.account import account
from simulation.broken import Broken
from simulation.faults import usual_rates
from simulation.world import Simulation

MOST = 1000
"""A loop gives up after this many seeds."""


def pass_and_reach(times, at_least, **kind):
    """Run `at_least` seeds, and more until each thing has happened as many `times` as given. Every seed must pass."""
    seen = Counter()
    for seed in range(MOST):
        sim = Simulation(seed, **kind)
        try:
            seen += sim.run().seen
        except Exception as error:
            pytest.fail(account(sim, error))
        missing = {thing: seen[thing] for thing, wanted in times.items() if seen[thing] < wanted}
        if seed + 1 >= at_least and not missing:
            return
    pytest.fail(f"the seeds seldom reach {missing}")


def first_to_break(told, faults=None, **kind):
    """The account of the first seed whose failure matches the pattern `told`.

    With `faults`, they are the only ones, at these rates.
    """
    rates = faults if faults is None else dict.fromkeys(usual_rates(kind.get("servers")), 0) | faults
    others = []
    for seed in range(MOST):
        sim = Simulation(seed, rates, **kind)
        try:
            sim.run()
        except Exception as error:
            if isinstance(error, Broken) and re.search(told, str(error)):
                return account(sim, error)
            others.append(str(error))
    pytest.fail(f"the simulator did not notice; other failures: {others[:3]}")
