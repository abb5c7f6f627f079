"""`testing.run`. The only scripted part is the model, as it is for a user."""

import asyncio
import socket
import subprocess
import sys
import threading
from decimal import Decimal
from unittest.mock import AsyncMock, Mock

import pytest

import planray
from planray import PlanrayError, ToolError, TransientError, steps, testing, tool
from planray.testing import Call
from support.flows import Receipt, late_orders, refund, refunds
from support.probes import echo

DAY = 86_400


def test_it_gives_the_typed_output_and_every_call_in_order(home):
    result = testing.run(refunds(days=6))
    assert result.output == [Receipt("A6", Decimal("119.40")), Receipt("A7", Decimal("139.30"))]
    assert result.calls == [
        Call("late_orders", {"days": 6}),
        Call("refund", {"order": "A6", "amount": Decimal("119.40")}),
        Call("refund", {"order": "A7", "amount": Decimal("139.30")}),
    ]
    assert result.calls[2].step == "refund[1]" and not home.exists()


async def test_it_works_inside_an_async_test():
    assert testing.run(refunds(days=7)).status == "succeeded"


def test_quick_sync_tools_run_in_item_order():
    seen = []
    testing.run(refunds(days=-40), fakes={"refund": lambda order: seen.append(order) or Receipt(order, 1)})
    assert seen == [f"A{n}" for n in range(-40, 8)]


def test_sync_tools_that_need_each_other_still_run_together():
    barrier = threading.Barrier(3, timeout=60)
    result = testing.run(refunds(days=5), fakes={"refund": lambda order: Receipt(order, barrier.wait())})
    assert sorted(receipt.amount for receipt in result.output) == [0, 1, 2]


def test_days_of_intervals_backoff_and_sleep_are_skipped():
    failures = [TransientError("busy", retry_after=DAY)]

    @tool(effect="read")
    async def poll() -> int:
        await asyncio.sleep(DAY)
        if failures:
            raise failures.pop()
        return 1

    @planray.plan
    def patient():
        began = steps.value(steps.now())
        rounds = steps.repeat(poll.step, until=lambda _: steps.length(steps.previous()) == 2, interval="2d")
        return steps.value((steps.now() - began).days, depends_on=rounds)

    assert testing.run(patient).output == 4 + 1 + 2 * 2


@pytest.mark.parametrize("decorated", [False, True])
def test_a_tool_that_waits_for_a_socket_is_not_timed_out(decorated):
    ours, theirs = socket.socketpair()

    @tool(timeout="1m")
    async def listen() -> str:
        threading.Timer(0.05, theirs.send, [b"hello"]).start()
        ours.setblocking(False)
        return (await asyncio.get_running_loop().sock_recv(ours, 5)).decode()

    with ours, theirs:
        fakes = {"listen": lambda: listen()} if decorated else {}
        assert testing.run([{"id": "a", "tool": "listen"}], tools=[listen], fakes=fakes).output == {"a": "hello"}


def test_a_tool_that_sleeps_past_its_timeout_times_out():
    async def slow():
        await asyncio.sleep(DAY)

    plan = [{"id": "a", "tool": "late_orders", "args": {"days": 1}, "timeout": "1h"}]
    result = testing.run(plan, tools=[late_orders], fakes={"late_orders": slow})
    assert (result.error.code, len(result.calls)) == ("timeout", 3)


@pytest.mark.parametrize(
    "fake",
    [
        "re_1",
        lambda order, amount: "re_1",
        lambda ctx: "re_1",
        Mock(return_value="re_1"),
        AsyncMock(return_value="re_1"),
    ],
)
def test_a_fake_is_a_value_a_function_or_a_mock(fake):
    plan = [{"id": "a", "tool": "refund", "args": {"order": "A1", "amount": "2.50"}}]
    assert testing.run(plan, tools=[refund], fakes={"refund": fake}).output == {"a": "re_1"}
    if isinstance(fake, Mock):
        fake.assert_called_once_with(order="A1", amount=Decimal("2.50"))


def test_a_fake_keeps_the_schema_the_effect_and_the_policy():
    plan = {"steps": [{"id": "a", "tool": "refund", "args": {"order": "A1", "amount": "${inputs.amount}"}}]}

    def run(amount, fake="re_1", **options):
        return testing.run(plan, tools=[refund], fakes={"refund": fake}, inputs={"amount": amount}, **options)

    assert run("a lot").error.code == "invalid_arguments"
    assert [wait.kind for wait in run(1, ConnectionError()).waiting] == ["outcome_unknown"]
    assert run(1, ToolError("no", code="declined")).error.code == "declined"
    denied = run(9, config={"policy": [{"tool": "refund", "when": "args.amount > 5", "action": "deny"}]})
    assert (denied.status, denied.calls) == ("failed", [])


def test_none_of_a_faked_tools_own_code_runs():
    real = []

    @tool
    def book() -> int:
        real.append("book")

    book.reconcile(lambda: real.append("reconcile"))
    book.compensate(lambda result: real.append("undo"))
    plan = [{"id": "a", "tool": "book"}, {"id": "b", "output": "${a / 0}", "on_failure": "compensate"}]
    assert testing.run(plan, tools=[book], fakes={"book": 7}).calls[1] == Call("book/undo", {"result": 7})
    assert testing.run(plan, tools=[book], fakes={"book": OSError()}).status == "waiting"
    found = testing.run(plan[:1], tools=[book], fakes={"book": OSError(), "book/reconcile": 8})
    assert (found.output, real) == ({"a": 8}, [])


@pytest.mark.parametrize(
    ("fakes", "said"), [({"refnud": 1}, "did you mean 'refund'"), ({"refund": lambda ordr: 1}, "needs `ordr`")]
)
def test_a_fake_that_fits_no_tool_is_refused_before_anything_runs(fakes, said):
    with pytest.raises(PlanrayError, match=said):
        testing.run(refunds(), fakes={"late_orders": AssertionError("it ran"), **fakes})


def test_an_assertion_in_a_fake_fails_the_test():
    def fake(order):
        assert order != "A6", "not that one"

    with pytest.raises(AssertionError, match="not that one"):
        testing.run(refunds(), fakes={"refund": fake})


@pytest.mark.parametrize(
    ("approve", "status", "paid"),
    [
        (None, "waiting", ["A5"]),
        (True, "succeeded", ["A5", "A6", "A7"]),
        (False, "failed", ["A5"]),
        (lambda wait: wait.args["order"] == "A7" or None, "waiting", ["A5", "A7"]),
    ],
)
def test_approvals_are_given_denied_or_left(approve, status, paid):
    result = testing.run(refunds(limit=Decimal(100)), approve=approve)
    assert (result.status, [call.args["order"] for call in result.calls[1:]]) == (status, paid)


def test_an_approval_that_nobody_gives_expires():
    result = testing.run(refunds(7, limit=Decimal(1)), config={"approval_expires": "3d"})
    assert result.status == "failed" and "expire" in result.error.code + result.error.message


@planray.plan
def packing():
    return steps.each(["a", "b", "c"], lambda name: steps.ask(name, choices=[1, 2, 3], id="boxes"))


def test_answers_go_to_a_step_in_every_item_or_in_one():
    assert testing.run(packing, answers={"boxes": 1, "boxes[1]": 2}).output == [1, 2, 1]
    assert testing.run(packing, answers={"boxes": lambda wait: " abc".index(wait.message)}).output == [1, 2, 3]
    assert len(testing.run(packing, answers={"boxes[0]": 1}).waiting) == 2
    with pytest.raises(PlanrayError, match="must be one of"):
        testing.run(packing, answers={"boxes": 9})


@planray.plan
def agent() -> Receipt:
    return steps.task("Refund A1", tools=[refund], returns=Receipt)


def test_replies_script_an_agents_calls_its_outage_and_its_answer():
    asked = Call("refund", {"order": "A1", "amount": 2})
    replies = [asked, TransientError("overloaded"), "not JSON", Receipt("A1", Decimal(2))]
    result = testing.run(agent, replies=replies)
    assert (result.output, result.calls) == (replies[-1], [asked])
    with pytest.raises(AssertionError, match="task asked a model, and `replies` has no reply left"):
        testing.run(agent, replies=[asked])


def test_replies_go_to_items_in_order_or_to_steps_by_name():
    @planray.plan
    def notes():
        return steps.each(["a", "b"], lambda name: steps.task(name))

    assert testing.run(notes, replies=["one", "two"]).output == ["one", "two"]
    assert testing.run(notes, replies={"task[1]": ["one"], "task": ["two"]}).output == ["two", "one"]


def test_a_goal_is_planned_by_a_scripted_reply():
    plan = {"steps": [{"id": "a", "tool": "echo", "args": {"value": 1}}]}
    assert testing.run(goal="Echo 1", tools=[echo], replies=["no plan at all", plan]).output == {"a": 1}


def test_it_reads_no_configuration_that_it_does_not_name(tmp_path, monkeypatch):
    (tmp_path / "planray.toml").write_text('[[policy]]\naction = "deny"')
    monkeypatch.chdir(tmp_path)
    assert testing.run(refunds()).status == "succeeded"
    assert testing.run(refunds(), config="planray.toml").status == "failed"


def test_a_configured_model_is_never_reached_and_nothing_heavy_is_imported():
    program = """
import sys
from planray import testing
for model in ("openai:any", "local:"):
    print(testing.run([{"id": "a", "task": "Hi"}], replies=["Hello"], config={"models": {"planner": model}}).output)
print({"ray", "pydantic_ai"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{'a': 'Hello'}\n" * 2 + "set()\n"


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="did you mean 'approve'"):
        testing.run(refunds(), aprove=True)
