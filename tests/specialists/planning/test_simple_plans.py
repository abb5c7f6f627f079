"""Simple plans, with a scripted model. `tests/specialists/models/test_local.py` gives the grammar to llama.cpp."""

import pytest
from pydantic import BaseModel

from planray import Runtime, tool
from planray.contracts.planning import Goal, PlanRequest, StepSummary
from planray.contracts.settings.core import Settings
from planray.specialists.models.model_name import ModelName
from planray.specialists.planning.simple_plans import SimplePlans, suits
from support.model_server import Cut, ModelServer

SMALL = "local:someone/Small-1.7B-Instruct"


class Order(BaseModel):
    email: str
    total: float


async def reach(*replies, inputs=None):
    sent = []

    @tool(effect="read", name="shop.find-order")
    def find(id: str) -> Order:
        """An order."""
        sent.append(("find", id))
        return Order(email="ada@example.com", total=12.5)

    @tool
    def pay(to: str, amount: float, note: str = "") -> str:
        """Pay."""
        sent.append((to, amount, note))
        return "paid"

    with ModelServer(replies) as model:
        async with Runtime([find, pay], in_process=True, config=model.config(models={"planner": SMALL})) as runtime:
            result = await (await runtime.submit(goal="Refund order A7", inputs=inputs)).result()
    return result, sent, model.requests


def test_a_write_in_doubt_is_not_said_to_be_done():
    effects = [StepSummary(step="paid", status="waiting", effect="unknown", tool="pay")]
    request = PlanRequest(run="r", goal=Goal(objective="Pay"), tools=[], effects=effects, max_steps=9)
    assert "Earlier, pay may have been done" in list(SimplePlans(request, [])._goal())


async def test_nested_calls_become_steps_and_equal_ones_are_made_once():
    call = 'pay(to=shop_find_order(id="A7").email, amount=shop_find_order(id="A7").total, note="${HOME}")'
    result, sent, _ = await reach(f"{call}\n{call}")
    assert (result.output, sent) == ("paid", [("find", "A7"), ("ada@example.com", 12.5, "${HOME}")])


async def test_lines_keep_their_order_around_a_write_and_may_read_inputs():
    result, sent, _ = await reach(
        'pay(to="x", amount=1)\nshop_find_order(id=inputs.order).total', inputs={"order": "B"}
    )
    assert (result.output, sent) == (["paid", 12.5], [("x", 1, ""), ("find", "B")])


async def test_the_request_has_a_grammar_with_fields_of_the_right_type_and_a_bound():
    result, _, (request,) = await reach("impossible()")
    rule = next(line for line in request.body["grammar"].splitlines() if line.startswith("call-1-2 "))
    assert '"to=" (string | call-0-1 (".email"))' in rule and '"amount=" (number | call-0-1 (".total"))' in rule
    assert (request.max_tokens, result.error.code) == (1024, "impossible")


@pytest.mark.parametrize("bad", ["Sure!", "__import__('os')", "pay('x', 1)", "pay(to=x, amount=1)", Cut("impossible(")])
async def test_a_server_that_ignores_the_grammar_is_asked_again(bad):
    result, sent, requests = await reach(bad, 'pay(to="x", amount=1)')
    assert (result.output, len(sent)) == ("paid", 1) and "could not be read" in requests[1].text


@pytest.mark.parametrize(
    ("name", "setting", "simple"),
    [
        (SMALL, None, True),
        ("local:SmolLM2-135M-Instruct", None, True),
        ("local:", None, False),
        ("local:Qwen/Qwen3-30B-A3B-GGUF/q4_k_m.gguf", None, False),
        ("local:Qwen3-4B", True, True),
        (SMALL, False, False),
        ("openai:small-1b", None, False),
    ],
)
def test_only_a_very_small_local_model_writes_simple_plans_unless_told(name, setting, simple):
    assert suits(ModelName.read(name, Settings(model={name: {"simple_plans": setting}}))) == simple
