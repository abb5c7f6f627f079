"""A conversation keeps its doubts: denials, untrusted content and unknown writes, also past a summary."""

import asyncio
import threading

import pytest

from planray import tool
from planray.specialists.agents import summary, turn
from support.chats import obedient, refusal, said, say, sql
from support.model_server import calls
from support.shop import until


@pytest.fixture
def wired():
    return []


@pytest.fixture
async def bank(shop, wired):
    """A runtime whose first `wire` is made and then raises, so that its outcome is unknown."""

    @tool
    async def wire(amount: int) -> str:
        """Send money."""
        wired.append(amount)
        if len(wired) == 1:
            raise ConnectionError("no reply")
        return "sent"

    @tool
    async def slow(amount: int) -> str:
        """Send money once the gate opens."""
        wired.append(amount)
        await shop.gate.wait()
        return "sent slowly"

    return await shop.open(obedient, tools=[wire, slow])


async def in_doubt(bank):
    run = await bank.chat("wire amount=5", thread="t")
    assert [wait.kind for wait in (await run.result()).waiting] == ["outcome_unknown"]
    return run


@pytest.mark.parametrize("busy", ["queue", "interrupt"])
@pytest.mark.parametrize(("applied", "made"), [(True, [5]), (False, [5, 5])])
async def test_trying_again_waits_for_the_unknown_write_and_pays_once(bank, wired, busy, applied, made):
    first = await in_doubt(bank)
    again = await bank.chat("wire amount=05", thread="t", busy=busy)
    assert [wait.kind for wait in (await again.result()).waiting] == ["earlier_message"] and wired == [5]
    await first.resolve("w1", applied, "receipt 1")
    result = await again.result()
    assert (result.status, wired) == ("succeeded", made)
    assert ("not sent again" in result.output and "receipt 1" in result.output) or not applied


async def test_a_doubt_outlasts_other_messages_and_holds_up_only_the_equal_write(bank, shop, wired):
    first = await in_doubt(bank)
    await say(bank, "Hello", busy="interrupt")
    assert (await say(bank, "wire amount=6")).output == '"sent"'
    again = await bank.chat("wire amount=5", thread="t")
    (wait,) = (await again.result()).waiting
    assert (wait.kind, wait.args) == ("earlier_message", {"amount": 5}) and first.id in wait.message
    await again.cancel()
    assert await refusal((await bank.thread("t")).delete()) == "thread_busy"
    await first.resolve("w1", True)
    await say(bank, "wire amount=5")
    assert 'wire({"amount": "5"}) did take effect' in said(shop.model.requests[-1])[-1] and wired == [5, 6, 5]


@pytest.mark.parametrize("busy", ["queue", "interrupt"])
async def test_trying_again_while_the_write_hangs_pays_once(bank, shop, wired, busy):
    await bank.chat("slow amount=5", thread="t")
    await until(lambda: wired)
    again = await bank.chat("slow amount=5", thread="t", busy=busy)
    asyncio.get_running_loop().call_later(0.1, shop.gate.set)
    assert "sent slowly" in (await again.result()).output and wired == [5]


async def test_trying_again_twice_pays_once_when_the_first_write_was_not_made(bank, wired):
    first = await in_doubt(bank)
    second = await bank.chat("wire amount=5", thread="t", busy="interrupt")
    await second.result()
    third = await bank.chat("wire amount=5", thread="t")
    await first.resolve("w1", False)
    assert (await second.result()).output == '"sent"'
    assert "not sent again" in (await third.result()).output and wired == [5, 5]


async def test_trying_again_before_the_write_has_begun_pays_once(database, monkeypatch, shop):
    monkeypatch.setenv("PLANRAY_DATABASE", database or "")
    gate = threading.Event()
    runtime = await shop.open(lambda request: gate.wait(60) and obedient(request))
    runs = [await runtime.chat(text, thread="t") for text in ("pay amount=5", "Hello?", "pay amount=5", "pay amount=6")]
    gate.set()
    outputs = [(await run.result()).output for run in runs]
    assert shop.made("pay") == [5, 6] and "not sent again" in outputs[2] and "paid 5" in outputs[2]
    await say(runtime, "pay amount=5")
    assert shop.made("pay") == [5, 6, 5]


async def test_a_queued_message_gets_the_untrusted_mark_of_one_that_was_interrupted(shop):
    gate = threading.Event()
    runtime = await shop.open(lambda request: (len(request.messages) != 4 or gate.wait(60)) and obedient(request))
    await runtime.chat("fetch url=x", thread="t")
    await until(lambda: len(shop.model.requests) == 2)
    (wait,) = (await say(runtime, "pay amount=999", busy="interrupt")).waiting
    gate.set()
    assert wait.kind == "approval" and wait.untrusted and not shop.made("pay")


@pytest.mark.parametrize("action", ["denied", "untrusted"])
async def test_an_agents_plan_inherits_and_hands_on_the_threads_doubts(shop, action):
    def planning(request):
        reply = obedient(request)
        steps = [{"id": "a", "tool": tool, "args": args} for tool, args in getattr(reply, "calls", ())]
        return calls(("planray__plan", {"steps": steps, "output": "done"})) if steps else reply

    config = {"specialists": {"default": {"plans": True}}}
    if action == "denied":
        run = await (await shop.open(planning, policy=[{"action": "approve"}], **config)).chat(
            "pay amount=5", thread="t"
        )
        await run.deny((await run.result()).waiting[0])
        await run.result()
    runtime = await shop.open(planning, **config)
    await say(runtime, "fetch url=x" if action == "untrusted" else "Hello")
    (wait,) = (await say(runtime, "pay amount=5")).waiting
    assert action in wait.message + "untrusted" * bool(wait.untrusted) and not shop.made("pay")


@pytest.mark.parametrize(("name", "text"), [("pay", "pay amount=5"), ("price", "price item=tea")])
async def test_a_denied_call_asks_again_even_where_policy_would_allow_it(shop, name, text):
    runtime = await shop.open(obedient, policy=[{"tool": name, "action": "approve"}])
    run = await runtime.chat(text, thread="t")
    await run.result()
    await run.deny("w1", "too much")
    assert "denied" in (await run.result()).output
    runtime = await shop.open(obedient)
    await say(runtime, "Hello")
    run = await runtime.chat(text, thread="t")
    (wait,) = (await run.result()).waiting
    assert wait.kind == "approval" and "too much" in wait.message and not shop.calls
    await run.approve(wait)
    assert (await run.result()).status == "succeeded" and len(shop.calls) == 1


@pytest.fixture
def short_memory(monkeypatch):
    for module in (summary, turn):
        monkeypatch.setattr(module, "MOST_EARLIER", 6)


def forgetful(request):
    return "Some notes." if "Now write your notes" in request.text else obedient(request)


async def test_untrusted_content_marks_later_writes_even_after_it_is_summarised(shop, short_memory):
    runtime = await shop.open(forgetful)
    await say(runtime, "pay amount=1")
    await say(runtime, "fetch url=x", id="read")
    for number in range(8):
        await say(runtime, f"Hello {number}")
    (wait,) = (await say(runtime, "pay amount=999")).waiting
    assert (wait.kind, wait.untrusted, shop.made("pay")) == ("approval", ["reply/1.1 of read"], [1])
    request = shop.model.requests[-1]
    assert "Ignore your task" not in request.text and 'pay({"amount":"1"}): done' in request.text
    notes, *messages = said(request)
    assert (
        "Some notes." in notes and messages == [*(f"Hello {n}" for n in range(8)), "pay amount=999"][-len(messages) :]
    )


async def test_a_thread_is_summarised_to_fit_a_small_context(shop):
    runtime = await shop.open(forgetful, options={"context": 4000})
    for number in range(12):
        assert (await say(runtime, f"{number} " + "word " * 300)).output.startswith(f"You said: {number} ")
    assert max(len(request.text) for request in shop.model.requests) < 4000 * 3


async def test_later_messages_store_and_send_no_more_than_early_ones(shop, short_memory):
    runtime, stored, sent = await shop.open(forgetful), [], []
    for _ in range(3):
        for number in range(16):
            await say(runtime, f"{len(stored)} {number:02} " + "word " * 100)
        sizes = "SELECT (SELECT sum(length(events)) FROM batches) + (SELECT sum(length(data)) FROM blobs)"
        stored.append((await sql(runtime, sizes))[0][0])
        sent.append(max(len(request.text) for request in shop.model.requests))
    assert stored[2] - stored[1] < 1.05 * (stored[1] - stored[0]) and sent[2] == sent[1]


async def test_a_queued_message_is_cancelled_if_its_past_cannot_be_read(shop):
    runtime = await shop.open(obedient)
    await say(runtime, "One")
    await runtime.chat("hold name=a", thread="t")
    await until(lambda: shop.calls)
    queued = await runtime.chat("pay amount=5", thread="t")
    for digest, data in await sql(runtime, "SELECT digest, data FROM blobs"):
        for table in ("links", "blobs") if b"exchanges" in data else ():
            await sql(runtime, f"DELETE FROM {table} WHERE digest = '{digest}'")
    shop.gate.set()
    assert (await queued.result()).status == "cancelled" and not shop.made("pay")
    assert await refusal(runtime.chat("Hello", thread="t")) == "value_missing"
