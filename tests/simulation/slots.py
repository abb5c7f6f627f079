"""A plain count of what a Scheduler has queued and placed, kept from its messages alone, to judge its choices by."""

from dataclasses import replace
from math import inf

from planray.contracts import protocol as msg
from planray.contracts.units import rate_interval
from planray.runtime import clock
from simulation.broken import LIMITS_HOLD, NO_BARRIERS, require
from simulation.tools import CATALOG


class Slots:
    def __init__(self, settings, last_dispatch, shared):
        self._settings, self._shared = settings, shared
        self._last_dispatch = last_dispatch
        """By tool. It outlives a Scheduler, as a rate limit must."""
        self._paused = {}
        self._paused_elsewhere = {}
        self._generation = None
        self._executors = {}
        self._stuck, self._vacated = set(), set()
        self._handed = {}
        """By run, a slot that it has handed on and whose `Release` has yet to come."""
        self.queued, self.placed = {}, {}

    def heard(self, sender, message, now):
        match message:
            case msg.Roster():
                if message.generation != self._generation:
                    self._generation, self.queued, self.placed = message.generation, {}, {}
                    self._vacated = set()
                self._executors = message.executors()
                self.placed = {ticket: at for ticket, at in self.placed.items() if at.executor in self._executors}
            case msg.Reset():
                self.placed = {at.attempt.ticket: at for at in message.running if at.executor in self._executors}
            case msg.Attempt() if message.placed_on:
                self._on_handed_on(replace(message, not_before=now + message.not_before - message.queued), now)
            case msg.Attempt():
                self.queued[message.ticket] = replace(message, not_before=now + message.not_before - message.queued)
            case msg.Vacated():
                self._vacated.update(self.placed.keys() & message.tickets)
            case msg.Withdraw():
                self.queued.pop(message.ticket, None)
            case msg.Release():
                if released := self.placed.pop(message.ticket, None):
                    self._handed.pop(released.attempt.run, None)
            case msg.Throttle():
                self._paused[message.tool] = max(now + message.until - clock.now(), self._paused.get(message.tool, 0))
            case msg.Stuck():
                self._stuck.add(sender)

    def read_of(self, pauses, now):
        """A Scheduler may read of another server's pause before its Orchestrator tells it."""
        for (tool, _), left in pauses.items():
            self._paused_elsewhere[tool] = max(now + left, self._paused_elsewhere.get(tool, 0))

    def _on_handed_on(self, attempt, now):
        """It must take a slot of its own run's, and pass every limit without the slots that were handed on."""
        if attempt.placed_on in self._executors:
            own = [
                t for t, at in self.placed.items() if (at.attempt.run, at.executor) == (attempt.run, attempt.placed_on)
            ]
            require(own, LIMITS_HOLD, attempt.run, f"{attempt.step} was handed a slot that its run does not hold")
            self._handed[attempt.run] = own[0]
            freed = {ticket: self.placed.pop(ticket) for ticket in self.placed.keys() & self._handed.values()}
            self.queued[attempt.ticket] = attempt
            self.said(attempt.placed_on, attempt, now)
            self.placed = dict(sorted((self.placed | freed).items()))

    def said(self, to, message, now):
        if isinstance(message, msg.Attempt):
            limit = self._limit_on(self.queued[message.ticket], now + 1e-6) or (
                not self._has_room(to) and "its executor's slots"
            )
            require(not limit, LIMITS_HOLD, message.run, f"{message.step} was dispatched in spite of {limit}")
            if message.suspicion and message.suspicion.cohort:
                beside = [at.attempt for at in self.placed.values() if at.executor == to and at.attempt.writes]
                cohorts = {attempt.suspicion and attempt.suspicion.cohort for attempt in beside}
                require(cohorts <= {message.suspicion.cohort}, LIMITS_HOLD, message.run, "a suspect is beside a write")
            self.placed[message.ticket] = msg.Placement(attempt=self.queued.pop(message.ticket), executor=to)
            self._last_dispatch[message.tool] = now

    def check_none_is_idle(self, now):
        # A suspect has an executor cleared for it, and a rate also waits for calls to begin.
        held = [*self.queued.values(), *(at.attempt for at in self.placed.values())]
        clearing = {attempt.pool for attempt in held if attempt.suspicion}
        # Meanwhile its tool's limit is kept for it, in every pool.
        kept = {one.tool for one in self.queued.values() if one.suspicion and self._limits(one.tool).concurrency}
        for attempt in self.queued.values():
            if attempt.pool in clearing or attempt.tool in kept or self._interval(attempt.tool):
                continue
            if now < self._paused_elsewhere.get(attempt.tool, -inf) + 1e-6:
                continue
            if self._shared and (self._limits(attempt.tool).concurrency or self._tenant_limit(attempt)):
                continue  # Another server may have the permit.
            pool = [at for at, member in self._executors.items() if member.pool == attempt.pool and not member.draining]
            free = any(at not in self._stuck and self._has_room(at) for at in pool)
            held = not free or self._limit_on(attempt, now - 1e-6)
            require(held, NO_BARRIERS, attempt.run, f"{attempt.step} is queued while a slot is free")

    def _has_room(self, executor):
        there = {ticket for ticket, at in self.placed.items() if at.executor == executor} - self._vacated
        return len(there) < self._executors[executor].slots

    def _limits(self, tool):
        return CATALOG.get(tool) or self._settings.model[tool]

    def _tenant_limit(self, attempt):
        return self._settings.tenant(attempt.tenant).concurrency

    def _interval(self, tool):
        rate = self._limits(tool).rate
        return rate_interval(rate) if rate else 0

    def _limit_on(self, attempt, now):
        """The limit that keeps the attempt from starting now, if one does."""
        running, tool = [at.attempt for at in self.placed.values()], attempt.tool
        counts = {
            "the runtime's limit": (len(running), self._settings.concurrency),
            "its tool's limit": (sum(one.tool == tool for one in running), self._limits(tool).concurrency),
            "its tenant's limit": (sum(one.tenant == attempt.tenant for one in running), self._tenant_limit(attempt)),
            "its run's limit": (sum(one.run == attempt.run for one in running), attempt.run_limit),
            "its pool's limit": (
                sum(one.pool == attempt.pool for one in running),
                self._settings.specialist(attempt.pool).limit,
            ),
        }
        moments = {
            "its backoff": attempt.not_before,
            "a retry_after": self._paused.get(tool, 0),
            "its rate": self._last_dispatch.get(tool, -inf) + self._interval(tool) if self._interval(tool) else 0,
        }
        full = [name for name, (used, limit) in counts.items() if limit and used >= limit]
        return next(iter(full + [name for name, moment in moments.items() if now < moment]), None)
