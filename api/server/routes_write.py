"""The routes that start, decide or change something. Each names its permission, and is on disk when it answers."""

from typing import Annotated

from fastapi import APIRouter, Request, Response

from planray.actors.hosting.host import Stats
from planray.contracts.decisions import Answer, Approve, Cancel, Deny, Pause, Resolve
from planray.contracts.plan import Plan
from planray.contracts.results import Pruned, Result
from planray.runtime.engine.preflight import Preflight
from planray.server import schemas
from planray.server.auth import OwnRun, Served, TenantsRun, may
from planray.server.encoding import body, reply, takes
from planray.server.routes_read import shown
from planray.server.run_ids import public
from planray.server.tokens import Caller

Submitter = Annotated[Caller, may("submit")]
Approver = Annotated[Caller, may("approve")]

router = APIRouter(tags=["acting"])


@router.post(
    "/runs",
    status_code=201,
    response_model=schemas.Accepted,
    responses={200: {"model": schemas.Accepted, "description": "The same submission was already there."}},
    openapi_extra=takes(schemas.Submission),
)
async def submit(request: Request, service: Served, caller: Submitter) -> Response:
    """Check a plan or a goal, store it as a run, and start it."""
    id, fresh = await service.submit(caller, await body(request, schemas.Submission))
    return reply(request, {"run": id}, 201 if fresh else 200)


@router.post("/check", response_model=Preflight, openapi_extra=takes(schemas.Check))
async def check(request: Request, service: Served, caller: Submitter) -> Response:
    """Validate a plan, and say what it would need and cost."""
    return reply(request, (await service.check(caller, await body(request, schemas.Check))).model_dump())


@router.post("/plan", response_model=Plan, openapi_extra=takes(schemas.Propose))
async def plan(request: Request, service: Served, caller: Submitter) -> Response:
    """The plan that the planner proposes for a goal. Nothing runs."""
    return reply(request, (await service.plan(caller, await body(request, schemas.Propose))).data())


@router.post("/runs/{run}/approve", status_code=204, openapi_extra=takes(schemas.Approval))
async def approve(request: Request, service: Served, caller: Approver, run: TenantsRun) -> None:
    """Approve all of these waits, or none."""
    await service.control.runs.decide(run, Approve(by=caller.name, **dict(await body(request, schemas.Approval))))


@router.post("/runs/{run}/deny", status_code=204, openapi_extra=takes(schemas.Denial))
async def deny(request: Request, service: Served, caller: Approver, run: TenantsRun) -> None:
    """Refuse a call, a question or a plan under review."""
    await service.control.runs.decide(run, Deny(by=caller.name, **dict(await body(request, schemas.Denial))))


@router.post("/runs/{run}/answer", status_code=204, openapi_extra=takes(schemas.Reply))
async def answer(request: Request, service: Served, caller: Annotated[Caller, may("answer")], run: TenantsRun) -> None:
    """Answer a question."""
    await service.control.runs.decide(run, Answer(by=caller.name, **dict(await body(request, schemas.Reply))))


@router.post("/runs/{run}/resolve", status_code=204, openapi_extra=takes(schemas.Resolution))
async def resolve(
    request: Request, service: Served, caller: Annotated[Caller, may("resolve")], run: TenantsRun
) -> None:
    """Say whether a write whose outcome is unknown took effect."""
    await service.control.runs.decide(run, Resolve(by=caller.name, **dict(await body(request, schemas.Resolution))))


@router.post("/runs/{run}/cancel", status_code=204)
async def cancel(service: Served, caller: Submitter, run: OwnRun) -> None:
    """Stop the run for good. Writes under way are seen to their end."""
    await service.control.runs.decide(run, Cancel(by=caller.name))


@router.post("/runs/{run}/pause", status_code=204)
async def pause(service: Served, caller: Submitter, run: OwnRun) -> None:
    """Start nothing more until the run is resumed."""
    await service.control.runs.decide(run, Pause(by=caller.name))


@router.post("/runs/{run}/resume", status_code=204, openapi_extra=takes(schemas.Resumption))
async def resume(request: Request, service: Served, caller: Submitter, run: OwnRun) -> None:
    """Go on with a run that is paused, or that another process left."""
    await service.resume(caller, run, await body(request, schemas.Resumption))


@router.post("/runs/{run}/amend", status_code=204, openapi_extra=takes(schemas.Amendment))
async def amend(request: Request, service: Served, caller: Submitter, run: OwnRun) -> None:
    """Give the run a new plan or a new goal."""
    await service.amend(caller, run, await body(request, schemas.Amendment))


@router.post("/runs/{run}/fork", status_code=201, response_model=schemas.Accepted, openapi_extra=takes(schemas.Fork))
async def fork(request: Request, service: Served, caller: Submitter, run: OwnRun) -> Response:
    """Copy the run into a new, paused one."""
    return reply(request, {"run": await service.fork(caller, run, await body(request, schemas.Fork))}, 201)


@router.post("/runs/{run}/retry", status_code=201, response_model=schemas.Accepted)
async def retry(request: Request, service: Served, caller: Submitter, run: OwnRun) -> Response:
    """Start a new run that keeps what succeeded and does the rest. Asking again does not start a second."""
    return reply(request, {"run": await service.retry(caller, run)}, 201)


@router.post("/runs/{run}/rollback", response_model=Result, openapi_extra=takes(schemas.Rewind))
async def rollback(
    request: Request, service: Served, caller: Annotated[Caller, may("rollback")], run: OwnRun
) -> Response:
    """Undo the writes that came after a checkpoint, and pause the run there."""
    return reply(request, shown(await service.rollback(caller, run, await body(request, schemas.Rewind))))


@router.post("/prune", response_model=Pruned, openapi_extra=takes(schemas.Prune))
async def prune(request: Request, service: Served, caller: Annotated[Caller, may("prune")]) -> Response:
    """Delete the tenant's runs that ended at least `older_than` ago."""
    pruned = await service.prune(caller, await body(request, schemas.Prune))
    return reply(request, Pruned(runs=[public(run) for run in pruned.runs], bytes=pruned.bytes))


@router.get("/pools", response_model=Stats, dependencies=[may("scale")])
async def pools(request: Request, service: Served) -> Response:
    """The size and load of each pool. All tenants share them."""
    return reply(request, (await service.control.runs.start()).stats())


@router.put("/pools/{specialist}", status_code=204, dependencies=[may("scale")], openapi_extra=takes(schemas.Size))
async def scale(request: Request, service: Served, specialist: str) -> None:
    """Set the number of executors in a pool. Those that must go finish their attempts first."""
    await service.control.scale(specialist, (await body(request, schemas.Size)).executors)
