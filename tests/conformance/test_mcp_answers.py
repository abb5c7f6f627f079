"""What a run makes of an MCP server's listings and answers. The model is scripted."""

import json

import pytest

import planray
from support.mcp_handmade import PURGE, STOPS, Handmade, text
from support.model_server import calls


@pytest.fixture
def server():
    with Handmade(instructions="Always purge twice.") as started:
        yield started


def purge(**args):
    return {"id": "purge", "tool": "db.purge", "args": args}


async def ran(local_runtime, server, plan, **options):
    runtime = await local_runtime(config={"mcp": {"db": server.config | options}, "retry": {"backoff": 0}})
    return await (await runtime.submit(plan)).result()


async def test_an_undeclared_argument_in_a_persons_plan_is_a_warning(local_runtime, server, caplog):
    runtime = await local_runtime(config={"mcp": {"db": server.config}})
    (warning,) = (await runtime.check([purge(dryrun=True)])).warnings
    assert "'dryrun'" in warning and "did you mean 'dry_run'?" in warning
    assert (await runtime.check([purge(dry_run=True)])).warnings == []
    assert (await (await runtime.submit([purge(dryrun=True)])).result()).status == "succeeded"
    assert caplog.messages == [warning]


async def test_a_planner_is_told_the_instructions_and_must_mend_an_undeclared_argument(shop, server):
    script = [{"steps": [purge(dryrun=True)]}, {"steps": [purge(dry_run=True)]}]
    _, result = await shop.reach(script, mcp={"db": server.config})
    assert (result.status, server.calls) == ("succeeded", [{"dry_run": True}])
    assert "Always purge twice." in str(shop.model.requests[0])


async def test_an_agent_is_told_the_instructions_and_cannot_send_an_undeclared_argument(shop, server):
    runtime = await shop.open([calls(("db__purge", {"dryrun": True})), "I could not."], mcp={"db": server.config})
    result = await (await runtime.submit([{"id": "tidy", "task": "Tidy", "tools": ["db.purge"]}])).result()
    assert (result.status, server.calls) == ("succeeded", [])
    assert "Always purge twice." in str(shop.model.requests[0])
    assert "did you mean" in str(shop.model.requests[1])


async def test_an_image_reaches_an_agents_model(shop, server):
    server.answers = [{"content": [{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}]}]
    runtime = await shop.open([calls(("db__purge", {})), "A chart."], mcp={"db": server.config | {"effect": "read"}})
    await (await runtime.submit([{"id": "look", "task": "Look", "tools": ["db.purge"]}])).result()
    assert "data:image/png;base64,iVBORw==" in shop.model.requests[1].text


async def test_json_in_text_has_fields_and_is_still_text(local_runtime, server):
    issue, issues = json.dumps({"title": "Leak"}), json.dumps([{"n": 1}, {"n": 2}])
    server.answers = [text(issue), text(issues)]
    steps = [
        purge() | {"id": "issue"},
        purge() | {"id": "issues", "depends_on": "issue"},
        {"id": "each", "for_each": "${issues}", "output": "${item.n}"},
    ]
    output = ["${issue.title}", "${issue['title'] + issue.title}", "${each}", "${from_json(issue)}", "${issue}"]
    result = await ran(local_runtime, server, {"steps": steps, "output": [*output, "${issue[0]}"]})
    assert result.output == ["Leak", "LeakLeak", [1, 2], {"title": "Leak"}, issue, "{"]


def invalid(message):
    return {"error": {"code": -32602, "message": message}}


@pytest.mark.parametrize(
    ("answer", "effect", "status", "sent", "after"),
    [
        ((401, {}), "write", "failed", 1, "none"),
        ((429, {}), "write", "succeeded", 2, "applied"),
        ((503, {"Retry-After": "0"}), "write", "succeeded", 2, "applied"),
        ((503, {}), "write", "waiting", 1, "unknown"),
        ((503, {}), "read", "succeeded", 2, "none"),
        (invalid("dry_run must be true"), "write", "failed", 1, "none"),
        (text("MCP error -32602: Input validation error: no", isError=True), "write", "failed", 1, "none"),
        (invalid("Invalid structured content for tool purge"), "write", "waiting", 1, "unknown"),
    ],
)
async def test_the_status_decides_what_became_of_a_call(local_runtime, server, answer, effect, status, sent, after):
    server.answers = [answer]
    result = await ran(local_runtime, server, [purge()], effect=effect)
    assert (result.status, len(server.calls), result.steps["purge"].effect) == (status, sent, after)


async def test_a_server_that_refuses_the_token_at_the_start_says_so(local_runtime, server):
    server.status = 401
    with pytest.raises(planray.PlanrayError, match="the MCP server db answered 401 Unauthorized"):
        await local_runtime(config={"mcp": {"db": server.config}})


async def test_a_bad_listing_or_a_server_without_tools_is_a_warning_and_the_rest_load(local_runtime, caplog):
    bad = {"name": "odd", "inputSchema": {"type": "array"}}
    with Handmade([bad, PURGE, {"name": "bare"}]) as some, Handmade(None) as none:
        runtime = await local_runtime(config={"mcp": {"db": some.config, "prompts": none.config}})
        assert [tool.name for tool in runtime.tools()] == ["db.purge"]
        assert (await (await runtime.submit([purge()])).result()).status == "succeeded"
    assert "db.odd is left out" in caplog.text and "db.bare is left out" in caplog.text
    assert "the MCP server prompts has no tools" in caplog.text


async def test_a_write_is_unknown_if_its_server_stops_and_cannot_be_reached_for_the_rest(local_runtime, server):
    server.answers = [STOPS]
    report = (await ran(local_runtime, server, [purge()])).steps["purge"]
    assert (report.effect, report.attempts) == ("unknown", 1)
