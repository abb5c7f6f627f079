import asyncio
import functools
import gc
import sys
import threading
import time
import weakref
from dataclasses import dataclass
from decimal import Decimal

import pytest

from planray import NOT_APPLIED, Context, ToolError, TransientError, tool
from planray.actors.execution import blob_fetcher, worker
from planray.actors.executor import Executor
from planray.contracts import values
from planray.contracts.planning import Note
from planray.contracts.protocol import (
    Abort,
    Attempt,
    Begun,
    Blob,
    Claim,
    Fetch,
    Finished,
    Forget,
    Grant,
    Observed,
    Running,
    Stuck,
)
from planray.contracts.settings.core import Settings
from planray.specialists.tools.registry import Toolbox
from planray.specialists.tools.tool import resource
from support.probes import eventually
from support.worker_harness import WorkerHarness

both = pytest.mark.parametrize("own_process", [False, True], ids=["shared_loop", "own_loop"])


@pytest.fixture
def own_process():
    return True


@pytest.fixture
async def start(own_process):
    harnesses = []

    async def start(*tools, **options):
        settings = Settings(**options)
        pool_tools = Toolbox(tools, settings).pool_tools("default")
        harnesses.append(WorkerHarness(lambda mailbox: Executor(mailbox, settings, pool_tools, own_process)))
        assert await harnesses[-1].new_generation() == []
        return harnesses[-1]

    yield start
    for harness in harnesses:
        await harness.close()


@pytest.fixture
def unblock():
    unblock = threading.Event()
    yield unblock
    unblock.set()


@pytest.fixture
def calls():
    return []


@pytest.fixture
def pay(calls):
    @tool
    async def pay(amount: Decimal, ctx: Context, currency: str = "EUR"):
        calls.append((amount, ctx.key, ctx.run, ctx.step, ctx.attempt))
        return "paid"

    return pay


@both
async def test_a_write_begins_only_on_its_grant_and_only_once(start, pay, calls):
    harness = await start(pay)
    ticket = harness.attempt("pay", {"amount": "5.10"}, claim=True)
    assert (await harness.next(Claim)).args == {"amount": Decimal("5.10"), "currency": "EUR"}
    await harness.wait_until_handled()
    assert calls == []
    harness.send(Grant(ticket=ticket), Grant(ticket=ticket))
    assert (await harness.next(Finished)).output == "paid"
    harness.send(Grant(ticket=ticket))
    await harness.wait_until_handled()
    assert calls == [(Decimal("5.10"), "k", "r", "s", 1)]


@pytest.mark.parametrize("dropped_by", ["forget", "abort", "new generation"])
async def test_a_grant_that_comes_after_the_attempt_was_dropped_starts_nothing(start, pay, calls, dropped_by):
    harness = await start(pay)
    ticket = harness.attempt("pay", {"amount": 1}, claim=True)
    await harness.next(Claim)
    if dropped_by == "forget":
        harness.send(Forget(ticket=ticket))
    elif dropped_by == "abort":
        harness.send(Abort(ticket=ticket))
        assert (await harness.next(Finished)).outcome == "aborted"
    else:
        assert [held.ticket for held in await harness.new_generation()] == [ticket]
        assert (await harness.next(Finished)).outcome == "aborted"
    harness.send(Grant(ticket=ticket))
    harness.attempt("pay", {"amount": 2})
    await harness.next(Finished)
    assert [call[0] for call in calls] == [2]


async def test_a_new_generation_hears_what_is_held_and_each_result_not_forgotten(start, pay, unblock):
    harness = await start(pay, tool(lambda: unblock.wait(), name="wait"))
    kept, forgotten = (harness.attempt("pay", {"amount": n}) for n in (1, 2))
    first, _ = await harness.next(Finished), await harness.next(Finished)
    running = harness.attempt("wait")
    harness.send(Forget(ticket=forgotten))
    assert (await harness.next(Running)).ticket == running
    assert [(held.ticket, held.args) for held in await harness.new_generation()] == [(kept, {}), (running, {})]
    assert await harness.next(Finished) == first
    unblock.set()
    assert (await harness.next(Finished)).ticket == running


@pytest.mark.parametrize(
    ("name", "args", "code"), [("pay", {"amount": "lots"}, "invalid_arguments"), ("other", {}, "tool_unavailable")]
)
async def test_a_call_that_cannot_be_made_is_refused_without_a_claim(start, pay, name, args, code):
    harness = await start(pay)
    harness.attempt(name, args, claim=True)
    finished = await harness.next(Finished)
    assert (finished.outcome, finished.error.code) == ("refused", code)
    assert not [message for _, message in harness.received if isinstance(message, Claim)]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@both
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
async def test_each_exception_has_its_outcome_and_the_executor_goes_on(start, is_async):
    expected = [
        (ToolError("no", code="closed"), "refused", "no", None),
        (TransientError("later", retry_after="2"), "transient", "later", 2),
        (TransientError("later", retry_after="Friday"), "transient", "later", None),
        (KeyError("x"), "raised", "KeyError: 'x' (test_worker.py:", None),
        (SystemExit(3), "raised", "SystemExit: 3", None),
        (KeyboardInterrupt(), "raised", "KeyboardInterrupt (", None),
        (asyncio.CancelledError(), "raised", "CancelledError", None),
        (ExceptionGroup("tasks", [ToolError("one of them")]), "raised", "ToolError: one of them", None),
        (Unprintable(), "raised", "Unprintable", None),
        (ValueError("\ud800" + "x" * 10**6), "raised", "ValueError: \\ud800xx", None),
    ]

    def fail(n: int):
        raise expected[n][0]

    async def fail_async(n: int):
        fail(n)

    harness = await start(tool(fail_async if is_async else fail, name="fail"))
    for n, (_, outcome, words, retry_after) in enumerate(expected):
        harness.attempt("fail", {"n": n})
        finished = await harness.next(Finished)
        assert (finished.outcome, finished.retry_after, finished.over) == (outcome, retry_after, True)
        assert finished.error.message.startswith(words)
        assert len(finished.error.message) < 2100


async def test_an_exit_in_a_task_that_a_tool_started_does_not_stop_the_tool_loop(start, pay):
    @tool
    async def spawn():
        async def leave():
            sys.exit(1)

        await asyncio.create_task(leave())

    harness = await start(spawn, pay)
    harness.attempt("spawn")
    assert (await harness.next(Finished)).outcome == "raised"
    harness.attempt("pay", {"amount": 1})
    assert (await harness.next(Finished)).output == "paid"


@both
async def test_an_async_function_behind_a_plain_decorator_is_awaited(start):
    async def inner(n: int):
        return n

    harness = await start(tool(functools.wraps(inner)(lambda **kwargs: inner(**kwargs))))
    harness.attempt("inner", {"n": "3"})
    assert (await harness.next(Finished)).output == 3


async def test_a_result_past_the_limit_names_its_step_and_size(start, monkeypatch):
    monkeypatch.setattr(values, "MAX_VALUE_BYTES", 2**20)
    harness = await start(tool(lambda: "x" * 3 * 2**20, name="big"))
    harness.attempt("big", step="export")
    finished = await harness.next(Finished)
    assert (finished.outcome, finished.error.code) == ("unstorable", "value_too_large")
    assert finished.error.message.startswith("export returned, but its output is 3 MB")


async def test_a_large_value_is_fetched_once_and_each_call_gets_its_own_copy(start):
    @tool
    def shorten(items: list):
        items.pop()
        return items

    blobs = {}
    ref = values.stow(list(range(50_000)), blobs)
    harness = await start(shorten)
    for _ in range(2):
        harness.attempt("shorten", {"items": ref})
    harness.send(Blob(digest=(await harness.next(Fetch)).digest, data=blobs[ref.digest]))
    for _ in range(2):
        finished = await harness.next(Finished)
        assert values.unpack(finished.blobs[finished.output.digest]) == list(range(49_999))
    harness.attempt("shorten", {"items": ref}, claim=True)
    claim = await harness.next(Claim)
    assert (claim.args, claim.blobs) == ({"items": ref}, {})
    assert sum(isinstance(message, Fetch) for _, message in harness.received) == 1


def test_the_least_recently_used_value_leaves_the_cache(monkeypatch):
    monkeypatch.setattr(blob_fetcher, "CACHE_BYTES", 4)
    asked, got = [], []
    cache = blob_fetcher.BlobFetcher(asked.append)
    for digest in "abacab":
        cache.resolve({"x": values.Ref(digest, 2)}, got.append, pytest.fail)
        cache.receive(digest, values.pack(digest))
    assert (asked, [args["x"] for args in got]) == (list("abcb"), list("abacab"))


async def test_a_reconciler_gets_the_arguments_that_it_names(start, pay, calls):
    pay.reconcile(lambda amount: "found" if amount == Decimal(1) else NOT_APPLIED)
    harness = await start(pay)
    for amount, expected in [("1", ("returned", "found")), ("2", ("not_applied", None))]:
        harness.attempt("pay", {"amount": amount}, kind="reconcile")
        finished = await harness.next(Finished)
        assert (finished.outcome, finished.output) == expected
    assert calls == []


@both
@pytest.mark.parametrize(
    ("error", "outcome"),
    [(None, "returned"), (OSError(), "timeout"), (ToolError(), "refused"), (TransientError(), "transient")],
)
async def test_a_thread_times_out_while_it_runs_and_reports_again_when_it_stops(start, unblock, error, outcome):
    @tool
    def slow():
        unblock.wait()
        if error:
            raise error

    harness = await start(slow)
    harness.attempt("slow", timeout=0.02)
    first = await harness.next(Finished)
    assert (first.outcome, first.over) == ("timeout", False)
    assert first.ended - first.started >= 0.019
    unblock.set()
    second = await harness.next(Finished)
    assert (second.outcome, second.over) == (outcome, True)


@both
async def test_a_coroutine_is_cancelled_at_its_timeout(start, calls):
    @tool
    async def slow():
        try:
            await asyncio.sleep(60)
        finally:
            calls.append("unwound")

    harness = await start(slow)
    harness.attempt("slow", timeout=0.02)
    while not (finished := await harness.next(Finished)).over:
        pass
    assert (finished.outcome, calls) == ("timeout", ["unwound"])


@both
@pytest.mark.parametrize("how", ["ignores cancellation", "waits for a thread"])
async def test_a_coroutine_whose_work_goes_on_is_not_over(start, unblock, how):
    @tool
    async def stubborn():
        if how == "waits for a thread":
            await asyncio.to_thread(unblock.wait)
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await eventually(unblock.is_set)

    harness = await start(stubborn)
    harness.attempt("stubborn", timeout=0.02)
    assert not (await harness.next(Finished)).over
    await harness.wait_until_handled()
    unblock.set()
    assert (await harness.next(Finished)).over


async def test_an_abort_that_overtakes_its_attempt_keeps_it_from_beginning(start, pay, calls):
    harness = await start(pay)
    harness.send(Abort(ticket=77), Attempt(77, "r", "s", 1, "pay", "default", {"amount": 1}))
    assert (await harness.next(Finished)).outcome == "aborted" and calls == []


@both
async def test_abort_cancels_a_read_and_sees_a_write_to_its_end(start, unblock, calls):
    async def wait():
        calls.append("began")
        await eventually(unblock.is_set)

    harness = await start(tool(wait, name="read", effect="read"), tool(wait, name="write"))
    write, read = harness.attempt("write"), harness.attempt("read")
    await eventually(lambda: len(calls) == 2)
    harness.send(Abort(ticket=write), Abort(ticket=read))
    while not (finished := await harness.next(Finished)).over:
        pass
    assert (finished.ticket, finished.outcome) == (read, "aborted")
    unblock.set()
    finished = await harness.next(Finished)
    assert (finished.ticket, finished.outcome) == (write, "returned")


async def test_blocking_calls_never_queue_behind_each_other(start):
    everyone = threading.Barrier(100)
    harness = await start(tool(lambda: everyone.wait(30), name="meet"))
    for _ in range(2):
        for _ in range(100):
            harness.attempt("meet")
        assert {(await harness.next(Finished)).output for _ in range(100)} == set(range(100))


async def test_only_the_thread_that_will_not_stop_is_stuck_and_each_scheduler_hears_it(start, unblock, monkeypatch):
    monkeypatch.setattr(worker, "TIME_TO_STOP", 0.05)
    harness = await start(tool(lambda: unblock.wait(), name="wait"))
    harness.attempt("wait")
    late = harness.attempt("wait", timeout=0.01)
    assert (await harness.next(Stuck)).tickets == [late]
    await harness.new_generation()
    assert (await harness.next(Stuck)).tickets == [late]


async def test_a_blocked_loop_is_stuck_and_a_write_queued_behind_it_is_handed_back(start, unblock, pay, calls):
    @tool
    async def block():
        unblock.wait()

    harness = await start(block, pay, stall=0.1)
    blocker = harness.attempt("block")
    await harness.next(Running)
    queued = harness.attempt("pay", {"amount": 1}, timeout=0.01)
    assert blocker in (await harness.next(Stuck)).tickets
    finished = await harness.next(Finished)
    assert (finished.ticket, finished.outcome) == (queued, "aborted")
    unblock.set()
    await harness.next(Finished)
    harness.attempt("pay", {"amount": 2})
    await harness.next(Finished)
    assert [call[0] for call in calls] == [2]


async def test_the_replanner_hears_first_of_failures_and_observed_results_with_no_secret(start, monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")

    @tool
    def probe(n: int, ctx: Context):
        ctx.observe("said sesame", refutes="The door is shut")
        return {"word": "sesame"} if n else 1 / n

    harness = await start(probe, secrets=["TOKEN"])
    for n, observed in [(1, False), (1, True), (0, False)]:
        harness.attempt("probe", {"n": n}, observed=observed)
        await harness.next(Finished)
    result, failure = [(await harness.next(Observed)).observation for _ in range(2)]
    assert (result.step, result.preview) == ("s", '{"word": "[secret TOKEN]"}')
    assert failure.error.message.startswith("ZeroDivisionError")
    assert failure.notes == [Note(text="said [secret TOKEN]", refutes="The door is shut")]
    order = [to for to, message in harness.received if isinstance(message, Finished | Observed)]
    assert order == ["orchestrator", *["replanner", "orchestrator"] * 2]
    assert "sesame" not in repr(harness.received)


@both
async def test_a_resource_serves_sync_and_async_tools_and_closes_with_the_executor(start, calls):
    @resource
    async def client():
        calls.append("open")
        yield time.monotonic()
        calls.append("close")

    @tool
    async def one(ctx: Context):
        return await ctx.use(client)

    harness = await start(one, tool(lambda ctx: ctx.use_sync(client), name="other"))
    harness.attempt("one")
    harness.attempt("other")
    assert (await harness.next(Finished)).output == (await harness.next(Finished)).output
    await harness.close()
    assert calls == ["open", "close"]


async def test_a_thread_of_a_resource_does_not_hold_up_the_call_that_opened_it(start, unblock):
    @resource
    async def feed():
        reader = asyncio.create_task(asyncio.to_thread(unblock.wait))
        await asyncio.sleep(0)
        yield reader

    @tool
    async def read(ctx: Context):
        await ctx.use(feed)
        raise OSError

    harness = await start(read)
    harness.attempt("read")
    assert (await harness.next(Finished)).outcome == "raised"


async def test_a_closed_executor_calls_back_only_when_its_write_has_returned(start, unblock, calls):
    harness = await start(tool(lambda: unblock.wait(), name="wait"))
    harness.attempt("wait")
    await harness.next(Running)
    await harness.close()
    harness.actor.after_last_write(lambda: calls.append("still"))
    assert calls == []
    unblock.set()
    await eventually(lambda: calls == ["still"])


@both
async def test_a_calls_arguments_are_freed_when_it_ends_without_waiting_for_the_collector(start):
    @dataclass
    class Page:
        text: str

    seen = []

    @tool(effect="read")
    async def count(page: Page):
        seen.append(weakref.ref(page))
        return len(page.text)

    harness = await start(count)
    gc.disable()
    try:
        harness.attempt("count", {"page": {"text": "abc"}})
        assert (await harness.next(Finished)).output == 3
        await eventually(lambda: seen[0]() is None)
    finally:
        gc.enable()


@both
async def test_a_paced_call_says_once_that_it_has_begun_and_not_before_its_grant(start, unblock):
    @tool
    def pay() -> None:
        unblock.wait()

    harness = await start(pay)
    ticket = harness.attempt("pay", claim=True, paced=True)
    await harness.next(Claim)
    await harness.wait_until_handled()
    assert not any(isinstance(message, Begun) for _, message in harness.received)
    harness.send(Grant(ticket=ticket))
    await harness.next(Begun)
    assert ("scheduler", Begun(ticket=ticket)) in harness.received
    assert not any(attempt.paced for attempt in await harness.new_generation())
