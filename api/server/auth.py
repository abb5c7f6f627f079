"""The dependencies by which a route learns who calls it and which run is meant.

async def route(service: Served, caller: Annotated[Caller, may("read")], run: OwnRun): ...
"""

from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.server import Action
from planray.server.lifecycle import stopping_error
from planray.server.service import Service
from planray.server.tokens import Caller


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


async def authenticated(
    request: Request,
    service: Served,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Caller:
    caller = service.tokens.caller(bearer.credentials) if bearer else None
    if caller is None:
        unknown = "the server does not know this token; use the one in its home, or one from its [server.tokens]"
        raise PlanrayError("unauthorized", unknown if bearer else "send a token, as `Authorization: Bearer TOKEN`")
    request.state.caller = caller
    return caller


Anyone = Annotated[Caller, Depends(authenticated)]
"""The holder of any valid token."""


async def require_ready(request: Request, service: Served) -> None:
    """Holds a request until unfinished runs have been resumed. While the server drains, only reads get through."""
    if not service.lifecycle.started.is_set():
        await service.lifecycle.unless_stopping(service.lifecycle.started.wait())
    if service.lifecycle.stopping.is_set() and request.method != "GET":
        raise stopping_error()


def may(action: Action) -> Any:
    """The dependency for a caller who has this permission."""

    async def permitted(caller: Anyone) -> Caller:
        caller.require(action)
        return caller

    return Depends(permitted)


async def _own_run(service: Served, caller: Anyone, run: Annotated[str, Path(description="The run's id.")]) -> str:
    return await service.own_run(caller, run)


async def _tenants_run(
    service: Served,
    caller: Anyone,
    run: Annotated[str, Path(description="The run's id.")],
    created: Annotated[float | None, Query(include_in_schema=False)] = None,
) -> str:
    stored = await service.run_ids.existing(caller.tenant, run)
    # A pruned run's id can be used again, and the new run has a wait `w1` too. So the page says which run it showed.
    if created is not None and created not in [
        mark.created for mark in await service.control.journal.index.marks([stored])
    ]:
        raise PlanrayError("wait_closed", f"that run {run} has been deleted, and another has its id")
    return stored


OwnRun = Annotated[str, Depends(_own_run)]
"""The journal's name for the `{run}` in the path. Another tenant's run is refused exactly as a missing one is."""

TenantsRun = Annotated[str, Depends(_tenants_run)]
"""The same, but it may be a message of another principal, since those who decide a wait are seldom its author."""
