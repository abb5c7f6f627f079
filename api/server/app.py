"""The HTTP application. Every route under `/v1` needs a token, whichever module adds it."""

from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp

import planray
from planray.control.metrics import MEDIA_TYPE
from planray.server import (
    errors,
    routes_agui,
    routes_fleet,
    routes_mcp,
    routes_page,
    routes_read,
    routes_schedules,
    routes_signals,
    routes_threads,
    routes_write,
    schemas,
)
from planray.server.auth import Anyone, Served, authenticated, require_ready
from planray.server.encoding import reply
from planray.server.service import Service

_REFUSALS: dict[int | str, dict[str, Any]] = {"4XX": {"model": schemas.Refusal}, 503: {"model": schemas.Refusal}}

probes = APIRouter(tags=["probes"])
identity = APIRouter(tags=["reading"])


def create_app(service: Service) -> FastAPI:
    """The application of a service that is open. It serves `/v1` once `service.lifecycle` has started."""
    # The interactive docs would load scripts from another site.
    app = FastAPI(title="Planray", version=planray.__version__, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.service = service
    errors.install(app)
    app.add_middleware(_unblocked, service)
    app.include_router(probes)
    app.include_router(routes_page.site)
    app.include_router(routes_mcp.router)
    app.include_router(routes_signals.webhooks, responses=_REFUSALS)
    for router in (
        identity,
        routes_read.router,
        routes_page.router,
        routes_page.own,
        routes_write.router,
        routes_signals.router,
        routes_schedules.router,
        routes_fleet.router,
        routes_threads.router,
        routes_agui.router,
    ):
        app.include_router(
            router,
            prefix="/v1",
            dependencies=[Depends(authenticated), Depends(require_ready)],
            responses=_REFUSALS,
        )
    return app


def _unblocked(app: ASGIApp, service: Service) -> ASGIApp:
    """A request that waits for a large value holds up no other."""
    return lambda *request: service.control.journal.blobs.unblocked(app(*request))


@probes.get("/healthz")
async def health() -> dict[str, str]:
    """The process answers."""
    return {"status": "alive"}


@probes.get("/readyz", responses={503: {"model": schemas.Refusal}})
async def readiness(service: Served) -> dict[str, str]:
    """Ray and the actors answer, the journal can be written, unfinished runs are taken up, and no drain has begun."""
    await service.lifecycle.require_ready()
    return {"status": "ready"}


@probes.get("/metrics", response_class=Response, responses={200: {"content": {MEDIA_TYPE: {}}}})
async def metrics(request: Request, service: Served) -> Response:
    """Prometheus metrics. They name tools, specialists and models, and no run. Tenants need a token with `monitor`."""
    bearer = await HTTPBearer(auto_error=False)(request)
    caller = service.tokens.caller(bearer.credentials) if bearer else None
    return Response(await service.metrics(caller), media_type=MEDIA_TYPE)


@identity.get("/me", response_model=schemas.Identity)
async def me(request: Request, caller: Anyone) -> Response:
    """Whose token this is, and what it may do."""
    return reply(request, dict(caller.principal, may=sorted(caller.may)))
