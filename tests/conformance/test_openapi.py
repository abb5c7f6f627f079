"""`[openapi.NAME]`, against a running FastAPI application."""

import asyncio
import json
import socket
from pathlib import Path
from typing import Annotated

import pytest
import uvicorn
from fastapi import FastAPI, Header, Query, Request, Response
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel

from planray import InvalidPlan, PlanrayError
from planray.specialists.planning.tool_summary import signature


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    id: str
    lines: list[Line]


@pytest.fixture
async def api(tmp_path, monkeypatch):
    """The application, with its `requests`, and `config`, its table in the settings."""
    app = FastAPI(generate_unique_id_function=lambda route: route.name)
    app.requests, app.statuses = [], []

    @app.middleware("http")
    async def note(request: Request, onward):
        app.requests.append(request)
        return Response(status_code=app.statuses.pop(0)) if app.statuses else await onward(request)

    @app.get("/orders")
    async def orders(tag: Annotated[list[str], Query()]) -> list[Order]:
        return [Order(id=each, lines=[]) for each in tag]

    @app.put("/orders/{id}")
    async def change(id: str, lines: list[Line], x_note: Annotated[str, Header()] = "") -> Order:
        return Order(id=id + x_note, lines=lines)

    @app.post("/orders")
    async def create(order: Order, authorization: Annotated[str, Header()]) -> str:
        return f"{order.lines[0].sku} for {authorization}"

    @app.get("/away")
    async def away() -> None:
        return Response(status_code=302, headers={"Location": f"http://localhost:{port}/orders?tag=a"})

    (tmp_path / "shop.json").write_text(json.dumps(app.openapi()))
    monkeypatch.setenv("SHOP_TOKEN", "hunter2")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        app.config = {"spec": str(tmp_path / "shop.json"), "base_url": f"http://127.0.0.1:{port}"}
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        serving = asyncio.create_task(server.serve([listener]))
        yield app
        server.should_exit = True
        await serving


def step(operation, **args):
    return {"id": operation, "tool": f"shop.{operation}", "args": args, "on_failure": "continue"}


async def opened(runtime, api, **options):
    return await runtime(config={"openapi": {"shop": api.config | options}, "retry": {"backoff": 0}})


async def test_a_patch_that_sets_a_default_is_not_the_one_that_left_it_out(local_runtime, api, tmp_path):
    @api.patch("/lines")
    async def mend(line: Line) -> None: ...

    (tmp_path / "shop.json").write_text(json.dumps(get_openapi(title="shop", version="1", routes=api.routes)))
    run = await (await opened(local_runtime, api)).submit([step("mend", sku="a"), {"id": "later", "wait_for": "go"}])
    await run.result()
    await run.amend(plan=[step("mend", sku="a", count=1)])
    assert (await run.result()).status == "succeeded"
    assert [request.method for request in api.requests] == ["PATCH", "PATCH"]


async def test_path_query_header_and_body_reach_the_server_as_text_on_either_host(runtime, api):
    odd = "a b?c=1&d#e%41é"
    plan = [step("orders", tag=[odd, "b"]), step("change", id=odd, lines=[{"sku": "tea"}], **{"x-note": "; hi"})]
    result = await (await (await opened(runtime, api)).submit(plan)).result()
    assert result.output == {
        "orders": [{"id": odd, "lines": []}, {"id": "b", "lines": []}],
        "change": {"id": f"{odd}; hi", "lines": [{"sku": "tea", "count": 1}]},
    }
    assert [report.effect for report in result.steps.values()] == ["none", "applied"]
    assert sorted((each.method, "idempotency-key" in each.headers) for each in api.requests) == [
        ("GET", False),
        ("PUT", True),
    ]


async def test_the_planner_sees_types_and_the_token_is_sent_but_never_shown(local_runtime, api):
    runtime = await opened(local_runtime, api, headers={"Authorization": "Bearer ${SHOP_TOKEN}"})
    shown = {tool.name: signature(tool) for tool in runtime.tools()}
    assert "(tag: [str]) -> [{id: str, lines: [{sku: str, count: int = 1}]}] [read]" in shown["shop.orders"]
    create = step("create", id="1", lines=[{"sku": "tea"}])
    result = await (await runtime.submit([create])).result()
    assert result.output == {"create": "tea for Bearer [secret SHOP_TOKEN]"}
    with pytest.raises(InvalidPlan, match="no argument 'authorization'"):
        await runtime.submit([step("create", authorization="mine", **create["args"])])


@pytest.mark.parametrize("args", [{"id": ".."}, {"id": "1/refund"}, {"id": ""}, {"id": "1", "x-note": "a\r\nHost: b"}])
async def test_an_argument_that_would_leave_its_place_is_not_sent(local_runtime, api, args):
    result = await (await (await opened(local_runtime, api)).submit([step("change", lines=[], **args)])).result()
    report = result.steps["change"]
    assert (report.error.code, report.effect, api.requests) == ("invalid_arguments", "none", [])


@pytest.mark.parametrize(
    ("status", "options", "effect", "sent"),
    [
        (404, {}, "none", 1),
        (429, {}, "applied", 2),
        (500, {}, "unknown", 1),
        (500, {"atomic": True}, "none", 1),
        (504, {"atomic": True}, "unknown", 1),
        (500, {"tools": {"change": {"effect": "idempotent"}}}, "applied", 2),
    ],
)
async def test_the_status_decides_what_became_of_a_write(local_runtime, api, status, options, effect, sent):
    api.statuses = [status]
    runtime = await opened(local_runtime, api, **options)
    result = await (await runtime.submit([step("change", id="1", lines=[])])).result()
    assert (result.steps["change"].effect, len(api.requests)) == (effect, sent)
    assert len({request.headers["idempotency-key"] for request in api.requests}) == 1


async def test_no_part_of_a_secret_that_an_error_quotes_is_kept(local_runtime, api):
    @api.get("/denied")
    async def denied() -> None:
        return Response("x" * 495 + "hunter2", status_code=403)

    Path(api.config["spec"]).write_text(json.dumps(get_openapi(title="shop", version="1", routes=api.routes)))
    runtime = await local_runtime(config={"openapi": {"shop": api.config}, "secrets": ["SHOP_TOKEN"]})
    result = await (await runtime.submit([step("denied")])).result()
    assert result.steps["denied"].error.message.endswith("x[secret SHOP_TOKEN]")


async def test_a_redirect_to_another_host_is_not_followed(local_runtime, api):
    result = await (await (await opened(local_runtime, api)).submit([step("away")])).result()
    assert (result.steps["away"].error.code, len(api.requests)) == ("out_of_bounds", 1)


OLDER = """
openapi: 3.0.3
info: {title: Shop, version: 1}
paths:
  /orders:
    parameters: [{$ref: '#/components/parameters/Tag'}]
    get:
      responses:
        200: {description: Found, content: {application/json: {schema: {$ref: '#/components/schemas/Tree'}}}}
    post: {operationId: elsewhere, requestBody: {$ref: 'other.yaml#/Body'}, responses: {}}
    put: {operationId: broken, parameters: [{$ref: '#/components/parameters/Gone'}], responses: {}}
    patch: {operationId: malformed, parameters: [{name: a, in: nowhere}], responses: {}}
components:
  parameters:
    Tag: {name: tag, in: query, schema: {type: string, nullable: true, example: 2026-01-01}}
  schemas:
    Tree: {type: object, properties: {parts: {type: array, items: {$ref: '#/components/schemas/Tree'}}}}
    Unused: {type: nonsense}
"""


async def test_an_operation_that_cannot_be_read_is_named_and_the_rest_load(local_runtime, api, tmp_path, caplog):
    (tmp_path / "shop.yaml").write_text(OLDER)
    runtime = await opened(local_runtime, api, spec=str(tmp_path / "shop.yaml"))
    assert [tool.name for tool in runtime.tools()] == ["shop.get_orders"]
    assert [message.split()[2] for message in caplog.messages] == ["shop.elsewhere", "shop.broken", "shop.malformed"]
    result = await (await runtime.submit([step("get_orders", tag="a")])).result()
    assert result.output == {"get_orders": [{"id": "a", "lines": []}]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": "absent.yaml"}, "cannot read"),
        ({"spec": __file__}, "cannot read|not an OpenAPI"),
        ({"base_url": "shop.example"}, "base_url"),
        ({"tools": {"chnage": {"risk": "high"}}}, "did you mean 'change'"),
        ({"tools": {"ch*": {"risk": "high"}}}, "there is no operation ch"),
    ],
)
async def test_a_mistake_in_the_settings_is_refused(local_runtime, api, options, message):
    with pytest.raises(PlanrayError, match=message):
        await opened(local_runtime, api, **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```yaml\nopenapi: 3.1.0\n```", "line 1: this is a Markdown code fence"),
        ("openapi: 3.1.0\npaths:\n\t/a: {}", "line 3: a tab is used for indentation"),
        ("openapi:\xa03.1.0\npaths: {}", "line 1: a no-break or full-width space"),
    ],
)
async def test_a_document_that_was_pasted_badly_is_refused_with_the_cause(local_runtime, api, tmp_path, text, cause):
    (tmp_path / "pasted.yaml").write_text(text, "utf-8")
    with pytest.raises(PlanrayError, match=f"pasted.yaml: {cause}"):
        await opened(local_runtime, api, spec=str(tmp_path / "pasted.yaml"))


async def test_a_list_or_a_cookie_cannot_reach_what_text_could_not(local_runtime, api, tmp_path):
    words = {"type": "array", "items": {"type": "string"}}
    parameters = [{"name": "ids", "in": "path", "required": True, "schema": words}]
    parameters += [{"name": "notes", "in": "header", "schema": words}, {"name": "user", "in": "cookie", "schema": {}}]
    paths = {"/orders/{ids}": {"delete": {"operationId": "drop", "parameters": parameters}}}
    (tmp_path / "shop.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    runtime = await opened(local_runtime, api, headers={"Cookie": "user=guest"})
    for args in ({"ids": [""]}, {"ids": ["1"], "notes": ["a\r\nHost: b"]}):
        report = (await (await runtime.submit([step("drop", **args)])).result()).steps["drop"]
        assert (report.error.code, report.effect, api.requests) == ("invalid_arguments", "none", [])
    with pytest.raises(InvalidPlan, match="no argument 'user'"):
        await runtime.submit([step("drop", ids=["1"], user="admin")])
