"""Conversations: history, the three ways of being busy, and keeping threads. The model is scripted."""

import asyncio

import pytest
from pydantic import BaseModel

from planray import Context, File, Home, PlanrayError, Runtime, tool
from planray.contracts.errors import InputNeeded
from planray.control.chat import Chat
from support.chats import obedient, refusal, said, say, sql
from support.model_server import ModelServer, calls
from support.mutation import mutate
from support.shop import until

ANA, BEN = {"name": "ana"}, {"name": "ben"}


@pytest.fixture
def either_database(database, monkeypatch):
    monkeypatch.setenv("PLANRAY_DATABASE", database or "")


async def test_a_thread_remembers_messages_and_answers(runtime):
    with ModelServer(lambda request: f"answer {len(said(request))}") as model:
        running = await runtime(config=model.config())
        await say(running, "I am ${Ana}")
        assert (await say(running, "Who am I?")).output == "answer 2"
        assert (await say(running, "Hello", thread="other")).output == "answer 1"
    shown = [(message["role"], message["content"]) for message in model.requests[1].messages[1:]]
    assert shown == [("user", "I am ${Ana}"), ("assistant", "answer 1"), ("user", "Who am I?")]
    thread = await running.thread("t")
    assert [(each.role, each.text) for each in await thread.messages()] == [*shown, ("assistant", "answer 2")]
    assert [each.text for each in await thread.messages(last=1)] == ["Who am I?", "answer 2"]
    assert [(each.thread, each.runs) for each in await running.threads()] == [("other", 1), ("t", 2)]


async def test_later_messages_see_earlier_calls_and_may_repeat_a_write_that_was_made(shop):
    runtime = await shop.open(obedient)
    for _ in range(2):
        await say(runtime, "pay amount=5")
    assert shop.made("pay") == [5, 5] and shop.model.requests[2].results == ['"paid 5"']


async def test_a_specialist_has_its_own_tools_and_instructions(shop):
    runtime = await shop.open(obedient, specialists={"desk": {"tools": ["price"], "instructions": "Be brief."}})
    await say(runtime, "Hello", specialist="desk")
    await say(runtime, "Hello")
    narrow, wide = shop.model.requests
    assert (narrow.tools, "Be brief." in narrow.text, len(wide.tools)) == (["price"], True, 4)


async def test_an_answer_has_its_type_and_an_image_stays_in_the_thread(shop):
    class Answer(BaseModel):
        legs: int

    runtime = await shop.open(['{"legs": "many"}', {"legs": 4}, "A cat"])
    result = await say(runtime, "How many legs?", files=[File(b"\x89PNG", "image/png")], returns=Answer)
    assert result.output == Answer(legs=4)
    await say(runtime, "What is it?")
    assert (
        "data:image/png;base64,iVBORw==" in shop.model.requests[2].text and '{"legs": 4}' in shop.model.requests[2].text
    )
    asked, answer, *_ = await (await runtime.thread("t")).messages()
    assert (asked.files, answer.output) == ([File(b"\x89PNG", "image/png")], {"legs": 4})


async def test_messages_sent_while_busy_are_answered_in_order(shop):
    runtime = await shop.open(obedient)
    runs = await asyncio.gather(*(runtime.chat(text, thread="t") for text in ("hold name=a", "two", "three", "four")))
    await until(lambda: shop.calls)
    await runs[2].cancel()
    last = asyncio.create_task(runs[3].result())
    assert [wait.kind for wait in (await runs[1].status()).waiting] == ["earlier_message"]
    await asyncio.sleep(0.2)
    assert len(shop.model.requests) == 1 and not last.done()
    shop.gate.set()
    assert (await last).output == "You said: four"
    assert said(shop.model.requests[-1]) == ["hold name=a", "two", "three", "four"]
    assert "You said: two" in shop.model.requests[-1].text and "You said: three" not in shop.model.requests[-1].text


async def test_a_message_behind_an_approval_waits_with_it(shop):
    runtime = await shop.open(obedient, policy=[{"tool": "pay", "action": "approve"}])
    first, second = await runtime.chat("pay amount=5", thread="t"), await runtime.chat("Thanks", thread="t")
    assert [wait.kind for wait in (await second.result()).waiting] == ["earlier_message"]
    await first.approve("w1")
    assert (await second.result()).output == "You said: Thanks" and shop.made("pay") == [5]


async def test_an_interrupting_message_cancels_the_others_and_a_refused_one_leaves_nothing(shop):
    runtime = await shop.open(obedient)
    runs = [await runtime.chat(text, thread="t") for text in ("hold name=a", "two")]
    await until(lambda: shop.calls)
    assert await refusal(runtime.chat("no", thread="t", busy="refuse")) == "thread_busy"
    assert (await say(runtime, "Stop", busy="interrupt")).output == "You said: Stop"
    assert [(await run.status()).status for run in runs] == ["cancelled"] * 2
    request = shop.model.requests[-1]
    assert said(request) == ["hold name=a", "two", "Stop"] and "cancelled" in request.results[0]
    assert (await say(runtime, "Free", busy="refuse")).status == "succeeded"


async def test_a_queued_message_is_answered_even_if_its_sender_gave_up(shop, monkeypatch):
    runtime = await shop.open(obedient)
    await runtime.chat("hold name=a", thread="t")
    mutate(monkeypatch, Chat._get_going, "runs = self._control.runs", "raise PlanrayError('journal_failed', '')")
    assert await refusal(runtime.chat("two", thread="t", id="two")) == "journal_failed"
    shop.gate.set()
    assert (await asyncio.wait_for((await runtime.get("two")).result(), 60)).output == "You said: two"


async def test_a_tool_can_ask_the_user_a_question(shop):
    @tool(effect="read")
    def size(ctx: Context) -> str:
        """Ask for a size."""
        if not ctx.reply:
            raise InputNeeded("Which size?", None, {}, held=False)
        return ctx.reply["value"]

    run = await (await shop.open(obedient, tools=[size])).chat("size", thread="t")
    await run.answer((await run.result()).waiting[0], "large")
    assert (await run.result()).output == '"large"'


async def test_a_thread_queues_at_most_twenty(shop):
    runtime = await shop.open(obedient)
    for _ in range(20):
        await runtime.chat("hold name=a", thread="t")
    assert await refusal(runtime.chat("more", thread="t")) == "thread_busy"
    assert (await say(runtime, "Enough", busy="interrupt")).status == "succeeded"


async def test_a_message_sent_twice_with_an_id_is_one_message(shop):
    runtime = await shop.open(obedient)
    runs = await asyncio.gather(*(runtime.chat("pay amount=5", thread="t", id="m1", busy="interrupt") for _ in "ab"))
    assert [(await run.result()).status for run in runs] == ["succeeded"] * 2 and shop.made("pay") == [5]
    assert await refusal(runtime.chat("pay amount=6", thread="t", id="m1")) == "id_taken"
    assert await refusal(runtime.chat("pay amount=5", thread="t", id="m1", principal=BEN)) == "id_taken"


async def test_two_runtimes_take_turns_in_one_thread(local_runtime, either_database):
    with ModelServer(obedient) as model:
        both = [await local_runtime(config=model.config()) for _ in "ab"]
        runs = await asyncio.gather(*(both[n % 2].chat(f"m{n}", thread="t") for n in range(8)))
        assert [(await run.result()).status for run in runs] == ["succeeded"] * 8
    order = [each.text for each in await (await both[0].thread("t")).messages() if each.role == "user"]
    assert [said(request) for request in model.requests] == [order[:n] for n in range(1, 9)]


async def test_a_new_message_takes_up_those_that_a_closed_runtime_left(shop):
    with ModelServer(obedient) as model:
        async with Runtime(shop.tools, in_process=True, config=model.config()) as runtime:
            for text in ("hold name=a", "two"):
                await runtime.chat(text, thread="t")
            await until(lambda: shop.calls)
        shop.gate.set()
        async with Runtime(shop.tools, in_process=True, config=model.config()) as runtime:
            await say(runtime, "three")
    async with Home() as home:
        assert [each.role for each in await (await home.thread("t")).messages()] == ["user", "assistant"] * 3


async def test_each_principal_has_threads_of_its_own(either_database, shop):
    runtime = await shop.open(obedient)
    await say(runtime, "My PIN is 1234", principal=ANA, id="pin")
    assert [await runtime._journal.threads.of_others(["pin"], name) for name in ("ana", "ben")] == [set(), {"pin"}]
    for other in (BEN, ANA | {"tenant": "elsewhere"}):
        assert await refusal(runtime.thread("t", principal=other)) == "unknown_thread"
        assert await runtime.threads(principal=other) == []
        await say(runtime, "What is the PIN?", principal=other)
        assert "1234" not in shop.model.requests[-1].text
    assert len(await (await runtime.thread("t", principal=ANA)).messages()) == 2


async def test_prune_keeps_a_thread_and_deleting_it_leaves_nothing(either_database, shop):
    runtime = await shop.open(obedient)
    await say(runtime, "long " * 9000)
    assert (await runtime.prune()).runs == []
    run, thread = await runtime.chat("hold name=a", thread="t"), await runtime.thread("t")
    assert await refusal(thread.delete()) == "thread_busy"
    shop.gate.set()
    assert (await run.result()).status == "succeeded" and "long long" in shop.model.requests[-1].text
    await thread.delete()
    for table in ("runs", "batches", "blobs", "threads", "messages", "awaited"):
        assert await sql(runtime, f"SELECT 1 FROM {table}") == [], table
    await say(runtime, "Anew")
    assert said(shop.model.requests[-1]) == ["Anew"]


async def test_a_message_cannot_be_copied_or_rewritten(shop):
    run = await (await shop.open([calls(("pay", {"amount": 5}))])).chat("Pay", thread="t")
    assert (await run.result()).status == "failed" and "reply" in await run.html()
    for change in (run.retry(), run.fork(), run.rollback(), run.amend(goal="Pay more")):
        assert await refusal(change) == "wrong_decision"


@pytest.mark.parametrize(
    "wrong",
    [
        {"message": " "},
        {"message": 5},
        {"thread": "a/b"},
        {"thread": None},
        {"busy": "wait"},
        {"specialist": "nobody"},
        {"returns": Runtime},
        {"returns": {"type": "nothing"}},
        {"files": ["a.png"]},
    ],
)
async def test_a_bad_message_is_refused_and_nothing_is_stored(shop, wrong):
    runtime = await shop.open([])
    with pytest.raises(PlanrayError):
        await runtime.chat(**{"message": "Hello", "thread": "t"} | wrong)
    assert await runtime.threads() == await runtime.runs() == []
