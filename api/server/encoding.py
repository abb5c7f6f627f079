"""Bodies as bytes: strict JSON for anyone, and msgpack for a client that wants every value exact."""

import json
import math
from typing import Any, NoReturn, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel

from planray.contracts.errors import PlanrayError
from planray.contracts.settings.server import MSGPACK
from planray.contracts.values import pack, plain, to_json, unpack
from planray.runtime.language.yaml_reader import fraction
from planray.validation_errors import checked

M = TypeVar("M", bound=BaseModel)


async def body(request: Request, model: type[M]) -> M:
    """Read and validate the body. Routes call this themselves, because FastAPI would read it before authenticating."""
    data = await read_body(request)
    return checked(model, decoded(request, data) if data else {}, "body")


async def read_body(request: Request, most: float = math.inf) -> bytes:
    most = min(most, request.app.state.service.control.settings.server.max_body)
    data, declared = bytearray(), request.headers.get("content-length", "")
    too_large = PlanrayError("body_too_large", f"this server takes a request of at most {most:,} bytes")
    if declared.isdecimal() and int(declared) > most:
        raise too_large
    async for chunk in request.stream():
        data += chunk
        if len(data) > most:
            raise too_large
    return bytes(data)


def decoded(request: Request, data: bytes) -> Any:
    packed = request.headers.get("content-type", "").lower().startswith(MSGPACK)
    try:
        value = unpack(data) if packed else _from_json(data)
    except Exception as error:  # On malformed bytes, msgpack's extension decoders can raise any exception.
        raise PlanrayError("invalid_body", f"the body is not {'msgpack' if packed else 'JSON'}: {error}") from None
    # A msgpack body could hold a `Ref`, and so read another run's stored value. `plain` makes it an ordinary mapping.
    return plain(value, "body")


def _from_json(data: bytes) -> Any:
    return json.loads(data, object_pairs_hook=_unique, parse_float=fraction, parse_constant=_refuse)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r:.80} is given twice")
        mapping[key] = value
    return mapping


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"it has no {constant}")


def wants_msgpack(request: Request) -> bool:
    return MSGPACK in request.headers.get("accept", "").lower()


def reply(request: Request, value: Any, status: int = 200) -> Response:
    if wants_msgpack(request):
        return Response(pack(value), status, media_type=MSGPACK)
    return Response(to_json(value), status, media_type="application/json")


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads a `model` with `body`."""
    schema = model.model_json_schema()
    content = {"application/json": {"schema": _inlined(schema, schema.pop("$defs", {}))}}
    return {"requestBody": {"required": "required" in schema, "content": content}}


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inlined(member, definitions) for member in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(member, definitions) for key, member in schema.items()}
