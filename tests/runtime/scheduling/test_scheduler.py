import random
import sys
from collections import Counter
from itertools import count, pairwise

import pytest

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
    Placement,
    Release,
    Reset,
    Roster,
    Stuck,
    Throttle,
    Withdraw,
    Withdrawn,
)
from planray.contracts.settings.core import Settings
from planray.contracts.tools import ToolSpec
from planray.runtime.scheduling.scheduler import SchedulerCore


def executor(address, slots=1, pool="default", draining=False):
    return Member(address=address, role="executor", pool=pool, slots=slots, draining=draining)


class Bench:
    """A dispatcher, with the test in the place of the Orchestrator, the host and the clock."""

    def __init__(self, *executors, tools=(), generation=1, reset=True, **settings):
        self.dispatcher = SchedulerCore(Settings(**settings), {tool.name: tool for tool in tools})
        self.now = 1000.0
        self.tickets = count(1)
        self.running = {}
        self.said = []
        self.muster(*executors, generation=generation)
        if reset:
            self.tell(Reset(running=[]))

    def muster(self, *executors, generation=1):
        members = [Member(address="o", role="orchestrator"), *executors]
        self.tell(Roster(version=1, generation=generation, members=members), HOST)

    def tell(self, message, sender="o"):
        self.dispatcher.handle(sender, message, self.now)

    def attempt(self, run="r", tool="t", pool="default", **fields):
        return Attempt(ticket=next(self.tickets), run=run, step="s", number=1, tool=tool, pool=pool, args={}, **fields)

    def add(self, n=1, **fields):
        for _ in range(n):
            self.tell(attempt := self.attempt(**fields))
        return attempt.ticket

    def start(self):
        out = self.dispatcher.dispatch(self.now)
        self.said += [(to, message) for to, message in out if not isinstance(message, Attempt)]
        started = {message.ticket: (to, message) for to, message in out if isinstance(message, Attempt)}
        self.running |= started
        return [attempt for _, attempt in started.values()]

    def finish(self, *tickets):
        for ticket in tickets or list(self.running):
            del self.running[ticket]
            self.tell(Release(ticket=ticket))

    def order(self, rounds):
        started = []
        for _ in range(rounds):
            started += self.start()
            self.finish()
        return started

    def sent(self, kind):
        return [(to, message) for to, message in self.said if isinstance(message, kind)]


def test_nothing_starts_in_a_generation_before_its_reset():
    bench = Bench(executor("e"), reset=False)
    bench.add()
    assert bench.start() == bench.said == []
    bench.tell(Reset(running=[]))
    assert len(bench.start()) == 1


def test_a_new_generation_forgets_the_queue_and_takes_over_what_is_running():
    bench = Bench(executor("e", slots=2))
    bench.add(5)
    held, _ = bench.start()
    bench.muster(executor("e", slots=2), generation=2)
    orphan = bench.attempt()
    bench.tell(Reset(running=[Placement(attempt=held, executor="e"), Placement(attempt=orphan, executor="gone")]))
    first = bench.add()
    bench.add()
    assert [attempt.ticket for attempt in bench.start()] == [first]
    assert bench.sent(Lost) == [("o", Lost(ticket=orphan.ticket, executor="gone"))]


def test_within_a_run_the_highest_rank_goes_first_and_then_the_earliest_whatever_the_tool():
    bench = Bench(executor("e"))
    for tool, rank in [("a", 1), ("b", 5), ("a", 3), ("c", 5), ("b", 1)]:
        bench.add(tool=tool, rank=rank)
    assert [attempt.ticket for attempt in bench.order(5)] == [2, 4, 3, 1, 5]


def test_priority_comes_before_fairness():
    bench = Bench(executor("e"))
    bench.add(2, run="low", priority=-1)
    bench.add(2, run="usual", tool="other")
    bench.add(2, run="high", priority=3)
    assert [attempt.run for attempt in bench.order(6)] == ["high", "high", "usual", "usual", "low", "low"]


def test_a_short_run_is_not_stuck_behind_ten_thousand_attempts():
    bench = Bench(executor("e"))
    bench.add(10_000, run="long", rank=100)
    bench.order(3)
    bench.add(3, run="short")
    assert [attempt.run for attempt in bench.order(6)] == ["long", "short"] * 3


def test_a_tenant_gains_nothing_by_having_more_runs_or_more_tools():
    bench = Bench(executor("e"))
    for run in range(10):
        bench.add(20, run=f"r{run}", tool=f"t{run % 5}", tenant="many")
    bench.add(50, run="only", tenant="one")
    started = bench.order(40)
    assert Counter(attempt.tenant for attempt in started) == {"many": 20, "one": 20}
    assert {attempt.run for attempt in started} == {"only", *(f"r{run}" for run in range(10))}


def test_a_run_that_is_busy_in_one_pool_keeps_its_turn_in_another():
    bench = Bench(executor("e", slots=4), executor("g", pool="gpu"))
    bench.add(100, run="both", rank=9)
    bench.add(10, run="both", pool="gpu")
    bench.add(10, run="other", pool="gpu")
    assert [attempt.run for attempt in bench.order(6) if attempt.pool == "gpu"] == ["both", "other"] * 3


def test_a_blocked_tool_pool_or_run_holds_up_no_other():
    bench = Bench(executor("e", slots=10), tools=[ToolSpec(name="narrow", concurrency=1)])
    bench.tell(Throttle(tool="paused", until=2000))
    bench.add(5, tool="narrow", priority=9, run="a")
    bench.add(5, tool="paused", priority=9, run="a")
    bench.add(5, pool="unplaced", priority=9, run="a")
    bench.add(5, tool="limited", priority=9, run="b", run_limit=2)
    bench.add(3, tool="free", run="c")
    assert Counter(attempt.tool for attempt in bench.start()) == {"narrow": 1, "limited": 2, "free": 3}


def test_a_model_has_its_own_limit():
    bench = Bench(executor("e", slots=10), model={"openai:x": {"concurrency": 2}})
    bench.add(5, tool="openai:x", kind="turn")
    assert len(bench.start()) == 2


def test_a_rate_spaces_calls_evenly_and_saves_nothing_up():
    bench = Bench(executor("e", slots=10), tools=[ToolSpec(name="t", rate="4/s")])
    bench.now += 60
    bench.add(4)
    moments = []
    while len(moments) < 4:
        moments += [bench.now for _ in bench.start()]
        bench.now = bench.dispatcher.wake_at
    assert [later - earlier for earlier, later in pairwise(moments)] == [0.25] * 3


def test_a_new_scheduler_waits_one_interval_since_it_cannot_know_of_the_last_call():
    bench = Bench(executor("e"), tools=[ToolSpec(name="t", rate="1/m")], generation=2)
    bench.add()
    assert bench.start() == []
    assert bench.dispatcher.wake_at == bench.now + 60


def test_backoff_and_throttle_end_on_time():
    bench = Bench(executor("e", slots=2))
    late = bench.add(tool="a", not_before=1030)
    bench.tell(Throttle(tool="b", until=1020))
    bench.tell(Throttle(tool="b", until=1010))
    paused = bench.add(tool="b")
    assert bench.start() == []
    for moment, ticket in [(1020, paused), (1030, late)]:
        bench.now = bench.dispatcher.wake_at
        assert (bench.now, [attempt.ticket for attempt in bench.start()]) == (moment, [ticket])


def test_attempts_go_to_the_least_loaded_executor():
    bench = Bench(executor("a", slots=9))
    bench.add(4)
    bench.start()
    bench.muster(executor("a", slots=9), executor("b", slots=9))
    bench.add(6)
    bench.start()
    assert Counter(to for to, _ in bench.running.values()) == {"a": 5, "b": 5}


def test_a_suspect_gets_an_executor_to_itself_while_the_others_work_on():
    bench = Bench(executor("a", slots=3), executor("b", slots=3))
    bench.add(100)
    bench.start()
    suspect = bench.add(alone=True)
    for _ in range(6):
        if suspect not in bench.running:
            bench.finish(next(iter(bench.running)))
            bench.start()
    place, _ = bench.running[suspect]
    assert sorted(Counter(to == place for to, _ in bench.running.values()).items()) == [(False, 3), (True, 1)]


def test_a_suspect_is_not_starved_by_calls_to_its_own_limited_tool():
    bench = Bench(executor("a", slots=3), executor("b", slots=3), tools=[ToolSpec(name="t", concurrency=1)])
    bench.add(100, rank=5)
    bench.add(100, tool="other", rank=5)
    bench.start()
    suspect = bench.add(alone=True)
    for _ in range(20):
        if suspect not in bench.running:
            bench.finish(next(iter(bench.running)))
            bench.start()
    assert suspect in bench.running


def test_withdrawing_drops_a_queued_attempt_and_aborts_a_placed_one_only_if_asked():
    bench = Bench(executor("e", slots=2))
    kept, aborted, queued, delayed = bench.add(), bench.add(), bench.add(), bench.add(not_before=5000)
    bench.start()
    for ticket in (kept, aborted, queued, delayed, 99):
        bench.tell(Withdraw(ticket=ticket, abort=ticket != kept))
    bench.tell(Barrier(token=1))
    bench.tell(Release(ticket=99))
    bench.finish(kept)
    assert bench.start() == []
    assert bench.sent(Abort | Withdrawn | Barrier | Forget) == [
        ("e", Abort(ticket=aborted)),
        ("o", Withdrawn(ticket=queued)),
        ("o", Withdrawn(ticket=delayed)),
        ("o", Barrier(token=1)),
        ("e", Forget(ticket=kept)),
    ]


def test_a_dead_executors_attempts_are_lost_and_free_their_places():
    bench = Bench(executor("a"), concurrency=1)
    first, second = bench.add(), bench.add()
    bench.start()
    bench.muster(executor("b"))
    assert [attempt.ticket for attempt in bench.start()] == [second]
    assert bench.sent(Lost) == [("o", Lost(ticket=first, executor="a"))]


def test_a_stuck_executor_gets_nothing_new_and_is_empty_when_its_other_attempts_end():
    bench = Bench(executor("e", slots=5))
    stuck, healthy = bench.add(), bench.add()
    bench.start()
    bench.tell(Stuck(tickets=[stuck]), "e")
    bench.add()
    assert bench.start() == []
    assert bench.sent(Jammed) == [(HOST, Jammed(executor="e"))]
    bench.muster(executor("e", slots=5, draining=True))
    assert bench.start() == bench.sent(Emptied) == []
    bench.finish(healthy)
    assert bench.order(2) == []
    assert bench.sent(Emptied) == [(HOST, Emptied(executor="e"))]


def test_load_is_reported_at_a_bounded_rate_and_an_idle_scheduler_sets_no_timer():
    bench = Bench(executor("e", slots=2), tools=[ToolSpec(name="narrow", concurrency=1)])
    bench.add(4, tool="narrow")
    bench.add(4)
    bench.start()
    assert bench.sent(Loads) == [(HOST, Loads(pools={"default": Load(queued=6, running=2, ready=3)}, busy={"e": 2}))]
    bench.order(10)
    assert len(bench.sent(Loads)) == 1
    bench.now = bench.dispatcher.wake_at
    bench.start()
    assert bench.sent(Loads)[1:] == [(HOST, Loads(pools={}, busy={}))]
    assert bench.dispatcher.wake_at is None


def test_the_work_for_an_attempt_does_not_grow_with_the_queue_or_the_runs():
    def lines_run(runs):
        bench = Bench(executor("e"))
        for run in range(runs):
            bench.add(20, run=f"r{run}", tenant=f"t{run // 2}")
            bench.add(2, run=f"full{run}", run_limit=1, pool="unplaced", priority=run)
        lines = count()

        def trace(*_):
            next(lines)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        bench.order(30)
        sys.settrace(before)
        return next(lines)

    assert lines_run(500) < 1.1 * lines_run(4)


@pytest.mark.parametrize("seed", range(25))
def test_every_limit_holds_and_every_attempt_starts_once_under_random_traffic(seed):
    chance = random.Random(seed)
    bench = Bench(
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
            ticket = bench.add(
                run=f"r{run}",
                tenant=f"t{run % 2}",
                priority=chance.choice([0, 0, 0, 1]),
                run_limit=2 if run < 2 else None,
                tool=chance.choice(["narrow", "slow", "free"]),
                pool=chance.choice(["default", "side"]),
                rank=chance.random(),
                alone=chance.random() < 0.05,
                not_before=bench.now + chance.choice([0, 0, 3]),
            )
            waiting.add(ticket)
            if chance.random() < 0.1:
                waiting.remove(ticket := chance.choice(sorted(waiting)))
                bench.tell(Withdraw(ticket=ticket))
        for attempt in bench.start():
            waiting.remove(attempt.ticket)
            assert attempt.not_before <= bench.now
            if attempt.tool == "slow":
                assert bench.now - last_slow >= 1
                last_slow = bench.now
        held = Counter(key for to, it in bench.running.values() for key in (to, it.tool, it.run, "all"))
        limits = {"a": 3, "b": 3, "c": 3, "narrow": 2, "r0": 2, "r1": 2}
        assert all(held[key] <= limit for key, limit in limits.items())
        assert held["all"] <= (bench.dispatcher._settings.concurrency or 9)
        assert all(held[to] == 1 for to, attempt in bench.running.values() if attempt.alone)
        if bench.running and chance.random() < 0.7:
            bench.finish(chance.choice(list(bench.running)))
        bench.now += 0.25
        if turn > 200 and not waiting:
            break
    assert not waiting
