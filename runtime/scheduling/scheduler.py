"""The Scheduler's pure half: which attempt starts next, and on which executor.

An attempt holds a place in every limit from its dispatch until its `Release`, or its executor's death. Give the
`SchedulerCore` each message with `handle`, then send what `dispatch` returns, and call that again at `wake_at`.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from planray.contracts.protocol import (
    HOST,
    Abort,
    Attempt,
    Barrier,
    Emptied,
    Forget,
    Jammed,
    Load,
    Loads,
    Lost,
    Member,
    Message,
    Release,
    Reset,
    Roster,
    Stuck,
    Throttle,
    Withdraw,
    Withdrawn,
)
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.runtime.messaging.links import FIRST_GENERATION
from planray.runtime.scheduling.fair_queue import FairQueue, Lane
from planray.runtime.scheduling.limits import ToolLimiter, gates

REPORT_INTERVAL = 0.2
"""The least time between two reports of load to the host."""


@dataclass(slots=True)
class _Executor:
    member: Member
    attempts: dict[int, Attempt] = field(default_factory=dict)
    jammed: bool = False
    stuck: set[int] = field(default_factory=set)
    taken: bool = False
    """Whether it holds an attempt that must be alone."""
    emptied: bool = False

    @property
    def has_room(self) -> bool:
        return len(self.attempts) < self.member.slots and not (self.taken or self.jammed or self.member.draining)


class SchedulerCore:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self._gates = defaultdict(ToolLimiter, gates(settings, catalog))
        self._pool_limits = {name: pool.limit for name, pool in settings.specialists.items() if pool.limit}
        self._generation: int | None = None
        self._orchestrator = ""
        self._next_report = -math.inf
        self._start_over()

    def _start_over(self) -> None:
        self.wake_at: float | None = None
        self._reset = False
        self._frontier = FairQueue(shared_limit=self._settings.concurrency is not None)
        self._executors: dict[str, _Executor] = {}
        self._pools: dict[str | None, list[_Executor]] = {}
        self._placed: dict[int, _Executor] = {}
        self._running: Counter[str] = Counter()
        self._out: list[tuple[str, Message]] = []
        self._reported: Loads | None = None
        self._changed = True
        for gate in self._gates.values():
            gate.running = 0

    def handle(self, sender: str, message: Message, now: float) -> None:
        self._changed = True
        match message:
            case Attempt():
                self._frontier.add(message, now)
            case Release(ticket=ticket):
                if executor := self._placed.get(ticket):
                    self._vacate(executor, ticket)
                    self._out.append((executor.member.address, Forget(ticket=ticket)))
            case Withdraw(ticket=ticket):
                if self._frontier.remove(ticket):
                    self._out.append((sender, Withdrawn(ticket=ticket)))
                elif message.abort and (executor := self._placed.get(ticket)):
                    self._out.append((executor.member.address, Abort(ticket=ticket)))
            case Throttle():
                self._gates[message.tool].close_until(message.until)
            case Barrier():
                self._out.append((sender, message))
            case Stuck():
                if executor := self._executors.get(sender):
                    if not executor.jammed:
                        self._out.append((HOST, Jammed(executor=sender)))
                    executor.jammed, executor.stuck = True, set(message.tickets)
            case Reset():
                self._take_over(message)
            case Roster():
                self._muster(message, now)

    def dispatch(self, now: float) -> list[tuple[str, Message]]:
        """Start all that can start, and return what there is to say, each message with its address."""
        if not self._reset:
            return []
        self._frontier.advance(now)
        while openings := self._openings(now):
            attempt = self._frontier.take(list(openings))
            executor = openings[Lane(attempt.pool, attempt.tool, attempt.alone)]
            self._occupy(executor, attempt)
            self._gates[attempt.tool].space(now)
            self._out.append((executor.member.address, attempt))
        self._report(now)
        moments = [self._gates[lane.tool].opens for lane in self._frontier.lanes()]
        moments += [self._frontier.next_due or now, self._next_report if self._changed else now]
        self.wake_at = min((moment for moment in moments if moment > now), default=None)
        out, self._out = self._out, []
        return out

    def _muster(self, roster: Roster, now: float) -> None:
        if self._generation is None and roster.generation > FIRST_GENERATION:
            # The Scheduler before this one may have started a call just before it died.
            for gate in self._gates.values():
                gate.space(now)
        if roster.generation != self._generation:
            self._generation = roster.generation
            self._start_over()
        self._orchestrator = roster.address("orchestrator") or ""
        members = roster.executors()
        for address in [address for address in self._executors if address not in members]:
            executor = self._executors.pop(address)
            for ticket in list(executor.attempts):
                self._vacate(executor, ticket)
                self._out.append((self._orchestrator, Lost(ticket=ticket, executor=address)))
        self._pools = {}
        for address, member in members.items():
            executor = self._executors.setdefault(address, _Executor(member))
            executor.member = member
            self._pools.setdefault(member.pool, []).append(executor)

    def _take_over(self, reset: Reset) -> None:
        self._reset = True
        for placement in reset.running:
            attempt = placement.attempt
            if executor := self._executors.get(placement.executor):
                self._frontier.started(attempt)
                self._occupy(executor, attempt)
            else:
                self._out.append((self._orchestrator, Lost(ticket=attempt.ticket, executor=placement.executor)))

    def _openings(self, now: float) -> dict[Lane, _Executor]:
        """Each lane that may start an attempt now, with the executor that would get it."""
        lanes = [lane for lane in self._frontier.lanes() if self._room(lane.pool) and self._gates[lane.tool].room(now)]
        # An attempt that must be alone would wait for ever if others kept taking its executor, or its tool's turn.
        clearing = {lane.pool for lane in lanes if lane.alone}
        kept = {(lane.pool, lane.tool) for lane in lanes if lane.alone}
        choices = {pool: self._least_loaded(pool) for pool in {lane.pool for lane in lanes}}
        openings = {}
        for lane in lanes:
            executors = choices[lane.pool]
            if lane.alone:
                executors = [executor for executor in executors[:1] if not executor.attempts]
            elif lane.pool in clearing:
                executors = [] if (lane.pool, lane.tool) in kept and self._is_limited(lane.tool) else executors[1:]
            if executors:
                openings[lane] = executors[0]
        return openings

    def _least_loaded(self, pool: str) -> list[_Executor]:
        free = (executor for executor in self._pools.get(pool, ()) if executor.has_room)
        return sorted(free, key=lambda executor: len(executor.attempts))

    def _is_limited(self, tool: str) -> bool:
        return bool(self._gates[tool].interval) or self._gates[tool].concurrency < math.inf

    def _room(self, pool: str) -> float:
        in_runtime = (self._settings.concurrency or math.inf) - len(self._placed)
        return max(0, min(in_runtime, self._pool_limits.get(pool, math.inf) - self._running[pool]))

    def _occupy(self, executor: _Executor, attempt: Attempt) -> None:
        executor.attempts[attempt.ticket] = attempt
        executor.taken |= attempt.alone
        self._placed[attempt.ticket] = executor
        self._running[attempt.pool] += 1
        self._gates[attempt.tool].running += 1
        self._changed = True

    def _vacate(self, executor: _Executor, ticket: int) -> None:
        attempt = executor.attempts.pop(ticket)
        executor.taken &= not attempt.alone
        del self._placed[ticket]
        self._running[attempt.pool] -= 1
        self._gates[attempt.tool].running -= 1
        self._frontier.ended(attempt)

    def _report(self, now: float) -> None:
        for address, executor in self._executors.items():
            if executor.member.draining and not executor.emptied and executor.attempts.keys() <= executor.stuck:
                executor.emptied = True
                self._out.append((HOST, Emptied(executor=address)))
        if now >= self._next_report:
            self._changed = False
            if (loads := self._loads(now)) != self._reported:
                self._reported = loads
                self._next_report = now + REPORT_INTERVAL
                self._out.append((HOST, loads))

    def _loads(self, now: float) -> Loads:
        ready: dict[str, float] = defaultdict(float)
        for lane in self._frontier.lanes():
            ready[lane.pool] += min(self._frontier.waiting(lane), self._gates[lane.tool].room(now))
        queued = self._frontier.queued
        return Loads(
            pools={
                pool: Load(
                    queued=queued[pool], running=self._running[pool], ready=int(min(ready[pool], self._room(pool)))
                )
                for pool in queued + self._running
            },
            busy={
                address: len(executor.attempts) for address, executor in self._executors.items() if executor.attempts
            },
        )
