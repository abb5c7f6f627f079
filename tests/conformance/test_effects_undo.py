"""Compensation, checkpoints, rollback, fork and pause. None of them pays or refunds anything twice."""

import asyncio
import re
import sys
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pytest

import planray
from planray import PlanrayError
from planray.runtime.journal.sqlite.locks import Owner
from support import bank, probes
from support.probes import DESK, Desk, Scripted, step

TOOLS = [*bank.TOOLS, *probes.TOOLS]


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def start(local_runtime, desk):
    async def start(plan, **options):
        runtime = await local_runtime(TOOLS, config={"retry": {"backoff": 0}}, **options)
        return runtime, await runtime.submit(plan, inputs=desk.inputs)

    return start


def chain(*steps):
    return [steps[0], *(later | {"depends_on": before["id"]} for before, later in pairwise(steps))]


def effects(result):
    return {id: each.effect for id, each in result.steps.items() if "/" not in id}


async def test_compensation_undoes_each_write_once_in_reverse_order(local_runtime, desk):
    own_undo = {"tool": "blind_charge", "args": {"desk": DESK, "name": "back ${output.name}"}}
    plan = chain(
        step("first", "charge"),
        step("shaky", "charge"),
        step("stays", "blind_charge"),
        step("own", "charge", undo=own_undo),
        step("last", "charge", args={"fault": "refuses"}, on_failure="compensate"),
    )
    result = await (await (await local_runtime(TOOLS)).submit(plan, inputs=desk.inputs)).result()
    assert (result.status, result.error.message) == ("failed", "last: the card was declined")
    assert desk.lines()[4:] == ["charge back own", "refund shaky", "refund first"]
    undone = dict.fromkeys(["first", "shaky", "own"], "compensated")
    assert effects(result) == undone | {"stays": "applied", "last": "none"}
    assert list(result.not_undone) == ["stays"]


async def test_a_failure_undoes_nothing_by_itself(start, desk):
    _, run = await start(chain(step("a", "charge"), step("b", "broken")))
    assert effects(await run.result()) == {"a": "applied", "b": "none"}
    assert desk.lines() == ["charge a", "b"]


async def test_a_write_that_fails_its_postcondition_is_applied_and_can_be_compensated(start, desk):
    _, run = await start([step("a", "charge", ensures="output.name == 'b'", on_failure="compensate", retry={})])
    result = await run.result()
    assert (result.steps["a"].error.code, result.steps["a"].effect) == ("postcondition_failed", "compensated")
    assert desk.lines() == ["charge a", "refund a"]


async def test_rollback_undoes_what_came_after_the_checkpoint_and_pauses(start, desk):
    plan = chain(step("a", "charge"), step("b", "charge", checkpoint=True), step("c", "charge"), step("d", "pay"))
    runtime, run = await start(plan)
    await run.result()
    [checkpoint] = await run.checkpoints()
    assert (checkpoint.step, checkpoint.version, checkpoint.usage.tool_calls) == ("b", 1, 2)

    result = await run.rollback(to="b")
    assert (result.status, result.waiting) == ("paused", [])
    assert desk.lines() == ["charge a", "charge b", "charge c", "refund c"]

    result = await (await runtime.resume(run.id)).result()
    await run.approve(result.waiting[0].id)
    assert (await run.result()).status == "succeeded"
    assert desk.lines()[4:] == ["charge c", "d"]


async def test_rollback_refuses_while_a_write_is_unknown(start, desk):
    _, run = await start(chain(step("a", "charge"), step("b", "blind_charge", args={"fault": "drops after"})))
    await run.result()
    with pytest.raises(PlanrayError, match="unknown"):
        await run.rollback()
    await run.resolve("b", applied=True)
    await run.result()
    assert list((await run.rollback()).not_undone) == ["b"]
    assert desk.lines() == ["charge a", "charge b", "refund a"]


async def test_a_write_that_a_rollback_could_not_undo_is_not_made_again(start, desk):
    runtime, run = await start(chain(step("a", "charge", checkpoint=True), step("b", "blind_charge")))
    await run.result()
    assert list((await run.rollback(to="a")).not_undone) == ["b"]
    assert (await (await runtime.resume(run.id)).result()).status == "succeeded"
    assert desk.lines() == ["charge a", "charge b"]


async def test_a_fork_runs_reads_again_and_pays_nothing_twice(start, desk):
    runtime, run = await start(chain(step("a", "charge", checkpoint=True), step("b", "look"), step("c", "charge")))
    before = await run.result()
    fork = await run.fork(at="a", id="other")
    assert (await fork.status()).status == "paused"
    await fork.amend(
        chain(
            step("a", "charge", checkpoint=True), step("b", "look"), step("renamed", "charge", "c"), step("d", "charge")
        )
    )
    assert (await (await runtime.resume("other")).result()).status == "succeeded"
    assert desk.lines() == ["charge a", "b", "charge c", "b", "charge d"]
    assert await run.status() == before


async def test_a_replan_that_renames_a_paid_step_pays_nothing_twice(local_runtime, desk):
    # The defaults are spelt out in the second plan: it is the converted arguments that must be equal.
    planner = Scripted(
        chain(step("pay", "charge", "seven"), step("mail", "broken")),
        chain(step("pay_again", "charge", "seven", args={"fault": ""}), step("post", "look")),
    )
    run = await (await local_runtime(TOOLS, planner=planner)).submit(goal="Settle order seven", inputs=desk.inputs)
    result = await run.result()
    assert (result.status, result.plan_version) == ("succeeded", 2)
    assert result.steps["pay_again"].output["name"] == "seven"
    assert "pay" in result.steps["pay_again"].note
    assert desk.lines() == ["charge seven", "mail", "post"]
    assert [each.error.code for each in planner.requests[1].observations if each.error] == ["out_of_order"]


async def test_pause_lets_a_write_finish_and_starts_nothing_more(desk):
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        run = await runtime.submit(chain(step("a", "send_slowly"), step("b", "charge")), inputs=desk.inputs, id="r")
        await desk.sees("a")
        await run.pause()
        desk.open("a")
        result = await run.result()
    assert (result.status, result.steps["a"].status, desk.lines()) == ("paused", "succeeded", ["a", "a done"])
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        assert (await (await runtime.resume("r")).result()).status == "succeeded"
    assert desk.lines() == ["a", "a done", "charge b"]


async def test_the_refund_tool_in_the_manual_pays_and_takes_back(local_runtime, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "tools.md").read_text()
    file = tmp_path / "manual_tools.py"
    file.write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    runtime = await local_runtime([file])
    run = await runtime.submit([{"id": "a", "tool": "refund", "args": {"order": "7", "amount": "9.50"}}])
    receipt = (await run.result()).output["a"]
    refunds = sys.modules["manual_tools"].REFUNDS
    assert refunds == {receipt: Decimal("9.50")}
    await run.rollback()
    assert refunds == {}


async def test_a_cancelled_run_that_is_rolled_back_is_undone_and_stays_cancelled(start, desk):
    runtime, run = await start(chain(step("a", "charge"), {"id": "go", "ask": "Go on?"}, step("b", "charge")))
    await run.result()
    await run.cancel()
    assert (await run.rollback()).status == "cancelled"
    assert (await (await runtime.resume(run.id)).result()).status == "cancelled"
    assert desk.lines() == ["charge a", "refund a"]


async def test_a_rollback_is_carried_out_although_another_process_holds_the_run_for_an_instant(
    start, desk, monkeypatch
):
    _, run = await start([step("a", "charge")])
    await run.result()
    backend, decide = run._backend, run._backend.decide

    async def then_someone_else_takes_it(id, decision):
        await decide(id, decision)
        other = Owner(backend.journal.home)
        await backend.journal.leases.take(other.name, id)
        asyncio.get_running_loop().call_later(0.1, lambda: asyncio.create_task(other.close()))

    monkeypatch.setattr(backend, "decide", then_someone_else_takes_it)
    assert (await run.rollback()).status == "paused"
    assert desk.lines() == ["charge a", "refund a"]
