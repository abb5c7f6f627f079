"""The schemas that a planner's reply must fit.

Hosted structured output has no free-form object and no recursion, so there a step's arguments and other fields are
lists of pairs, and the steps of a block follow it under dotted ids. That schema is the same for any set of tools.
llama.cpp has no such limits, so a local model writes the plan format itself, held to each tool's parameters.
"""

from typing import Any

from planray.contracts.planning import PlanRequest
from planray.contracts.tools import ToolSpec

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_TEXTS: Schema = {"type": "array", "items": _TEXT}
_ID: Schema = {"type": "string", "pattern": "^[a-z][a-z0-9_]{0,23}$"}
_TEMPLATE: Schema = {"type": "string", "pattern": r'^[$][{][^"\\\n]+[}]$'}
_ANY: Schema = {"type": ["string", "number", "boolean", "null", "array", "object"]}
_SCALAR_TYPES = ("string", "integer", "number", "boolean")


def flat_schema(request: PlanRequest) -> Schema:
    value = {"anyOf": [_TEXT, {"type": "number"}, {"type": "boolean"}, {"type": "null"}, _TEXTS]}
    pairs = {"type": "array", "items": {"$ref": "#/$defs/pair"}}
    step = _object({"id": _TEXT, "tool": _TEXT, "args": pairs, "more": pairs})
    reply = {
        "kind": {"type": "string", "enum": _kinds(request)},
        "steps": {"type": "array", "items": step},
        "output": _TEXT,
        "text": _TEXT,
        "more": pairs,
    }
    return _object(reply) | {"$defs": {"pair": _object({"name": _TEXT, "value": value})}}


def exact_schema(request: PlanRequest, tools: list[ToolSpec]) -> Schema:
    flow = {"for_each": _TEMPLATE, "when": _TEXT, "after": {"const": "any"}, "depends_on": _TEXTS, "ensures": _TEXT}
    kinds = [_object({"id": _ID, "tool": {"const": tool.name}, "args": _arguments(tool)}, flow) for tool in tools]
    kinds.append(_object({"id": _ID, "output": _TEMPLATE}))
    kinds.append(_object({"id": _ID, "ask": _TEXT}, {"choices": _TEXTS}))
    kinds.append(_object({"id": _ID, "for_each": _TEMPLATE, "steps": {"type": "array"}}, {"output": _TEXT}))
    if request.may_nest:
        kinds.append(_object({"id": _ID, "goal": _TEXT}, flow))
    if request.specialists:
        kinds.append(_object({"id": _ID, "task": _TEXT}, flow | {"tools": _TEXTS, "returns": {"type": "object"}}))
    steps = {"type": "array", "items": {"anyOf": kinds}, "maxItems": min(request.horizon or request.max_steps, 200)}
    replies = [_object({"steps": steps | {"minItems": 1}}, {"output": _TEXT})]
    if request.plan:
        patch = {"kind": {"const": "patch"}, "steps": steps}
        replies.append(_object(patch, {"drop": _TEXTS, "output": _TEXT, "text": _TEXT}))
    verdicts = [kind for kind in _kinds(request) if kind not in ("plan", "patch")]
    return {"anyOf": [*replies, _object({"kind": {"enum": verdicts}, "text": _TEXT})]}


def _kinds(request: PlanRequest) -> list[str]:
    first = ["patch", "carry_on"] if request.plan else []
    return [*first, "plan", "question", "impossible", *(["search"] if request.searches_left else [])]


def _arguments(tool: ToolSpec) -> Schema:
    if "properties" not in tool.parameters:
        return {"type": "object"}
    values = {name: _argument(schema) for name, schema in tool.parameters["properties"].items()}
    required = {name: values.pop(name) for name in tool.parameters.get("required", ()) if name in values}
    return _object(required, values)


def _argument(schema: Any) -> Schema:
    if not isinstance(schema, dict) or schema.get("type") not in _SCALAR_TYPES:
        return _ANY
    return {"anyOf": [{"enum": schema["enum"]} if "enum" in schema else {"type": schema["type"]}, _TEMPLATE]}


def _object(required: Schema, optional: Schema | None = None) -> Schema:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
