"""The web page, which holds no data and needs no token, and the routes under `/v1` that feed it.

Those under `/v1/page` are the page's own, and are left out of the published API.
"""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse

from planray.contracts.records import in_bulk
from planray.contracts.results import RunStatus
from planray.page.controls import rollback_preview
from planray.page.document import document, policy
from planray.page.fields import blank_field
from planray.server import console_chat
from planray.server.auth import Anyone, OwnRun, Served, may
from planray.server.console import WaitFilter
from planray.server.encoding import reply

MAX_CARDS = 200
MAX_MESSAGES = 200

site = APIRouter(include_in_schema=False)
router = APIRouter(dependencies=[may("read")], tags=["reading"])
own = APIRouter(prefix="/page", dependencies=[may("read")], include_in_schema=False)


async def _wait_filter(run: str | None = None, group: str | None = None, text: str = "") -> WaitFilter:
    return WaitFilter(run, group, text)


Waits = Annotated[WaitFilter, Depends(_wait_filter)]


@site.get("/")
async def page() -> Response:
    # Another site could frame the page and trick a user into clicking Approve, so framing is forbidden.
    headers = {"Content-Security-Policy": f"{policy(live=True)}; frame-ancestors 'none'", "Cache-Control": "no-cache"}
    return HTMLResponse(document(), headers=headers)


@router.get("/runs/{run}/view", responses={204: {"description": "Nothing has happened since `seen`."}})
async def view(
    request: Request,
    service: Served,
    run: OwnRun,
    step: Annotated[str | None, Query(description="A step to include, however large the run.")] = None,
    seen: Annotated[str | None, Query(description="`EVENTS-STATUS`, from the last reply.")] = None,
    whole: Annotated[bool, Query(include_in_schema=False)] = False,  # With the steps and waits that a file holds.
) -> Response:
    """What the web page shows of the run. Its shape may change with any release."""
    head = await service.control.runs.head(run)
    if seen == f"{head.events}-{head.status}":
        return Response(status_code=204)
    return reply(request, await service.console.view(run, step, whole))


@own.get("/runs")
async def runs(
    request: Request,
    service: Served,
    caller: Anyone,
    status: Annotated[list[RunStatus] | None, Query()] = None,
    text: str = "",
    after: str | None = None,
) -> Response:
    last = None if after is None else await service.run_ids.existing(caller.tenant, after)
    return reply(request, await service.console.runs(caller, status or [], text, last))


@own.get("/runs/{run}")
async def head(request: Request, service: Served, run: OwnRun) -> Response:
    return reply(request, await service.console.head(run))


@own.get("/runs/{run}/outline")
async def outline(request: Request, service: Served, run: OwnRun) -> Response:
    return reply(request, await service.console.outline(run))


@own.get("/runs/{run}/copies")
async def copies(request: Request, service: Served, run: OwnRun) -> Response:
    return reply(request, await service.console.copies(run))


@own.get("/runs/{run}/steps")
async def steps(
    request: Request,
    service: Served,
    run: OwnRun,
    text: str = "",
    status: str | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    return reply(request, await service.console.look(run, lambda view: view.table(text, status, offset)))


@own.get("/runs/{run}/rollback")
async def rollback(request: Request, service: Served, run: OwnRun, to: str | None = None) -> Response:
    catalog = service.control.catalog
    return reply(
        request, await service.console.look(run, lambda view: rollback_preview(view.history.state, catalog, to))
    )


@own.get("/plans")
async def plans(request: Request, service: Served, caller: Anyone) -> Response:
    from planray.server.mcp_offers import named_plans  # MCP's types are slow to import.

    found = [
        {"name": plan.name, "about": plan.description, "inputs": None}
        | ({"inputs": blank_field("Inputs", plan.input_schema)} if plan.input_schema["properties"] else {})
        for plan in (await asyncio.to_thread(named_plans, service) if "submit" in caller.may else ())
    ]
    return reply(request, found)


@own.get("/threads")
async def threads(request: Request, service: Served, caller: Anyone) -> Response:
    return reply(request, await console_chat.threads(service.control, caller.principal))


@own.get("/threads/{name}")
async def thread(
    request: Request, service: Served, caller: Anyone, name: str, last: Annotated[int, Query(ge=1, le=MAX_MESSAGES)]
) -> Response:
    return reply(request, await console_chat.thread(service.control, service.console, caller.principal, name, last))


@own.get("/inbox")
async def inbox(
    request: Request,
    service: Served,
    caller: Anyone,
    which: Waits,
    keep: Annotated[list[str] | None, Query(max_length=2 * MAX_CARDS)] = None,
    limit: Annotated[int, Query(ge=0, le=MAX_CARDS)] = 0,
) -> Response:
    with in_bulk():
        return reply(request, await service.console.inbox(caller, which, keep or [], limit))


@own.get("/batch")
async def batch(request: Request, service: Served, caller: Anyone, which: Waits) -> Response:
    return reply(request, await service.console.batch(caller, which))
