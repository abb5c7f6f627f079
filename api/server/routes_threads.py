"""The routes of threads. Each principal has its own."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from planray.contracts.threads import Message, ThreadSummary
from planray.control.threads import StoredThread
from planray.server import schemas
from planray.server.auth import Served
from planray.server.encoding import body, reply, takes
from planray.server.routes_schedules import Reader
from planray.server.routes_write import Submitter
from planray.server.run_ids import public

router = APIRouter(tags=["threads"], prefix="/threads")


@router.get("", response_model=list[ThreadSummary])
async def listed(
    request: Request, service: Served, caller: Reader, limit: Annotated[int, Query(ge=0, lt=2**31)] = 100
) -> Response:
    """The principal's threads, the one that last had a message first."""
    found = await service.control.journal.threads.of(caller.principal, limit)
    return reply(request, [each.model_copy(update={"latest": public(each.latest)}) for each in found])


@router.get("/{thread}", response_model=list[Message])
async def messages(request: Request, service: Served, caller: Reader, thread: str, last: int | None = None) -> Response:
    """The user's messages, or only the `last` so many, each followed by its answer if it has one."""
    found = await StoredThread(service.control.runs, caller.principal, thread).messages(last)
    return reply(request, [each.model_copy(update={"run": public(each.run)}) for each in found])


@router.post(
    "/{thread}/messages",
    status_code=201,
    response_model=schemas.Accepted,
    responses={200: {"model": schemas.Accepted, "description": "The same message was already there."}},
    openapi_extra=takes(schemas.SentMessage),
)
async def send(request: Request, service: Served, caller: Submitter, thread: str) -> Response:
    """Add a message, and start the run that answers it."""
    id, fresh = await service.chat(caller, thread, await body(request, schemas.SentMessage))
    return reply(request, {"run": id}, 201 if fresh else 200)


@router.delete("/{thread}", status_code=204)
async def delete(service: Served, caller: Submitter, thread: str) -> None:
    """Delete the thread, with its runs."""
    await StoredThread(service.control.runs, caller.principal, thread).delete()
