"""The host's requests that wait for something: a run's result, or the end of the writes under way."""

from collections.abc import Iterable

from planray.contracts.protocol import HOST, Message, Reply, Watch
from planray.contracts.results import ACTIVE, ENDED, TIMED
from planray.runtime.engine.active_run import ActiveRun, InFlightAttempt
from planray.runtime.state.report import report

LARGEST_REPORT = 120_000
"""Steps. A larger report would hold up the other runs, so the host is left to make it from the journal."""


class Watchers:
    def __init__(self) -> None:
        self._watches: dict[str, list[int]] = {}
        """The ids of the unanswered `Watch` requests, by run."""
        self._unchecked: list[str] = []
        """Runs that may be able to answer a watch although nothing has happened in them."""
        self._drains: list[int] = []
        """The ids of the unanswered `Drain` requests."""
        self.draining = False
        """Whether there has ever been one. From then on nothing starts."""

    def watch(self, request: Watch) -> None:
        self._watches.setdefault(request.run, []).append(request.id)
        self.check(request.run)

    def runs(self) -> Iterable[str]:
        return self._watches.keys()

    def check(self, run: str) -> None:
        self._unchecked.append(run)

    def take_unchecked(self) -> list[str]:
        runs, self._unchecked = self._unchecked, []
        return runs

    def forget_watches(self) -> None:
        """A new generation has begun, in which the host will ask again."""
        self._watches = {}

    def answer(self, id: str, run: ActiveRun | None) -> list[tuple[str, Message]]:
        """The replies to the watches of a run that is at rest. If it is not active here, they have no result."""
        if id not in self._watches:
            return []
        result = report(run.state) if run and len(run.state.nodes) <= LARGEST_REPORT else None
        return [(HOST, Reply(id=watch, result=result)) for watch in self._watches.pop(id)]

    def drain(self, request: int) -> None:
        self.draining = True
        self._drains.append(request)

    def answer_drains(self, attempts: Iterable[InFlightAttempt]) -> list[tuple[str, Message]]:
        """The replies to the drains, if none of these attempts is a write under way."""
        if not self._drains or any(sent.phase == "started" and sent.node.own_call.writing for sent in attempts):
            return []
        drains, self._drains = self._drains, []
        return [(HOST, Reply(id=drain)) for drain in drains]


def is_at_rest(run: ActiveRun) -> bool:
    """Whether the run has ended, or can only wait for a person or a signal."""
    status = run.state.status
    if status == "waiting" and any(node.wait and node.wait.wait.kind in TIMED for node in run.state.waits.values()):
        return False
    return not (run.in_flight or run.sleeping or status in ACTIVE) and (status in ENDED or not run.hold)
