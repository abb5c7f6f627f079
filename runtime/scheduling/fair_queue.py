"""The attempts that wait for a slot, and whose turn it is.

The highest priority goes first; then tenants take turns, and within a tenant, runs; within a run, the highest rank and
then the earliest. Attempts wait in *lanes*, one for each tool in each pool, so that a blocked tool is passed over in
one step. No operation looks at more than the lanes and the top of a heap, however many attempts and runs there are.
"""

from bisect import insort
from collections import Counter, OrderedDict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from planray.contracts.protocol import Attempt


class Lane(NamedTuple):
    """Attempts that the same limits apply to: those of one tool in one pool.

    Each tenant that has a limit, and each cohort of suspects, has lanes of its own.
    """

    pool: str
    tool: str
    writes: bool
    tenant: str = ""
    cohort: str = ""
    first_trial: bool = False

    @classmethod
    def of(cls, attempt: Attempt, limited_tenants: Container[str]) -> "Lane":
        tenant = attempt.tenant if attempt.tenant in limited_tenants else ""
        if (suspicion := attempt.suspicion) and suspicion.cohort:
            return cls(attempt.pool, attempt.tool, attempt.writes, tenant, suspicion.cohort, suspicion.deaths == 1)
        return cls(attempt.pool, attempt.tool, attempt.writes, tenant)


@dataclass(slots=True)
class _Backlog:
    """One run's attempts in one lane. A withdrawn one stays in the heap until it comes to the top."""

    heap: list[tuple[float, int, int]] = field(default_factory=list)
    """Entries are (negated rank, arrival tick, ticket)."""
    size: int = 0


@dataclass(slots=True, eq=False)
class _QueuedRun:
    tenant: str
    priority: int
    limit: int | None
    running: int = 0
    backlogs: dict[Lane, _Backlog] = field(default_factory=dict)
    """Only the lanes in which the run has an attempt that is due."""

    @property
    def has_room(self) -> bool:
        return self.limit is None or self.running < self.limit


@dataclass(slots=True)
class _Tenant:
    since: int
    runs: OrderedDict[_QueuedRun, int] = field(default_factory=OrderedDict)


class _Rotation:
    """The runs that could use one lane now, in turn order, each with the tick since which it has waited."""

    def __init__(self) -> None:
        self.size = 0
        """How many attempts those runs have in the lane."""
        self.priorities: list[int] = []
        """The distinct priorities of those runs, ascending."""
        self._tenants: dict[int, OrderedDict[str, _Tenant]] = {}

    def join(self, run: _QueuedRun, tick: int) -> None:
        if run.priority not in self._tenants:
            self._tenants[run.priority] = OrderedDict()
            insort(self.priorities, run.priority)
        self._tenants[run.priority].setdefault(run.tenant, _Tenant(tick)).runs[run] = tick

    def leave(self, run: _QueuedRun) -> None:
        tenants = self._tenants[run.priority]
        del tenants[run.tenant].runs[run]
        if not tenants[run.tenant].runs:
            del tenants[run.tenant]
        if not tenants:
            del self._tenants[run.priority]
            self.priorities.remove(run.priority)

    def first(self) -> tuple[tuple[int, int, int], _QueuedRun]:
        """A sort key, and the run whose turn it is. Of several lanes, the one with the least key goes next."""
        priority = self.priorities[-1]
        tenant = next(iter(self._tenants[priority].values()))
        run, since = next(iter(tenant.runs.items()))
        return (-priority, tenant.since, since), run

    def move_to_back(self, run: _QueuedRun, tick: int) -> None:
        tenants = self._tenants.get(run.priority)
        if tenants and (tenant := tenants.get(run.tenant)):
            tenant.since = tick
            tenants.move_to_end(run.tenant)
            if run in tenant.runs:
                tenant.runs[run] = tick
                tenant.runs.move_to_end(run)


class FairQueue:
    """Holds the waiting attempts, and picks the next one from the lanes that the Scheduler says can start."""

    def __init__(self, shared_limit: bool, limited_tenants: Container[str]) -> None:
        """`shared_limit` says whether all pools compete for one limit."""
        self._shared_limit = shared_limit
        self._limited_tenants = limited_tenants
        self._ticks = count()
        self._attempts: dict[int, Attempt] = {}
        """By ticket, the waiting attempts that are due. Each is in one backlog of its run."""
        self._delayed: dict[int, Attempt] = {}
        """By ticket, the waiting attempts whose `not_before` has not come. They are in no backlog yet."""
        self._due_times: list[tuple[float, int]] = []
        """A heap of (`not_before`, ticket) for `_delayed`. A withdrawn entry stays until it comes to the top."""
        self._runs: dict[str, _QueuedRun] = {}
        """Each run that has an attempt due or running."""
        self._rotations: dict[Lane, _Rotation] = {}
        """Each lane that has an attempt due in a run that is below its limit."""
        self.queued: Counter[str] = Counter()
        """Attempts by pool, the delayed ones included."""

    def lanes(self) -> list[Lane]:
        """Those with an attempt that is due, in a run that is within its limit."""
        return list(self._rotations)

    def waiting(self, lane: Lane) -> int:
        return self._rotations[lane].size

    @property
    def next_due(self) -> float | None:
        while self._due_times and self._due_times[0][1] not in self._delayed:
            heappop(self._due_times)
        return self._due_times[0][0] if self._due_times else None

    def add(self, attempt: Attempt, now: float) -> None:
        self.queued[attempt.pool] += 1
        if attempt.not_before > now:
            self._delayed[attempt.ticket] = attempt
            heappush(self._due_times, (attempt.not_before, attempt.ticket))
        else:
            self._enqueue(attempt)

    def advance(self, now: float) -> None:
        while (due := self.next_due) is not None and due <= now:
            self._enqueue(self._delayed.pop(heappop(self._due_times)[1]))

    def remove(self, ticket: int) -> bool:
        """Whether the attempt was here."""
        if attempt := self._delayed.pop(ticket, None):
            self.queued[attempt.pool] -= 1
        elif attempt := self._attempts.get(ticket):
            self._dequeue(attempt)
            self._forget_if_idle(attempt.run)
        return attempt is not None

    def take(self, lanes: Sequence[Lane]) -> Attempt:
        """The next attempt from among these lanes, which from now on counts as running."""
        first = min(lanes, key=lambda lane: self._rotations[lane].first()[0])
        _, run = self._rotations[first].first()
        # Move the run to the back only in the lanes that competed for this slot, so that a run that is busy in one pool
        # keeps its place in another. Under a limit on the runtime, the tenant or the run, all lanes compete.
        shared = self._shared_limit or first.tenant or run.limit is not None
        competing = [lane for lane in lanes if shared or lane.pool == first.pool]
        _, _, ticket = min(run.backlogs[lane].heap[0] for lane in competing if lane in run.backlogs)
        tick = next(self._ticks)
        for lane in competing:
            self._rotations[lane].move_to_back(run, tick)
        attempt = self._attempts[ticket]
        self._dequeue(attempt)
        self.started(attempt)
        return attempt

    def started(self, attempt: Attempt) -> None:
        self._count(self._run(attempt), 1)

    def ended(self, attempt: Attempt) -> None:
        self._count(self._runs[attempt.run], -1)
        self._forget_if_idle(attempt.run)

    def _run(self, attempt: Attempt) -> _QueuedRun:
        if attempt.run not in self._runs:
            self._runs[attempt.run] = _QueuedRun(attempt.tenant, attempt.priority, attempt.run_limit)
        return self._runs[attempt.run]

    def _forget_if_idle(self, name: str) -> None:
        if not self._runs[name].running and not self._runs[name].backlogs:
            del self._runs[name]

    def _count(self, run: _QueuedRun, change: int) -> None:
        had_room = run.has_room
        run.running += change
        if run.has_room != had_room:
            for lane in run.backlogs:
                (self._leave if had_room else self._join)(run, lane)

    def _enqueue(self, attempt: Attempt) -> None:
        run, lane = self._run(attempt), Lane.of(attempt, self._limited_tenants)
        if (run.priority, run.limit) != (attempt.priority, attempt.run_limit):
            self._revise(run, attempt.priority, attempt.run_limit)
        if lane not in run.backlogs:
            run.backlogs[lane] = _Backlog()
            if run.has_room:
                self._join(run, lane)
        self._attempts[attempt.ticket] = attempt
        heappush(run.backlogs[lane].heap, (-attempt.rank, next(self._ticks), attempt.ticket))
        self._resize(run, lane, 1)

    def _dequeue(self, attempt: Attempt) -> None:
        run, lane = self._runs[attempt.run], Lane.of(attempt, self._limited_tenants)
        del self._attempts[attempt.ticket]
        self.queued[attempt.pool] -= 1
        self._resize(run, lane, -1)
        heap = run.backlogs[lane].heap
        while heap and heap[0][2] not in self._attempts:
            heappop(heap)
        if not heap:
            if run.has_room:
                self._leave(run, lane)
            del run.backlogs[lane]

    def _revise(self, run: _QueuedRun, priority: int, limit: int | None) -> None:
        """A new plan version may change a run's priority and limit. The latest attempt's values apply to all."""
        for lane in run.backlogs if run.has_room else ():
            self._leave(run, lane)
        run.priority, run.limit = priority, limit
        for lane in run.backlogs if run.has_room else ():
            self._join(run, lane)

    def _resize(self, run: _QueuedRun, lane: Lane, change: int) -> None:
        run.backlogs[lane].size += change
        if run.has_room:
            self._rotations[lane].size += change

    def _join(self, run: _QueuedRun, lane: Lane) -> None:
        if lane not in self._rotations:
            self._rotations[lane] = _Rotation()
        self._rotations[lane].join(run, next(self._ticks))
        self._rotations[lane].size += run.backlogs[lane].size

    def _leave(self, run: _QueuedRun, lane: Lane) -> None:
        rotation = self._rotations[lane]
        rotation.leave(run)
        rotation.size -= run.backlogs[lane].size
        if not rotation.priorities:
            del self._rotations[lane]
