"""Tools as one-line signatures, which cost a fraction of their JSON Schemas."""

from collections.abc import Iterable
from typing import Any

from planray.contracts.tools import ToolSpec
from planray.specialists.models.messages import compact

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_DEEPEST = 4
_LONGEST_TEXT = 1000


def signature(tool: ToolSpec) -> str:
    """For example `refund(order: str, note?: str) -> {id: str} [write] Send money back. order: Its number.`"""
    root = tool.parameters
    returns = shape(tool.returns, tool.returns) if tool.returns else "any"
    marks = ["read" if tool.effect == "read" else "write", *(["high risk"] if tool.risk == "high" else [])]
    notes = [
        f"{name}: {_line(schema['description'])}"
        for name, schema in root.get("properties", {}).items()
        if isinstance(schema, dict) and schema.get("description")
    ]
    head = f"{tool.name}({_fields(root, root, 0)}) -> {returns} [{', '.join(marks)}]"
    return " ".join(filter(None, [head, _line(tool.description), *notes]))


def tool_instructions(tools: Iterable[ToolSpec]) -> str:
    """What the tools' servers say of how to use them, each text once."""
    return "\n".join(dict.fromkeys(tool.instructions for tool in tools if tool.instructions))


def shape(schema: Any, root: dict[str, Any], depth: int = 0) -> str:
    """A JSON Schema as a type."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return "any"
    if isinstance(schema.get("$ref"), str):
        definitions = root.get("$defs") or root.get("definitions") or {}
        target = definitions.get(schema["$ref"].rpartition("/")[2])
        # Each definition is opened once on a path, so a recursive type ends.
        others = {name: definition for name, definition in definitions.items() if definition is not target}
        return shape(target, {"$defs": others}, depth)
    if "enum" in schema or "const" in schema:
        return "|".join(map(compact, schema.get("enum") or [schema.get("const")]))
    kind = schema.get("type")
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if options or isinstance(kind, list):
        options = options or [schema | {"type": one} for one in schema["type"]]
        return "|".join(dict.fromkeys(shape(option, root, depth) for option in options))
    if kind == "array":
        members = schema.get("prefixItems") or [schema.get("items")]
        return f"[{', '.join(shape(member, root, depth + 1) for member in members)}]"
    if schema.get("properties"):
        return f"{{{_fields(schema, root, depth + 1)}}}"
    if kind == "object":
        values = shape(schema.get("additionalProperties"), root, depth + 1)
        return "dict" if values == "any" else f"dict[str, {values}]"
    return f"str({schema['format']})" if kind == "string" and "format" in schema else _TYPES.get(str(kind), "any")


def _fields(schema: dict[str, Any], root: dict[str, Any], depth: int) -> str:
    fields = []
    for name, field in schema.get("properties", {}).items():
        kind = shape(field, root, depth)
        default = field.get("default") if isinstance(field, dict) else None
        if name in schema.get("required", ()):
            fields.append(f"{name}: {kind}")
        elif default is None:
            fields.append(f"{name}?: {kind.removesuffix('|None')}")
        else:
            fields.append(f"{name}: {kind} = {compact(default)}")
    return ", ".join(fields)


def _line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}…"
