"""Arguments that a tool's schema neither declares nor forbids.

JSON Schema allows any property unless it says otherwise, and most MCP servers do not say. Such a server ignores
`dryrun: true` where it expects `dry_run`, and makes the write. So this is an error when a model wrote the call, and a
warning when a person did, who may know the server better than its schema does.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from planray.contracts.errors import Problem
from planray.contracts.plan import Step
from planray.contracts.tools import Catalog, ToolSpec
from planray.runtime.language.spelling import choice, quoted

_MORE_PROPERTIES = frozenset(
    {"additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames", "dependentSchemas"}
    | {"$ref", "allOf", "anyOf", "oneOf", "if"}
)
"""With any of these, the schema says something of the names that are not in `properties`."""


def undeclared_in_call(spec: ToolSpec, args: dict[str, Any], place: str = "") -> Iterator[Problem]:
    for name, known in _strays(spec.parameters, args):
        message = f"{spec.name} declares no argument {quoted(name)}, and may ignore it"
        yield Problem("unknown_argument", message, place, suggestion=choice(name, known, "arguments"))


def undeclared_in_steps(steps: Iterable[Step], catalog: Catalog) -> Iterator[Problem]:
    """For the steps' own calls, their fallbacks and their undos. It does not look inside blocks."""
    for step in steps:
        for call in (step, step.fallback, step.undo):
            if call and call.tool and call.tool in catalog and call.args:
                yield from undeclared_in_call(catalog[call.tool], call.args, step.id)


def _strays(schema: Any, value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each undeclared name in `value`, at any depth, with the properties that are declared beside it."""
    if type(schema) is not dict:
        return
    if type(value) is list:
        for member in value:
            yield from _strays(schema.get("items"), member)
    elif type(value) is dict and type(known := schema.get("properties")) is dict:
        for name, member in value.items():
            if name in known:
                yield from _strays(known[name], member)
            elif known and _MORE_PROPERTIES.isdisjoint(schema) and "${" not in str(name):
                yield str(name), known
