"""Finds the call that kills its executor, at little cost to the calls that died with it.

Nothing says which call caused a death, so the calls that were lost are tried again in *cohorts*. During its *trial* a
cohort has an executor on which no write is running, and to which nothing else is sent. A trial ends when its calls do,
or when they have outlived their `probation`, so that a long call cannot keep an executor to itself.

    first death   The lost reads form one cohort, whose short trial begins at once. Most deaths are no call's fault.
    later deaths  The suspects are split in two cohorts: writes from reads, then by tool, by run, and by call.
    blame         A call that was the only one on trial at its third death, or a later one, has failed an attempt.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

from planray.contracts.protocol import Attempt, Suspicion
from planray.runtime.scheduling.fair_queue import Lane

FIRST_PROBATION = 2.0
PROBATION = 5.0
"""The least length of a later trial. It is also how old the other reads on an executor must be before one begins."""


@dataclass(slots=True)
class Trials:
    """The trials on one executor. Its methods are given the attempts that the executor holds, by ticket."""

    placed_at: dict[int, float] = field(default_factory=dict)
    """By ticket, when each attempt was placed here, oldest first."""
    writes: int = 0
    """How many of those attempts may write."""
    cohort: str = ""
    """The cohort that was last put on trial."""
    ends: dict[int, float] = field(default_factory=dict)
    """By ticket, when the probation of each attempt on trial is over."""
    owes_turn: bool = True
    """Whether other work goes first. It does on a new executor and after each trial, or a search would starve it."""

    def placed(self, attempt: Attempt, now: float) -> None:
        self.placed_at[attempt.ticket] = now
        self.writes += attempt.writes
        if attempt.suspicion and attempt.suspicion.cohort:
            self.cohort = attempt.suspicion.cohort
            self.ends[attempt.ticket] = now + attempt.suspicion.probation

    def released(self, attempt: Attempt) -> None:
        del self.placed_at[attempt.ticket]
        self.writes -= attempt.writes
        self._end(attempt.ticket)

    def advance(self, now: float) -> None:
        for ticket in [ticket for ticket, end in self.ends.items() if end <= now]:
            self._end(ticket)

    def _end(self, ticket: int) -> None:
        if self.ends.pop(ticket, None) is not None and not self.ends:
            self.owes_turn = True

    @property
    def settled_at(self) -> float:
        """When every attempt here will be old enough not to be suspected of a death during a trial."""
        return next(reversed(self.placed_at.values()), -math.inf) + PROBATION

    def admits(self, lane: Lane, reserved: bool, now: float) -> bool:
        """Whether an attempt of this lane may be placed here. A `reserved` executor is being cleared for a trial."""
        if self.ends:
            return lane.cohort == self.cohort
        if not lane.cohort:
            # Reads need not wait while a slow write keeps the trial from beginning.
            return not reserved or (self.writes > 0 and not lane.writes)
        return reserved and not self.writes and (lane.first_trial or self.settled_at <= now)

    def verdicts(self, executor: str, attempts: Mapping[int, Attempt], now: float) -> dict[int, Suspicion]:
        """The executor has died. By ticket, how each of its attempts is to be tried next."""
        verdicts: dict[int, Suspicion] = {}
        again = []
        # A first trial begins beside calls of any age, so it clears none of them.
        explained = any(_deaths(attempts[ticket]) > 1 for ticket in self.ends)
        for ticket, attempt in attempts.items():
            deaths = _deaths(attempt)
            if explained and ticket not in self.ends:
                verdicts[ticket] = Suspicion(deaths=deaths)
            elif deaths:
                again.append(attempt)
            elif attempt.writes:
                verdicts[ticket] = Suspicion(deaths=1)
            else:
                verdicts[ticket] = Suspicion(deaths=1, cohort=executor, probation=FIRST_PROBATION)
        for number, half in enumerate(_halves(again)):
            for attempt in half:
                # A call that kills does so after about the same time, so one that lives twice as long is cleared.
                probation = max(PROBATION, 2 * (now - self.placed_at[attempt.ticket]))
                verdicts[attempt.ticket] = Suspicion(
                    deaths=_deaths(attempt) + 1, cohort=f"{executor}/{number}", probation=probation
                )
        if explained and len(again) == 1:
            verdicts[again[0].ticket] = replace(verdicts[again[0].ticket], blamed=True)
        return verdicts


def _deaths(attempt: Attempt) -> int:
    return attempt.suspicion.deaths if attempt.suspicion else 0


def _halves(suspects: list[Attempt]) -> list[list[Attempt]]:
    """Split where the suspects differ most broadly and, of such places, nearest the middle."""
    if len(suspects) < 2:
        return [suspects]

    def traits(attempt: Attempt) -> tuple[bool, str, str, int]:
        return attempt.writes, attempt.tool, attempt.run, attempt.ticket

    ordered = sorted(suspects, key=traits)
    cuts = [
        ([a == b for a, b in zip(before, after, strict=True)].index(False), abs(2 * at - len(ordered)), at)
        for at, (before, after) in enumerate(pairwise(map(traits, ordered)), 1)
    ]
    at = min(cuts)[2]
    return [ordered[:at], ordered[at:]]
