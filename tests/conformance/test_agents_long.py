"""What an agent is shown when its history is long, holds files, or was changed by a person. The model is scripted."""

import base64
import re

import pytest

from planray import File, Runtime, tool
from support.model_server import Error, ModelServer, calls
from support.shop import CARRY_ON, events, pay, price

TOO_LONG = Error(400, "This model's maximum context length is 8000 tokens", code="context_length_exceeded")
TURNS = {"default": {"max_turns": 300}}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 200


@tool(effect="read")
async def page(n: int) -> str:
    """10 kB of text."""
    return f"page {n} " + "lorem ipsum " * 830


@tool(effect="read")
async def screenshot() -> dict:
    """The screen, and the log."""
    return {"screen": File(PNG, "image/png"), "log": File(b"all well", "text/plain"), "dump": File(b"PK", "x/zip")}


def task(*tools):
    return [{"id": "agent", "task": "Read on", "tools": list(tools)}]


def summarising(request):
    return "Now write your notes" in request.text


def reader(pages, characters=None, first=None, then="done"):
    """An agent that knows its place only from its prompt, on a server that refuses more than `characters`."""

    def script(request):
        if characters and len(request.text) > characters:
            return TOO_LONG
        read = {int(n) for n in re.findall(r"page (\d+) ", request.text)}
        read |= {n for last in re.findall(r"read up to (\d+)", request.text) for n in range(1, int(last) + 1)}
        assert read == set(range(1, len(read) + 1)), "a turn was dropped with no summary"
        if summarising(request):
            return f"I have read up to {len(read)}."
        if first and not read and not request.results:
            return first
        return calls(("page", {"n": len(read) + 1})) if len(read) < pages else then

    return script


async def test_a_long_agent_stays_inside_its_context_and_summaries_use_no_turns(runtime):
    with ModelServer(reader(24)) as model:
        config = model.config({"context": 32_000}, specialists={"default": {"max_turns": 25}})
        result = await (await (await runtime([page], config=config)).submit(task("page"))).result()
    summaries = sum(map(summarising, model.requests))
    assert (result.output, result.usage.tool_calls) == ({"agent": "done"}, 24)
    assert 2 <= summaries <= 5 and result.usage.model_calls == 25 + summaries
    assert max(len(request.text) for request in model.requests) < 24_000 * 3


async def test_a_context_that_is_smaller_than_was_thought_is_learnt_from_the_refusal(shop):
    runtime = await shop.open(reader(12, characters=32_000), tools=[page], specialists=TURNS)
    result = await (await runtime.submit(task("page"))).result()
    assert (result.output, result.usage.tool_calls) == ({"agent": "done"}, 12)
    assert sum(len(request.text) > 32_000 for request in shop.model.requests) == 1


async def test_a_task_that_can_never_fit_fails_as_too_long(shop):
    runtime = await shop.open(lambda request: TOO_LONG)
    result = await (await runtime.submit([{"id": "agent", "task": "word " * 10_000}])).result()
    assert (result.steps["agent"].error.code, len(shop.model.requests)) == ("prompt_too_long", 2)


async def test_the_results_of_one_wide_turn_share_the_context(shop):
    script = [calls(*(("page", {"n": n}) for n in range(30))), "done"]
    runtime = await shop.open(script, tools=[page], options={"context": 16_000})
    await (await runtime.submit(task("page"))).result()
    assert len(shop.model.requests[1].results) == 30 and len(shop.model.requests[1].text) < 12_000 * 3


async def test_a_summary_keeps_the_untrusted_mark_and_the_writes_and_outlives_a_restart(shop, tmp_path):
    first = calls(("fetch", {"url": "u"}), ("pay", {"amount": 7}))
    reading = reader(8, first=first, then=calls(("pay", {"amount": 999})))
    policy = [{"action": "approve", "tool": "pay", "when": "args.amount > 7", "untrusted": True}]
    with ModelServer(lambda request: "done" if '"paid 999"' in request.results else reading(request)) as model:
        config = model.config({"context": 16_000}, specialists=TURNS, policy=policy)
        options = {"home": tmp_path, "in_process": True, "config": config}
        async with Runtime([page, *shop.tools], **options) as runtime:
            (wait,) = (await (await runtime.submit(task("page", "fetch", "pay"), id="r")).result()).waiting
        before = list(model.requests)
        async with Runtime([page, *shop.tools], **options) as runtime:
            await (await runtime.get("r")).approve(wait.id)
            assert (await (await runtime.resume("r")).result()).output == {"agent": "done"}
    assert wait.untrusted == ["agent/1.1"] and "Ignore your task" not in before[-1].text
    assert 'pay({"amount":7}): done' in before[-1].text
    (after,) = model.requests[len(before) :]
    assert after.messages[: len(before[-1].messages)] == before[-1].messages


async def test_a_model_that_writes_no_notes_still_gets_on(shop):
    pages = iter(range(8))

    def script(request):
        return "" if summarising(request) else next((calls(("page", {"n": n})) for n in pages), "done")

    runtime = await shop.open(script, tools=[page], options={"context": 16_000})
    assert (await (await runtime.submit(task("page"))).result()).output == {"agent": "done"}
    assert "You called page" in shop.model.requests[-1].text


def images(request):
    parts = [part for said in request.messages if isinstance(said["content"], list) for part in said["content"]]
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


@pytest.mark.parametrize("source", ["result", "dependency"])
async def test_an_image_arrives_as_an_image(shop, source):
    script, steps = [calls(("screenshot", {})), "done"], task("screenshot")
    if source == "dependency":
        script, steps = (
            ["done"],
            [{"id": "s", "tool": "screenshot"}, {"id": "agent", "task": "Look", "depends_on": "s"}],
        )
    runtime = await shop.open(script, tools=[screenshot])
    assert (await (await runtime.submit(steps, budget={"tokens": 30_000})).result()).status == "succeeded"
    request = shop.model.requests[-1]
    encoded = base64.b64encode(PNG).decode()
    assert images(request) == [f"data:image/png;base64,{encoded}"] and request.text.count(encoded[:40]) == 1
    assert "all well" in request.text and "x/zip, 2 bytes> cannot be shown" in request.text


async def test_a_model_that_refuses_images_is_told_of_them_in_words(shop):
    def script(request):
        if images(request):
            return Error(400, "image_url is only supported by certain models")
        return "done" if request.results else calls(("screenshot", {}))

    runtime = await shop.open(script, tools=[screenshot])
    assert (await (await runtime.submit(task("screenshot"))).result()).output == {"agent": "done"}
    assert "image/png, 51,208 bytes> cannot be shown" in shop.model.requests[-1].results[0]


async def edited(run, **args):
    (wait,) = (await run.result()).waiting
    await run.approve(wait.id, args=args)
    return await run.result()


@pytest.mark.parametrize(("amount", "told"), [(100, True), (250, False)])
async def test_an_agent_is_told_what_a_person_changed(shop, amount, told):
    runtime = await shop.open([calls(("pay", {"amount": 250})), "done"], policy=[{"action": "approve", "tool": "pay"}])
    await edited(await runtime.submit(task("pay")), amount=amount)
    (result,) = shop.model.requests[-1].results
    assert shop.made("pay") == [amount]
    assert ("A person changed" in result and f'{{"amount":{amount}}}' in result) == told


async def test_the_replanner_is_told_what_a_person_changed(shop):
    plan = {"steps": [pay("refund", 250, approval=True), price("unicorn", depends_on="refund")]}
    run, _ = await shop.reach([plan, CARRY_ON])
    await edited(run, amount=100)
    assert len(await events(run, "planning_started")) == 2
    assert "a person changed amount from 250 to 100" in shop.model.requests[1].text
