"""Seeds in which tenants have budgets, on one server and on several, and the mutations that they must notice."""

from collections import Counter

import pytest

from planray.runtime.engine.calls import spending as charging
from planray.runtime.journal import spending
from simulation import broken
from simulation.account import account
from simulation.world import Simulation
from support.mutation import mutate


@pytest.mark.parametrize("servers", [0, 3])
def test_a_tenants_budget_holds_under_faults(servers):
    """Few seeds spend a whole budget, so they go on until enough have."""
    seen = Counter()
    for seed in range(150):
        sim = Simulation(seed, servers=servers, budgets=True)
        try:
            seen += sim.run().seen
        except Exception as error:
            pytest.fail(account(sim, error))
        checks = seen[f"check: {broken.TENANT_BUDGET}"]
        if seed >= 30 and seen["wait budget"] > 3 and seen["budget raised"] and checks > 100:
            return
    pytest.fail("the seeds do not reach a budget's limit often enough")


@pytest.mark.parametrize(
    ("function", "old", "new", "told"),
    [
        (spending._total, '"began": began,', '"began": began + 1,', "its tenant spends"),
        (charging.charge_end, "reserved=-started.reserved.cost", "reserved=0", "still has"),
    ],
)
def test_a_budget_that_is_miscounted_is_noticed(monkeypatch, function, old, new, told):
    mutate(monkeypatch, function, old, new)
    with pytest.raises(broken.Broken, match=f"{broken.TENANT_BUDGET}.*{told}"):
        for seed in range(400):
            Simulation(seed, budgets=True).run()
