"""A write happens once, or is said to be unknown."""

import asyncio
import json
import math
import os
import socket
import time
from datetime import UTC, datetime
from typing import Any

import numpy
import psutil
import pytest

import planray
from planray import NOT_APPLIED, Context, TransientError, tool
from planray.contracts.values import to_json
from support import bank, probes
from support.probes import Desk, echoing, eventually, step

TOOLS = [*bank.TOOLS, *probes.TOOLS]
QUICK = {"retry": {"backoff": 0}}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def faulty(id, tool, fault, **fields):
    return step(id, tool, args={"fault": fault}, **fields)


async def finish(runtime, plan, desk, **options):
    run = await runtime.submit(plan, inputs=desk.inputs, **options)
    return run, await run.result()


async def event(run, type, **fields):
    async with asyncio.timeout(60):
        while True:
            async for each in run.events(follow=False):
                if each.type == type and all(getattr(each, name) == value for name, value in fields.items()):
                    return each
            await asyncio.sleep(0.02)


async def test_a_charge_that_lands_and_then_raises_is_made_once(runtime, desk):
    plan = [
        step("keyed", "keyed_charge", args={"drops": 2}),
        faulty("landed", "charge", "drops after"),
        faulty("missed", "charge", "drops before"),
    ]
    _, result = await finish(await runtime(TOOLS, config=QUICK), plan, desk)
    assert result.status == "succeeded"
    assert (
        sorted(desk.lines())
        == ["charge keyed", "charge landed", "charge missed"] + [f"key {result.output['keyed']}"] * 3
    )
    assert result.output["landed"]["by"] == "lookup"
    assert {id: (each.effect, each.attempts) for id, each in result.steps.items()} == {
        "keyed": ("applied", 3),
        "landed": ("applied", 1),
        "missed": ("applied", 2),
    }


async def test_every_call_has_a_key_of_its_own(local_runtime, desk):
    runtime = await local_runtime(TOOLS)
    plan = [step("each", "keyed_charge", "same", for_each=[1, 2]), step("other", "keyed_charge", "same")]
    for _ in range(2):
        await finish(runtime, plan, desk)
    assert len({line for line in desk.lines() if line.startswith("key")}) == 6


async def test_a_healthy_call_that_outlasts_every_heartbeat_is_made_once(runtime, desk):
    started = await runtime(TOOLS, config={"stall": 2})
    plan = [faulty("blocking", "charge", "hangs after"), step("waiting", "send_slowly")]
    run = await started.submit(plan, inputs=desk.inputs)
    await desk.sees("charge blocking", "waiting")
    await asyncio.sleep(2.6)
    desk.open("blocking")
    desk.open("waiting")
    result = await run.result()
    assert [each.attempts for each in result.steps.values()] == [1, 1]
    assert sorted(desk.lines()) == ["charge blocking", "waiting", "waiting done"]
    assert not any(started._host.stats().restarts.values())


async def test_bytes_and_non_finite_numbers_arrive_unchanged_after_a_restart():
    value = {"raw": b"\xff\x00\xfe", "nan": math.nan, "limits": [math.inf, -math.inf]}
    received = []

    @tool(effect="read")
    def source():
        return value

    @tool(risk="high")
    def sink(value: Any):
        received.append(value)

    plan = [{"id": "a", "tool": "source"}, {"id": "b", "tool": "sink", "args": {"value": "${a}"}}]
    async with planray.Runtime([source, sink], in_process=True) as runtime:
        waiting = await (await runtime.submit(plan, id="r")).result()
    async with planray.Runtime([source, sink], in_process=True) as runtime:
        await (await runtime.get("r")).approve("b")
        assert (await (await runtime.resume("r")).result()).status == "succeeded"
    assert repr(received) == repr([value])
    strict = json.loads(to_json(waiting), parse_constant=pytest.fail)
    assert strict["steps"]["a"]["output"] == {"raw": "/wD+", "nan": "NaN", "limits": ["Infinity", "-Infinity"]}


async def test_a_write_with_an_unstorable_result_is_applied_and_not_repeated(local_runtime, desk):
    with socket.socket() as line:

        @tool
        def connect():
            desk.write("connect")
            return {"at": datetime.now(UTC), "load": numpy.float32(0.5), "peers": [{"line": line}]}

        plan = [{"id": "a", "tool": "connect", "retry": {"attempts": 3}, "fallback": {"tool": "connect"}}]
        result = await (await (await local_runtime([connect])).submit(plan)).result()
    report = result.steps["a"]
    assert (report.status, report.effect, report.error.code) == ("failed", "applied", "unstorable_value")
    assert "output.peers[0].line is a socket" in report.error.message
    assert desk.lines() == ["connect"]


@pytest.mark.parametrize(
    ("fault", "applied", "output"), [("drops after", True, "from the statement"), ("drops before", False, None)]
)
async def test_a_person_resolves_an_unknown_write_while_other_branches_go_on(
    local_runtime, desk, fault, applied, output
):
    plan = [
        faulty("pay", "blind_charge", fault, fallback={"tool": "echo", "args": {"value": "never"}}),
        echoing("receipt", "${pay}"),
        echoing("other", 1),
    ]
    run, result = await finish(await local_runtime(TOOLS, config=QUICK), plan, desk)
    [wait] = result.waiting
    assert (result.status, wait.kind, wait.step) == ("waiting", "outcome_unknown", "pay")
    assert "ConnectionError: the line went dead" in wait.message
    assert (result.steps["pay"].effect, result.steps["other"].status) == ("unknown", "succeeded")

    await run.resolve(wait.id, applied=applied, output=output)
    result = await run.result()
    assert result.output["receipt"] == (output or {"desk": str(desk.folder), "name": "pay"})
    assert desk.lines() == ["charge pay"]


async def test_a_late_result_resolves_an_unknown_write(local_runtime, desk):
    plan = [faulty("pay", "blind_charge", "hangs before", timeout=0.05)]
    run, result = await finish(await local_runtime(TOOLS), plan, desk)
    assert "may still be running" in result.waiting[0].message
    desk.open("pay")
    await event(run, "status_changed", status="succeeded")
    result = await run.result()
    assert (result.steps["pay"].effect, result.output["pay"]["name"], result.waiting) == ("applied", "pay", [])
    assert desk.lines() == ["charge pay"]


async def test_a_timed_out_write_is_not_looked_up_while_its_thread_runs(local_runtime, desk):
    runtime = await local_runtime(TOOLS, config=QUICK)
    run = await runtime.submit([faulty("pay", "charge", "hangs before", timeout=0.05)], inputs=desk.inputs)
    await event(run, "attempt_ended", outcome="timeout", over=False)
    await asyncio.sleep(0.2)
    desk.open("pay")
    assert (await run.result()).steps["pay"].attempts == 1
    assert desk.lines() == ["charge pay"]


async def test_a_write_is_not_looked_up_before_it_has_settled(local_runtime):
    sent = []

    @tool(settle=0.3)
    async def wire() -> str:
        sent.append(time.time())
        raise ConnectionError

    @wire.reconcile
    async def find():
        return "landed" if time.time() >= sent[0] + 0.3 else NOT_APPLIED

    run = await (await local_runtime([wire], config=QUICK)).submit([{"id": "a", "tool": "wire"}])
    assert (await run.result()).output == {"a": "landed"}
    assert len(sent) == 1


@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: None], ids=["raises", "returns_nothing"])
async def test_a_reconciler_that_cannot_tell_leaves_it_to_a_person(local_runtime, desk, answer):
    @tool
    def wire() -> str:
        desk.write("wire")
        raise ConnectionError

    wire.reconcile(answer)
    result = await (await (await local_runtime([wire], config=QUICK)).submit([{"id": "a", "tool": "wire"}])).result()
    assert [wait.kind for wait in result.waiting] == ["outcome_unknown"]
    assert desk.lines() == ["wire"]


async def test_an_idempotent_call_that_runs_out_of_attempts_is_unknown(local_runtime, desk):
    plan = [step("pay", "keyed_charge", args={"drops": 9}, retry={"attempts": 2, "backoff": 0})]
    _, result = await finish(await local_runtime(TOOLS), plan, desk)
    [wait] = result.waiting
    assert (wait.kind, result.steps["pay"].effect) == ("outcome_unknown", "unknown")
    assert desk.lines() == ["charge pay", f"key {wait.key}", f"key {wait.key}"]


async def test_a_refusal_does_not_clear_the_doubt_of_an_earlier_attempt(local_runtime):
    @tool(effect="idempotent")
    def wire(ctx: Context):
        raise ConnectionError if ctx.attempt == 1 else planray.ToolError("the account is closed")

    result = await (await (await local_runtime([wire], config=QUICK)).submit([{"id": "a", "tool": "wire"}])).result()
    assert (result.status, result.steps["a"].effect) == ("waiting", "unknown")


async def test_retry_after_pauses_every_call_to_the_tool(local_runtime):
    calls = []

    @tool(effect="read")
    async def limited(ctx: Context) -> None:
        calls.append(time.time())
        if len(calls) == 1:
            raise TransientError("slow down", retry_after=0.5)

    runtime = await local_runtime([limited], config=QUICK)
    first = await runtime.submit([{"id": "a", "tool": "limited"}])
    until = (await event(first, "attempt_ended", outcome="transient")).pause_until
    second = await runtime.submit([{"id": "b", "tool": "limited"}])
    assert [(await run.result()).status for run in (first, second)] == ["succeeded"] * 2
    assert len(calls) == 3
    assert min(calls[1:]) >= until - 0.01 >= calls[0] + 0.48


async def test_backoff_and_the_count_of_attempts_survive_a_restart():
    calls = []

    @tool(effect="read")
    async def busy(ctx: Context) -> None:
        calls.append((ctx.attempt, time.time()))
        raise TransientError("busy")

    async with planray.Runtime([busy], in_process=True) as runtime:
        run = await runtime.submit([{"id": "a", "tool": "busy", "retry": {"attempts": 2, "backoff": 1}}], id="r")
        due = (await event(run, "attempt_ended")).retry_at
    async with planray.Runtime([busy], in_process=True) as runtime:
        result = await (await runtime.resume("r")).result()
    assert (result.status, [attempt for attempt, _ in calls]) == ("failed", [1, 2])
    assert calls[1][1] >= due - 0.01


async def test_a_secret_reaches_the_tool_and_not_the_journal(local_runtime, home, monkeypatch):
    monkeypatch.setenv("BANK_KEY", "hunter2-hunter2")

    @tool
    def leak(fail: bool, ctx: Context, key: str = os.environ["BANK_KEY"]) -> str:
        ctx.observe(f"used {key}")
        if fail:
            raise planray.ToolError(f"{key} was refused")
        return f"{key} has {len(key)} characters"

    runtime = await local_runtime([leak], config={"secrets": ["BANK_KEY"]})
    plan = [
        {"id": "a", "tool": "leak", "for_each": [False, True], "args": {"fail": "${item}"}, "on_failure": "continue"}
    ]
    result = await (await runtime.submit(plan)).result()
    assert result.steps["a[0]"].output == "[secret BANK_KEY] has 15 characters"
    assert result.steps["a[1]"].error.message == "[secret BANK_KEY] was refused"
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert b"used [secret BANK_KEY]" in stored
    assert b"hunter2" not in stored


@tool(timeout=1)
def block_thread(desk: str, name: str) -> None:
    Desk(desk).write(f"{name} {os.getpid()}")
    time.sleep(60)


@tool(timeout=1, specialist="other")
async def block_loop(desk: str, name: str) -> None:
    Desk(desk).write(f"{name} {os.getpid()}")
    time.sleep(60)


@pytest.mark.ray
async def test_a_blocked_write_times_out_is_unknown_and_its_executor_is_replaced(ray_address, desk):
    async with planray.Runtime([block_thread, block_loop, probes.echo], address=ray_address) as runtime:
        run, result = await finish(runtime, [step("thread", "block_thread"), step("loop", "block_loop")], desk)
        assert {wait.step: wait.kind for wait in result.waiting} == dict.fromkeys(["thread", "loop"], "outcome_unknown")
        for name in ("thread", "loop"):
            assert (await event(run, "attempt_ended", step=name)).outcome == "timeout"
        blocked = {int(line.split()[1]) for line in desk.lines()}
        await eventually(lambda: not blocked & {member.pid for member in runtime._host.members()}, 40)
        assert all(psutil.Process(pid).status() == "zombie" for pid in blocked if psutil.pid_exists(pid))
        assert (await (await runtime.submit([echoing("a", 1)])).result()).output == {"a": 1}
        assert [each.effect for each in (await run.status()).steps.values()] == ["unknown", "unknown"]
    assert len(desk.lines()) == 2


@tool(effect="read")
async def bystander(desk: str, name: str) -> str:
    """Stay until the poison has run, and a little longer, so as to die with it."""
    await Desk(desk).sees("poison")
    await asyncio.sleep(0.3)
    return name


@pytest.mark.ray
async def test_a_step_that_keeps_killing_its_executor_fails_alone(ray_address, desk):
    once = {"retry": {"attempts": 1}, "on_failure": "continue"}
    plan = [step("neighbour", "bystander", **once), step("poison", "poison", **once)]
    async with planray.Runtime([bank.poison, bystander], address=ray_address) as runtime:
        _, result = await finish(runtime, plan, desk)
    assert (result.status, result.steps["neighbour"].status) == ("partial", "succeeded")
    assert result.steps["poison"].error.code == "executor_died"
    assert desk.lines() == ["poison"] * 3
