"""Puts a tool's schema in a form that every provider takes, and a model's arguments back in the tool's own.

A provider refuses a whole request for one schema that it dislikes. What is sent here is never stricter than the tool's
own schema, and the arguments are checked against that one before the call.
"""

import contextlib
import hashlib
import re
from dataclasses import replace
from typing import Any

from planray.contracts.values import from_json, to_json
from planray.specialists.models.messages import FunctionCall, FunctionDefinition

Schema = dict[str, Any]

_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_ROOT = (*_COMBINATIONS, "not", "enum", "const", "$ref", "$schema", "if", "then", "else")
_TABLES = ("properties", "$defs", "definitions", "patternProperties")
_SCHEMAS = ("items", "additionalProperties", "not", *_COMBINATIONS)
_DEEPEST_REFERENCE = 8


def portable(schema: Schema) -> Schema:
    """One plain object at the root, ASCII names for its properties, and one schema for the items of each array."""
    root = _flat(schema)
    properties = {
        _wire_name(name): part if _wire_name(name) == name else {"description": name} | _as_table(part)
        for name, part in root["properties"].items()
    }
    required = {"required": [_wire_name(name) for name in root["required"]]} if root.get("required") else {}
    adapted: Schema = _with_plain_arrays(root | {"properties": properties} | required)
    return adapted


def restored(call: FunctionCall, functions: list[FunctionDefinition]) -> FunctionCall:
    """`call` with its arguments `decoded`, and under the tool's own names."""
    function = next((function for function in functions if function.name == call.name), None)
    try:
        args = from_json(call.arguments, strict=False)
    except (ValueError, RecursionError):
        return call
    if function is None or not isinstance(args, dict):
        return call
    names = {_wire_name(name): name for name in _flat(function.parameters)["properties"]}
    mended = decoded({names.get(name, name): value for name, value in args.items()}, function.parameters)
    return call if mended == args else replace(call, arguments=to_json(mended))


def decoded(args: Any, parameters: Schema) -> Any:
    """`args` with each object or list that a model wrote as JSON text decoded, unless text can be meant there."""
    return _decoded(args, _flat(parameters), parameters)


def _wire_name(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9]', '_', name)[:50]}_{digest}"


def _as_table(schema: Any) -> Schema:
    """A schema may also be `true` or `false`."""
    return schema if isinstance(schema, dict) else {}


def _choices(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The schemas that this one refers to or combines, or else itself."""
    schema = _as_table(schema)
    parts = [part for word in _COMBINATIONS for part in schema.get(word, ())]
    if str(schema.get("$ref")).startswith("#"):
        target: Any = root
        for key in schema["$ref"].split("/")[1:]:
            target = _as_table(target).get(key)
        parts.append(target)
    if not parts or depth == _DEEPEST_REFERENCE:
        return [schema]
    return [choice for part in parts for choice in _choices(part, root, depth + 1)]


def _flat(schema: Schema) -> Schema:
    """An object with the properties of all that the root combines. Required are those that each of them requires."""
    choices = _choices(schema, schema)
    variants: dict[str, list[Any]] = {}
    for choice in (schema, *choices):
        for name, part in choice.get("properties", {}).items():
            if part not in variants.setdefault(name, []):
                variants[name].append(part)
    always = [name for name in variants if all(name in choice.get("required", ()) for choice in choices)]
    required = list(dict.fromkeys([*schema.get("required", ()), *always]))
    root = {word: value for word, value in schema.items() if word not in (*_NOT_AT_THE_ROOT, "required")}
    properties = {name: parts[0] if len(parts) == 1 else {"anyOf": parts} for name, parts in variants.items()}
    return root | {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _with_plain_arrays(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_plain_arrays(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    plain = dict(schema)
    positions = plain.pop("prefixItems", None) or (plain.pop("items") if isinstance(plain.get("items"), list) else [])
    if positions:
        order = ", ".join(str(_as_table(part).get("type", "value")) for part in positions)
        plain["description"] = f"{plain.get('description', '')} In order: {order}.".strip()
        kinds = [*positions, *([plain["items"]] if isinstance(plain.get("items"), dict) else [])]
        kinds = [part for index, part in enumerate(kinds) if part not in kinds[:index]]
        plain["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
    if "array" in _types(plain) and not isinstance(plain.get("items"), dict):
        plain["items"] = {}
    for word in plain.keys() & _SCHEMAS:
        plain[word] = _with_plain_arrays(plain[word])
    for word in plain.keys() & _TABLES:
        plain[word] = {name: _with_plain_arrays(part) for name, part in plain[word].items()}
    return plain


def _types(schema: Schema) -> list[str]:
    types = schema.get("type", [])
    return types if isinstance(types, list) else [types]


def _decoded(value: Any, schema: Any, root: Schema) -> Any:
    choices = _choices(schema, root)
    if isinstance(value, str) and all(_types(choice) and "string" not in _types(choice) for choice in choices):
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(parsed := from_json(value, strict=False), dict | list):
                value = parsed
    if isinstance(value, list):
        items = [choice.get("items") for choice in choices if _types(choice) != ["null"]]
        return [_decoded(member, {"anyOf": items}, root) for member in value] if any(items) else value
    if isinstance(value, dict):
        tables = [choice.get("properties", {}) for choice in choices if _types(choice) != ["null"]]
        return {
            name: _decoded(member, {"anyOf": parts}, root) if any(parts := [t.get(name) for t in tables]) else member
            for name, member in value.items()
        }
    return value
