"""A server's request for input (elicitation) as a question for a person, and the reply as the server's answer."""

import json
from contextlib import suppress
from typing import Any

from mcp_types import ElicitResult

from planray.contracts.errors import InputNeeded
from planray.contracts.values import to_json
from planray.runtime.language.arguments import converted
from planray.runtime.language.validator import check_arguments

Request = dict[str, Any]
"""The parameters of an `elicitation/create`, as plain data."""


def question(title: str, request: Request, state: dict[str, Any], *, held: bool, problem: str = "") -> InputNeeded:
    """`state` comes back with the reply, with the request added to it."""
    fields = _fields(request)
    lines = [problem and f"That answer cannot be used: {problem}", f"{title} asks: {request['message']}"]
    choices: list[Any] | None = None
    if not fields:
        lines.append(request.get("url", ""))
        choices = ["done" if "url" in request else "yes"]
    elif len(fields) == 1:
        (only,) = fields.values()
        choices = [True, False] if only.get("type") == "boolean" else only.get("enum")
        lines.append("" if choices else f"The answer must fit {to_json(only)}")
    else:
        lines.append(f"The answer is JSON that fits {to_json(request['requestedSchema'])}")
    return InputNeeded("\n".join(filter(None, lines)), choices, state | {"request": request}, held=held)


def response(title: str, reply: dict[str, Any]) -> ElicitResult:
    """Raises `InputNeeded` again if the answer does not fit, so the server never sees one that does not."""
    request, value = reply["state"]["request"], reply["value"]
    fields = _fields(request)
    if not reply["answered"]:
        return ElicitResult(action="decline")
    if not fields:
        return ElicitResult(action="accept", content=None if "url" in request else {})
    if isinstance(value, str) and [each.get("type") for each in fields.values()] != ["string"]:
        with suppress(ValueError):
            value = json.loads(value)
    if len(fields) == 1 and not isinstance(value, dict):
        value = dict.fromkeys(fields, value)
    schema = request["requestedSchema"] | {"additionalProperties": False}
    if problems := check_arguments(schema, value):
        raise question(title, request, reply["state"], held=reply["held"], problem="; ".join(map(str, problems[:5])))
    return ElicitResult(action="accept", content=converted(schema, value))


def _fields(request: Request) -> dict[str, Any]:
    fields: dict[str, Any] = request.get("requestedSchema", {}).get("properties", {})
    return fields
