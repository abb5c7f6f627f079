"""What providers do besides answering, against each one's stand-in. The replies are scripted."""

import threading

import pytest

from planray.contracts.errors import ToolError, TransientError
from planray.contracts.planning import CallOutcome, Exchange, TurnRequest
from planray.contracts.settings.core import Settings
from planray.contracts.tools import ToolSpec
from planray.specialists.agents.turn import prepare_turn
from planray.specialists.models import provider as provider_module
from planray.specialists.models.calls import ModelCall
from planray.specialists.models.messages import ChatMessage, FunctionDefinition, Prompt
from planray.specialists.models.model_name import ModelName
from support.model_requests import WEATHER
from support.model_server import Cut, Error, calls
from support.providers import ENVIRONMENT, PROVIDERS, Aborted, Declined, Overloaded, StandIn
from support.providers.rules import KEY, TOO_LONG

every_provider = pytest.mark.parametrize("provider", PROVIDERS)
either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])

AWKWARD = ToolSpec(
    name="place",
    parameters={
        "anyOf": [{"$ref": "#/$defs/point"}, {"properties": {"straße": {"type": "string"}}, "required": ["straße"]}],
        "$defs": {
            "point": {
                "type": "object",
                "properties": {"at": {"type": "array", "prefixItems": [{"type": "number"}, {"type": "string"}]}},
            }
        },
    },
)


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def turn(server, *history, tools=(WEATHER,), **options):
    request = TurnRequest(task="Find out", tools=list(tools), history=list(history), turns_left=5)
    return prepare_turn(server.model, request, Settings(**server.config(options)))


def plain(server, on_text=None, **options):
    """A call whose value is the reply itself."""
    model = ModelName.read(server.model, Settings(**server.config(options)))
    function = FunctionDefinition(WEATHER.name, WEATHER.description, WEATHER.parameters)
    prompt = Prompt("Be brief.", [ChatMessage("user", "Go")], [function])
    return ModelCall(model, prompt, lambda reply: reply, on_text=on_text)


@either_way
@every_provider
async def test_the_answer_comes_without_reasoning_or_commentary(provider, streamed):
    pieces = []
    with StandIn(provider, ["42"]) as server:
        reply = (await plain(server, pieces.append if streamed else None).send()).value
    assert (reply.text, "".join(pieces)) == ("42", "42" * streamed)


@either_way
@every_provider
async def test_reasoning_goes_back_as_it_came_and_is_missed_if_it_does_not(provider, streamed):
    with StandIn(provider, [calls(("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})), "Done"]) as server:
        call = turn(server)
        call._on_text = print if streamed else None
        reply = (await call.send()).value
        outcomes = [CallOutcome(output="sleet"), CallOutcome(error="no such city")]
        assert (await turn(server, Exchange(reply=reply, outcomes=outcomes)).send()).value.answer == "Done"
        assert server.requests[1].results == ['"sleet"', '{"error":"no such city"}']
        with pytest.raises(ToolError, match="refused the request"):
            await turn(server, Exchange(reply=reply.model_copy(update={"native": ""}), outcomes=outcomes)).send()
    assert server.refusals == [server.api.LOST_REASONING]


@either_way
@pytest.mark.parametrize("text", ["", "The first step is"])
@every_provider
async def test_a_refusal_is_final_and_is_charged_what_it_cost(provider, text, streamed):
    with StandIn(provider, [Declined(text)]) as server:
        call = plain(server, print if streamed else None)
        with pytest.raises(ToolError, match="declined to answer") as raised:
            await call.send()
    assert raised.value.code == "model_declined"
    assert 0 < call.reply.usage.tokens < 500


@either_way
@every_provider
async def test_a_reply_that_is_cut_off_is_known_to_be(provider, streamed):
    with StandIn(provider, [Cut("The first")]) as server:
        assert (await plain(server, print if streamed else None).send()).value.cut


@every_provider
async def test_an_empty_reply_does_not_make_the_next_request_invalid(provider):
    with StandIn(provider, ["", "Done"]) as server:
        reply = (await turn(server).send()).value
        assert (await turn(server, Exchange(reply=reply)).send()).value.answer == "Done"


@every_provider
async def test_the_prompt_is_cached_and_cached_tokens_are_reported_and_cheaper(provider):
    prices = {"input_price": 10, "cached_price": 1, "output_price": 10} if provider == "chat" else {}
    with StandIn(provider, lambda _: "Done") as server:
        first, second = [(await turn(server, **prices).send()).usage for _ in range(2)]
        await turn(server, settings={"cache": False}).send()
    assert first.tokens == second.tokens > second.cached_tokens > first.cached_tokens == 0
    assert 0 < second.cost < 0.9 * first.cost
    assert server.requests[2].caches == (provider not in ("anthropic", "bedrock"))


@every_provider
async def test_an_awkward_schema_is_adapted_and_its_arguments_come_back_under_their_names(provider, monkeypatch):
    def script(request):
        at, street = request.tools["place"]["properties"]
        return calls(("place", {at: '[1, "N"]', street: "[1]"}))

    with StandIn(provider, script) as server:
        (call,) = (await turn(server, tools=[AWKWARD]).send()).value.calls
        assert call.args == {"at": [1, "N"], "straße": "[1]"}
        monkeypatch.setattr(provider_module, "portable", lambda schema: schema)
        with pytest.raises(ToolError, match="refused the request"):
            await turn(server, tools=[AWKWARD]).send()


@pytest.mark.parametrize(
    ("error", "code"), [(Error(429, retry_after=7), "rate_limited"), (Error(503), "model_unavailable")]
)
@every_provider
async def test_no_client_retries_by_itself(provider, error, code):
    with (
        StandIn(provider, lambda _: error) as server,
        pytest.raises(TransientError, match=r"scripted error$") as raised,
    ):
        call = plain(server)
        await call.send()
    asked = None if provider == "bedrock" else error.retry_after
    assert (raised.value.code, raised.value.retry_after, len(server.requests)) == (code, asked, 1)
    assert not call.delivery.billable


@every_provider
async def test_the_timeout_holds(provider):
    over = threading.Event()
    with StandIn(provider, lambda _: over.wait(30) and "Late") as server:
        with pytest.raises(TransientError, match="did not answer in time"):
            await plain(server, timeout=0.2).send()
        over.set()


@every_provider
async def test_a_wrong_key_is_named(provider, monkeypatch):
    monkeypatch.setenv("STAND_IN_KEY", "wrong")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    with StandIn(provider, []) as server, pytest.raises(ToolError, match="refused the API key"):
        await plain(server).send()


@every_provider
async def test_a_prompt_over_the_context_is_known_in_each_providers_words(provider):
    with StandIn(provider, [TOO_LONG]) as server, pytest.raises(ToolError) as raised:
        await plain(server).send()
    assert (raised.value.code, len(server.requests)) == ("prompt_too_long", 1)


@every_provider
@pytest.mark.filterwarnings("ignore::UserWarning")
async def test_thinking_and_a_temperature_can_be_set_together(provider):
    with StandIn(provider, ["42"]) as server:
        assert (await plain(server, settings={"thinking": "low", "temperature": 0}).send()).value.text == "42"


@either_way
@pytest.mark.parametrize("provider", ["gemini", "bedrock"])
async def test_text_that_the_provider_ends_with_a_fault_is_no_answer(provider, streamed):
    with StandIn(provider, [Aborted("The total is 4")]) as server, pytest.raises(TransientError, match="broke off"):
        call = plain(server, print if streamed else None)
        await call.send()
    assert call.delivery.billable


@pytest.mark.parametrize("text", ["", "The total"])
async def test_an_overload_inside_a_stream_is_free_and_so_waited_out_unless_the_model_had_begun(text):
    with StandIn("anthropic", [Overloaded(text)]) as server, pytest.raises(TransientError, match="Overloaded"):
        call = plain(server, print)
        await call.send()
    assert call.delivery.billable == bool(text)


@pytest.mark.parametrize("padding", [0, 290], ids=["whole", "where the message is shortened"])
@pytest.mark.parametrize("own_variable", [True, False])
async def test_a_key_that_a_gateway_quotes_stays_out_of_the_error(padding, own_variable, monkeypatch):
    monkeypatch.delenv("STAND_IN_KEY")
    monkeypatch.setenv("TEAM" if own_variable else "OPENAI_API_KEY", KEY)
    with StandIn("chat", [Error(401, f"{'x' * padding} {KEY}")]) as server, pytest.raises(ToolError) as raised:
        await plain(server, api_key_env="TEAM" if own_variable else None).send()
    assert server.requests and KEY[:6] not in str(raised.value)


async def test_a_password_in_a_models_address_stays_out_of_the_error():
    with StandIn("chat", []) as closed:
        url = closed.config()["model"][closed.model]["base_url"]
    with pytest.raises(TransientError, match=f"at {url}") as raised:
        await plain(closed, base_url=url.replace("//", "//me:hunter2@") + "?key=hunter2").send()
    assert "hunter2" not in str(raised.value)
