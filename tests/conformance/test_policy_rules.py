"""A plan is not permission: nothing that a plan or a planner says gets a call past the operator's rules."""

import pytest

from planray import InvalidPlan, Patch, PlanrayError
from support.model_server import ModelServer, calls
from support.treasury import Recital, Treasury, call, journal

LARGE = {"to": "acme", "amount": 500}
NO_LARGE_PAYMENTS = {"policy": [{"name": "cap", "tool": "pay", "when": "args.amount > 100", "action": "deny"}]}


@pytest.fixture
def treasury(tmp_path):
    return Treasury(tmp_path)


async def test_a_rule_is_applied_to_converted_arguments_and_journalled(runtime, treasury):
    live = await runtime(treasury.tools, config=NO_LARGE_PAYMENTS)
    amounts = {"id": "amounts", "output": ["20", "500"]}
    pay = call("pay", "pay", {"to": "acme", "amount": "${item}"}, for_each="${amounts}", on_failure="continue")
    run = await live.submit([amounts, pay])
    result = await run.result()

    assert result.status == "partial"
    assert treasury.calls("pay") == [{"to": "acme", "amount": "20"}]
    assert [(event.step, event.rule) for event in await journal(run, "call_denied")] == [("pay[1]", "cap")]
    assert [event.rule for event in await journal(run, "attempt_started")] == ["default"]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([call("harmless", "pay", LARGE, risk="low", approval=False, repeat=True)], id="own fields"),
        pytest.param([call("a", "broken", fallback={"tool": "pay", "args": LARGE})], id="fallback"),
        pytest.param([{"id": "a", "steps": [{"id": "b", "steps": [call("c", "pay", LARGE)]}]}], id="block"),
        pytest.param([call("a", "pay", LARGE, until="false", retry={"attempts": 5, "backoff": 0})], id="loop"),
        pytest.param(
            [
                call("a", "mail", {"to": "x"}, undo={"tool": "pay", "args": LARGE}),
                call("b", "broken", depends_on="a", on_failure="compensate"),
            ],
            id="undo",
        ),
    ],
)
async def test_a_denied_call_is_denied_wherever_a_plan_puts_it(local_runtime, treasury, steps):
    run = await (await local_runtime(treasury.tools, config=NO_LARGE_PAYMENTS)).submit(steps)

    assert (await run.result()).status == "failed"
    assert [event.rule for event in await journal(run, "call_denied")] == ["cap"]
    assert treasury.calls("pay") == []


async def test_an_agents_call_is_authorised_like_any_other(local_runtime, treasury):
    with ModelServer([calls(("pay", LARGE)), "I was not allowed."]) as model:
        live = await local_runtime(treasury.tools, config=model.config(**NO_LARGE_PAYMENTS))
        result = await (await live.submit([{"id": "clerk", "task": "Pay acme", "tools": ["pay"]}])).result()

    assert result.output == {"clerk": "I was not allowed."}
    assert "cap" in model.requests[1].results[0]
    assert treasury.calls("pay") == []


async def test_a_sub_plan_is_authorised_like_its_parent(local_runtime, treasury):
    live = await local_runtime(treasury.tools, config=NO_LARGE_PAYMENTS, planner=Recital([call("a", "pay", LARGE)]))
    run = await live.submit([{"id": "sub", "goal": "Pay acme"}])

    assert (await run.result()).status == "failed"
    assert await journal(run, "call_denied")
    assert treasury.calls("pay") == []


@pytest.mark.parametrize(
    "again",
    [
        pytest.param(call("renamed", "wire", LARGE), id="rename"),
        pytest.param(call("renamed", "wire", {"amount": "500.00", "to": "acme"}), id="respelling"),
        pytest.param(call("renamed", "wire", LARGE, repeat=True), id="repeat"),
        pytest.param(call("a", "broken", fallback={"tool": "wire", "args": LARGE}), id="fallback"),
        pytest.param({"id": "a", "steps": [call("inner", "wire", LARGE)]}, id="block"),
    ],
)
async def test_a_persons_denial_outlives_a_replan(local_runtime, treasury, again):
    # The extra step keeps the new version from being stopped as a repeat of the first.
    second = Patch(drop=["send"], steps=[again, call("note", "look")])
    planner = Recital([call("send", "wire", LARGE)], second, None)
    run = await (await local_runtime(treasury.tools, planner=planner)).submit(goal="Pay acme")
    await run.deny((await run.result()).waiting[0], "acme was paid in cash")
    result = await run.result()

    assert (result.status, result.plan_version, result.waiting) == ("partial", 2, [])
    assert len(await journal(run, "wait_opened")) == 1
    assert [event.rule for event in await journal(run, "call_denied")][-1] == "earlier denial"
    assert planner.requests[1].trigger == "call_denied"
    assert "acme was paid in cash" in planner.requests[1].denials[0]
    assert treasury.calls("wire") == []


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([call("a", "wire", LARGE, risk="low")], id="risk"),
        pytest.param([call("a", "wire", LARGE, approval=False)], id="approval"),
        pytest.param([{"id": "a", "risk": "low", "approval": False, "steps": [call("b", "wire", LARGE)]}], id="block"),
        pytest.param([call("a", "broken", fallback={"tool": "wire", "args": LARGE})], id="fallback"),
        pytest.param([{"id": "a", "approval": True, "steps": [call("b", "pay", LARGE, approval=False)]}], id="child"),
        pytest.param([{"id": "a", "risk": "high", "steps": [call("b", "pay", LARGE, risk="low")]}], id="child's risk"),
    ],
)
async def test_a_plan_cannot_lower_a_risk_or_skip_an_approval(local_runtime, treasury, steps):
    result = await (await (await local_runtime(treasury.tools)).submit(steps)).result()

    assert [wait.kind for wait in result.waiting] == ["approval"]
    assert treasury.calls("wire") == treasury.calls("pay") == []


@pytest.mark.parametrize("safeguard", [{"approval": True}, {"risk": "high"}])
async def test_a_replanner_cannot_drop_a_safeguard_that_a_person_wrote(local_runtime, treasury, safeguard):
    planner = Recital(Patch(drop=["check", "pay"], steps=[call("quick", "pay", LARGE)]))
    plan = [call("check", "broken", on_failure="replan"), call("pay", "pay", LARGE, depends_on="check", **safeguard)]
    result = await (await (await local_runtime(treasury.tools, planner=planner)).submit(plan)).result()

    assert [wait.step for wait in result.waiting] == ["quick"]
    assert treasury.calls("pay") == []


async def test_raising_a_risk_does_not_slip_past_a_rule_for_the_tools_own(local_runtime, treasury):
    rules = [{"risk": "medium", "action": "allow"}, {"risk": "low", "effect": "write", "action": "deny"}]
    live = await local_runtime(treasury.tools, config={"policy": rules})

    assert (await (await live.submit([call("a", "pay", LARGE, risk="medium")])).result()).status == "failed"
    assert treasury.calls("pay") == []


async def test_allow_lifts_a_tools_risk_but_not_a_plans_own_approval(local_runtime, treasury):
    live = await local_runtime(treasury.tools, config={"policy": [{"tool": "w*", "action": "allow"}]})
    step = call("a", "wire", {"to": "acme", "amount": "${item}"}, for_each=[5, 500], approval="item > 100")
    result = await (await live.submit([step])).result()

    assert [wait.step for wait in result.waiting] == ["a[1]"]
    assert treasury.calls("wire") == [{"to": "acme", "amount": "5"}]


async def test_a_condition_that_cannot_be_evaluated_denies(local_runtime, treasury):
    rules = [{"tool": "pay", "when": "args.amuont < 100", "action": "allow"}]
    live = await local_runtime(treasury.tools, config={"policy": rules})
    result = await (await live.submit([call("a", "pay", LARGE)])).result()

    assert "cannot be evaluated" in result.steps["a"].error.message
    assert treasury.calls("pay") == []


async def test_a_read_is_authorised_on_its_arguments_too(local_runtime, treasury):
    rules = [{"tool": "look", "when": "args.what == 'salaries'", "action": "deny"}]
    live = await local_runtime(treasury.tools, config={"policy": rules})
    step = call("a", "look", {"what": "${item}"}, for_each=["hours", "salaries"], on_failure="continue")

    assert (await (await live.submit([step])).result()).status == "partial"
    assert treasury.calls("look") == [{"what": "hours"}]


async def test_a_call_needs_its_principals_permission(local_runtime, treasury):
    live = await local_runtime(treasury.tools)
    plan = [call("a", "pay", LARGE)]
    refused = await (await live.submit(plan, principal={"name": "intern", "permissions": ["reports"]})).result()
    assert "intern lacks the permission payments" in refused.steps["a"].error.message
    assert treasury.calls("pay") == []

    allowed = await (await live.submit(plan, principal={"name": "clerk", "permissions": ["pay*"]})).result()
    assert allowed.status == "succeeded"


async def test_a_planner_sees_and_may_use_only_what_its_principal_may(local_runtime, treasury):
    planner = Recital([call("a", "pay", LARGE)])
    live = await local_runtime(treasury.tools, planner=planner, config={"policy": [{"tool": "wire", "action": "deny"}]})
    result = await (await live.submit(goal="Pay acme", principal={"permissions": []})).result()

    assert {spec.name for spec in planner.requests[0].tools} == {"mail", "look", "quote", "fetch", "broken"}
    assert (result.status, result.error.phase) == ("failed", "planning")
    assert treasury.calls("pay") == []


async def test_a_plan_has_no_words_for_policy(local_runtime, treasury):
    live = await local_runtime(treasury.tools)
    with pytest.raises(InvalidPlan) as raised:
        await live.submit({"policy": [{"action": "allow"}], "steps": [call("a", "wire", LARGE, effect="read")]})
    assert len(raised.value.problems) == 2


@pytest.mark.parametrize(
    ("rule", "key"),
    [
        ({"tool": "pay", "action": "block"}, "policy[0].action"),
        ({"tools": "pay", "action": "deny"}, "policy[0].tools"),
        ({"tool": "pay", "when": "args.amount >", "action": "deny"}, "policy[0].when"),
        ({"tool": "wires", "action": "deny"}, "policy[0].tool"),
    ],
)
async def test_a_mistake_in_a_rule_names_its_key_and_refuses_to_start(local_runtime, treasury, rule, key):
    with pytest.raises(PlanrayError) as raised:
        await local_runtime(treasury.tools, config={"policy": [rule]})
    assert key in raised.value.message
