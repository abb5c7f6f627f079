"""Approvals, reviews and questions: each wait is durable, stands alone, and covers one thing."""

import asyncio
from decimal import Decimal

import pytest

import planray
from planray import Patch, PlanrayError
from support.treasury import Recital, Treasury, call, journal


@pytest.fixture
def treasury(tmp_path):
    return Treasury(tmp_path)


def wire(id, to, amount=500, **fields):
    return call(id, "wire", {"to": to, "amount": amount}, **fields)


async def ended(run):
    while (result := await run.result()).status == "waiting":
        await asyncio.sleep(0.02)
    return result


async def test_no_tool_runs_until_both_of_its_questions_are_answered(runtime, treasury):
    plan = [
        {"id": "who", "ask": "Whom shall I pay?"},
        {"id": "price", "ask": "How much?", "choices": [5, 10]},
        call("pay", "pay", {"to": "${who}", "amount": "${price}"}),
    ]
    run = await (await runtime(treasury.tools)).submit(plan)
    assert [(wait.kind, wait.step) for wait in (await run.result()).waiting] == [
        ("question", "who"),
        ("question", "price"),
    ]

    await run.answer("who", "acme")
    assert [wait.step for wait in (await run.result()).waiting] == ["price"]
    with pytest.raises(PlanrayError):
        await run.answer("price", 7)
    assert treasury.calls("pay") == []

    await run.answer("price", 10)
    assert (await run.result()).status == "succeeded"
    assert treasury.calls("pay") == [{"to": "acme", "amount": "10"}]


async def test_parallel_approvals_keep_their_ids_across_a_restart(host, treasury):
    async with planray.Runtime(treasury.tools, **host) as first:
        run = await first.submit([wire(name, name) for name in "abc"] + [call("other", "look")], id="three")
        result = await run.result()
        ids = {wait.step: wait.id for wait in result.waiting}
        assert len(set(ids.values())) == 3
        assert result.steps["other"].status == "succeeded"
        await run.approve(ids.pop("b"))
        await run.result()

    async with planray.Runtime(treasury.tools, **host) as second:
        run = await second.resume("three")
        assert {wait.step: wait.id for wait in (await run.result()).waiting} == ids
        assert treasury.calls("wire") == [{"to": "b", "amount": "500"}]
        await run.approve(list(ids.values()))
        assert (await run.result()).status == "succeeded"
    assert sorted(args["to"] for args in treasury.calls("wire")) == ["a", "b", "c"]


async def test_a_decision_made_with_no_runtime_is_kept_with_who_and_when(treasury):
    async with planray.Runtime(treasury.tools, in_process=True) as first:
        (wait,) = (await (await first.submit([wire("a", "acme")], id="r")).result()).waiting
    assert (wait.tool, wait.args) == ("wire", {"to": "acme", "amount": Decimal(500)})
    async with planray.Home() as home:
        await (await home.get("r")).approve(wait.id, by="treasurer")
    assert treasury.calls("wire") == []

    async with planray.Runtime(treasury.tools, in_process=True) as second:
        run = await second.resume("r")
        assert (await run.result()).status == "succeeded"
        (closed,) = await journal(run, "wait_closed")
    assert (closed.verdict, closed.by) == ("approved", "treasurer")
    assert closed.at >= wait.opened


async def test_an_approval_covers_one_call_even_when_the_next_is_the_same(local_runtime, treasury):
    run = await (await local_runtime(treasury.tools)).submit([wire("a", "acme"), wire("b", "acme", depends_on="a")])
    (first,) = (await run.result()).waiting
    await run.approve(first)
    (second,) = (await run.result()).waiting

    assert second.id != first.id
    with pytest.raises(PlanrayError):
        await run.approve(first)
    assert len(treasury.calls("wire")) == 1


async def test_a_set_of_approvals_is_taken_whole_or_not_at_all(local_runtime, treasury):
    run = await (await local_runtime(treasury.tools)).submit([wire("a", "a"), wire("b", "b")])
    waits = (await run.result()).waiting
    with pytest.raises(PlanrayError):
        await run.approve([waits[0].id, "w99"])

    assert (await run.result()).waiting == waits
    assert treasury.calls("wire") == []


async def test_edited_arguments_are_what_the_tool_gets(local_runtime, treasury):
    run = await (await local_runtime(treasury.tools)).submit([wire("a", "acme")])
    (wait,) = (await run.result()).waiting
    for wrong in ({"amount": [1]}, {"currency": "EUR"}):
        with pytest.raises(PlanrayError, match=next(iter(wrong))):
            await run.approve(wait, args=wrong)
    # This fits the schema, and only the tool's own types can refuse it.
    await run.approve(wait, args={"amount": "plenty"})
    (wait,) = (await run.result()).waiting
    assert "the last edit was refused" in wait.message
    await run.approve(wait, args={"amount": "49.50"})

    assert (await run.result()).status == "succeeded"
    assert treasury.calls("wire") == [{"to": "acme", "amount": "49.50"}]


async def test_edited_arguments_are_authorised_again(local_runtime, treasury):
    rules = [{"name": "cap", "tool": "wire", "when": "args.amount > 1000", "action": "deny"}]
    run = await (await local_runtime(treasury.tools, config={"policy": rules})).submit([wire("a", "acme")])
    await run.approve((await run.result()).waiting[0], args={"amount": 5000})

    assert (await run.result()).status == "failed"
    assert [event.rule for event in await journal(run, "call_denied")] == ["cap"]
    assert treasury.calls("wire") == []


async def test_a_wait_whose_step_was_changed_cannot_be_approved(local_runtime, treasury):
    run = await (await local_runtime(treasury.tools)).submit([wire("a", "acme", 5)])
    (old,) = (await run.result()).waiting
    await run.amend([wire("a", "acme", 5000)])
    (new,) = (await run.result()).waiting

    assert new.id != old.id
    for name in (old.id, "a"):
        with pytest.raises(PlanrayError):
            await run.approve(name)
    assert treasury.calls("wire") == []


async def test_an_approval_that_nobody_gives_expires(local_runtime, treasury):
    rules = [{"tool": "wire", "action": "approve", "expires": "50ms"}]
    run = await (await local_runtime(treasury.tools, config={"policy": rules})).submit([wire("a", "acme")])

    assert (await ended(run)).status == "failed"
    assert [event.verdict for event in await journal(run, "wait_closed")] == ["expired"]
    assert treasury.calls("wire") == []


async def test_an_approval_expires_while_no_process_runs(treasury, monkeypatch):
    async with planray.Runtime(treasury.tools, in_process=True, config={"approval_expires": "1h"}) as live:
        (wait,) = (await (await live.submit([wire("a", "acme")], id="r")).result()).waiting
    monkeypatch.setattr("time.time", lambda: wait.opened + 3601)
    async with planray.Home() as home:
        with pytest.raises(PlanrayError, match="expired"):
            await (await home.get("r")).approve(wait)


async def test_accepting_a_changed_tool_voids_its_approval(treasury):
    async with planray.Runtime(treasury.tools, in_process=True) as first:
        (wait,) = (await (await first.submit([wire("a", "acme")], id="r")).result()).waiting
    async with planray.Home() as home:
        await (await home.get("r")).approve(wait)

    @planray.tool(name="wire", risk="high")
    def wire_with_fee(to: str, amount: Decimal, fee: int = 30) -> None:
        raise AssertionError("called without approval")

    async with planray.Runtime([wire_with_fee], in_process=True) as second:
        with pytest.raises(PlanrayError, match="--accept-changes"):
            await second.resume("r")
        (again,) = (await (await second.resume("r", accept_changes=True)).result()).waiting
    assert again.kind == "approval"
    assert again.id != wait.id


async def test_a_models_repeat_needs_approval_and_a_persons_does_not(local_runtime, treasury):
    plan = [call("a", "mail", {"to": "acme"}, repeat=True)]
    live = await local_runtime(treasury.tools, planner=Recital(plan))

    assert [wait.kind for wait in (await (await live.submit(goal="Remind acme")).result()).waiting] == ["approval"]
    assert treasury.calls("mail") == []
    assert (await (await live.submit(plan)).result()).status == "succeeded"


async def test_review_holds_the_first_plan_each_replan_and_each_sub_plan(local_runtime, treasury):
    planner = Recital(
        [call("a", "broken")],
        Patch(drop=["a"], steps=[{"id": "sub", "goal": "Look it up"}]),
        [call("inner", "look", {"what": "it"})],
    )
    run = await (await local_runtime(treasury.tools, planner=planner)).submit(goal="Find it", review=True)

    (first,) = (await run.result()).waiting
    assert (first.kind, first.plan.steps[0].id, treasury.calls("broken")) == ("plan_review", "a", [])
    await run.approve(first)
    (second,) = (await run.result()).waiting
    assert {(change.action, change.step) for change in second.diff} == {("dropped", "a"), ("added", "sub")}
    assert len(planner.requests) == 2
    await run.approve(second)
    (third,) = (await run.result()).waiting
    assert (third.kind, third.plan.steps[0].id, treasury.calls("look")) == ("plan_review", "inner", [])
    await run.approve(third)
    assert (await run.result()).status == "succeeded"


async def test_a_plan_refused_in_review_never_runs_and_the_planner_hears_why(local_runtime, treasury):
    planner = Recital([call("a", "mail", {"to": "everyone"})], [call("a", "mail", {"to": "acme"})])
    run = await (await local_runtime(treasury.tools, planner=planner)).submit(goal="Remind acme", review=True)
    await run.deny((await run.result()).waiting[0], "write to acme alone")
    await run.approve((await run.result()).waiting[0])

    assert (await run.result()).status == "succeeded"
    assert "write to acme alone" in planner.requests[1].model_dump_json()
    assert treasury.calls("mail") == [{"to": "acme"}]


async def test_approving_a_plan_does_not_approve_its_calls(local_runtime, treasury):
    run = await (await local_runtime(treasury.tools)).submit([wire("a", "acme")], review=True)
    await run.approve((await run.result()).waiting[0])

    assert [wait.kind for wait in (await run.result()).waiting] == ["approval"]
    assert treasury.calls("wire") == []


@pytest.mark.parametrize(
    ("answers", "status", "tries"),
    [(["retry", "skip"], "partial", 2), (["fail"], "failed", 1)],
)
async def test_on_failure_ask_lets_a_person_retry_skip_or_fail(local_runtime, treasury, answers, status, tries):
    run = await (await local_runtime(treasury.tools)).submit([call("a", "broken", on_failure="ask")])
    for answer in answers:
        (wait,) = (await run.result()).waiting
        assert (wait.kind, wait.choices) == ("question", ["retry", "skip", "fail"])
        assert "out of order" in wait.message
        await run.answer(wait, answer)

    assert (await run.result()).status == status
    assert len(treasury.calls("broken")) == tries
