"""Seeds with three servers on one database, and the mutations that they must notice."""

from collections import Counter

import pytest

from planray.runtime.engine.calls import doubt
from planray.runtime.engine.orchestrator import OrchestratorCore
from simulation import broken, calls, plans
from simulation.account import account
from simulation.faults import FLEET_RATES, usual_rates
from simulation.world import Simulation
from support.mutation import mutate


def test_every_promise_holds_on_three_servers():
    seen = Counter()
    for seed in range(30):
        sim = Simulation(seed, servers=3)
        try:
            seen += sim.run().seen
        except Exception as error:
            pytest.fail(account(sim, error))
    assert [kind for kind in FLEET_RATES if seen[f"fault: {kind}"] < 3] == []


def first_to_break(faults):
    with pytest.raises(broken.Broken) as caught:
        for seed in range(200):
            Simulation(seed, dict.fromkeys(usual_rates(3), 0) | faults, servers=3).run()
    return caught.value


def test_an_executor_on_another_machine_that_is_taken_for_dead_on_silence(monkeypatch):
    mutate(monkeypatch, doubt._ground, '"time_bound" if writers == {"assumed_stopped"} else None', '"proof"')
    monkeypatch.setattr(plans, "WRITES", ["pay"])
    monkeypatch.setattr(calls, "duration", lambda sim: sim.random.choice([0.1, 20]))
    assert first_to_break({"partition": 0.7}).promise == broken.ONCE


def test_a_server_that_keeps_a_waiting_run_which_another_has_taken(monkeypatch):
    monkeypatch.setattr(OrchestratorCore, "on_taken", lambda self, runs: None)
    noticed = first_to_break({"partition": 0.5, "failed call": 0.8})
    assert "still holds it" in str(noticed) or noticed.promise == broken.MEMORY_RETURNED
