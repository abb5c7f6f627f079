"""The routes of schedules. Each tenant has its own."""

from typing import Annotated

from fastapi import APIRouter, Request, Response

from planray.contracts.schedules import Schedule, ScheduleSettings
from planray.control import schedules
from planray.server.auth import Served, may
from planray.server.encoding import body, reply, takes
from planray.server.routes_write import Submitter
from planray.server.tokens import Caller

Reader = Annotated[Caller, may("read")]

router = APIRouter(tags=["schedules"], prefix="/schedules")


@router.get("", response_model=list[Schedule])
async def listed(request: Request, service: Served, caller: Reader) -> Response:
    """The tenant's schedules, each with its next and last firing."""
    return reply(request, await schedules.listed(service.control.journal, caller.tenant))


@router.get("/{name}", response_model=Schedule)
async def get(request: Request, service: Served, caller: Reader, name: str) -> Response:
    """One schedule."""
    return reply(request, (await schedules.find(service.control.journal, caller.tenant, name)).stored().shown)


@router.put("/{name}", response_model=Schedule, openapi_extra=takes(ScheduleSettings))
async def put(request: Request, service: Served, caller: Submitter, name: str) -> Response:
    """Add a schedule, or change it. Its runs act as this token's principal."""
    return reply(request, await service.schedules.put(caller, name, await body(request, ScheduleSettings)))


@router.delete("/{name}", status_code=204)
async def delete(service: Served, caller: Submitter, name: str) -> None:
    """Remove a schedule. The runs that it started go on."""
    await service.schedules.delete(caller, name)


@router.post("/{name}/pause", status_code=204)
async def pause(service: Served, caller: Submitter, name: str) -> None:
    """Fire no more until it is resumed."""
    await schedules.pause(service.control.journal, caller.tenant, name, True)


@router.post("/{name}/resume", status_code=204)
async def resume(service: Served, caller: Submitter, name: str) -> None:
    """Fire again, from its next time on."""
    await schedules.pause(service.control.journal, caller.tenant, name, False)
