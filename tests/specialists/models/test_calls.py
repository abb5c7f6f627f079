import socket
import subprocess
import sys

import pytest

from planray.contracts.errors import PlanrayError, ToolError, TransientError
from planray.contracts.planning import Observation
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Budget, Usage
from planray.specialists.models.calls import check_model
from planray.specialists.planning.model_planner import prepare_plan
from support.model_requests import PLAN, plan_request, planner_call
from support.model_server import MODEL, Dropped, Error, ModelServer

PRICES = {"input_price": 2, "output_price": 10}


async def test_usage_is_the_providers_count_at_the_operators_prices():
    with ModelServer([PLAN]) as server:
        call = planner_call(server, options=PRICES)
        done = await call.send(None)
    received = done.usage.tokens - done.input_tokens
    assert done.usage.model_calls == 1 and received > 0
    assert done.usage.cost == pytest.approx((2 * done.input_tokens + 10 * received) / 1e6)
    assert done.usage.tokens < call.least.tokens < call.most.tokens
    assert done.usage.cost < call.least.cost < call.most.cost


async def test_a_known_model_has_its_published_price():
    with ModelServer([PLAN]) as server:
        call = planner_call(server, model="openai-chat:gpt-4o")
        done = await call.send(None)
    assert done.usage.cost == pytest.approx(
        (2.5 * done.input_tokens + 10 * (done.usage.tokens - done.input_tokens)) / 1e6
    )
    assert call.most.cost > 8192 * 10 / 1e6


async def test_the_bound_holds_even_at_one_token_a_byte():
    with ModelServer([PLAN]) as server:
        call = planner_call(server, plan_request("天気🌧" * 3000))
        await call.send(None)
    (request,) = server.requests
    assert int(request.headers["content-length"]) + request.max_tokens <= call.most.tokens


@pytest.mark.parametrize(("tokens", "cost", "extra"), [(44, 1, 44), (10**6, 0.001, 100)])
async def test_the_reply_is_shortened_to_fit_the_allowance(tokens, cost, extra):
    with ModelServer(lambda _: PLAN) as server:
        call = planner_call(server, options=PRICES)
        await call.send(Usage(model_calls=1, tokens=call.least.tokens + tokens, cost=call.least.cost + cost))
        await call.send(call.least)
        await call.send(call.most)
    given, least, most = (request.max_tokens for request in server.requests)
    assert (given - least, most) == (extra, 8192)


async def test_nothing_is_sent_on_an_allowance_that_does_not_cover_the_prompt():
    with ModelServer([PLAN]) as server, pytest.raises(ToolError, match="budget"):
        await planner_call(server).send(Usage(model_calls=1, tokens=10))
    assert not server.requests


async def test_a_server_that_reports_no_usage_is_charged_the_bound():
    with ModelServer([PLAN], usage=False) as server:
        call = planner_call(server, options=PRICES)
        assert (await call.send(None)).usage == call.most


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("error", "kind", "code", "words"),
    [
        (Error(401, "Incorrect API key", code="invalid_api_key"), ToolError, "model_key_refused", "API key"),
        (Error(404, "No such model", code="model_not_found"), ToolError, "unknown_model", "not known"),
        (Error(404, "Not found"), ToolError, "unknown_model", "not known"),
        (Error(429, "Pay up", code="insufficient_quota"), ToolError, "model_quota_exceeded", "quota"),
        (Error(400, "Too long", code="context_length_exceeded"), ToolError, "prompt_too_long", "this long"),
        (Error(429, "Slow down", retry_after=7), TransientError, "rate_limited", "rate limited"),
        (Error(503, "<html>" + "busy " * 999), TransientError, "model_unavailable", "busy"),
    ],
)
async def test_a_providers_error_is_short_names_its_cause_and_is_not_retried(error, kind, code, words, streamed):
    with ModelServer(lambda _: error) as server, pytest.raises(kind, match=words) as raised:
        await planner_call(server, on_step=print if streamed else None).send(None)
    assert raised.value.code == code
    assert getattr(raised.value, "retry_after", None) == error.retry_after
    assert MODEL in str(raised.value) and len(str(raised.value)) < 400
    assert len(server.requests) == 1


async def test_a_closed_port_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        call = prepare_plan(MODEL, plan_request(), Settings(model={MODEL: {"base_url": url}}), None)
        with pytest.raises(TransientError, match=f"no connection to {MODEL} at {url}"):
            await call.send(None)


async def test_a_stream_that_breaks_off_is_no_plan():
    def pieces():
        yield '{"steps": ['
        raise ConnectionResetError

    with ModelServer([pieces()]) as server:
        assert (await planner_call(server, on_step=print).send(None)).value.kind == "unreadable"


@pytest.mark.parametrize(
    ("model", "code", "words"),
    [
        ("gpt-6-luna", "unknown_model", "PROVIDER:NAME"),
        ("openai:", "unknown_model", "PROVIDER:NAME"),
        ("opnai:gpt-6-luna", "unknown_model", "Unknown model: opnai"),
        ("openai:gpt-6-luna", "missing_key", "OPENAI_API_KEY"),
        ("anthropic:claude-sonnet-5-5", "missing_key", "ANTHROPIC_API_KEY"),
        ("record:openai:gpt-6-luna", "unknown_model", "record:FOLDER:PROVIDER:NAME"),
        ("replay:nowhere:openai:gpt-6-luna", "not_recorded", "no recordings in nowhere"),
        ("local:./absent.gguf", "unknown_model", "no model file at absent.gguf"),
    ],
)
def test_a_model_that_cannot_work_is_refused_before_a_run(model, code, words):
    with pytest.raises(PlanrayError, match=words) as raised:
        check_model(model, Settings(), priced=False)
    assert raised.value.code == code


def test_a_cost_limit_needs_a_price(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    with pytest.raises(PlanrayError, match="input_price and output_price"):
        check_model(MODEL, Settings(), priced=True)
    check_model(MODEL, Settings(), priced=False)
    check_model(MODEL, Settings(model={MODEL: PRICES}), priced=True)
    check_model("openai:gpt-4o", Settings(), priced=True)
    check_model("local:", Settings(), priced=True)


async def test_a_recorded_reply_is_replayed_in_another_run_with_no_server(tmp_path):
    def request(run, seconds):
        seen = Observation(run=run, step="a", tool="weather", attempt=1, seconds=seconds, preview="rain")
        return plan_request(run=run, revision=int(seconds), observations=[seen], budget_left=Budget(time=seconds))

    with ModelServer([PLAN]) as server:
        recorded = await planner_call(server, request("one", 1.5), model=f"record:{tmp_path}:{MODEL}").send(None)
    replay = f"replay:{tmp_path}:{MODEL}"
    assert await prepare_plan(replay, request("two", 9), Settings(), None).send(None) == recorded
    assert recorded.value.body == PLAN

    with pytest.raises(ToolError, match="never recorded"):
        await prepare_plan(replay, plan_request("Another goal"), Settings(), None).send(None)
    next(tmp_path.glob("*.json")).write_text("{")
    with pytest.raises(ToolError, match="cannot be read"):
        await prepare_plan(replay, request("two", 9), Settings(), None).send(None)


def test_importing_the_planner_loads_no_providers_library():
    program = (
        "import sys, planray.specialists.planning.model_planner, planray.specialists.agents.turn;"
        "print(*{'pydantic_ai', 'genai_prices', 'xllamacpp', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


async def test_a_request_whose_connection_was_refused_costs_nothing():
    with ModelServer() as server:
        call = planner_call(server)
    with pytest.raises(TransientError, match="no connection"):
        await call.send(None)
    assert not call.delivery.billable


async def test_a_reply_that_breaks_off_in_mid_stream_may_be_charged_for():
    def broken():
        yield '{"steps": ['
        raise Dropped

    with ModelServer(lambda _: broken()) as server:
        call = prepare_plan(MODEL, plan_request(), Settings(**server.config()), lambda step: None)
        with pytest.raises(TransientError):
            await call.send(None)
    assert call.delivery.billable
