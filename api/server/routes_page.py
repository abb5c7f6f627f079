"""The web page, which holds no data and needs no token, and the one route under `/v1` that feeds it."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from planray.page.document import document, policy
from planray.server.auth import OwnRun, Served, may
from planray.server.encoding import reply
from planray.server.run_ids import public

site = APIRouter(include_in_schema=False)
router = APIRouter(dependencies=[may("read")], tags=["reading"])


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
) -> Response:
    """What the web page shows of the run. Its shape may change with any release."""
    head = await service.control.runs.head(run)
    if seen == f"{head.events}-{head.status}":
        return Response(status_code=204)
    return reply(request, await service.control.runs.view(run, step) | {"run": public(run)})
