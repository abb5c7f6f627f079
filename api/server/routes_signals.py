"""The two ways in for a signal: with a token, and at a URL that a tool has given to an outside service."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Query, Request
from starlette.formparsers import MultiPartException, MultiPartParser

from planray.contracts.decisions import Signal
from planray.contracts.errors import PlanrayError
from planray.contracts.limits import MAX_SIGNAL_BYTES
from planray.contracts.signal_urls import address_in, unknown_url
from planray.server.auth import OwnRun, Served, may, require_ready
from planray.server.encoding import decoded, read_body
from planray.server.tokens import Caller

_ID_HEADERS = ("idempotency-key", "webhook-id", "x-github-delivery")
_ANY_BODY: dict[str, Any] = {"requestBody": {"content": {"application/json": {"schema": {}}}}}

router = APIRouter(tags=["acting"])
webhooks = APIRouter(tags=["signal URLs"], dependencies=[Depends(require_ready)])


@router.post("/runs/{run}/signals/{name}", status_code=204, openapi_extra=_ANY_BODY)
async def signal(
    request: Request,
    service: Served,
    caller: Annotated[Caller, may("signal")],
    run: OwnRun,
    name: str,
    id: str | None = None,
    after: Annotated[int | None, Query(ge=0, lt=2**63, include_in_schema=False)] = None,  # For the page.
) -> None:
    """Send a signal, whose value is the body. One with an `id` that the run has seen is accepted and ignored."""
    id = _id(request) if id is None else id
    wanted = Signal(by=caller.name, name=name, value=await _value(request), id=id, after=after)
    await service.control.runs.decide(run, wanted)


@webhooks.post("/signals/{token}", status_code=204, openapi_extra=_ANY_BODY)
async def webhook(request: Request, service: Served, token: str) -> None:
    """A signal URL, from `ctx.signal_url`. It needs no token."""
    run, uid, name = address_in(token, await service.control.journal.signing_key())
    wanted = Signal(by="signal URL", name=name, value=await _value(request), id=_id(request), uid=uid)
    try:
        await service.control.runs.decide(run, wanted)
    except PlanrayError as error:
        raise unknown_url() if error.code == "unknown_run" else error from None


def _id(request: Request) -> str | None:
    return next(filter(None, map(request.headers.get, _ID_HEADERS)), None)


async def _value(request: Request) -> Any:
    """The body by its media type: nothing, a form's fields, text, or else JSON or msgpack."""
    data = await read_body(request, 2 * MAX_SIGNAL_BYTES)
    kind = request.headers.get("content-type", "").lower().partition(";")[0].strip()
    if not data.strip() and "msgpack" not in kind:
        return None
    # `curl -d` calls JSON a form, unless it is told otherwise.
    is_form = kind == "application/x-www-form-urlencoded" and b"=" in data and data.lstrip()[:1] not in b'{["'
    try:
        if is_form:
            fields = parse_qs(data.decode(), keep_blank_values=True, errors="strict")
        elif kind == "multipart/form-data":
            fields = await _parts(request, data)
        else:
            return data.decode() if kind == "text/plain" else decoded(request, data)
    except UnicodeError:
        raise PlanrayError("invalid_body", "the body is not UTF-8") from None
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


async def _parts(request: Request, data: bytes) -> dict[str, list[str]]:
    """The fields of a multipart form. A file among them must be text."""

    async def body() -> AsyncGenerator[bytes, None]:
        yield data

    if not data.rstrip().endswith(b"--"):
        raise PlanrayError("invalid_body", "the multipart form is cut short")
    try:
        form = await MultiPartParser(request.headers, body()).parse()
    except MultiPartException as error:
        raise PlanrayError("invalid_body", f"the multipart form cannot be read: {error.message}") from None
    fields: dict[str, list[str]] = {}
    try:
        for name, part in form.multi_items():
            fields.setdefault(name, []).append(part if isinstance(part, str) else (await part.read()).decode())
    finally:
        await form.close()
    return fields
