"""The search for a call that kills its executor, with the real Scheduler, and executors and time made up."""

import math
from dataclasses import dataclass, field, replace
from itertools import count

import pytest

from planray.contracts.protocol import Lost
from support.scheduling import SchedulerHarness, executor

RESTART, TICK = 2, 0.25


@dataclass
class Call:
    seconds: float
    tool: str = "nap"
    run: str = "r"
    kills: bool = False
    writes: bool = False
    arrives: float = 0
    ended: float = math.inf
    losses: int = 0
    blames: int = 0
    starts: list = field(default_factory=list)


def play(calls, executors=1):
    """Run every call to its end. One that kills is given up at its third blame."""
    names = (f"e{number}" for number in count())
    alive, coming = [next(names) for _ in range(executors)], []
    harness = SchedulerHarness(*(executor(name, slots=128) for name in alive))
    began, of, unsent = harness.now, {}, list(calls)

    def send(call, **fields):
        of[harness.add(run=call.run, tool=call.tool, writes=call.writes, **fields)] = call

    while any(call.ended == math.inf for call in calls):
        now = harness.now - began
        assert now < 2000, "the search does not end"
        while unsent and unsent[0].arrives <= now:
            send(unsent.pop(0))
        due = {
            ticket: to
            for ticket, (to, _) in harness.running.items()
            if of[ticket].starts[-1] + of[ticket].seconds <= now
        }
        dead = {to for ticket, to in due.items() if of[ticket].kills}
        for ticket in [ticket for ticket, to in due.items() if to not in dead]:
            of[ticket].ended = now
            harness.finish(ticket)
        coming += [now + RESTART] * len(dead)
        alive = [name for name in alive if name not in dead] + [next(names) for at in coming if at <= now]
        coming = [at for at in coming if at > now]
        harness.set_roster(*(executor(name, slots=128) for name in alive))
        for attempt in harness.start():
            of[attempt.ticket].starts.append(now)
        for _, lost in harness.sent(Lost):
            del harness.running[lost.ticket]
            call = of[lost.ticket]
            call.losses += 1
            call.blames += lost.suspicion.blamed
            if call.blames == 3:
                call.ended = now
            else:
                send(call, suspicion=lost.suspicion)
        harness.said.clear()
        harness.now += TICK
    assert [call.blames for call in calls] == [3 * call.kills for call in calls]


def lateness(calls):
    return max(call.ended - call.arrives - call.seconds for call in calls)


def many(number, call):
    return [replace(call, starts=[]) for _ in range(number)]


POISON = Call(0.5, tool="poison", run="bad", kills=True)


@pytest.mark.parametrize(
    ("executors", "seconds", "late"), [(1, 3, 10), (2, 3, 10), (4, 3, 5), (1, 600, 25), (2, 600, 15), (4, 600, 10)]
)
def test_other_reads_are_only_seconds_late_however_long_they_are(executors, seconds, late):
    others = many(100, Call(seconds))
    play([*many(1, POISON), *others], executors)
    assert lateness(others) <= late


@pytest.mark.parametrize("executors", [1, 2])
def test_work_that_keeps_arriving_is_not_held_up_and_no_write_is_lost_after_the_first_death(executors):
    later = [Call(1, tool=f"t{n % 2}", run=f"r{n}", writes=n % 2 == 1, arrives=1 + n / 2) for n in range(80)]
    play([*many(1, POISON), *many(30, Call(3)), *later], executors)
    assert lateness(later) <= 15
    assert not any(call.losses for call in later)


def test_one_item_among_many_of_the_same_tool_is_found_by_halving():
    items = many(127, Call(3))
    items.insert(77, culprit := Call(0.5, kills=True))
    play(items)
    assert culprit.losses <= 1 + math.log2(128) + 3
    assert lateness(items) < 50


@pytest.mark.parametrize("seconds", [0, 4, 60])
@pytest.mark.parametrize("writes", [False, True])
def test_two_killers_are_both_found_however_slowly_they_kill(seconds, writes):
    killers = [Call(seconds, kills=True, writes=writes), Call(1, tool="poison", kills=True)]
    play([*killers, *many(10, Call(90))])
    assert [call.blames for call in killers] == [3, 3]
