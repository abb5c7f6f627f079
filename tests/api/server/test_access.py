"""Who may do what. Routes are read from the application, so a new one is tried without a new test."""

import stat

import pytest
from fastapi.routing import iter_route_contexts

import planray
from planray import PlanrayError, tool
from planray.server.app import create_app
from support.probes import TOOLS, echoing, step
from support.servers import EVERYTHING, PEOPLE, serving, token_of

PERMISSIONS = {
    "approve": ["POST /v1/runs/{run}/approve", "POST /v1/runs/{run}/deny"],
    "answer": ["POST /v1/runs/{run}/answer"],
    "resolve": ["POST /v1/runs/{run}/resolve"],
    "rollback": ["POST /v1/runs/{run}/rollback"],
    "signal": ["POST /v1/runs/{run}/signals/{name}"],
    "prune": ["POST /v1/prune"],
    "scale": ["GET /v1/servers", "GET /v1/pools", "PUT /v1/pools/{specialist}"],
}


def routes(server):
    found = iter_route_contexts(create_app(server.service).routes)
    listed = [(method, route.path) for route in found for method in route.methods or () if "/v1" in route.path]
    assert len(listed) > 20
    return listed


async def call(http, method, path, run="missing", body=None):
    return await http.request(method, path.format(run=run, specialist="default", name="n", thread="t"), json=body)


async def refusal(awaitable):
    with pytest.raises(PlanrayError) as raised:
        await awaitable
    return raised.value.code


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", f"Basic {token_of('ann')}", b"Bearer \xff\xfe"])
async def test_every_route_refuses_a_request_without_a_valid_token(server, header):
    http = server.http()
    for method, path in routes(server):
        url, headers = (
            path.format(run="r", specialist="default", name="n", thread="t"),
            {"Authorization": header} if header else {},
        )
        response = await http.request(method, url, headers=headers, content=b"not even JSON")
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), path


async def test_no_route_tells_another_tenant_that_a_run_exists_or_lets_it_touch_one(server, desk):
    plan, eve = [step("secret-step", "pay")], server.http("eve")
    runs = [await server.client(name).submit(plan, inputs=desk.inputs, id="theirs") for name in ("ann", None)]
    before = [(await run.result(), [entry async for entry in run.entries()]) for run in runs]

    for method, path in routes(server):
        body = {"waits": ["w1"]} if path.endswith("approve") else None
        for name in ("theirs", "acme%2Ftheirs", "..%2Facme%2Ftheirs"):
            existing = await call(eve, method, path, name, body)
            missing = await call(eve, method, path, name.replace("theirs", "nobody"), body)
            assert existing.text == missing.text.replace("nobody", "theirs"), path
            assert existing.status_code == 404 if "{run}" in path else "theirs" not in existing.text, path
            assert "secret-step" not in existing.text
    for name in ("theirs", "acme/theirs"):
        assert (await eve.get("/v1/runs", params={"after": name})).status_code == 404

    assert [(await run.result(), [entry async for entry in run.entries()]) for run in runs] == before
    assert desk.lines() == []


async def test_tenants_have_their_own_ids_for_runs_and_forks(server):
    for name in ("ann", "eve", None):
        client = server.client(name)
        run = await client.submit([echoing("who", name)], id="nightly")
        result = await run.result()
        assert (result.run, result.output) == ("nightly", {"who": name})
        fork = await run.fork(id="copy")
        assert [summary.run for summary in await client.runs()] == ["copy", "nightly"]
        assert [event.parent async for event in fork.events() if event.type == "run_forked"] == ["nightly"]
        with pytest.raises(PlanrayError, match=r"^run nightly has already ended"):
            await run.pause()

    assert (await server.client("eve").prune()).runs == ["nightly"]
    assert len(await server.client("ann").runs()) == 2
    assert await refusal(server.client().submit([echoing("a", 1)], id="acme/nightly")) == "invalid_argument"


async def test_a_run_made_without_the_server_is_its_tenants_and_blocks_nobody_elses_id(server):
    async with planray.Runtime(TOOLS, in_process=True) as local:
        await (await local.submit([echoing("a", "local")], id="x", principal={"tenant": "acme"})).result()

    assert (await (await server.client().submit([echoing("a", "own")], id="x")).result()).output == {"a": "own"}
    assert (await (await server.client("ann").get("x")).result()).output == {"a": "local"}
    assert await refusal(server.client("eve").get("x")) == "unknown_run"


async def test_each_route_needs_exactly_its_own_permission():
    people = {lacks: {"may": [action for action in EVERYTHING if action != lacks]} for lacks in EVERYTHING}
    async with serving(people) as server:
        needs = {f"{method} {path}": [] for method, path in routes(server)}
        for lacks in people:
            http = server.http(lacks)
            for route, needed in needs.items():
                if (await call(http, *route.split())).status_code == 403:
                    needed.append(lacks)

    assert needs.pop("GET /v1/me") == []
    assert sorted(needs.pop("POST /v1/agui")) == ["read", "submit"]
    for route, needed in needs.items():
        own = [permission for permission, guarded in PERMISSIONS.items() if route in guarded]
        assert needed == (own or ["read" if route.startswith("GET") else "submit"]), route


async def test_the_journal_names_the_holder_of_the_token_as_the_one_who_decided(server, desk):
    run = await server.client("sam").submit([step("a", "pay")], inputs=desk.inputs)
    wait = (await run.result()).waiting[0]
    assert await refusal(run.approve(wait)) == "forbidden"

    await (await server.client("ann").get(run.id)).approve(wait, by="somebody else")

    assert (await run.result()).status == "succeeded"
    assert [event.by async for event in run.events() if event.type == "wait_closed"] == ["ann"]
    assert (await run.show()).author == "sam"


async def test_a_client_cannot_choose_its_principal_or_who_decided(server):
    sam, plan = server.http("sam"), [echoing("a", 1)]
    chosen = await sam.post("/v1/runs", json={"plan": plan, "principal": {"name": "ann"}})
    assert (chosen.status_code, "principal: unknown key" in chosen.text) == (422, True)
    await sam.post("/v1/runs", json={"plan": plan, "id": "r"})
    assert (await sam.post("/v1/runs/r/resume", json={"by": "ann"})).status_code == 422


@tool(effect="write", permissions=["vault"])
def open_vault() -> str:
    """Needs a permission."""
    return "open"


async def test_a_token_cannot_use_a_tool_that_it_lacks_permission_for_even_through_anothers_run():
    plan = [{"id": "a", "tool": "open_vault"}]
    async with serving(tools=[*TOOLS, open_vault]) as server:
        sam, ann = server.client("sam"), server.client("ann")
        assert "open_vault" in {spec.name for spec in await ann.tools()} - {spec.name for spec in await sam.tools()}
        assert (await sam.check(plan)).missing_permissions == ["vault"]
        assert (await (await sam.submit(plan)).result()).status == "failed"

        anns = await ann.submit([{"id": "q", "ask": "Well?"}])
        borrowed = await sam.get(anns.id)
        assert await refusal(borrowed.amend(plan)) == await refusal(borrowed.fork()) == "forbidden"
        await anns.amend(plan)
        assert (await anns.result()).output == {"a": "open"}


async def test_a_client_cannot_widen_the_operators_budget(desk):
    plan = [step(name, "send", depends_on=earlier) for name, earlier in zip("abc", [[], "a", "b"], strict=True)]
    async with serving(budget={"tool_calls": 2}) as server:
        client = server.client("ann")
        for _ in range(2):
            run = await client.submit(plan, inputs=desk.inputs, id="r", budget={"tool_calls": 99})
            assert (await run.result()).error.code == "budget_exhausted"
        assert await refusal(client.resume("r", budget={"tool_calls": 3})) == "forbidden"
    assert desk.lines() == ["a", "b"]


async def test_a_token_cannot_jump_the_queue_past_its_priority():
    async with serving({"sam": {"max_priority": 2}}) as server:
        sam = server.client("sam")
        await sam.submit([echoing("a", 1)], priority=2)
        assert await refusal(sam.submit([echoing("a", 1)], priority=3)) == "forbidden"
        assert await refusal(sam.submit(goal={"objective": "Hurry", "priority": 3})) == "forbidden"


async def test_the_first_token_is_made_once_for_its_owner_alone(home):
    async with serving():
        token = (home / "token").read_text()
    assert stat.S_IMODE((home / "token").stat().st_mode) == 0o600
    async with serving() as server:
        me = await server.http().get("/v1/me", headers={"Authorization": f"Bearer {token.strip()}"})
    assert me.json() == {"name": "local", "tenant": "default", "may": sorted(EVERYTHING), "permissions": ["*"]}


async def test_a_token_can_come_from_a_variable_which_must_hold_a_real_one(monkeypatch):
    settings = {"tokens": {"ci": {"variable": "CI_TOKEN", "tenant": "builds"}}}
    monkeypatch.setenv("CI_TOKEN", f"{token_of('ci')}\n")
    async with serving(server=settings) as server:
        assert (await server.http("ci").get("/v1/me")).json()["tenant"] == "builds"
    for weak in ("", "short"):
        monkeypatch.setenv("CI_TOKEN", weak)
        with pytest.raises(PlanrayError, match="CI_TOKEN must hold a token"):
            await serving(server=settings).__aenter__()


async def test_two_principals_cannot_share_a_token():
    with pytest.raises(PlanrayError, match="has the same token"):
        await serving({name: PEOPLE["sam"] | {"sha256": "0" * 64} for name in "ab"}).__aenter__()
