"""When a slot is handed on or freed early, and when an attempt leaves ahead of its commit."""

from dataclasses import replace
from itertools import count

import pytest

from planray.contracts.events import RunCreated
from planray.contracts.plan import Plan
from planray.contracts.protocol import (
    HOST,
    Adopt,
    Attempt,
    Claim,
    Finished,
    Grant,
    Holding,
    Lost,
    Member,
    Release,
    Reset,
    Roster,
    Throttle,
    Vacated,
    Withdraw,
)
from planray.contracts.records import decode
from planray.contracts.results import Failure
from planray.contracts.settings.core import Settings
from planray.contracts.tools import ToolSpec
from planray.runtime.engine.hand_on import WIDE
from planray.runtime.engine.offline import begin
from planray.runtime.engine.orchestrator import TICKETS_PER_GENERATION as FIRST_TICKET
from planray.runtime.engine.ready import Outgoing, Ready
from planray.runtime.journal.interface import Adopted
from planray.runtime.scheduling.scheduler import SchedulerCore
from support.core_harness import CATALOG, CoreHarness


def executor(address="executor", **fields):
    return Member(**{"address": address, "role": "executor", "pool": "default", "slots": 2} | fields)


def chain(*tools):
    return [{"id": f"s{n}", "tool": tool, "depends_on": [f"s{n - 1}"][:n]} for n, tool in enumerate(tools)]


def beside(steps):
    return [{"id": f"other{n}", "tool": "look", "on_failure": "continue"} for n in range(steps)]


def after_the_first(steps=(), members=None, **options):
    """What is sent when the first step of a chain of reads has returned."""
    harness = CoreHarness(*chain("look", "look"), *steps, **options)
    harness.core.handle(HOST, Roster(version=2, generation=1, members=members or [executor()]), 0)
    harness.finish(harness.queue.pop("s0"), turn=False)
    return [(to, type(message)) for to, message in harness.turn().messages]


HANDED_ON = [("executor", Attempt), ("scheduler", Attempt), ("scheduler", Release)]
QUEUED = [("scheduler", Release), ("scheduler", Attempt)]


def test_the_next_step_of_a_chain_goes_straight_to_the_executor():
    assert after_the_first() == after_the_first(beside(1)) == HANDED_ON
    assert after_the_first(members=[executor(), executor("second")]) == HANDED_ON


@pytest.mark.parametrize(
    "case",
    [
        {"steps": beside(2)},
        {"steps": beside(1), "settings": {"concurrency": 1}},
        {"steps": beside(1), "settings": {"run_concurrency": 1}},
        {"steps": beside(1), "settings": {"specialists": {"default": {"limit": 1}}}},
        {"steps": beside(1), "members": [executor(), executor("second")]},
        {"settings": {"tenants": {"default": {"concurrency": 9}}}},
        {"catalog": {"look": ToolSpec(name="look", effect="read", concurrency=9)}},
        {"catalog": {"look": ToolSpec(name="look", effect="read", rate="9/s")}},
        {"members": [executor(draining=True)]},
        {"members": [executor(pool="another")]},
        {"members": [executor("its successor")]},
    ],
    ids=str,
)
def test_it_queues_where_the_scheduler_has_a_choice_to_make(case):
    assert after_the_first(**case) == QUEUED


@pytest.mark.parametrize("ends", ["stops", "is lost"])
def test_a_read_that_has_timed_out_takes_up_a_slot_until_it_is_over(ends):
    harness = CoreHarness(*chain("look", "look", "look"), *beside(2), settings={"retry": {"attempts": 1}})
    harness.core.handle(HOST, Roster(version=2, generation=1, members=[executor()]), 0)
    harness.finish(slow := harness.queue["other0"], "timeout", over=False)
    harness.finish(harness.queue["s0"])
    assert harness.queue["s1"].placed_on == "", "other1 is waiting for that slot"
    if ends == "stops":
        harness.finish(slow, "timeout")
    else:
        for version, members in enumerate([[], [executor()]], 3):
            harness.core.handle(HOST, Roster(version, 1, members), 0)
    harness.finish(harness.queue["s1"])
    assert harness.queue["s2"].placed_on == "executor"


def test_a_tool_that_has_been_paused_always_queues():
    harness = CoreHarness(*chain("look", "look"))
    harness.core.handle(HOST, Roster(version=2, generation=1, members=[executor()]), 0)
    harness.core.on_pauses({("look", ""): 1}, 0)
    harness.turn()
    harness.now = 100
    harness.finish(harness.queue.pop("s0"))
    assert harness.queue["s1"].placed_on == ""


def test_a_new_orchestrator_leaves_a_tools_first_call_to_the_scheduler_which_may_know_of_a_pause():
    harness = CoreHarness(*chain("look", "look", "look"))
    harness.core.handle(HOST, Roster(version=2, generation=2, members=[executor()]), 0)
    harness.core._census.awaited.discard(HOST)
    harness.tell(Holding(attempts=[harness.queue["s0"]]))
    harness.turn()
    for step in ("s0", "s1"):
        harness.finish(harness.queue[step])
    assert (harness.queue["s1"].placed_on, harness.queue["s2"].placed_on) == ("", "executor")


def test_the_scheduler_counts_what_was_handed_on_and_reports_it_lost_if_its_executor_has_gone():
    def attempt(ticket, **fields):
        return Attempt(ticket, "r", f"s{ticket}", 1, "look", "default", {}, **fields)

    scheduler, members = (
        SchedulerCore(Settings(), CATALOG),
        [executor(slots=1), Member(address="o", role="orchestrator")],
    )
    for message in (Roster(1, 1, members), Reset([]), attempt(1, placed_on="executor"), attempt(2)):
        scheduler.handle("o", message, 0)
    scheduler.handle("o", attempt(3, placed_on="gone"), 0)
    assert [each for each in scheduler.dispatch(0) if each[0] != HOST] == [("o", Lost(3, "gone"))]


def batch(*outcomes):
    return [("executor", Finished(ticket, outcome, 0, 0)) for ticket, outcome in zip(count(FIRST_TICKET), outcomes)]


def test_a_wide_batch_of_results_frees_its_slots_at_once_unless_one_has_failed():
    vacate, wide = CoreHarness(*beside(WIDE + 1)).core.hand_on.vacate, ["returned"] * WIDE
    assert vacate(batch(*wide)) == Vacated(list(range(FIRST_TICKET, FIRST_TICKET + WIDE)))
    assert vacate(batch(*wide[1:])) is vacate(batch(*wide, "transient")) is None


@pytest.mark.parametrize(("priority", "vacates"), [(-1, False), (0, True), (1, True)])
def test_a_wide_batch_keeps_its_slots_for_its_dependents_from_a_run_of_lower_priority(priority, vacates):
    harness = CoreHarness(*beside(WIDE))
    other = begin(RunCreated(uid="o", priority=priority), Plan(steps=chain("look")), "ada")
    harness.core.handle(HOST, Adopt(runs=["other"]), 0)
    harness.core.load({"other": Adopted(1, other)}, 0)
    harness.turn()
    assert bool(harness.core.hand_on.vacate(batch(*["returned"] * WIDE))) == vacates


@pytest.mark.parametrize(("limit", "started"), [(None, [2]), (1, [])])
def test_a_vacated_attempt_gives_up_its_slot_but_not_its_place_in_a_limit(limit, started):
    scheduler = SchedulerCore(Settings(), {"look": ToolSpec(name="look", concurrency=limit)})

    def dispatched(*messages):
        for message in messages:
            scheduler.handle("o", message, 0)
        return [message.ticket for _, message in scheduler.dispatch(0) if isinstance(message, Attempt)]

    queued = [replace(READ, ticket=ticket) for ticket in (1, 2, 3)]
    assert dispatched(Roster(1, 1, [executor(slots=1)]), Reset([]), *queued) == [1]
    assert dispatched(Vacated([1, 3])) == started
    assert dispatched(Release(1)) == [2][len(started) :]


READ = Attempt(1, "r", "a", 1, "look", "default", {})
WRITE = Attempt(2, "r", "b", 1, "pay", "default", {}, claim=True)
AGENTS = Attempt(3, "r", "c", 1, "pay", "default", {}, claim=True, own_loop=True)


def split(*messages):
    ahead, rest = Ready(outgoing=(Outgoing("r", [("scheduler", each) for each in messages]),)).split()
    return [message for _, message in ahead], [message for _, message in rest.messages]


def test_only_attempts_that_must_claim_leave_ahead_of_the_commit():
    assert split(Release(0), WRITE, Withdraw(9)) == ([WRITE], [Release(0), Withdraw(9)])
    assert split(Release(0), WRITE) == ([WRITE, Vacated([0])], [Release(0)])
    for other in (READ, AGENTS, Throttle(tool="pay", until=1), Reset([])):
        assert split(other, WRITE) == ([], [other, WRITE])


@pytest.mark.parametrize("large", [False, True])
def test_an_attempt_does_not_go_ahead_of_a_large_value(large):
    """If the commit were refused, the failed fetch would fail every run's attempt that waits for the same value."""
    value = "x" * (100_000 if large else 10)
    harness = CoreHarness(*chain("look"), {"id": "b", "tool": "pay", "args": {"text": "${s0}!"}})
    harness.finish(harness.queue["s0"], output=value, turn=False)
    ahead, _ = harness.turn().split()
    assert any(isinstance(message, Attempt) for _, message in ahead) != large


def before_the_second_write(output=1, steps=(), tool="pay"):
    second = {"id": "b", "tool": tool, "args": {"text": "${s0}!"}}
    harness = CoreHarness(*chain(tool), second, *steps)
    harness.core.handle(HOST, Roster(version=2, generation=1, members=[executor()]), 0)
    first = harness.claim("s0") if tool == "pay" else harness.queue["s0"]
    harness.finish(first, output=output, turn=False)
    harness.core.advance(0, lambda: True)
    return harness, harness.core.take_next_write()


def test_one_commit_holds_a_writes_result_and_the_next_ones_claim():
    harness, early = before_the_second_write()
    assert [(to, type(message)) for to, message in early] == [*HANDED_ON[:2], ("scheduler", Vacated)]
    harness.tell(Claim(ticket=early[0][1].ticket, args={"text": "1!"}))
    ahead, ready = harness.turn().split()
    (append,) = ready.appends
    told = [(event.type, event.step) for event in decode(append.events) if event.type.startswith("attempt")]
    assert told == [("attempt_ended", "s0"), ("attempt_started", "b")]
    assert (ahead, [type(message) for _, message in ready.messages]) == ([], [Release, Grant])


@pytest.mark.parametrize(
    "case", [{"output": "x" * 100_000}, {"steps": beside(2)}, {"tool": "look"}], ids=["large", "queued", "read"]
)
def test_no_commit_waits_for_a_read_a_queued_write_or_one_with_a_large_value(case):
    assert before_the_second_write(**case)[1] == []


def test_a_write_that_was_sent_early_gets_no_grant_if_that_commit_is_refused():
    harness, early = before_the_second_write()
    harness.tell(Claim(ticket=(ticket := early[0][1].ticket), args={"text": "1!"}))
    instead = harness.core.give_up(harness.turn(), ["r"], Failure(code="fenced", message="it was taken"))
    sent = [message for _, message in instead.messages]
    assert Release(ticket) in sent and Grant(ticket) not in sent
    assert [stray.result.outcome for stray in harness.core.strays.of("r")] == ["aborted", "returned"]
