"""An unchanged Pydantic AI agent in a conversation. Its model is scripted."""

from pathlib import Path

import pytest
from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import planray
from support.model_server import ModelServer, calls


def clerk(**options):
    """Pays when it is told to. Otherwise it answers with all that it has been shown."""

    def model(messages, info):
        parts = [part for message in messages for part in message.parts]
        if parts[-1].part_kind == "user-prompt" and parts[-1].content.endswith("Pay"):
            return ModelResponse([ToolCallPart("pay", {"amount": 5}, "call")])
        if parts[-1].part_kind == "user-prompt":
            return ModelResponse([TextPart(" | ".join(str(getattr(part, "content", "call")) for part in parts))])
        return ModelResponse([TextPart("Done")])

    agent = Agent(FunctionModel(model), deps_type=dict, **options)

    @agent.tool
    def pay(ctx: RunContext[dict], amount: int) -> str:
        with Path(ctx.deps["ledger"]).open("a") as ledger:
            ledger.write(f"{amount}\n")
        if ctx.deps["drops"]:
            raise ConnectionError
        return "paid"

    return agent


@pytest.fixture
def say(tmp_path):
    async def send(runtime, text, specialist="clerk", drops=False, **options):
        deps = {"ledger": str(tmp_path / "ledger"), "drops": drops}
        return await runtime.chat(text, thread="t", specialist=specialist, deps=deps, **options)

    return send


async def test_it_is_shown_its_earlier_messages_with_their_calls(runtime, say, tmp_path):
    started = await runtime(agents={"clerk": clerk()})
    run = await say(started, "Pay")
    assert "".join([item.text async for item in run.stream() if item.type == "text"]) == "Done"
    assert (await (await say(started, "Well?")).result()).output == "Pay | call | paid | Done | Well?"
    assert (tmp_path / "ledger").read_text() == "5\n"


async def test_trying_again_does_not_repeat_a_write_in_doubt(local_runtime, say, tmp_path):
    started = await local_runtime(agents={"clerk": clerk()})
    first = await say(started, "Pay", drops=True)
    (doubt,) = (await first.result()).waiting
    again = await say(started, "Pay", busy="interrupt")
    assert [wait.kind for wait in (await again.result()).waiting] == ["earlier_message"]
    await first.resolve(doubt, applied=True, output="paid")
    assert (await again.result()).output == "Done"
    shown = (await (await say(started, "Well?")).result()).output
    assert shown.startswith("Pay | (I did not finish this reply") and "The effect of pay(" in shown
    assert (tmp_path / "ledger").read_text() == "5\n"


async def test_a_call_that_was_denied_asks_again(local_runtime, say, tmp_path):
    started = await local_runtime(agents={"clerk": clerk()}, config={"policy": [{"action": "approve", "tool": "pay"}]})
    first = await say(started, "Pay")
    await first.deny((await first.result()).waiting[0])
    await first.result()
    (wait,) = (await (await say(started, "Pay")).result()).waiting
    assert "denied in an earlier message" in wait.message and not (tmp_path / "ledger").exists()


async def test_it_shares_a_thread_with_another_specialist(local_runtime, say):
    with ModelServer(["Hello", "Bye"]) as model:
        started = await local_runtime(agents={"clerk": clerk()}, config=model.config())
        await (await say(started, "Hi", specialist=None)).result()
        assert (await (await say(started, "Well?")).result()).output == "Hi | Hello | Well?"
        assert (await (await say(started, "Thanks", specialist=None)).result()).output == "Bye"
    assert "Hi | Hello | Well?" in model.requests[-1].text


async def test_it_keeps_its_own_system_prompt_and_sees_the_calls_of_another_specialist(local_runtime, say):
    @planray.tool
    def send(to: str) -> str:
        return "sent"

    agents = {"clerk": clerk(system_prompt="Be a clerk"), "judge": clerk(system_prompt="Be a judge")}
    with ModelServer([calls(("send", {"to": "Bo"})), "Gone"]) as model:
        started = await local_runtime([send], agents=agents, config=model.config())
        await (await say(started, "Hi", specialist=None)).result()
    shown = (await (await say(started, "Well?")).result()).output
    assert shown == 'Be a clerk | Hi | (I called send({"to":"Bo"}): "sent") | Gone | Well?'
    assert (await (await say(started, "And?", specialist="judge")).result()).output.startswith("Be a judge | Hi")


async def test_what_has_become_a_secret_is_not_shown_again(say, monkeypatch):
    async with planray.Runtime(agents={"clerk": clerk()}, in_process=True) as runtime:
        await (await say(runtime, "It is sk-0123456789")).result()
    monkeypatch.setenv("SHOP_KEY", "sk-0123456789")
    seen = []
    agent = Agent(FunctionModel(lambda messages, info: seen.append(str(messages)) or ModelResponse([TextPart("No")])))
    async with planray.Runtime(agents={"clerk": agent}, config={"secrets": ["SHOP_KEY"]}, in_process=True) as runtime:
        await (await runtime.chat("Well?", thread="t", specialist="clerk")).result()
    assert "It is " in seen[0] and "sk-0123456789" not in seen[0]
