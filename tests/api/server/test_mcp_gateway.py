"""`/mcp`, with the official Python client."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

import planray
from planray import File, PlanrayError, tool
from planray.server import mcp_gateway, mcp_runs
from support.servers import serving, token_of

PLAN = """
objective: Pay a customer twice
inputs: {amount: 5}
steps:
  - {id: paid, for_each: [1, 2], tool: pay, args: {to: "${inputs.to}${item}", amount: "${inputs.amount}"}}
output: ${paid}
"""


@pytest.fixture
async def server(tmp_path):
    """A server with `paid`, the payments made, `closed` accounts, and `gate`, which `slow` waits for."""
    paid, gate, closed = [], asyncio.Event(), {"closed"}

    @tool
    async def pay(to: str, amount: int, currency: str = "EUR") -> str:
        if to in closed:
            raise planray.ToolError("that account is closed")
        paid.append(to)
        return f"paid {to}"

    @tool(effect="read", permissions=["charts"])
    async def chart() -> File:
        return File(b"\x89PNG", "image/png")

    @tool
    async def slow() -> str:
        await gate.wait()
        paid.append("slow")
        return "at last"

    (tmp_path / "twice.yaml").write_text(PLAN)
    policy = [
        {"action": "deny", "tool": "pay", "when": "args.amount > 1000"},
        {"action": "approve", "tool": "pay", "when": "args.amount > 100"},
    ]
    async with serving(
        tools=[pay, chart, slow], policy=policy, plans={"twice": str(tmp_path / "twice.yaml")}
    ) as served:
        served.paid, served.gate, served.closed = paid, gate, closed
        yield served
        gate.set()


@asynccontextmanager
async def connected(server, name, mode="auto"):
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token_of(name)}"}, timeout=120) as http:
        transport = streamable_http_client(f"{server.url}/mcp", http_client=http)
        async with mcp.Client(transport, mode=mode, cache=None) as client:
            yield client


async def call(server, who, name, /, **args):
    async with connected(server, who) as client:
        return await client.call_tool(name, args)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_token_is_offered_its_own_tools_and_arguments_stay_text(server, mode):
    async with connected(server, "sam", mode) as client:
        offered = {each.name: each for each in (await client.list_tools()).tools}
        assert list(offered) == ["pay", "slow", "twice", "planray_run_plan", "planray_run_status"]
        assert offered["twice"].input_schema["required"] == ["to"]
        assert (await client.call_tool("chart")).is_error
        for _ in range(2):
            result = await client.call_tool("pay", {"to": "${1 + 1} $${x}", "amount": 5})
            assert (result.is_error, result.content[0].text) == (False, "paid ${1 + 1} $${x}")
    assert len(server.paid) == 2


async def test_without_a_token_there_is_no_answer(server):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert (await server.http().post("/mcp", json=request)).status_code == 401


async def test_a_call_that_needs_approval_comes_back_at_once_and_asking_again_makes_it_once(server, monkeypatch):
    first, twin = await asyncio.gather(*(call(server, "sam", "pay", to="bo", amount=500) for _ in range(2)))
    run, (wait,) = first.structured_content["run"], first.structured_content["waiting"]
    assert twin.structured_content == first.structured_content
    restated = await call(server, "sam", "pay", to="bo", amount=500, currency="EUR")
    assert restated.structured_content == first.structured_content
    assert (first.structured_content["status"], wait["at"]) == ("waiting", f"{server.url}/#run={run}")
    assert wait["at"] in first.content[0].text and server.paid == []

    await (await server.client("ann").get(run)).approve(wait["id"])
    for _ in range(2):
        again = await call(server, "sam", "pay", to="bo", amount=500)
        assert (again.structured_content["run"], again.content[0].text) == (run, "paid bo")
    assert "Nothing was done now" in again.content[1].text and server.paid == ["bo"]
    assert (await call(server, "sam", "planray_run_status", run=run)).structured_content["output"] == "paid bo"
    assert "there is no run" in (await call(server, "eve", "planray_run_status", run=run)).content[0].text
    assert (await call(server, "ann", "pay", to="bo", amount=500)).structured_content["status"] == "waiting"

    monkeypatch.setattr(mcp_runs, "KEPT_AFTER_A_WAIT", 0)
    assert (await call(server, "sam", "pay", to="bo", amount=500)).structured_content["status"] == "waiting"


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("pay", {"to": "bo", "amount": 5000}, "denied"),
        ("pay", {"to": "bo", "amout": 5}, "did you mean 'amount'"),
        ("twice", {}, "'to' is missing"),
        ("planray_approve", {}, "there is no tool"),
        ("planray_run_plan", {"plan": "steps: [{id: a, tool: pya}]"}, "there is no tool 'pya'"),
        ("planray_run_plan", {"plan": "/etc/passwd"}, "a plan is a mapping or a list"),
    ],
)
async def test_a_refusal_is_an_error_that_says_why(server, name, args, message):
    result = await call(server, "sam", name, **args)
    assert result.is_error and message in result.content[-1].text
    assert server.paid == []


async def test_plans_run_by_name_and_as_data_and_an_image_is_an_image(server):
    assert json.loads((await call(server, "sam", "twice", to="a")).content[0].text) == ["paid a1", "paid a2"]
    for _ in range(2):
        await call(server, "sam", "planray_run_plan", plan="twice", inputs={"to": "b"}, id="once")
    assert sorted(server.paid) == ["a1", "a2", "b1", "b2"]
    assert (await call(server, "ann", "chart")).content[0].mime_type == "image/png"


async def test_a_stated_default_is_still_sent(server):
    result = await call(server, "sam", "pay", to="bo", amount=500, currency="EUR")
    run = await server.client("ann").get(result.structured_content["run"])
    assert (await run.show()).plan.steps[0].args == {"to": "bo", "amount": 500, "currency": "EUR"}


async def test_a_plan_that_a_client_sends_counts_as_a_models(server):
    steps = [{"id": "hook", "wait_for": "hook"}, {"id": "paid", "tool": "pay", "args": {"to": "${hook}", "amount": 1}}]
    await call(server, "sam", "planray_run_plan", plan={"steps": steps}, id="r")
    run = await server.client("ann").get("r")
    await run.signal("hook", "mallory")
    assert ([wait.untrusted for wait in (await run.result()).waiting], server.paid) == ([["hook"]], [])


async def test_a_long_run_reports_progress_and_outlives_its_client(server, monkeypatch):
    monkeypatch.setattr(mcp_gateway, "PROGRESS_INTERVAL", 0.1)
    plan = {"steps": [{"id": "first", "output": 1}, {"id": "last", "tool": "slow", "depends_on": "first"}]}
    told = asyncio.Queue()

    async def progress(done, total, message):
        told.put_nowait(message)

    async def ask():
        async with connected(server, "sam") as client:
            return await client.call_tool("planray_run_plan", {"plan": plan}, progress_callback=progress)

    impatient = asyncio.create_task(ask())
    while await told.get() != "Steps finished: 1; the last was first":
        pass
    impatient.cancel()
    await asyncio.wait([impatient])
    told = asyncio.Queue()
    again = asyncio.create_task(ask())
    await told.get()
    server.gate.set()
    assert ((await again).structured_content["output"], server.paid) == ({"last": "at last"}, ["slow"])


async def test_a_call_stays_through_a_short_sleep_and_returns_at_a_long_one(server, monkeypatch):
    monkeypatch.setattr(mcp_gateway, "PROGRESS_INTERVAL", 0.05)
    short = await call(server, "sam", "planray_run_plan", plan="steps: [{id: nap, sleep: 0.3s}]")
    long = await call(server, "sam", "planray_run_plan", plan="steps: [{id: nap, sleep: 2d}]")
    assert short.structured_content["status"] == "succeeded" and "nap sleeps until" in long.content[0].text


async def test_calls_with_one_key_are_made_once(server):
    async with connected(server, "sam") as client:
        for key in "aab":
            await client.call_tool("pay", {"to": "bo", "amount": 5}, meta={"planray/operation-key": key})
    assert server.paid == ["bo", "bo"]


async def test_a_named_plan_runs_by_its_name_from_a_client_and_a_runtime(server, tmp_path):
    run = await server.client("sam").submit("twice", inputs={"to": "a"})
    assert (await run.result()).output == ["paid a1", "paid a2"]
    with pytest.raises(PlanrayError, match="did you mean 'twice'"):
        await server.client("sam").submit("twise")
    (tmp_path / "sum.yaml").write_text("steps: [{id: sum, output: '${1 + 1}'}]")
    (tmp_path / "planray.toml").write_text('[plans]\nsum = "sum.yaml"')
    async with planray.Runtime(config=tmp_path / "planray.toml", in_process=True) as runtime:
        assert (await (await runtime.submit("sum")).result()).output == {"sum": 2}


async def test_planrays_own_schema_gives_tools_that_drive_it(server, tmp_path):
    (tmp_path / "api.json").write_text((await server.http().get("/openapi.json")).text)
    api = {"spec": str(tmp_path / "api.json"), "base_url": server.url}
    api["headers"] = {"Authorization": f"Bearer {token_of('ann')}"}
    plan = [
        {"id": "sent", "tool": "up.submit_v1_runs_post", "args": {"plan": "twice", "inputs": {"to": "a"}}},
        {"id": "done", "tool": "up.result_v1_runs__run__result_get", "args": {"run": "${sent.run}"}},
    ]
    async with planray.Runtime(home=tmp_path / "other", config={"openapi": {"up": api}}, in_process=True) as runtime:
        paths = json.loads((tmp_path / "api.json").read_text())["paths"]
        assert len(runtime.tools()) == sum(map(len, paths.values()))
        assert (await (await runtime.submit(plan)).result()).output["done"]["output"] == ["paid a1", "paid a2"]


async def test_the_retry_of_a_run_stands_for_it(server):
    async def pay():
        return (await call(server, "sam", "pay", to="closed", amount=5)).structured_content

    first = await pay()
    server.closed.clear()
    retry = await (await server.client("sam").get(first["run"])).retry()
    assert (first["status"], (await retry.result()).status) == ("failed", "succeeded")
    again = await pay()
    assert (again["run"], again["status"], server.paid) == (retry.id, "succeeded", ["closed"])


async def test_a_call_that_came_back_paused_is_not_made_again(server):
    steps = [{"id": to, "tool": "pay", "args": {"to": to, "amount": 5}} for to in "ab"]
    plan = {"steps": steps, "budget": {"tool_calls": 1}}
    first = (await call(server, "sam", "planray_run_plan", plan=plan)).structured_content
    await server.http("ann").post(f"/v1/runs/{first['run']}/resume", json={"budget": {"tool_calls": 2}})
    assert first["status"] == "paused"
    assert (await (await server.client("ann").get(first["run"])).result()).status == "succeeded"
    await call(server, "sam", "planray_run_plan", plan=plan)
    assert sorted(server.paid) == ["a", "b"]
