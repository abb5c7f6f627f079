"""What the planner is told is true, and it can ask for the tools that it was not shown. The model is scripted."""

import pytest

from planray import tool
from support.model_server import Cut
from support.shop import events, price

SEARCH = {"kind": "search", "text": "pay"}
SHORT = {"shortlist": 1}


def flat(id, tool="", **more):
    return {"id": id, "tool": tool, "args": [], "more": [{"name": name, "value": more[name]} for name in more]}


@pytest.mark.parametrize(
    ("steps", "output", "result"),
    [
        ([], "Nothing is overdue.", "Nothing is overdue."),
        ([flat("n", output="${1 + 1}")], "${n}", 2),
        ([flat("b", for_each="${[1, 2]}", output="${x}"), flat("b.x", output="${item * 2}")], "${b}", [2, 4]),
        ([flat("n", for_each="${[1, 2]}", when="item > 1", output="${item}")], "${n}", [None, 2]),
        ([flat("a", when="False", output="x"), flat("b", depends_on=["a"], output="y")], "${[a, b]}", [None, None]),
        ([flat("n", output="${len(previous)}", until="output == 2", ensures="output == 2")], "${n}", 2),
        ([], "${(datetime('2026-01-02 09:30:00')+timedelta(hours=1)).strftime('%H:%M')}", "10:30"),
    ],
    ids=["nothing to do", "value", "block", "when with for_each", "depends_on passes a skip on", "until", "time"],
)
async def test_a_plan_written_as_the_instructions_say_gives_what_they_say(shop, steps, output, result):
    _, reached = await shop.reach([{"kind": "plan", "steps": steps, "output": output, "text": "", "more": []}])
    assert (reached.status, reached.output) == ("succeeded", result)


@pytest.mark.parametrize(
    ("first", "held"), [("I would look it up.", True), ([{"id": "a", "tool": "prise"}], False), (Cut("{"), False)]
)
async def test_a_reply_is_held_to_a_schema_only_after_one_that_could_not_be_read(shop, first, held):
    _, result = await shop.reach([first, [price("tea")]])
    assert (result.status, [bool(request.schema) for request in shop.model.requests]) == ("succeeded", [False, held])


@tool(effect="read", name="web.get")
def get(url: str) -> str:
    """A page."""


@pytest.mark.parametrize(
    ("expression", "cure"),
    [
        ("pay(amount=5)", '{"id": "pay_result", "tool": "pay", "args": {"amount": …}}, and write pay_result here'),
        ("len(web.get('u'))", '{"id": "get_result", "tool": "web.get", "args": {"url": …}}'),
        ("pay.receipt", "that is a tool, and a result is named by its step's id"),
        ("datetime.strptime('9', '%H')", "use datetime(text)"),
        ("rond('pay(1)')", "did you mean 'round'?"),
    ],
)
async def test_a_tool_inside_an_expression_is_shown_as_a_step(shop, expression, cure):
    await shop.reach([{"steps": [{"id": "a", "output": f"${{{expression}}}"}]}, {"steps": [price("tea")]}], tools=[get])
    assert cure in shop.model.requests[1].text


async def test_the_planner_asks_for_a_tool_that_it_was_not_shown_and_that_is_no_repair(shop):
    plan = {"steps": [{"id": "a", "tool": "pay", "args": {"amount": 5}}]}
    run, result = await shop.reach([SEARCH, plan], goal="五ドル払って", planning=SHORT | {"repairs": 0})
    first, second = shop.model.requests
    assert 'kind "search"' in first.text
    assert "pay(amount" not in first.text and "pay(amount" in second.text
    assert (result.status, shop.made("pay"), await events(run, "plan_rejected")) == ("succeeded", [5], [])


async def test_a_search_is_still_allowed_once_the_reply_is_held_to_a_schema(shop):
    await shop.reach(["Let me see", [price("tea")]], planning=SHORT)
    assert "search" in shop.model.requests[1].schema["properties"]["kind"]["enum"]


async def test_a_search_finds_no_tool_that_the_principal_or_a_sub_plan_may_not_use(shop):
    @tool(name="vault.open", permissions=["vault"])
    def open_vault() -> str:
        """Pay from the vault."""

    search = {"kind": "search", "text": "pay from the safe, open it"}
    outer = [{"id": "g", "goal": "Price tea", "tools": ["price", "hold"]}]
    script = [search, outer, search, [price("tea")]]
    _, result = await shop.reach(script, tools=[open_vault], planning=SHORT, principal={"permissions": []})
    texts = [request.text for request in shop.model.requests]
    assert (result.status, "pay(amount" in texts[1]) == ("succeeded", True)
    assert "vault" not in "".join(texts) and "pay(amount" not in texts[3]


async def test_a_planner_that_only_searches_is_stopped(shop):
    _, result = await shop.reach(lambda request: SEARCH, planning=SHORT)
    assert (result.error.code, len(shop.model.requests)) == ("invalid_plan", 6)
    assert ['kind "search"' in request.text for request in shop.model.requests] == [True] * 3 + [False] * 3


async def test_no_search_is_offered_when_every_tool_is_shown(shop):
    await shop.reach([{"steps": [price("tea")]}])
    assert "search" not in str(shop.model.requests[0].body)
