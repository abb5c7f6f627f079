"""Every place where the simulator replaces shipped code: the file, the locks, the threads and the model."""

import logging
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from planray.actors import orchestrator
from planray.actors.execution import worker
from planray.actors.execution.tool_runner import ToolRunner
from planray.actors.hosting import host
from planray.contracts.decisions import Cancel
from planray.control import plane
from planray.runtime.engine import hand_on, recovery, unloading
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.offline import OfflineRun
from planray.runtime.engine.orchestrator import OrchestratorCore
from planray.runtime.journal import leased_owners
from planray.runtime.journal.journal import Journal
from planray.runtime.journal.limits import Limits
from planray.runtime.journal.sqlite import locks
from planray.specialists.agents import turn
from planray.specialists.models import calls
from planray.specialists.planning import model_planner
from simulation import models
from simulation.faults import Injected
from simulation.host import ExecutorLock
from simulation.journal import open_journal
from simulation.loop import current
from simulation.runtime import Owner, is_alive

FAULTY = [(ActiveRun, "emit"), (ActiveRun, "take_append"), (ActiveRun, "revisit_all"), (recovery, "reclaim")]


def _checked_core(context, *args, **kwargs):
    context.validate = True
    core = current().core = OrchestratorCore(context, *args, **kwargs)
    return core


def _faulty(sim, function):
    """`function`, whose first argument is a run, made to raise now and then."""

    def faulty(run, *args, **kwargs):
        id = run.state.id
        # A cancel that meets a fault with no live owner is stored in the run's row alone, where no check can follow it.
        spared = isinstance(run, OfflineRun) and Cancel in map(type, sim.journal.decisions(id))
        if not spared and sim.faults.strikes("exception in the core"):
            sim.promises.faulted[id].append(current())
            sim.note(id, f"meets a fault in {function.__name__}")
            raise Injected
        return function(run, *args, **kwargs)

    return faulty


class _Faults(logging.Handler):
    """The engine catches an exception in a run, and logs it."""

    def __init__(self, sim):
        super().__init__()
        self._sim = sim

    def emit(self, record):
        self._sim.note("log", record.getMessage())
        if record.exc_info:
            self._sim.fail_unless_injected(record.exc_info[1])


def _counted(sim, note_unloaded):
    def counted(self, run):
        sim.note(run.state.id, "is unloaded", count="unloaded")
        note_unloaded(self, run)

    return counted


def _shown_to_the_checks(sim, read_limits):
    async def shown(*args):
        read = await read_limits(*args)
        current().slots.read_of(read.pauses, sim.now)
        return read

    return shown


@contextmanager
def installed(sim):
    log = logging.getLogger("planray")
    replacements = [
        (Journal, "open", open_journal),
        (locks, "Owner", Owner),
        (locks, "alive", lambda home, owners: {name for name in owners if is_alive(name, sim)}),
        (locks, "all_alive", lambda home: {name for name in sim.owners if is_alive(name, sim)}),
        (host, "ExecutorLock", ExecutorLock),
        (host, "mark_of", lambda home: f".{home.name}"),
        (leased_owners, "os", SimpleNamespace(getpid=lambda: 0)),
        # An executor acts as in a process of its own, but its tools get no thread.
        (worker, "ToolRunner", lambda own_process: ToolRunner(False)),
        (turn, "prepare_turn", models.prepare_turn),
        (model_planner, "prepare_plan", models.prepare_plan),
        (calls, "check_model", lambda *args, **options: None),
        # The preset specialists have no simulated tools, and reading them takes longer than starting a runtime.
        (plane, "completed", lambda settings: settings),
        # So that runs are unloaded within the few seconds of a seed.
        (unloading, "LINGER", 0.2),
        (unloading, "WORTH_UNLOADING", 0.3),
        (unloading.Unloading, "note_unloaded", _counted(sim, unloading.Unloading.note_unloaded)),
        (Limits, "read", _shown_to_the_checks(sim, Limits.read)),
        (hand_on, "WIDE", 2 if sim.seed % 4 else 1),
        # The simulated network is slower than a real one.
        (orchestrator, "CLAIM_PATIENCE", 0.015),
        (orchestrator, "OrchestratorCore", _checked_core),
        *((holder, name, _faulty(sim, getattr(holder, name))) for holder, name in FAULTY),
        (log, "handlers", [_Faults(sim)]),
        (log, "propagate", False),
    ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield
