"""Tools as one-line signatures, which cost a fraction of their JSON Schemas."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from planray.contracts.tools import ToolSpec
from planray.specialists.models.messages import compact

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_SHORTER = re.compile(r'(?P<quoted>"(?:[^"\\]|\\.)*")|: str(?=[,)}]| =)|\bstr\((?P<format>[\w-]+)\)')
_MANY = 12
_WORTH_A_NAME = 24
_DEEPEST = 4
_LONGEST_TEXT = 1000


def tool_list(tools: list[ToolSpec]) -> str:
    """The tools' signatures. Where there are many, they are shortened in ways that a legend explains."""
    if len(tools) < _MANY:
        return "\n".join(["Tools:", *([*map(signature, tools)] or ["(none)"])])
    heads = [_terse(_head(tool)) for tool in tools]
    types = {_terse(text) for tool in tools for text in _types(tool)}
    named: list[str] = []
    # Longest first, so that a record is named before the choices inside it are counted.
    for text in sorted(types, key=lambda text: (-len(text), text)):
        if len(text) >= _WORTH_A_NAME and sum(line.count(text) for line in (*heads, *named)) > 1:
            name = f"T{len(named) + 1}"
            heads, named = ([line.replace(text, name) for line in lines] for lines in (heads, named))
            named.append(f"{name} = {text}")
    lines = [
        _joined(head, _marks(tool).replace("[read]", ""), *_notes(tool))
        for head, tool in zip(heads, tools, strict=True)
    ]
    return "\n".join(["Tools (no type means str; each only reads unless marked):", *lines, *named])


def signature(tool: ToolSpec) -> str:
    """For example `refund(order: str, note?: str) -> {id: str} [write] Send money back. order: Its number.`"""
    return _joined(_head(tool), _marks(tool), *_notes(tool))


def _head(tool: ToolSpec) -> str:
    returns = shape(tool.returns, tool.returns) if tool.returns else "any"
    return f"{tool.name}({_fields(tool.parameters, tool.parameters, 0)}) -> {returns}"


def _marks(tool: ToolSpec) -> str:
    return f"[{'read' if tool.effect == 'read' else 'write'}{', high risk' if tool.risk == 'high' else ''}]"


def _notes(tool: ToolSpec) -> Iterator[str]:
    yield _line(tool.description)
    for name, schema in tool.parameters.get("properties", {}).items():
        if isinstance(schema, dict) and schema.get("description"):
            yield f"{name}: {_line(schema['description'])}"


def _joined(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _terse(text: str) -> str:
    """`a: str, b: str(date)` as `a, b: date`. What stands in quotes is left alone."""
    return _SHORTER.sub(lambda found: found["quoted"] or found["format"] or "", text)


def _types(tool: ToolSpec) -> Iterator[str]:
    """The type of each parameter and of the result or its items."""
    for schema in tool.parameters.get("properties", {}).values():
        yield shape(schema, tool.parameters).removesuffix("|None")
    if returns := tool.returns:
        yield shape(returns.get("items") or returns, returns)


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
