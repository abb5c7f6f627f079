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
from support.providers import ENVIRONMENT, PROVIDERS, Declined, StandIn

pytestmark = pytest.mark.parametrize("provider", PROVIDERS)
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
async def test_the_answer_comes_without_reasoning_or_commentary(provider, streamed):
    pieces = []
    with StandIn(provider, ["42"]) as server:
        reply = (await plain(server, pieces.append if streamed else None).send()).value
    assert (reply.text, "".join(pieces)) == ("42", "42" * streamed)


@either_way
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
async def test_a_refusal_is_final_and_is_charged_what_it_cost(provider, text, streamed):
    with StandIn(provider, [Declined(text)]) as server:
        call = plain(server, print if streamed else None)
        with pytest.raises(ToolError, match="declined to answer") as raised:
            await call.send()
    assert raised.value.code == "model_declined"
    assert 0 < call.reply.usage.tokens < 500


@either_way
async def test_a_reply_that_is_cut_off_is_known_to_be(provider, streamed):
    with StandIn(provider, [Cut("The first")]) as server:
        assert (await plain(server, print if streamed else None).send()).value.cut


async def test_an_empty_reply_does_not_make_the_next_request_invalid(provider):
    with StandIn(provider, ["", "Done"]) as server:
        reply = (await turn(server).send()).value
        assert (await turn(server, Exchange(reply=reply)).send()).value.answer == "Done"


async def test_the_prompt_is_cached_and_cached_tokens_are_reported_and_cheaper(provider):
    prices = {"input_price": 10, "cached_price": 1, "output_price": 10} if provider == "chat" else {}
    with StandIn(provider, lambda _: "Done") as server:
        first, second = [(await turn(server, **prices).send()).usage for _ in range(2)]
        await turn(server, settings={"cache": False}).send()
    assert first.tokens == second.tokens > second.cached_tokens > first.cached_tokens == 0
    assert 0 < second.cost < 0.9 * first.cost
    assert server.requests[2].caches == (provider not in ("anthropic", "bedrock"))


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
async def test_no_client_retries_by_itself(provider, error, code):
    with (
        StandIn(provider, lambda _: error) as server,
        pytest.raises(TransientError, match=r"scripted error$") as raised,
    ):
        call = plain(server)
        await call.send()
    assert (raised.value.code, raised.value.retry_after, len(server.requests)) == (code, error.retry_after, 1)
    assert not call.delivery.billable


async def test_the_timeout_holds(provider):
    over = threading.Event()
    with StandIn(provider, lambda _: over.wait(30) and "Late") as server:
        with pytest.raises(TransientError, match="did not answer in time"):
            await plain(server, timeout=0.2).send()
        over.set()


async def test_a_wrong_key_is_named(provider, monkeypatch):
    monkeypatch.setenv("STAND_IN_KEY", "wrong")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    with StandIn(provider, []) as server, pytest.raises(ToolError, match="refused the API key"):
        await plain(server).send()
