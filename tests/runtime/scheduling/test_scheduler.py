import random
import sys
from collections import Counter
from itertools import count, pairwise

import pytest

from planray.contracts.protocol import (
    HOST,
    Abort,
    Barrier,
    Begun,
    Emptied,
    Forget,
    Jammed,
    Load,
    Loads,
    Lost,
    Placement,
    Release,
    Reset,
    Stuck,
    Suspicion,
    Throttle,
    Withdraw,
    Withdrawn,
)
from planray.contracts.tools import ToolSpec
from support.probes import most_within
from support.scheduling import SchedulerHarness, executor

SUSPECT = Suspicion(deaths=2, cohort="c", probation=5)


def test_nothing_starts_in_a_generation_before_its_reset():
    harness = SchedulerHarness(executor("e"), reset=False)
    harness.add()
    assert harness.start() == harness.said == []
    harness.tell(Reset(running=[]))
    assert len(harness.start()) == 1


def test_a_new_generation_forgets_the_queue_and_takes_over_what_is_running():
    harness = SchedulerHarness(executor("e", slots=2))
    harness.add(5)
    held, _ = harness.start()
    harness.set_roster(executor("e", slots=2), generation=2)
    orphan = harness.attempt()
    harness.tell(Reset(running=[Placement(attempt=held, executor="e"), Placement(attempt=orphan, executor="gone")]))
    first = harness.add()
    harness.add()
    assert [attempt.ticket for attempt in harness.start()] == [first]
    assert harness.sent(Lost) == [("o", Lost(ticket=orphan.ticket, executor="gone"))]


def test_within_a_run_the_highest_rank_goes_first_and_then_the_earliest_whatever_the_tool():
    harness = SchedulerHarness(executor("e"))
    for tool, rank in [("a", 1), ("b", 5), ("a", 3), ("c", 5), ("b", 1)]:
        harness.add(tool=tool, rank=rank)
    assert [attempt.ticket for attempt in harness.order(5)] == [2, 4, 3, 1, 5]


def test_priority_comes_before_fairness():
    harness = SchedulerHarness(executor("e"))
    harness.add(2, run="low", priority=-1)
    harness.add(2, run="usual", tool="other")
    harness.add(2, run="high", priority=3)
    assert [attempt.run for attempt in harness.order(6)] == ["high", "high", "usual", "usual", "low", "low"]


def test_a_short_run_is_not_stuck_behind_ten_thousand_attempts():
    harness = SchedulerHarness(executor("e"))
    harness.add(10_000, run="long", rank=100)
    harness.order(3)
    harness.add(3, run="short")
    assert [attempt.run for attempt in harness.order(6)] == ["long", "short"] * 3


def test_a_tenant_gains_nothing_by_having_more_runs_or_more_tools():
    harness = SchedulerHarness(executor("e"))
    for run in range(10):
        harness.add(20, run=f"r{run}", tool=f"t{run % 5}", tenant="many")
    harness.add(50, run="only", tenant="one")
    started = harness.order(40)
    assert Counter(attempt.tenant for attempt in started) == {"many": 20, "one": 20}
    assert {attempt.run for attempt in started} == {"only", *(f"r{run}" for run in range(10))}


def test_a_run_that_is_busy_in_one_pool_keeps_its_turn_in_another():
    harness = SchedulerHarness(executor("e", slots=4), executor("g", pool="gpu"))
    harness.add(100, run="both", rank=9)
    harness.add(10, run="both", pool="gpu")
    harness.add(10, run="other", pool="gpu")
    assert [attempt.run for attempt in harness.order(6) if attempt.pool == "gpu"] == ["both", "other"] * 3


def test_a_blocked_tool_pool_or_run_holds_up_no_other():
    harness = SchedulerHarness(executor("e", slots=10), tools=[ToolSpec(name="narrow", concurrency=1)])
    harness.tell(Throttle(tool="paused", until=2000))
    harness.add(5, tool="narrow", priority=9, run="a")
    harness.add(5, tool="paused", priority=9, run="a")
    harness.add(5, pool="unplaced", priority=9, run="a")
    harness.add(5, tool="limited", priority=9, run="b", run_limit=2)
    harness.add(3, tool="free", run="c")
    assert Counter(attempt.tool for attempt in harness.start()) == {"narrow": 1, "limited": 2, "free": 3}


def test_a_model_has_its_own_limit():
    harness = SchedulerHarness(executor("e", slots=10), model={"openai:x": {"concurrency": 2}})
    harness.add(5, tool="openai:x", kind="turn")
    assert len(harness.start()) == 2


def test_a_rate_spaces_calls_evenly_and_saves_nothing_up():
    harness = SchedulerHarness(executor("e", slots=10), tools=[ToolSpec(name="t", rate="4/s")])
    harness.now += 60
    harness.add(4)
    moments = []
    while len(moments) < 4:
        for attempt in harness.start():
            moments.append(harness.now)
            harness.tell(Begun(ticket=attempt.ticket), "e")
        assert harness.start() == []
        harness.now = harness.core.wake_at
    assert [later - earlier for earlier, later in pairwise(moments)] == [0.25] * 3


def beginnings(rate, calls, delay):
    """When each call begins, if one dispatched at `now` does so `delay(now)` later."""
    harness = SchedulerHarness(
        executor("a", slots=999), executor("b", slots=999), tools=[ToolSpec(name="t", rate=rate)]
    )
    harness.add(calls)
    coming, began = [], []
    while len(began) < calls:
        coming = sorted(coming + [(harness.now + delay(harness.now), attempt.ticket) for attempt in harness.start()])
        harness.now = min(moment for moment in (harness.core.wake_at, coming and coming[0][0]) if moment)
        while coming and coming[0][0] <= harness.now:
            harness.tell(Begun(ticket=coming.pop(0)[1]), "a")
            began.append(harness.now)
    return began


@pytest.mark.parametrize("per_second", [1, 5, 19, 25, 97, 200])
def test_no_second_holds_more_beginnings_than_the_rate_however_calls_are_delayed(per_second):
    chance = random.Random(per_second)

    def delay(now):
        until_stall_ends = 1003.5 - now if now > 1001 else 0
        return max(until_stall_ends, chance.choice([0, 0, 0, 0.002, 0.002, 0.09]))

    began = beginnings(f"{per_second}/s", 5 * per_second, delay)
    assert most_within(1 - 1e-6, began) <= per_second
    assert most_within(0.05, began) <= max(1, per_second // 10)


@pytest.mark.parametrize("per_second", [5, 20, 200])
def test_a_rate_is_nearly_reached_although_each_call_takes_a_while_to_begin(per_second):
    began = beginnings(f"{per_second}/s", 4 * per_second, lambda _: 0.005)
    assert began[-1] - began[0] < 4 * 1.06


@pytest.mark.parametrize("said", ["before the reset", "after the reset"])
def test_a_call_that_has_not_begun_keeps_its_permit_in_a_new_generation(said):
    harness = SchedulerHarness(executor("e", slots=9), tools=[ToolSpec(name="t", rate="1/s")])
    harness.add()
    (held,) = harness.start()
    harness.set_roster(executor("e", slots=9), generation=2)
    if said == "before the reset":
        harness.tell(Begun(ticket=held.ticket), "e")
    harness.tell(Reset(running=[Placement(attempt=held, executor="e")]))
    harness.add()
    if said == "after the reset":
        harness.now += 60
        assert harness.start() == []
        harness.tell(Begun(ticket=held.ticket), "e")
    assert harness.start() == []
    harness.now += 1
    assert len(harness.start()) == 1


def test_a_new_scheduler_waits_one_interval_since_it_cannot_know_of_the_last_call():
    harness = SchedulerHarness(executor("e"), tools=[ToolSpec(name="t", rate="1/m")], generation=2)
    harness.add()
    assert harness.start() == []
    assert harness.core.wake_at == harness.now + 60


def test_backoff_and_throttle_end_on_time():
    harness = SchedulerHarness(executor("e", slots=2))
    late = harness.add(tool="a", not_before=1030)
    harness.tell(Throttle(tool="b", until=1020))
    harness.tell(Throttle(tool="b", until=1010))
    paused = harness.add(tool="b")
    assert harness.start() == []
    for moment, ticket in [(1020, paused), (1030, late)]:
        harness.now = harness.core.wake_at
        assert (harness.now, [attempt.ticket for attempt in harness.start()]) == (moment, [ticket])


def test_attempts_go_to_the_least_loaded_executor():
    harness = SchedulerHarness(executor("a", slots=9))
    harness.add(4)
    harness.start()
    harness.set_roster(executor("a", slots=9), executor("b", slots=9))
    harness.add(6)
    harness.start()
    assert Counter(to for to, _ in harness.running.values()) == {"a": 5, "b": 5}


def test_a_suspect_gets_an_executor_to_itself_while_the_others_work_on():
    harness = SchedulerHarness(executor("a", slots=3), executor("b", slots=3))
    harness.add(100)
    harness.start()
    suspect = harness.add(suspicion=SUSPECT)
    for _ in range(6):
        if suspect not in harness.running:
            harness.finish(next(iter(harness.running)))
            harness.start()
    place, _ = harness.running[suspect]
    assert sorted(Counter(to == place for to, _ in harness.running.values()).items()) == [(False, 3), (True, 1)]


def test_a_suspect_is_not_starved_by_calls_to_its_own_limited_tool():
    harness = SchedulerHarness(
        executor("a", slots=3), executor("b", slots=3), tools=[ToolSpec(name="t", concurrency=1)]
    )
    harness.add(100, rank=5)
    harness.add(100, tool="other", rank=5)
    harness.start()
    suspect = harness.add(suspicion=SUSPECT)
    for _ in range(20):
        if suspect not in harness.running:
            harness.finish(next(iter(harness.running)))
            harness.start()
    assert suspect in harness.running


def test_a_pause_with_a_scope_holds_back_that_scope_alone():
    harness = SchedulerHarness(executor("e", slots=9))
    harness.add(2, scope="a.example")
    free = harness.add(scope="b.example")
    harness.tell(Throttle(tool="t", scope="a.example", until=1010))
    assert [attempt.ticket for attempt in harness.start()] == [free]
    harness.now = 1010
    assert [attempt.scope for attempt in harness.start()] == ["a.example"] * 2


def test_withdrawing_drops_a_queued_attempt_and_aborts_a_placed_one_only_if_asked():
    harness = SchedulerHarness(executor("e", slots=2))
    kept, aborted, queued, delayed = harness.add(), harness.add(), harness.add(), harness.add(not_before=5000)
    harness.start()
    for ticket in (kept, aborted, queued, delayed, 99):
        harness.tell(Withdraw(ticket=ticket, abort=ticket != kept))
    harness.tell(Barrier(token=1))
    harness.tell(Release(ticket=99))
    harness.finish(kept)
    assert harness.start() == []
    assert harness.sent(Abort | Withdrawn | Barrier | Forget) == [
        ("e", Abort(ticket=aborted)),
        ("o", Withdrawn(ticket=queued)),
        ("o", Withdrawn(ticket=delayed)),
        ("o", Barrier(token=1)),
        ("e", Forget(ticket=kept)),
    ]


def test_a_dead_executors_attempts_are_lost_and_free_their_places():
    harness = SchedulerHarness(executor("a"), concurrency=1)
    first, second = harness.add(), harness.add()
    harness.start()
    harness.set_roster(executor("b"))
    assert [attempt.ticket for attempt in harness.start()] == [second]
    assert [(to, lost.ticket, lost.executor) for to, lost in harness.sent(Lost)] == [("o", first, "a")]


def test_a_stuck_executor_gets_nothing_new_and_is_empty_when_its_other_attempts_end():
    harness = SchedulerHarness(executor("e", slots=5))
    stuck, healthy = harness.add(), harness.add()
    harness.start()
    harness.tell(Stuck(tickets=[stuck]), "e")
    harness.add()
    assert harness.start() == []
    assert harness.sent(Jammed) == [(HOST, Jammed(executor="e"))]
    harness.set_roster(executor("e", slots=5, draining=True))
    assert harness.start() == harness.sent(Emptied) == []
    harness.finish(healthy)
    assert harness.order(2) == []
    assert harness.sent(Emptied) == [(HOST, Emptied(executor="e"))]


def test_load_is_reported_at_a_bounded_rate_and_an_idle_scheduler_sets_no_timer():
    harness = SchedulerHarness(executor("e", slots=2), tools=[ToolSpec(name="narrow", concurrency=1)])
    harness.add(4, tool="narrow")
    harness.add(4)
    harness.start()
    assert harness.sent(Loads) == [(HOST, Loads(pools={"default": Load(queued=6, running=2, ready=3)}, busy={"e": 2}))]
    harness.order(10)
    assert len(harness.sent(Loads)) == 1
    harness.now = harness.core.wake_at
    harness.start()
    assert harness.sent(Loads)[1:] == [(HOST, Loads(pools={}, busy={}))]
    assert harness.core.wake_at is None


def test_the_work_for_an_attempt_does_not_grow_with_the_queue_or_the_runs():
    def lines_run(runs):
        harness = SchedulerHarness(executor("e"))
        for run in range(runs):
            harness.add(20, run=f"r{run}", tenant=f"t{run // 2}")
            harness.add(2, run=f"full{run}", run_limit=1, pool="unplaced", priority=run)
        lines = count()

        def trace(*_):
            next(lines)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        harness.order(30)
        sys.settrace(before)
        return next(lines)

    assert lines_run(500) < 1.1 * lines_run(4)


@pytest.mark.parametrize("seed", range(25))
def test_every_limit_holds_and_every_attempt_starts_once_under_random_traffic(seed):
    chance = random.Random(seed)
    harness = SchedulerHarness(
        executor("a", slots=3),
        executor("b", slots=3),
        executor("c", slots=5, pool="side"),
        tools=[ToolSpec(name="narrow", concurrency=2), ToolSpec(name="slow", rate="1/s")],
        specialists={"side": {"limit": 3}},
        concurrency=chance.choice([None, 7]),
    )
    waiting, last_slow = set(), 0
    for turn in range(2000):
        if turn < 200:
            run = chance.randrange(5)
            ticket = harness.add(
                run=f"r{run}",
                tenant=f"t{run % 2}",
                priority=chance.choice([0, 0, 0, 1]),
                run_limit=2 if run < 2 else None,
                tool=chance.choice(["narrow", "slow", "free"]),
                pool=chance.choice(["default", "side"]),
                rank=chance.random(),
                suspicion=Suspicion(deaths=2, cohort=str(turn), probation=9999) if chance.random() < 0.05 else None,
                not_before=harness.now + chance.choice([0, 0, 3]),
            )
            waiting.add(ticket)
            if chance.random() < 0.1:
                waiting.remove(ticket := chance.choice(sorted(waiting)))
                harness.tell(Withdraw(ticket=ticket))
        for attempt in harness.start():
            waiting.remove(attempt.ticket)
            assert attempt.not_before <= harness.now
            if attempt.tool == "slow":
                assert harness.now - last_slow >= 1
                last_slow = harness.now
        held = Counter(key for to, it in harness.running.values() for key in (to, it.tool, it.run, "all"))
        limits = {"a": 3, "b": 3, "c": 3, "narrow": 2, "r0": 2, "r1": 2}
        assert all(held[key] <= limit for key, limit in limits.items())
        assert held["all"] <= (harness.core._settings.concurrency or 9)
        assert all(n == 1 for n in Counter(to for to, it in harness.running.values() if it.suspicion).values())
        if harness.running and chance.random() < 0.7:
            harness.finish(chance.choice(list(harness.running)))
        harness.now += 0.25
        if turn > 200 and not waiting:
            break
    assert not waiting
