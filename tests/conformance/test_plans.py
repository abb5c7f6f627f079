"""The plan language, from submission to result, on both hosts."""

import math
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest
import pytest_asyncio

import planray
from planray.contracts.limits import MAX_VALUE_BYTES
from support.probes import DESK, TOOLS, Desk, echoing, step

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Mender:
    """A planner that puts a working call in the place of the one that failed."""

    async def plan(self, request):
        return [echoing("answer", request.goal.objective)]

    async def replan(self, request):
        return planray.Patch(steps=[echoing(request.failures[0].step, "mended")], reason="Use another tool")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(host, tmp_path_factory):
    async with planray.Runtime(TOOLS, home=tmp_path_factory.mktemp("home"), planner=Mender(), **host) as runtime:
        yield runtime


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def start(shared, desk):
    async def start(*steps, given=None, **fields):
        return await shared.submit({"steps": steps, **fields}, inputs=desk.inputs | (given or {}))

    return start


@pytest.fixture
def finish(start):
    async def finish(*steps, **fields):
        return await (await start(*steps, **fields)).result()

    return finish


def statuses(result):
    return {name: report.status for name, report in result.steps.items()}


async def test_a_reference_makes_a_dependency_and_keeps_its_type(finish):
    result = await finish(
        {"id": "total", "tool": "add", "args": {"a": "${one}", "b": "${steps['two-more'].n}"}},
        echoing("one", 1),
        echoing("two-more", {"n": 2}),
        echoing("text", "${one} and ${steps['two-more']} cost $${HOME}"),
    )
    assert result.status == "succeeded"
    assert result.output == {"total": 3, "text": '1 and {"n": 2} cost ${HOME}'}
    assert result.usage.tool_calls == 4


async def test_inputs_override_the_plans_defaults(finish):
    result = await finish(
        {"id": "sum", "output": "${inputs.a + inputs.b}"}, inputs={"a": 1, "b": 2}, given={"b": 40}, output="${sum}"
    )
    assert result.output == 41


async def test_values_pass_between_steps_exactly(finish):
    value = {"raw": b"\xff\x00", "money": Decimal("0.10"), "at": datetime(2026, 1, 2, tzinfo=UTC), "big": 2**80}
    result = await finish(
        echoing("first", "${inputs.value}"),
        echoing("second", "${first}"),
        echoing("nan", "${inputs.nan}"),
        given={"value": value, "nan": math.nan},
    )
    assert result.output["second"] == value
    assert math.isnan(result.output["nan"])


async def test_text_from_a_tool_is_never_read_as_a_template(finish):
    result = await finish(echoing("page", "${inputs.page}"), echoing("quote", "> ${page}"), given={"page": DESK})
    assert result.output == {"quote": f"> {DESK}"}


async def test_depends_on_orders_steps_that_share_no_data(start, desk):
    run = await start(step("later", "look", depends_on="first"), step("first", "hold"))
    await desk.sees("first")
    assert (await run.status()).steps["later"].status == "pending"
    desk.open("first")
    await run.result()
    assert desk.lines() == ["first", "later"]


async def test_a_slow_step_holds_up_only_what_depends_on_it(start, desk):
    run = await start(step("slow", "hold"), step("a", "look"), step("b", "look", depends_on="a"))
    await desk.sees("slow", "b")
    desk.open("slow")
    assert (await run.result()).status == "succeeded"


async def test_for_each_gives_results_in_item_order_whatever_order_they_end_in(start, desk):
    body = [step("wait", "hold", "${item}"), step("mark", "look", "${wait} at ${index}")]
    run = await start({"id": "each", "for_each": ["a", "b", "c"], "steps": body, "output": "${wait}"})
    for name, index in (("c", 2), ("b", 1), ("a", 0)):
        desk.open(name)
        await desk.sees(f"{name} at {index}")
    result = await run.result()
    assert result.output == {"each": ["a", "b", "c"]}
    assert result.steps["each[2].mark"].status == "succeeded"


async def test_for_each_over_nothing_runs_nothing(finish, desk):
    result = await finish(
        echoing("none", None), step("a", "look", for_each="${none}"), step("b", "look", for_each="${[]}")
    )
    assert (result.status, result.output["b"], desk.lines()) == ("succeeded", [], [])


async def test_when_skips_an_item_or_a_step_with_its_dependents(finish):
    result = await finish(
        echoing("odd", "${item}", for_each="${range(4)}", when="item % 2 == 1"),
        echoing("never", 1, when="len(odd) > 9"),
        echoing("follower", "${never}"),
        echoing("anyway", "${never}", after="any"),
    )
    assert result.status == "succeeded"
    assert result.steps["odd"].output == [None, 1, None, 3]
    assert statuses(result).items() >= {"never": "skipped", "follower": "skipped", "anyway": "succeeded"}.items()


async def test_a_block_has_its_own_names_and_sees_the_outer_ones(finish):
    inner = [echoing("x", "${base + item}"), echoing("y", "${x * 2}")]
    result = await finish(
        echoing("base", 10),
        {"id": "rows", "for_each": [[1, 2], [3]], "steps": [{"id": "cells", "for_each": "${item}", "steps": inner}]},
        {"id": "other", "steps": [echoing("x", "mine")], "output": "${x}"},
    )
    assert result.output == {"rows": [{"cells": [{"y": 22}, {"y": 24}]}, {"cells": [{"y": 26}]}], "other": "mine"}


async def test_until_repeats_a_step_and_shows_it_the_earlier_rounds(finish):
    result = await finish(echoing("grow", "${sum(previous) + 1}", until="output >= 8", interval=0.01))
    assert result.output == {"grow": 8}
    assert result.usage.tool_calls == 4


async def test_running_out_of_rounds_fails_the_step(finish, desk):
    result = await finish(step("poll", "look", until="output > 5", max_iterations=3))
    assert (result.status, result.steps["poll"].status) == ("failed", "failed")
    assert desk.lines() == ["poll"] * 3


async def test_a_failed_precondition_keeps_the_tool_from_being_called(finish, desk):
    result = await finish(echoing("stock", 0), step("ship", "send", requires="stock > 0"))
    assert result.steps["ship"].error.code == "precondition_failed"
    assert (result.status, desk.lines()) == ("failed", [])


async def test_a_write_that_fails_its_postcondition_is_applied_and_not_repeated(finish, desk):
    result = await finish(step("mail", "send", ensures="output.name == 'other'", retry={"attempts": 3, "backoff": 0}))
    mail = result.steps["mail"]
    assert (mail.status, mail.effect, mail.error.code) == ("failed", "applied", "postcondition_failed")
    assert desk.lines() == ["mail"]


async def test_a_read_with_its_own_retry_is_repeated_until_its_postcondition_holds(finish):
    result = await finish(step("poll", "look", ensures="output == 2", retry={"attempts": 3, "backoff": 0}))
    assert (result.output, result.steps["poll"].attempts) == ({"poll": 2}, 2)


@pytest.mark.parametrize(("failures", "status"), [(2, "succeeded"), (3, "failed")])
async def test_a_transient_error_is_retried_as_often_as_the_step_allows(finish, desk, failures, status):
    result = await finish(step("call", "flaky", args={"failures": failures}, retry={"attempts": 3, "backoff": "5ms"}))
    assert (result.status, result.steps["call"].attempts, len(desk.lines())) == (status, 3, 3)


async def test_a_tool_error_is_not_retried_and_is_the_runs_error(finish, desk):
    result = await finish(step("lift", "broken", retry={"attempts": 3}))
    assert (result.error.code, result.error.phase) == ("out_of_order", "execution")
    assert "lift is out of order" in result.error.message
    assert desk.lines() == ["lift"]


async def test_a_step_that_times_out_falls_back(finish):
    fallback = {"tool": "echo", "args": {"value": "cached"}}
    result = await finish(step("live", "hold", timeout="50ms", retry={"attempts": 1}, fallback=fallback))
    assert (result.status, result.output) == ("succeeded", {"live": "cached"})


async def test_fail_cancels_reads_and_lets_writes_finish(start, desk):
    run = await start(
        step("read", "hold"),
        step("write", "send_slowly"),
        step("fuse", "hold"),
        step("bad", "broken", depends_on="fuse"),
        step("next", "send", depends_on="write"),
    )
    await desk.sees("read", "write")
    desk.open("fuse")
    async for event in run.events():
        if event.type == "run_halted":
            break
    desk.open("write")
    result = await run.result()
    assert result.status == "failed"
    assert statuses(result).items() >= {"read": "cancelled", "write": "succeeded", "bad": "failed"}.items()
    assert "next" not in desk.lines()


async def test_continue_blocks_only_the_dependents(finish):
    result = await finish(
        step("bad", "broken", on_failure="continue"),
        echoing("needs", "${bad}"),
        echoing("report", "${error(bad).code} ${bad == None}", after="any"),
        echoing("apart", 1),
    )
    assert result.status == "partial"
    assert statuses(result) == {"bad": "failed", "needs": "blocked", "report": "succeeded", "apart": "succeeded"}
    assert result.steps["report"].output == "out_of_order true"


async def test_a_failed_item_leaves_a_gap_and_the_others_go_on(finish):
    result = await finish(echoing("each", "${10 // item}", for_each=[5, 0, 2], on_failure="continue"))
    assert (result.status, result.steps["each"].output) == ("partial", [2, None, 5])
    assert "zero" in result.steps["each[1]"].error.message


async def test_replan_commits_a_new_version_and_keeps_finished_work(start, desk):
    run = await start(
        step("paid", "send"), step("bad", "broken", depends_on="paid", on_failure="replan"), echoing("end", "${bad}")
    )
    result = await run.result()
    assert (result.status, result.output["end"], result.plan_version) == ("succeeded", "mended", 2)
    assert desk.lines() == ["paid", "bad"]
    version = await run.show()
    assert (version.parent, version.trigger) == (1, "retries_exhausted")
    assert {change.step for change in await run.diff()} == {"bad"}


async def test_a_goal_step_is_planned_when_it_is_ready(finish):
    result = await finish(echoing("city", "Oslo"), {"id": "trip", "goal": "Go to ${city}"})
    assert result.output == {"trip": {"answer": "Go to Oslo"}}


async def test_compensate_undoes_the_writes_last_first(finish, desk):
    undo = {"tool": "look", "args": {"desk": DESK, "name": "take back ${output.name}"}}
    result = await finish(
        step("a", "send"),
        step("b", "send", depends_on="a", undo=undo),
        step("bad", "broken", depends_on="b", on_failure="compensate"),
    )
    assert (result.status, result.steps["a"].effect) == ("failed", "compensated")
    assert desk.lines() == ["a", "b", "bad", "take back b", "undo a"]


async def test_ask_waits_for_an_answer_among_its_choices(start):
    run = await start({"id": "colour", "ask": "Which one?", "choices": ["red", "blue"]}, echoing("paint", "${colour}"))
    [wait] = (await run.result()).waiting
    assert (wait.kind, wait.message, wait.choices) == ("question", "Which one?", ["red", "blue"])
    with pytest.raises(planray.PlanrayError, match="red"):
        await run.answer(wait.id, "green")
    await run.answer(wait.id, "blue")
    assert (await run.result()).output == {"paint": "blue"}


@pytest.mark.parametrize(("success", "status"), [("n == 1", "succeeded"), ("n == 2", "failed")])
async def test_success_is_checked_at_the_end(finish, success, status):
    assert (await finish(echoing("n", 1), success=success)).status == status


async def test_stop_when_ends_the_run_early(finish, desk):
    result = await finish(
        step("slow", "hold"), echoing("found", True), step("more", "send", depends_on="slow"), stop_when="found"
    )
    assert (result.status, result.steps["found"].output) == ("succeeded", True)
    assert "more" not in desk.lines()


async def test_concurrency_limits_a_run_and_the_longest_path_goes_first(start, desk):
    run = await start(
        step("short", "look"),
        step("long", "hold"),
        step("tail", "look", depends_on="long", estimate={"time": 60}),
        concurrency=1,
    )
    await desk.sees("long")
    assert desk.lines() == ["long"]
    desk.open("long")
    await run.result()
    assert sorted(desk.lines()) == ["long", "short", "tail"]


async def test_a_ten_megabyte_result_feeds_the_next_step_and_is_stored_once(finish, shared):
    size = 10 * 2**20
    result = await finish(
        {"id": "big", "tool": "filler", "args": {"size": size}},
        echoing("copy", "${big}"),
        {"id": "measured", "tool": "length", "args": {"text": "${copy}"}},
        output={"size": "${measured}", "text": "${big}"},
    )
    assert result.output["size"] == len(result.output["text"]) == len(result.steps["copy"].output) == size
    with closing(sqlite3.connect(shared.path / "journal.db")) as journal:
        [(values, events)] = journal.execute(
            "SELECT (SELECT count(*) FROM blobs WHERE length(data) BETWEEN ?1 AND ?1 + 8), sum(length(events)) "
            "FROM batches WHERE run = ?2",
            [size, result.run],
        )
    assert values == 1
    assert events < 2**16


async def test_a_result_past_the_limit_is_one_error_that_names_step_and_size(finish):
    result = await finish({"id": "huge", "tool": "filler", "args": {"size": MAX_VALUE_BYTES + 2**21}})
    assert (result.status, result.error.code, result.steps["huge"].attempts) == ("failed", "value_too_large", 1)
    assert "huge" in result.error.message
    assert "258 MB" in result.error.message


async def test_all_faults_are_reported_before_anything_runs_and_the_mended_plan_works(start, finish, shared, desk):
    first = step("first", "send")
    before = len(await shared.runs())
    with pytest.raises(planray.InvalidPlan) as invalid:
        await start(first, {"id": "second", "tool": "echo", "args": {"valeu": [["${first.name}"]]}, "depends_on": "x"})
    paths = {problem.path for problem in invalid.value.problems}
    assert {"steps[1].args.valeu", "steps[1].depends_on"} <= {path.removesuffix("[0]") for path in paths}
    assert (desk.lines(), len(await shared.runs())) == ([], before)

    assert (await finish(first, echoing("second", [["${first.name}"]]))).output == {"second": [["first"]]}
