import re

import pytest

from planray.contracts.planning import CallOutcome, Exchange, TurnRequest
from planray.contracts.settings.core import Settings
from planray.contracts.tools import ToolSpec
from planray.specialists.agents.transcript import LONGEST_CONTEXT
from planray.specialists.agents.turn import prepare_turn
from support.model_requests import WEATHER
from support.model_server import MODEL, Cut, ModelServer, calls

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


async def turn(reply, secrets=(), model=MODEL, **fields):
    request = TurnRequest(**{"task": "Look", "turns_left": 5, "tools": [WEATHER]} | fields)
    with ModelServer(reply if callable(reply) else [reply]) as server:
        settings = Settings.model_validate(server.config(models={"planner": model}, secrets=list(secrets)))
        done = await prepare_turn(model, request, settings).send(None)
    return done.value, server.requests[0]


async def test_any_tool_name_reaches_the_provider_in_a_legal_form_and_comes_back():
    names = ["git.status", "git__status", "git_status", "git_.status", "git._status", "météo", "m_t_o", "x" * 80, "1st"]
    tools = [ToolSpec(name=name) for name in names]
    reply, request = await turn(lambda request: calls(*((name, {"n": 1}) for name in request.tools)), tools=tools)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in request.tools)
    assert [(call.tool, call.args) for call in reply.calls] == [(name, {"n": 1}) for name in names]


async def test_a_free_form_parameter_is_not_closed():
    parameters = {"type": "object", "properties": {"filter": {"type": "object", "additionalProperties": True}}}
    _, request = await turn("Done", tools=[ToolSpec(name="find", parameters=parameters)])
    function = request.body["tools"][0]["function"]
    assert function["parameters"]["properties"]["filter"]["additionalProperties"] and not function.get("strict")


async def test_results_and_errors_go_back_under_their_calls_and_are_bounded():
    asked, _ = await turn(calls(*[("weather", {"city": city}) for city in ("Oslo", "Atlantis", "Rome")]))
    log = "x" * (10**6 - 7) + " FAILED"
    outcomes = [CallOutcome(output={"rain": True}), CallOutcome(error="no such city"), CallOutcome(output=log)]
    history = [Exchange(reply=asked, outcomes=outcomes)]
    _, request = await turn("Rain", history=history, context={"rows": list(range(10**5))})
    assert [message.get("tool_call_id") for message in request.messages[3:]] == [call.id for call in asked.calls]
    assert request.results[:2] == ['{"rain":true}', '{"error":"no such city"}']
    assert "of 1,000,002 characters are left out" in request.results[2] and request.results[2].endswith('x FAILED"')
    assert len(request.text) < 16_000 + LONGEST_CONTEXT + 1000


async def test_parallel_results_reach_anthropic_in_one_message(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    asked, _ = await turn(calls(("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})))
    history = [Exchange(reply=asked, outcomes=[CallOutcome(output="rain"), CallOutcome(output=None)])]
    _, request = await turn("Rain", history=history, model="anthropic:claude-sonnet-5-5")
    kinds = [[block["type"] for block in message["content"]] for message in request.messages]
    assert kinds == [["text"], ["tool_use"] * 2, ["tool_result"] * 2]


@pytest.mark.parametrize(
    ("text", "returns", "answer"),
    [
        ('{"count": 2}', None, '{"count": 2}'),
        ('```json\n{"count": 2}\n```', COUNT, {"count": 2}),
        ("42", {"type": "integer"}, 42),
        ("42", {"type": "string"}, "42"),
        ("yes", {"enum": ["yes", "no"]}, "yes"),
        ('"yes"', {"enum": ["yes", "no"]}, "yes"),
    ],
)
async def test_an_answer_takes_the_shape_of_returns(text, returns, answer):
    reply, _ = await turn(text, returns=returns)
    assert (reply.kind, reply.answer) == ("answer", answer)


@pytest.mark.parametrize(
    ("said", "problem"),
    [
        ('{"count": "two"}', "$.count: 'two' is not of type 'integer'"),
        ("Two.", "not JSON"),
        ("", "empty"),
        (Cut('{"count": 2}'), "cut off"),
        (calls(("weather", {"city": "Oslo"}), ("delete", {})), "no tool called delete"),
        (calls(("weather", '{"city": ')), "not a JSON object"),
    ],
)
async def test_an_unusable_reply_is_told_its_problem_in_the_next_turn(said, problem):
    reply, _ = await turn(said, returns=COUNT)
    assert reply.kind == "invalid" and not reply.calls
    _, request = await turn('{"count": 2}', returns=COUNT, history=[Exchange(reply=reply)])
    assert problem in request.messages[-1]["content"]


async def test_a_reference_in_returns_is_never_fetched():
    with ModelServer() as elsewhere:
        reply, _ = await turn("1", returns={"$ref": f"{elsewhere.url}/schema.json"})
    assert reply.kind == "invalid" and "does not hold" in reply.problem


async def test_an_agent_can_report_missing_data():
    reply, _ = await turn("MISSING: the figures for March", returns=COUNT)
    assert (reply.kind, reply.problem) == ("missing", "the figures for March")


async def test_only_the_last_turn_is_told_to_answer():
    assert "last turn" in (await turn("Rain", turns_left=1))[1].text
    assert "last turn" not in (await turn("Rain", turns_left=2))[1].text


async def test_a_secret_is_removed_before_a_result_is_shortened(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter-" + "2" * 100)
    context = {"page": "x" * (LONGEST_CONTEXT // 2 - 50) + "hunter-" + "2" * 100 + "x" * LONGEST_CONTEXT}
    _, request = await turn("Done", secrets=["TOKEN"], context=context)
    assert "hunter" not in request.text and "[secret TOKEN]" in request.text
