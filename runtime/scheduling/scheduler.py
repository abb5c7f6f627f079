"""The Scheduler's pure half: which attempt starts next, and on which executor.

An attempt holds a place in every limit from its dispatch until its `Release`, or its executor's death. Give the
`SchedulerCore` each message with `handle`, then send what `dispatch` returns, and call that again at `wake_at`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from planray.contracts.events import Limit
from planray.contracts.protocol import (
    HOST,
    Abort,
    Attempt,
    Barrier,
    Begun,
    Emptied,
    Forget,
    Held,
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
    Vacated,
    Withdraw,
    Withdrawn,
)
from planray.contracts.settings.core import Settings
from planray.contracts.tools import Catalog
from planray.runtime.messaging.links import FIRST_GENERATION
from planray.runtime.scheduling.fair_queue import FairQueue, Lane
from planray.runtime.scheduling.limits import Limiter, tenant_limiters, tool_limiters
from planray.runtime.scheduling.shares import Shares
from planray.runtime.scheduling.suspects import Trials

REPORT_INTERVAL = 0.2
"""The least time between two reports of load to the host."""


@dataclass(slots=True)
class _ExecutorState:
    """What the Scheduler knows of one executor."""

    member: Member
    attempts: dict[int, Attempt] = field(default_factory=dict)
    """By ticket, the attempts placed on it and not yet released."""
    vacated: set[int] = field(default_factory=set)
    """The tickets among them whose calls are known to have returned. They take no slot here."""
    jammed: bool = False
    """Whether it has ever sent `Stuck`. It then gets no more attempts, and the host replaces it."""
    stuck: set[int] = field(default_factory=set)
    """The tickets in its latest `Stuck`."""
    trials: Trials = field(default_factory=Trials)
    emptied: bool = False
    """Whether the host has been told that it has finished draining."""

    @property
    def load(self) -> int:
        return len(self.attempts) - len(self.vacated)

    @property
    def has_room(self) -> bool:
        return self.load < self.member.slots and not (self.jammed or self.member.draining)


class SchedulerCore:
    """Queues attempts, and places each on an executor when every limit allows. It reads no clock and does no I/O."""

    def __init__(self, settings: Settings, catalog: Catalog, owner: str | None = None) -> None:
        """`owner` names this server, if it shares its limits with others."""
        self._settings = settings
        self._limiters = defaultdict(Limiter, tool_limiters(settings, catalog))
        """By tool or model. Their pauses and rates last across generations; their counts of running calls do not."""
        self._tenants = tenant_limiters(settings)
        shares = Shares(owner, settings, catalog, self._limiters, self._tenants) if owner else None
        self.shares = shares if shares and shares.all else None
        """Its driver keeps them up to date while `has_reset`."""
        self._pool_limits = {name: pool.limit for name, pool in settings.specialists.items() if pool.limit}
        """The most attempts at once, for each pool that sets a limit."""
        self._generation: int | None = None
        self._orchestrator = ""
        self._next_report = -math.inf
        self._clear()

    def _clear(self) -> None:
        """Forget every attempt. In a new generation the Orchestrator sends them all again."""
        self.wake_at: float | None = None
        self.has_reset = False
        """Whether this generation's `Reset` has said what is already running. Nothing is dispatched before that."""
        self._begun_before_reset: set[int] = set()
        """The tickets of each `Begun` that overtook the `Reset` which lists its attempt."""
        self._queue = FairQueue(self._settings.concurrency is not None, self._tenants)
        """The attempts received and not yet placed or withdrawn. None of them is in `_placed`."""
        self._executors: dict[str, _ExecutorState] = {}
        """By address, each executor on the roster, including draining ones and the Replanner."""
        self._pools: dict[str | None, list[_ExecutorState]] = {}
        """The same executors, by pool."""
        self._placed: dict[int, _ExecutorState] = {}
        """By ticket, the executor of each attempt that is placed and not yet released or lost."""
        self._running: Counter[str] = Counter()
        """By pool, how many attempts are in `_placed`."""
        self._obstacles: dict[str, Limit | None] = {}
        """For each tool that the last dispatch left with attempts that were due, the limit that held them."""
        self._outbox: list[tuple[str, Message]] = []
        """The messages that the next `dispatch` returns, each with its address."""
        self._reported: Loads | None = None
        self._changed = True
        """Whether the loads may have changed since they were last compared with `_reported`."""
        for limiter in (*self._limiters.values(), *self._tenants.values()):
            limiter.running = 0

    def handle(self, sender: str, message: Message, now: float) -> None:
        self._changed = True
        match message:
            case Attempt() if message.placed_on:
                self._count_as_placed(message, message.placed_on, now)
            case Attempt():
                self._queue.add(message, now)
            case Release(ticket=ticket):
                if executor := self._placed.get(ticket):
                    if message.unused and (pace := self._limiters[executor.attempts[ticket].tool].pace):
                        pace.refund(ticket)
                    self._release(executor, ticket, now)
                    self._outbox.append((executor.member.address, Forget(ticket=ticket)))
            case Vacated():
                for ticket in self._placed.keys() & message.tickets:
                    self._placed[ticket].vacated.add(ticket)
            case Withdraw(ticket=ticket):
                if self._queue.remove(ticket):
                    self._outbox.append((sender, Withdrawn(ticket=ticket)))
                elif message.abort and (executor := self._placed.get(ticket)):
                    self._outbox.append((executor.member.address, Abort(ticket=ticket)))
            case Begun(ticket=ticket):
                if not self.has_reset:
                    self._begun_before_reset.add(ticket)
                elif executor := self._placed.get(ticket):
                    self._note_begun(executor.attempts[ticket], now)
            case Throttle():
                self._limiters[message.tool].pause_until(message.until, message.scope, now)
            case Barrier():
                self._outbox.append((sender, message))
            case Stuck():
                if executor := self._executors.get(sender):
                    if not executor.jammed:
                        self._outbox.append((HOST, Jammed(executor=sender)))
                    executor.jammed, executor.stuck = True, set(message.tickets)
            case Reset():
                self._apply_reset(message, now)
            case Roster():
                self._apply_roster(message, now)

    def dispatch(self, now: float) -> list[tuple[str, Message]]:
        """Start all that can start, and return the messages to send, each with its address."""
        if not self.has_reset:
            return []
        self._queue.advance(now)
        if self.shares:
            self.shares.expire(now)
        trials = [executor.trials for executor in self._executors.values()]
        for each in trials:
            each.advance(now)
        self._start_all(now)
        if any(each.owes_turn for each in trials):
            for each in trials:
                each.owes_turn = False
            self._start_all(now)
        lanes = self._queue.lanes()
        if self.shares:
            self.shares.note_demand(self._demand(lanes), now)
        self._report(now)
        self._obstacles = {lane.tool: self._limiters[lane.tool].obstacle(now) for lane in lanes}
        moments = [self._limiters[lane.tool].ready_at for lane in lanes]
        if self.shares:
            # A rate of which it holds no permit is never ready, and none is asked for during a pause.
            moments += [self._limiters[lane.tool].paused_until for lane in lanes]
        moments += [self._queue.next_due or now, self._next_report if self._changed else now]
        moments += [end for each in trials for end in each.ends.values()]
        if any(lane.cohort for lane in lanes):
            moments += [each.settled_at for each in trials]
        self.wake_at = min((moment for moment in moments if now < moment < math.inf), default=None)
        out, self._outbox = self._outbox, []
        return out

    def _start_all(self, now: float) -> None:
        while startable := self._startable(now):
            attempt = self._queue.take(list(startable))
            limiter = self._limiters[attempt.tool]
            # A lane for each scope would make every dispatch slower, so a paused scope is noticed only here.
            if (until := limiter.paused_scopes.get(attempt.scope, now)) > now:
                self._queue.ended(attempt)
                self._queue.add(replace(attempt, not_before=until), now)
                self._outbox.append((self._orchestrator, Held(attempt.ticket, "throttled")))
                continue
            if obstacle := self._obstacles.get(attempt.tool):
                self._outbox.append((self._orchestrator, Held(attempt.ticket, obstacle)))
            executor = startable[Lane.of(attempt, self._tenants)]
            if limiter.pace:
                limiter.pace.dispatched(attempt.ticket, now)
                attempt = replace(attempt, paced=True)
            self._place(executor, attempt, now)
            self._outbox.append((executor.member.address, attempt))

    def _apply_roster(self, roster: Roster, now: float) -> None:
        if roster.generation != self._generation:
            self._generation = roster.generation
            self._clear()
        self._orchestrator = roster.address("orchestrator") or ""
        members = roster.executors()
        for address in [address for address in self._executors if address not in members]:
            executor = self._executors.pop(address)
            verdicts = executor.trials.verdicts(address, executor.attempts, now)
            for ticket in list(executor.attempts):
                self._release(executor, ticket, now)
                self._outbox.append((self._orchestrator, Lost(ticket, address, verdicts[ticket])))
        self._pools = {}
        for address, member in members.items():
            executor = self._executors.setdefault(address, _ExecutorState(member))
            executor.member = member
            self._pools.setdefault(member.pool, []).append(executor)

    def _apply_reset(self, reset: Reset, now: float) -> None:
        self.has_reset = True
        if self._generation != FIRST_GENERATION:
            if self.shares:
                self.shares.recheck()
            for limiter in self._limiters.values():
                if limiter.pace:
                    limiter.pace.restart(now)
        for placement in reset.running:
            attempt = placement.attempt
            if self._count_as_placed(attempt, placement.executor, now):
                pace = self._limiters[attempt.tool].pace
                if pace and attempt.paced and attempt.ticket not in self._begun_before_reset:
                    pace.dispatched(attempt.ticket, now)

    def _count_as_placed(self, attempt: Attempt, address: str, now: float) -> bool:
        """For an attempt that this Scheduler did not dispatch. False if its executor has gone."""
        if executor := self._executors.get(address):
            self._queue.started(attempt)
            self._place(executor, attempt, now)
        else:
            self._outbox.append((self._orchestrator, Lost(ticket=attempt.ticket, executor=address)))
        return executor is not None

    def _startable(self, now: float) -> dict[Lane, _ExecutorState]:
        """Each lane that may start an attempt now, with the executor that would get it."""
        waiting = self._queue.lanes()
        lanes = [lane for lane in waiting if self._room(lane.pool) and self._limiters[lane.tool].room(now)]
        if self._tenants:
            lanes = [lane for lane in lanes if not lane.tenant or self._tenants[lane.tenant].room(now)]
        choices = {pool: self._least_loaded(pool) for pool in {lane.pool for lane in lanes}}
        suspects = [lane for lane in waiting if lane.cohort and self._limiters[lane.tool].paused_until <= now]
        reserved = self._reserved(suspects) if suspects else set()
        # While an executor is cleared for a suspect, other calls must not use up the limit of the suspect's tool.
        contested = {lane.tool for lane in suspects if reserved and self._is_limited(lane.tool)}
        startable = {}
        for lane in lanes:
            for executor in choices[lane.pool] if lane.cohort or lane.tool not in contested else ():
                if executor.trials.admits(lane, executor.member.address in reserved, now):
                    startable[lane] = executor
                    break
        return startable

    def _reserved(self, suspects: list[Lane]) -> set[str]:
        """The executors to clear for trials: one for each cohort, but of several always one is left for other work."""
        reserved: set[str] = set()
        for pool in {lane.pool for lane in suspects}:
            lanes = [lane for lane in suspects if lane.pool == pool]
            usable = [each for each in self._pools.get(pool, ()) if not (each.jammed or each.member.draining)]
            on_trial = [each.trials.cohort for each in usable if each.trials.ends]
            wanted = min(len({lane.cohort for lane in lanes} - {*on_trial}), max(1, len(usable) - 1) - len(on_trial))
            urgent = any(lane.first_trial for lane in lanes)
            free = [each for each in usable if not each.trials.ends and (urgent or not each.trials.owes_turn)]
            free.sort(key=lambda each: (each.trials.writes, len(each.attempts)))
            reserved.update(each.member.address for each in free[: max(0, wanted)])
        return reserved

    def _least_loaded(self, pool: str) -> list[_ExecutorState]:
        free = (executor for executor in self._pools.get(pool, ()) if executor.has_room)
        return sorted(free, key=lambda executor: executor.load)

    def _is_limited(self, tool: str) -> bool:
        return bool(self._limiters[tool].pace) or self._limiters[tool].allowed < math.inf

    def _room(self, pool: str) -> float:
        """How many more attempts the pool's limit and the runtime's limit allow."""
        in_runtime = (self._settings.concurrency or math.inf) - len(self._placed)
        return max(0, min(in_runtime, self._pool_limits.get(pool, math.inf) - self._running[pool]))

    def _demand(self, lanes: list[Lane]) -> Iterator[tuple[Lane, int, float]]:
        for lane in lanes:
            if executors := self._pools.get(lane.pool):
                slots = sum(each.member.slots - each.load for each in executors if each.has_room)
                yield lane, self._queue.waiting(lane), min(slots, self._room(lane.pool))

    def _place(self, executor: _ExecutorState, attempt: Attempt, now: float) -> None:
        executor.attempts[attempt.ticket] = attempt
        executor.trials.placed(attempt, now)
        self._placed[attempt.ticket] = executor
        self._running[attempt.pool] += 1
        self._limiters[attempt.tool].running += 1
        if attempt.tenant in self._tenants:
            self._tenants[attempt.tenant].running += 1
        if self.shares:
            self.shares.started(attempt.tool, attempt.tenant)
        self._changed = True

    def _note_begun(self, attempt: Attempt, now: float) -> None:
        if pace := self._limiters[attempt.tool].pace:
            pace.begun(attempt.ticket, now)

    def _release(self, executor: _ExecutorState, ticket: int, now: float) -> None:
        attempt = executor.attempts.pop(ticket)
        executor.vacated.discard(ticket)
        if attempt.paced:
            self._note_begun(attempt, now)
        executor.trials.released(attempt)
        del self._placed[ticket]
        self._running[attempt.pool] -= 1
        self._limiters[attempt.tool].running -= 1
        if attempt.tenant in self._tenants:
            self._tenants[attempt.tenant].running -= 1
        self._queue.ended(attempt)

    def _report(self, now: float) -> None:
        for address, executor in self._executors.items():
            if executor.member.draining and not executor.emptied and executor.attempts.keys() <= executor.stuck:
                executor.emptied = True
                self._outbox.append((HOST, Emptied(executor=address)))
        if now >= self._next_report:
            self._changed = False
            if (loads := self._loads(now)) != self._reported:
                self._reported = loads
                self._next_report = now + REPORT_INTERVAL
                self._outbox.append((HOST, loads))

    def _loads(self, now: float) -> Loads:
        ready: dict[str, float] = defaultdict(float)
        # A server asks only for the permits that it has slots for, so those that it could get count too.
        room_in = self.shares.room_in if self.shares else Limiter.room
        counted: dict[Limiter, float] = defaultdict(float)
        for lane in self._queue.lanes():
            limiters = [self._limiters[lane.tool], *([self._tenants[lane.tenant]] if lane.tenant else [])]
            count = min(self._queue.waiting(lane), *(room_in(each, now) - counted[each] for each in limiters))
            ready[lane.pool] += count
            for each in limiters:
                counted[each] += count
        queued, running = self._queue.queued, self._running.copy()
        running.subtract(each.attempts[ticket].pool for each in self._executors.values() for ticket in each.vacated)
        return Loads(
            pools={
                pool: Load(queued=queued[pool], running=running[pool], ready=int(min(ready[pool], self._room(pool))))
                for pool in queued + self._running
            },
            busy={
                address: len(executor.attempts) for address, executor in self._executors.items() if executor.attempts
            },
        )
