"""Seeds in which tenants have budgets, on one server and on several, and the mutations that they must notice."""

import pytest

from planray.runtime.engine.calls import spending as charging
from planray.runtime.journal import spending
from simulation import broken
from simulation.seeds import first_to_break, pass_and_reach
from support.mutation import mutate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("servers", [0, 3])
def test_a_tenants_budget_holds_under_faults(servers):
    times = {"wait budget": 4, "budget raised": 1, f"check: {broken.TENANT_BUDGET}": 101}
    pass_and_reach(times, at_least=30, servers=servers, budgets=True)


@pytest.mark.parametrize(
    ("function", "old", "new", "told"),
    [
        (spending._total, '"began": began,', '"began": began + 1,', "its tenant spends"),
        (charging.charge_end, "reserved=-started.reserved.cost", "reserved=0", "still has"),
    ],
)
def test_a_budget_that_is_miscounted_is_noticed(monkeypatch, function, old, new, told):
    mutate(monkeypatch, function, old, new)
    assert first_to_break(f"{broken.TENANT_BUDGET}.*{told}", budgets=True)
