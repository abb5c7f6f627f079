"""The routes that report on the servers and on spend. Only a token that may `monitor` sees other tenants."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from planray.contracts.errors import PlanrayError
from planray.contracts.fleet import Fleet, UsageReport
from planray.control import fleet
from planray.server.auth import Served, may
from planray.server.encoding import reply
from planray.server.run_ids import public
from planray.server.tokens import Caller

router = APIRouter(tags=["reading"])


def _confined_to(caller: Caller) -> str | None:
    return None if "monitor" in caller.may else caller.tenant


@router.get("/servers", response_model=Fleet)
async def servers(request: Request, service: Served, caller: Annotated[Caller, may("scale")]) -> Response:
    """The servers with their leases and the tenant's runs, and those of its runs that no server can take."""
    tenant = _confined_to(caller)
    found = await fleet.servers(service.control.journal, tenant)
    for each in found.stranded if tenant else ():
        each.run = public(each.run)
    return reply(request, found)


@router.get("/usage", response_model=UsageReport)
async def usage(
    request: Request,
    service: Served,
    caller: Annotated[Caller, may("read")],
    days: Annotated[int, Query(description="Today, and the days before it.")] = 30,
    tenant: Annotated[str | None, Query(description="For a monitor's token, which otherwise gets all.")] = None,
) -> Response:
    """What the tenant has spent on each model on each day, and how its budget stands."""
    own = _confined_to(caller)
    if own and tenant not in (None, own):
        raise PlanrayError("forbidden", f"the token of {caller.name} sees only the tenant {own}")
    return reply(request, await fleet.usage(service.control.journal, service.control.settings, own or tenant, days))
