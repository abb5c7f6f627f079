"""Recent observations of each run, for the Replanner. They are only advice: whatever must last is in the journal."""

from collections import OrderedDict, deque
from collections.abc import Collection, Sequence

from planray.contracts.events import step_name
from planray.contracts.planning import Observation, PlanRequest

MOST_RUNS = 1000
KEPT = 64
"""For each run, this many observations with an error or a note are kept, and as many plain results."""
SHOWN = 24


class ObservationBuffer:
    """The latest observations of the most recently active runs, kept in memory for planners' prompts."""

    def __init__(self) -> None:
        # Each run has one queue for plain results and one for errors and notes, so results cannot push out a failure.
        self._runs: OrderedDict[str, tuple[deque[tuple[int, Observation]], ...]] = OrderedDict()
        self._count = 0

    def add(self, observation: Observation) -> None:
        if observation.run not in self._runs:
            self._runs[observation.run] = (deque(maxlen=KEPT), deque(maxlen=KEPT))
            if len(self._runs) > MOST_RUNS:
                self._runs.popitem(last=False)
        self._runs.move_to_end(observation.run)
        self._count += 1
        self._runs[observation.run][bool(observation.error or observation.notes)].append((self._count, observation))

    def for_planner(self, run: str, scope: str, request: PlanRequest) -> list[Observation]:
        """What to show a planner. `scope` is empty, or the key of a `goal` step, which sees only its own steps."""
        prefix = f"{step_name(scope)}." if scope else ""
        entries = sorted(entry for queue in self._runs.get(run, ()) for entry in queue)
        received = [observation for _, observation in entries if observation.step.startswith(prefix)]
        return relevant(received, {failure.step for failure in request.failures})


def relevant(received: Sequence[Observation], failed: Collection[str]) -> list[Observation]:
    """The observations most worth a planner's attention, in the order received.

    Refuted assumptions come first, then the errors of the `failed` steps, notes, other errors and results, the latest
    of each first. An error that a later attempt got past is left out, unless it has a note.
    """
    recovered = {each.step: position for position, each in enumerate(received) if not each.error}

    def priority(position: int) -> tuple[bool, ...]:
        each = received[position]
        refutes = any(note.refutes for note in each.notes)
        return refutes, bool(each.error) and each.step in failed, bool(each.notes), bool(each.error)

    current = [at for at, each in enumerate(received) if each.notes or at >= recovered.get(each.step, 0)]
    best = sorted(current, key=lambda position: (priority(position), position))[-SHOWN:]
    return [received[position] for position in sorted(best)]
