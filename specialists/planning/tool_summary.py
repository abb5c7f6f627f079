"""Tools as one-line signatures, which cost a fraction of their JSON Schemas."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from planray.contracts.tools import ToolSpec
from planray.specialists.models.messages import compact

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_SHORTER = re.compile(
    r'(?P<choice>"[^"\\|<>]+"(?:\|"[^"\\|<>]+")+)|(?P<quoted>"(?:[^"\\]|\\.)*")'
    r"|: str(?=[,)}]| =)| -> str$|\bstr\((?P<format>[\w-]+)\)"
)
_LEGEND = 'Tools (.b under a is a.b; no type means str; <x|y> is "x" or "y"; reads unless marked):'
_BETWEEN_SENTENCES = re.compile(r"(?<=[a-z)]\.) (?=[A-Z])")
_MANY = 12
_WORTH_A_NAME = 24
_WORTH_A_NOTE = 60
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
    notes = [[part for note in _notes(tool) for part in _BETWEEN_SENTENCES.split(note)] for tool in tools]
    repeated = _footnotes(Counter(sentence for own in notes for sentence in own))
    lines = [
        _joined(head, _marks(tool).replace("[read]", ""), *(repeated.get(sentence, sentence) for sentence in own))
        for head, tool, own in zip(heads, tools, notes, strict=True)
    ]
    named += [f"{mark} {sentence}" for sentence, mark in repeated.items()]
    return "\n".join([_LEGEND, *_grouped(tools, lines), *named])


def _footnotes(sentences: Counter[str]) -> dict[str, str]:
    """A mark for each sentence that is repeated enough to be worth looking up."""
    worth = [text for text, count in sentences.items() if (count - 1) * (len(text) - len("[^1]")) > _WORTH_A_NOTE]
    return {text: f"[^{number}]" for number, text in enumerate(worth, 1)}


def _grouped(tools: list[ToolSpec], lines: list[str]) -> Iterator[str]:
    """Where neighbours share the start of their names, as the tools of one server do, it is written once."""
    for group, members in groupby(zip(tools, lines, strict=True), lambda pair: pair[0].name.rpartition(".")[0]):
        own = [line for _, line in members]
        yield from [group, *(line.removeprefix(group) for line in own)] if group and len(own) > 1 else own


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
    """`a: str, b: str(date), c: "x"|"y"` as `a, b: date, c: <x|y>`. What stands in quotes is left alone."""

    def shorter(found: re.Match[str]) -> str:
        if found["choice"]:
            return "<{}>".format(found["choice"].replace('"', ""))
        return found["quoted"] or found["format"] or ""

    return _SHORTER.sub(shorter, text)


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
