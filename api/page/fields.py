"""The form for a value: which kind of field each part gets, from its JSON Schema and from what it holds now.

`web/fields.js` draws these fields, and turns what is typed into them back into JSON.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from planray.contracts.values import jsonable, to_json
from planray.page.text import as_text

Schema = Mapping[str, Any]
Field = dict[str, Any]

EMPTY: Any = object()
"""In place of a value, for a field that starts blank."""

_KINDS = {"string": "text", "integer": "integer", "number": "number", "boolean": "choice"}
_KINDS_BY_VALUE: dict[type, str] = {str: "text", int: "number", float: "number", Decimal: "decimal", bytes: "fixed"}
_DEPTH = 4
"""A schema can contain itself, so objects deeper than this are edited as JSON."""


def argument_fields(args: Mapping[str, Any], parameters: Schema | None) -> list[Field]:
    root = parameters or {}
    return [_field(name, root.get("properties", {}).get(name), root, value, 1) for name, value in args.items()]


def blank_field(name: str, schema: Schema | None) -> Field:
    return _field(name, schema, schema or {}, EMPTY, 1)


def _field(name: str, given: object, root: Schema, value: Any, depth: int) -> Field:
    schema = _resolved(given, root)
    members = [_resolved(member, root) for member in schema.get("anyOf", schema.get("oneOf", [schema]))]
    types = {kind for member in members for kind in _types(member)}
    field: Field = {"name": name, "about": schema.get("description"), "nullable": "null" in types}
    field["json"] = None if value is EMPTY else to_json(value)
    field["example"] = as_text(schema["default"]) if "default" in schema else None
    types.discard("null")
    only = next((member for member in members if member.get("type") != "null"), {})

    if types == {"object"} and len(members) <= 1 + field["nullable"] and _has_parts(only, value) and depth < _DEPTH:
        parts = dict.fromkeys(only["properties"], EMPTY) if value is EMPTY else value
        required = only.get("required", ())
        field["fields"] = [
            _field(key, only["properties"].get(key), root, part, depth + 1) | {"optional": key not in required}
            for key, part in parts.items()
        ]
        return field | {"kind": "object"}
    choices = [True, False] if types == {"boolean"} else only.get("enum") if len(types) <= 1 else None
    if choices and len(members) <= 1 + field["nullable"]:
        return field | {
            "kind": "choice",
            "choices": [to_json(choice) for choice in choices],
            "text": field["json"] or "",
        }
    kind = _kind(types, value)
    return field | {"kind": kind, "untyped": not types, "format": only.get("format"), "text": _text(kind, value)}


def _kind(types: set[str], value: Any) -> str:
    if type(value) in (bytes, Decimal):
        return _KINDS_BY_VALUE[type(value)]
    if types == {"number", "string"} and not isinstance(value, str):
        return "decimal"  # This is pydantic's schema for a Decimal.
    if len(types) == 1:
        return _KINDS.get(next(iter(types)), "json")
    return "text" if value is EMPTY and not types else _KINDS_BY_VALUE.get(type(value), "json")


def _text(kind: str, value: Any) -> str:
    if value is EMPTY or (value is None and kind != "json"):
        return ""
    return to_json(value, indent=2) if kind == "json" else str(jsonable(value))


def _has_parts(schema: Schema, value: Any) -> bool:
    whole = isinstance(value, dict) and bool(value) and all(isinstance(key, str) for key in value)
    return bool(schema.get("properties")) and (value is EMPTY or whole)


def _types(schema: Schema) -> list[str]:
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def _resolved(schema: object, root: Schema) -> Schema:
    """`schema` with the definition that it refers to, if it does. A schema that is missing or `true` is empty."""
    if not isinstance(schema, Mapping):
        return {}
    folder, _, name = str(schema.get("$ref", "")).removeprefix("#/").partition("/")
    target = root.get(folder, {}).get(name) if folder in ("$defs", "definitions") else None
    return {**target, **schema} if isinstance(target, Mapping) else schema
