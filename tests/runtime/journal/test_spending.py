"""Portions of a tenant's budget, drawn by owners that do not know of each other."""

from planray.contracts.events import RunCreated
from planray.contracts.settings.core import TenantBudget
from planray.contracts.tools import Principal
from planray.runtime.journal.interface import Draw, NewRun, Price


async def test_a_former_owner_does_not_overlook_the_portion_of_the_new_one(journal, owner):
    created = RunCreated(uid="0" * 32, principal=Principal(tenant="acme"))
    await journal.create([NewRun(run, [created], "running", owner.name) for run in ("taken", "kept")])
    await journal.leases.adopt(owner.name, ["taken"])
    budget, whole, half = TenantBudget(cost=1, per="1d"), Price(1, 1), Price(0.5, 0.5)
    for _ in range(2):
        assert await journal.spending.draw("acme", budget, 0, [Draw("taken", 1, whole)]) == [1]
    assert await journal.spending.draw("acme", budget, 0, [Draw("kept", 0, half), Draw("taken", 0, whole)]) == [0, 0]
