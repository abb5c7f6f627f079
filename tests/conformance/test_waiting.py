"""Timers, signals and typed answers, in process and on Ray, and with no process at all."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import planray
from planray import testing
from planray.contracts import limits
from planray.runtime.engine.steps import waiting

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}


def paid(id="paid", **more):
    return {"id": id, "wait_for": "payment", **more}


async def refusal(work):
    with pytest.raises(planray.PlanrayError) as caught:
        await work
    return caught.value


def local(*tools, **options):
    return planray.Runtime(tools, in_process=True, **options)


async def test_a_result_stays_through_a_timer_which_does_not_use_up_the_time_budget(runtime):
    plan = [{"id": "began", "output": "${now}"}, {"id": "nap", "sleep": "${began + timedelta(seconds=2.5)}"}]
    run = await (await runtime()).submit(
        [*plan, {"id": "took", "output": "${now - began}", "depends_on": "nap"}], budget={"time": 2}
    )
    result = await run.result()
    assert result.output["took"] >= timedelta(seconds=2.5)
    statuses = [event.status async for event in run.events() if event.type == "status_changed"]
    assert statuses[:2] == ["running", "waiting"]


async def test_a_signal_is_taken_once_whether_it_is_early_late_or_repeated(runtime):
    run = await (await runtime()).submit(
        [{"id": "go", "ask": "Go?"}, paid("a", depends_on="go"), paid("b", depends_on="a")]
    )
    for _ in range(2):
        await run.signal("payment", 1, id="first")
    await run.answer((await run.result()).waiting[0], "yes")
    (wait,) = (await run.result()).waiting
    assert (wait.kind, wait.step, wait.signal) == ("signal", "b", "payment")
    await run.signal("payment", Decimal("2.50"))
    result = await run.result()
    assert (result.steps["a"].output, result.steps["b"].output) == (1, Decimal("2.50"))
    await run.signal("payment", 1, id="first")
    assert (await refusal(run.signal("payment", 3))).code == "run_ended"


async def test_a_signal_that_comes_while_no_process_runs_is_kept():
    async with local() as runtime:
        await (await runtime.submit([paid(), {"id": "sum", "output": "${paid + 1}"}], id="r")).result()
    async with planray.Home() as home:
        await (await home.get("r")).signal("payment", 1)
    async with local() as runtime:
        assert (await (await runtime.resume("r")).result()).output == {"sum": 2}


async def test_a_timer_keeps_its_time_across_a_restart():
    due = datetime.now(UTC) + timedelta(days=2)
    async with local() as runtime:
        run = await runtime.submit([{"id": "nap", "sleep": "2d"}], id="r")
        first = await anext(event.wait async for event in run.events() if event.type == "wait_opened")
    async with planray.Home() as home:
        assert (await (await home.get("r")).result()).status == "waiting"
    async with local() as runtime:
        assert (await (await runtime.resume("r")).status()).waiting == [first]
    assert first.kind == "timer" and 0 <= first.expires - due.timestamp() < 60


@pytest.mark.parametrize("early", [False, True])
async def test_a_refused_signal_changes_nothing(early, monkeypatch):
    monkeypatch.setattr(waiting, "MAX_BUFFERED_SIGNALS", 1)
    async with local() as runtime:
        run = await runtime.submit([{"id": "go", "ask": "Go?"}, paid(returns=AMOUNT, depends_on=["go"] * early)])
        await run.signal("spare")
        await run.result()
        before = len([event async for event in run.events()])
        for code, signal in {
            "invalid_signal": ("payment", {"amount": "lots"}),
            "signal_too_large": ("payment", "x" * limits.MAX_SIGNAL_BYTES),
            "too_many_signals": ("other", 1),
        }.items():
            assert (await refusal(run.signal(*signal))).code == code
        assert "slash" in (await refusal(run.signal("a/b"))).message
        assert len([event async for event in run.events()]) == before


async def test_an_early_signal_that_does_not_fit_a_step_named_by_a_template_is_passed_over():
    plan = [{"id": "go", "ask": "Go?"}, {"id": "paid", "wait_for": "pay-${go}", "returns": {"type": "integer"}}]
    async with local() as runtime:
        run = await runtime.submit(plan)
        for value in ("many", "7"):
            await run.signal("pay-1", value)
        await run.answer((await run.result()).waiting[0], "1")
        assert (await run.result()).output == {"paid": 7}


async def test_an_early_signal_is_checked_against_the_steps_of_a_sub_plan():
    class Planner:
        async def plan(self, request):
            return [paid("a", returns={"type": "integer"}), paid("b", returns=AMOUNT, depends_on="a")]

        replan = plan

    async with local(planner=Planner()) as runtime:
        run = await runtime.submit([{"id": "sub", "goal": "Get paid twice"}])
        await run.result()
        await run.signal("payment", {"amount": 2})
        await run.signal("payment", 1)
        assert (await run.result()).output == {"sub": {"b": {"amount": 2}}}


async def test_a_signal_that_fits_only_a_step_that_is_over_is_refused():
    async with local() as runtime:
        run = await runtime.submit([{"id": "both", "steps": [paid("a"), paid("b", returns=AMOUNT, depends_on="a")]}])
        await run.signal("payment")
        await run.result()
        assert (await refusal(run.signal("payment", "lots"))).code == "invalid_signal"


@pytest.mark.parametrize("rule", [{"multipleOf": 0.5}, {"maximum": 5}])
async def test_a_number_that_cannot_be_checked_is_refused_and_the_wait_stays_open(rule):
    async with local() as runtime:
        run = await runtime.submit([paid(returns={"type": "number"} | rule)])
        for value in ("nan", float("nan"), "inf", Decimal("1e999"), 10**400):
            assert (await refusal(run.signal("payment", value))).code == "invalid_signal"
        await run.signal("payment", "2.5")
        assert (await run.result()).output == {"paid": 2.5}


async def test_a_signal_that_comes_during_a_rollback_is_kept():
    undoing, signalled = asyncio.Event(), asyncio.Event()

    @planray.tool
    async def book() -> int:
        return 1

    @book.compensate
    async def unbook(result: int) -> None:
        undoing.set()
        await signalled.wait()

    async with local(book) as runtime:
        run = await runtime.submit([{"id": "book", "tool": "book"}, paid(depends_on="book")])
        await run.result()
        rollback = asyncio.create_task(run.rollback())
        await undoing.wait()
        try:
            await run.signal("payment", 7)
        finally:
            signalled.set()
        await rollback
        assert (await (await runtime.resume(run.id)).result()).output == {"paid": 7}


async def test_an_answer_must_fit_and_text_becomes_the_number_that_it_stands_for():
    async with local() as runtime:
        boxes = {"id": "boxes", "ask": "How many?", "returns": {"type": "integer"}}
        run = await runtime.submit([boxes, paid(returns=AMOUNT), {"id": "twice", "output": "${boxes * 2}"}])
        await run.result()
        assert "expected" in (await refusal(run.answer("boxes", "a dozen"))).message
        await run.answer("boxes", "12")
        await run.signal("payment", {"amount": "120.50", "on": datetime(2026, 1, 2, tzinfo=UTC)})
        assert (await run.result()).output == {
            "twice": 24,
            "paid": {"amount": 120.5, "on": datetime(2026, 1, 2, tzinfo=UTC)},
        }


@pytest.mark.parametrize("step", [paid(), {"id": "paid", "ask": "Paid?"}])
def test_a_wait_that_times_out_fails_its_step(step):
    result = testing.run([step | {"timeout": "3d"}])
    assert (result.status, result.steps["paid"].error.code) == ("failed", "timeout")


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"sleep": "soon"}, "needs a duration"),
        ({"sleep": "2030-01-01T09:00"}, "no time zone"),
        ({"sleep": 1_900_000_000}, "up to ten years"),
        ({"sleep": True}, "needs a duration"),
        ({"sleep": "1h", "timeout": "2h"}, "no meaning"),
        ({"wait_for": "a/b"}, "no slash"),
        ({"wait_for": "a", "returns": {"type": "whole"}}, "whole"),
    ],
)
async def test_a_wait_that_cannot_work_is_refused_before_anything_runs(step, words):
    async with local() as runtime:
        assert words in (await refusal(runtime.submit([{"id": "a", **step}]))).message


async def test_a_signals_value_is_untrusted():
    @planray.tool(risk="high")
    def pay(to: str) -> None: ...

    config = {"policy": [{"tool": "pay", "action": "approve"}]}
    async with local(pay, config=config) as runtime:
        run = await runtime.submit([paid(), {"id": "pay", "tool": "pay", "args": {"to": "${paid}"}}])
        await run.signal("payment", "mallory")
        assert (await run.result()).waiting[0].untrusted == ["paid"]


async def test_cancel_pause_amend_and_fork_of_a_run_that_waits():
    nap = {"id": "nap", "sleep": "1d"}
    async with local() as runtime:
        run = await runtime.submit([nap, paid(), {"id": "after", "output": "${paid}"}])
        while len((await run.status()).waiting) < 2:
            await asyncio.sleep(0.01)
        timer = (await run.status()).waiting[0]
        await run.pause()
        await run.signal("payment", 1)
        await run.signal("spare")
        result = await run.result()
        assert (result.status, result.steps["paid"].output, result.steps["after"].status) == ("paused", 1, "pending")

        await run.amend([nap, paid(), {"id": "extra", "wait_for": "spare"}])
        assert (await run.status()).waiting == [timer]
        fork = await runtime.resume((await run.fork()).id)
        while len(waits := (await fork.status()).waiting) < 2:
            await asyncio.sleep(0.01)
        assert [wait.signal for wait in waits] == [None, "spare"] and waits[0].expires > timer.expires

        await runtime.resume(run.id)
        await run.amend([nap | {"sleep": 0}, paid(), {"id": "extra", "wait_for": "spare"}])
        assert (await run.result()).status == "succeeded"
        await fork.cancel()
        result = await fork.result()
        assert (result.status, result.waiting) == ("cancelled", [])
