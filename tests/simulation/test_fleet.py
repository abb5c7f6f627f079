"""Seeds with three servers on one database, and the mutations that they must notice."""

import pytest

from planray.runtime.engine.calls import doubt
from planray.runtime.engine.orchestrator import OrchestratorCore
from simulation import broken, calls, plans
from simulation.faults import FLEET_RATES
from simulation.seeds import first_to_break, pass_and_reach
from support.mutation import mutate

pytestmark = pytest.mark.slow


def test_every_promise_holds_on_three_servers():
    pass_and_reach({f"fault: {kind}": 3 for kind in FLEET_RATES}, at_least=30, servers=3)


def test_an_executor_on_another_machine_that_is_taken_for_dead_on_silence(monkeypatch):
    mutate(monkeypatch, doubt._ground, '"time_bound" if writers == {"assumed_stopped"} else None', '"proof"')
    monkeypatch.setattr(plans, "WRITES", ["pay"])
    monkeypatch.setattr(calls, "duration", lambda sim: sim.random.choice([0.1, 20]))
    assert first_to_break(broken.ONCE, {"partition": 0.7}, servers=3)


def test_a_server_that_keeps_a_waiting_run_which_another_has_taken(monkeypatch):
    monkeypatch.setattr(OrchestratorCore, "on_taken", lambda self, runs: None)
    assert first_to_break(f"still holds it|{broken.MEMORY_RETURNED}", {"partition": 0.5, "failed call": 0.8}, servers=3)
