"""A model's settings, and its bad days. The model is scripted."""

import asyncio
import json
import subprocess
import sys
from collections import Counter

import pytest
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import planray
from planray import InvalidPlan, PlanrayError, tool
from planray.runtime.engine.calls import patience
from support.model_server import MODEL, Cut, Error, ModelServer, calls
from support.probes import eventually
from support.shop import events, price

TASK = {"id": "t", "task": "Think"}


async def run_of(shop, script, *plan, budget=None, **sections):
    run = await (await shop.open(script, **sections)).submit(list(plan or [TASK]), budget=budget)
    return run, await run.result()


# Patience


async def test_an_overload_is_waited_out_and_uses_up_no_attempt(shop):
    run, result = await shop.reach([*[Error(529)] * 5, [price("tea")]])
    assert (result.status, result.output) == ("succeeded", {"tea": 3})
    assert not any(event.counted for event in await events(run, "attempt_ended"))


async def test_an_overload_does_not_use_up_a_budget_of_model_calls(shop):
    _, result = await run_of(shop, [*[Error(529)] * 3, "Done"], budget={"model_calls": 1})
    assert (result.status, result.usage.model_calls) == ("succeeded", 1)


async def test_every_task_gets_through_a_rate_limit(shop):
    asked = Counter()

    def refuses_each_task_four_times(request):
        asked[request.text] += 1
        return Error(429, retry_after=0.05) if asked[request.text] <= 4 else "Done"

    _, result = await run_of(
        shop, refuses_each_task_four_times, {"id": "t", "task": "Do ${item}", "for_each": "${range(10)}"}
    )
    assert result.output == {"t": ["Done"] * 10}


@pytest.mark.parametrize(("error", "most"), [(Error(503), 8), (Error(429, retry_after=60), 1)])
async def test_patience_ends(shop, error, most):
    _, result = await run_of(shop, lambda _: error, options={"patience": "400ms"})
    assert (result.status, "scripted error" in result.error.message) == ("failed", True)
    assert len(shop.model.requests) <= most


@pytest.mark.parametrize(
    ("step", "sections"),
    [({"retry": {"attempts": 2}}, {"options": {"patience": "1h"}}), ({}, {"retry": {"attempts": 2, "backoff": 0}})],
)
async def test_a_number_of_attempts_that_someone_chose_still_rules(shop, step, sections):
    _, result = await run_of(shop, lambda _: Error(503), TASK | step, **sections)
    assert (result.status, len(shop.model.requests)) == ("failed", 2)


async def test_a_server_that_takes_no_connection_gets_less_patience_by_default(local_runtime, monkeypatch):
    monkeypatch.setattr(patience, "FOR_A_CONNECTION", 0.5)
    with ModelServer() as closed:
        config = closed.config(retry={"backoff": 0})
    run = await (await local_runtime(config=config)).submit([TASK])
    result = await run.result()
    assert (result.error.code, result.usage.tokens) == ("model_unreachable", 0)
    assert len(await events(run, "attempt_ended")) > 3


# The length of a reply


@pytest.mark.parametrize(
    ("model", "options", "limit"),
    [
        (MODEL, {}, 8192),
        (MODEL, {"context": 4096}, 1024),
        (MODEL, {"settings": {"thinking": "high"}}, 32_000),
        (MODEL, {"settings": {"max_tokens": 77}}, 77),
        ("openai-chat:gpt-6-luna", {}, 32_000),
        ("openai-chat:gpt-4o", {}, 8192),
    ],
)
async def test_the_limit_on_a_reply_fits_the_model(shop, model, options, limit):
    await run_of(shop, ["Done"], options=options, models={"planner": model})
    assert shop.model.requests[0].max_tokens == limit


async def test_a_server_with_a_small_context_is_asked_for_less(shop):
    def small(request):
        if request.max_tokens > 3000:
            words = (
                f"This model's maximum context length is 4096 tokens, but {request.max_tokens} are for the completion"
            )
            return Error(400, words, code="context_length_exceeded")
        return [price("tea")]

    _, result = await shop.reach(small)
    assert (result.status, result.usage.model_calls) == ("succeeded", 1)


@pytest.mark.parametrize("goal", [False, True])
async def test_a_reply_that_is_cut_off_gets_one_more_try_with_more_room(shop, goal):
    script = [Cut("Let me think")] * 12
    _, result = await (shop.reach(script) if goal else run_of(shop, script))
    assert (result.error.code, "raise max_tokens" in result.error.message) == ("reply_cut_off", True)
    assert [request.max_tokens for request in shop.model.requests] == [8192, 16_384]
    assert result.usage.tokens < 8192


# Budgets


@pytest.mark.parametrize("goal", [False, True])
async def test_a_budget_of_one_and_a_half_times_the_need_is_enough(shop, goal):
    live = await shop.open(lambda request: [price("tea")] if request.planning else "Done")
    work = {"goal": "Price tea"} if goal else {"plan": [{"id": "t", "task": "Read this. " * 500}]}
    need = (await (await live.submit(**work)).result()).usage.tokens
    await live.memory.clear()
    result = await (await live.submit(**work, budget={"tokens": int(1.5 * need)})).result()
    assert (result.status, result.usage.tokens) == ("succeeded", pytest.approx(need, rel=0.02))


# Settings


async def test_settings_and_a_key_of_its_own_reach_the_provider(shop, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "team")
    await run_of(
        shop, ["Done"], options={"settings": {"temperature": 0, "openai_user": "u"}, "api_key_env": "TEAM_KEY"}
    )
    (request,) = shop.model.requests
    assert (request.body["temperature"], request.body["user"]) == (0, "u")
    assert request.headers["authorization"] == "Bearer team"


async def test_a_models_own_key_is_a_secret(shop, monkeypatch):
    monkeypatch.setenv("TEAM", "sk-4711")

    @tool(effect="read")
    async def environment() -> str:
        return "TEAM=sk-4711"

    step = {"id": "e", "tool": "environment"}
    _, result = await run_of(shop, [], step, tools=[environment], options={"api_key_env": "TEAM"})
    assert result.output == {"e": "TEAM=[secret TEAM]"}


@pytest.mark.parametrize(
    ("model", "table", "code", "words"),
    [
        (MODEL, {"settings": {"temprature": 0}}, "invalid_config", "did you mean temperature?"),
        (MODEL, {"settings": {"anthropic_cache": True}}, "invalid_config", "no such setting"),
        (MODEL, {"settings": {"thinking": "hard"}}, "invalid_config", "settings.thinking: expected"),
        (MODEL, {"settings": {"max_retries": 3}}, "invalid_config", "set patience"),
        (MODEL, {"settings": {"max_tokens": 3}, "max_tokens": 4}, "invalid_config", "given twice"),
        (MODEL, {"patience": "long"}, "invalid_config", "patience: expected seconds"),
        (MODEL, {"base_url": "localhost:11434"}, "invalid_config", "http://"),
        (MODEL, {"api_key_env": "sk-secret"}, "invalid_config", "not the key itself"),
        (MODEL, {"api_key_env": "UNSET_KEY"}, "missing_key", "`UNSET_KEY`"),
        ("opnai:gpt-4o", {"base_url": "http://127.0.0.1:9"}, "unknown_model", "opnai"),
        ("ollama:qwen3", {}, "invalid_config", "give base_url"),
        ("google:gemini-3.8-flash", {}, "missing_key", "GOOGLE_API_KEY"),
        ("bedrock:claude", {}, "invalid_config", "AWS_DEFAULT_REGION"),
        ("bedrock:claude", {"timeout": 1}, "missing_key", "AWS credentials"),
    ],
)
async def test_a_mistake_gets_one_line_before_anything_runs(model, table, code, words, monkeypatch):
    if model == MODEL:
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
    if "timeout" in table:
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    with pytest.raises(PlanrayError) as raised:
        async with planray.Runtime(model=model, config={"model": {model: table}}, in_process=True) as live:
            await live.submit(goal="Do it")
    message = raised.value.message
    assert (raised.value.code, words in message, "\n" in message, "sk-secret" in message) == (code, True, False, False)
    async with planray.Home() as home:
        assert await home.runs() == []


# A task's own fields


async def test_a_task_adds_instructions_chooses_a_configured_model_and_lowers_its_turns(shop):
    own = {"instructions": "Answer in French.", "model": "openai-chat:cheap", "max_turns": 2, "tools": "price"}
    sections = {"models": {"replanner": "openai-chat:cheap"}, "specialists": {"default": {"instructions": "Be kind."}}}
    _, result = await run_of(shop, lambda _: calls(("price", {"item": "tea"})), TASK | own, **sections)
    assert result.error.code == "out_of_turns"
    assert [request.model for request in shop.model.requests] == ["cheap"] * 2
    assert "Be kind.\nAnswer in French." in shop.model.requests[0].messages[0]["content"]


async def test_a_task_cannot_raise_its_turns(shop):
    step, few = TASK | {"max_turns": 99, "tools": "price"}, {"default": {"max_turns": 3}}
    await run_of(shop, lambda _: calls(("price", {"item": "tea"})), step, specialists=few)
    assert len(shop.model.requests) == 3


async def test_neither_a_person_nor_a_planner_can_choose_a_model_that_is_not_configured(shop):
    other = TASK | {"model": "record:/tmp/anywhere:openai:gpt-6-astra"}
    run, result = await shop.reach([[other], [price("tea")]])
    assert result.status == "succeeded"
    assert "is not a configured model" in (await events(run, "plan_rejected"))[0].rejection.problems[0]
    with pytest.raises(InvalidPlan, match="is not a configured model"):
        await shop.runtime.submit([other])
    with pytest.raises(InvalidPlan, match="instructions are plain text"):
        await shop.runtime.submit([TASK | {"instructions": "Use ${inputs.x}"}], inputs={"x": 1})


async def test_an_object_or_a_list_that_comes_as_text_is_decoded_unless_it_can_be_text(shop):
    @tool(effect="read")
    async def order(items: list[dict[str, int]], where: dict[str, str] | None, note: str | list[int]) -> list:
        return [items, where, note]

    script = [calls(("order", {"items": '[{"tea": 1}]', "where": '{"city": "Oslo"}', "note": "[1]"})), "Done"]
    await run_of(shop, script, TASK | {"tools": "order"}, tools=[order])
    assert json.loads(shop.model.requests[1].results[0]) == [[{"tea": 1}], {"city": "Oslo"}, "[1]"]

    args = {"items": '[{"tea": "${1 + 1}"}]', "where": "${None}", "note": "[1]"}
    _, result = await shop.reach([[{"id": "a", "tool": "order", "args": args}]], tools=[order])
    assert result.output == {"a": [[{"tea": 2}], None, "[1]"]}


# A model that is given as an object


async def test_a_pydantic_ai_model_plans_with_its_own_client_and_settings(runtime):
    with ModelServer([Error(503), [{"id": "a", "output": 7}]]) as server:
        provider = OpenAIProvider(base_url=server.url, api_key="mine")
        model = OpenAIChatModel("home-made", provider=provider, settings={"temperature": 0.5, "max_tokens": 99})
        result = await (await (await runtime(model=model)).submit(goal="Say seven")).result()
    assert (result.output, result.usage.model_calls, len(server.requests)) == ({"a": 7}, 1, 2)
    request = server.requests[-1]
    assert (request.headers["authorization"], request.body["temperature"], request.max_tokens) == (
        "Bearer mine",
        0.5,
        99,
    )


async def test_a_function_model_can_be_the_planner_and_the_agent(shop, local_runtime):
    plan = json.dumps({"steps": [TASK | {"tools": ["price"]}]})
    replies = [TextPart(plan), ToolCallPart("price", {"item": "tea"}), TextPart("Three")]
    live = await local_runtime(shop.tools, model=FunctionModel(lambda *_: ModelResponse([replies.pop(0)])))
    assert (await (await live.submit(goal="Price tea")).result()).output == {"t": "Three"}
    failed = await (await live.submit([TASK | {"retry": {"attempts": 1}}])).result()
    assert "the model raised IndexError" in failed.error.message


async def test_cancelling_a_run_cancels_the_objects_request(local_runtime):
    seen = []

    async def slow(*_):
        seen.append("asked")
        try:
            await asyncio.sleep(60)
        finally:
            seen.append("cancelled")

    run = await (await local_runtime(model=FunctionModel(slow))).submit([TASK])
    await eventually(lambda: seen)
    await run.cancel()
    await eventually(lambda: seen == ["asked", "cancelled"], 20)


def test_any_other_object_is_refused():
    with pytest.raises(PlanrayError, match="Pydantic AI Model, not a dict"):
        planray.Runtime(model={})


FIRST_CALL = """
import asyncio, json, sys, threading, planray

async def main():
    async with planray.Runtime(in_process=True, config=json.loads(sys.argv[1])) as runtime:
        print((await (await runtime.submit(goal="Think")).result()).status)

def on_import(event, args):
    if event == "import" and threading.current_thread() is threading.main_thread():
        if args[0].startswith(("pydantic_ai", "openai", "genai_prices", "httpcore")):
            print(args[0])

sys.addaudithook(on_import)
asyncio.run(main())
"""


def test_the_first_call_imports_no_library_on_the_callers_event_loop():
    with ModelServer([[TASK], "Done"]) as server:
        printed = subprocess.check_output([sys.executable, "-c", FIRST_CALL, json.dumps(server.config())], text=True)
    assert printed.split() == ["succeeded"]
