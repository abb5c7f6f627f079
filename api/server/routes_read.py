"""The routes that change nothing."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunCreated, RunForked
from planray.contracts.plan import PlanVersion
from planray.contracts.records import Record
from planray.contracts.results import ACTIVE, ENDED, Checkpoint, Result, RunStatus
from planray.contracts.settings.server import MSGPACK
from planray.contracts.tools import ToolSpec
from planray.contracts.values import pack, to_json
from planray.control.stream import Entry
from planray.runtime import clock
from planray.server import schemas
from planray.server.auth import Anyone, OwnRun, Served, TenantsRun, may
from planray.server.encoding import reply, wants_msgpack
from planray.server.errors import described
from planray.server.lifecycle import stopping_error
from planray.server.run_ids import public
from planray.server.service import Service

LINES = "application/x-ndjson"
EVENT_STREAM = "text/event-stream"
STREAM_HEADERS = {"X-Accel-Buffering": "no", "Cache-Control": "no-store"}
KEEP_ALIVE = 15
_EVENTS_IN_A_CHUNK = 500

router = APIRouter(dependencies=[may("read")], tags=["reading"])


def shown(result: Result) -> Result:
    return result.model_copy(update={"run": public(result.run)})


@router.get("/tools", response_model=list[ToolSpec])
async def tools(request: Request, service: Served, caller: Anyone) -> Response:
    """The tools that this token's plans may call."""
    return reply(request, service.tools(caller))


@router.get("/runs", response_model=schemas.Page)
async def runs(
    request: Request,
    service: Served,
    caller: Anyone,
    status: Annotated[list[RunStatus] | None, Query()] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    after: str | None = None,
) -> Response:
    """The tenant's runs, newest first."""
    last = None if after is None else await service.run_ids.existing(caller.tenant, after)
    found = await service.control.journal.index.runs(status or [], caller.tenant, limit + 1, last)
    page = [summary.model_copy(update={"run": public(summary.run)}) for summary in found[:limit]]
    return reply(request, schemas.Page(runs=page, next=page[-1].run if len(found) > limit else None))


@router.get("/runs/{run}", response_model=Result)
async def status(request: Request, service: Served, caller: Anyone, run: TenantsRun) -> Response:
    """Where the run stands now. Of another principal's message, its status, and its waits for a token that decides."""
    found = await service.control.runs.status(run)
    if await service.is_anothers_message(caller, run):
        found = Result(run=run, status=found.status, waiting=[] if caller.confined_to else found.waiting)
    return reply(request, shown(found))


@router.get("/runs/{run}/result", response_model=Result, responses={204: {"description": "Still under way."}})
async def result(
    request: Request, service: Served, run: OwnRun, wait: Annotated[float, Query(ge=0, le=300)] = 30
) -> Response:
    """Where the run stands once it has ended or can only wait, if that is within `wait` seconds."""
    head = await service.control.runs.head(run)
    may_go_on = head.status in ACTIVE or head.has_own_work(clock.now()) or head.needs_a_server(clock.now())
    try:
        async with asyncio.timeout(wait if may_go_on else None):
            found = await service.lifecycle.unless_stopping(service.control.runs.result(run))
            return reply(request, shown(found))
    except TimeoutError:
        return Response(status_code=204)


@router.get("/runs/{run}/versions", response_model=list[PlanVersion])
async def versions(request: Request, service: Served, run: OwnRun) -> Response:
    """Every version of the run's plan and of its sub-plans, oldest first."""
    found = await service.control.runs.versions(run)
    return reply(request, [dict(version) | {"plan": version.plan.data()} for version in found])


@router.get("/runs/{run}/checkpoints", response_model=list[Checkpoint])
async def checkpoints(request: Request, service: Served, run: OwnRun) -> Response:
    """The checkpoints that the run has reached."""
    return reply(request, await service.control.runs.checkpoints(run))


@router.get("/runs/{run}/events", response_class=Response, responses={200: {"content": {LINES: {}}}})
async def events(
    request: Request,
    service: Served,
    run: OwnRun,
    after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    follow: bool = False,
) -> Response:
    """The run's events after the number `after`, one a line. With `follow`, until it ends or can only wait.

    A stream that the server cuts short ends with an error in place of an event.
    """
    packed = wants_msgpack(request)

    def encoded(entry: dict[str, Any]) -> bytes:
        return pack(entry) if packed else f"{to_json(entry)}\n".encode()

    async def chunks() -> AsyncIterator[bytes]:
        try:
            batches = service.control.runs.entry_batches(run, after, follow, partial(require_serving, service))
            async for entries in _in_chunks(batches):
                if entries:
                    yield b"".join(map(encoded, entries))
        except PlanrayError as error:
            yield encoded(described(request, error))

    return StreamingResponse(chunks(), media_type=MSGPACK if packed else LINES, headers={"X-Accel-Buffering": "no"})


@router.get(
    "/runs/{run}/stream",
    response_class=Response,
    responses={200: {"content": {EVENT_STREAM: {}}}, 204: {"description": "There is nothing more."}},
)
async def stream(
    request: Request,
    service: Served,
    run: OwnRun,
    after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
) -> Response:
    """The run's events as server-sent events, with `text`, `progress` and `reset` items between them, until it ends
    or can only wait. A stored event has its number as its id, so `Last-Event-ID` resumes the stream.
    """
    packed, after = wants_msgpack(request), after if last_event_id is None else last_event_id
    head = await service.control.runs.head(run)
    if last_event_id is not None and head.status in ENDED and head.events <= after:
        return Response(status_code=204)  # A browser reconnects to a stream that has closed, until it gets this.

    def encoded(entry: dict[str, Any]) -> bytes:
        id = f"id: {entry['number']}\n" if entry.get("number") else ""
        return pack(entry) if packed else f"{id}data: {to_json(entry)}\n\n".encode()

    async def chunks() -> AsyncIterator[bytes]:
        sent_at = time.monotonic()
        batches = service.control.runs.stream_batches(run, after, partial(require_serving, service))
        try:
            async with aclosing(batches):
                async for entries in _in_chunks(batches):
                    # A proxy closes a connection that stays silent, so a long step gets comments.
                    if entries or (not packed and time.monotonic() - sent_at > KEEP_ALIVE):
                        yield b"".join(map(encoded, entries)) or b":\n\n"
                        sent_at = time.monotonic()
        except PlanrayError as error:
            yield encoded(described(request, error))

    return StreamingResponse(chunks(), media_type=MSGPACK if packed else EVENT_STREAM, headers=STREAM_HEADERS)


def require_serving(service: Service) -> None:
    # An active run makes no more progress once the server drains, so the stream would never end.
    if service.lifecycle.stopping.is_set():
        raise stopping_error()


async def _in_chunks(batches: AsyncIterator[Sequence[Entry]]) -> AsyncIterator[list[dict[str, Any]]]:
    async for batch in batches:
        for start in range(0, len(batch) or 1, _EVENTS_IN_A_CHUNK):
            chunk = batch[start : start + _EVENTS_IN_A_CHUNK]
            yield [{"number": number, "type": event.type, **_fields(event)} for number, event in chunk]
            await asyncio.sleep(0)  # A long history takes a while to encode, so let other requests run between chunks.


def _fields(event: Record) -> dict[str, Any]:
    if isinstance(event, RunCreated):
        # `launch` names the server's files, and `deps` are for the tools alone.
        return dict(event, launch={}, deps=None)
    return dict(event, parent=public(event.parent)) if isinstance(event, RunForked) else dict(event)
