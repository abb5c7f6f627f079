"""Reads a function's annotations and docstring as a schema, and converts arguments to the types that it asks for."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Required,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from pydantic import ConfigDict, Field, PydanticSchemaGenerationError, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator, core_schema
from typing_extensions import TypedDict

from planray.contracts import tables
from planray.contracts.errors import PlanrayError, ToolError
from planray.contracts.values import Table, plain, preview, table_kind

# A parameter's description is part of the schema, whose fingerprint a run must match to resume. griffe reads about one
# Google or Sphinx docstring in ten differently from these patterns, so it is used only for NumPy style.
_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n|\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*\n(?:\1[ \t]+.*\n)*)", re.MULTILINE)
_SPHINX_ENTRY = re.compile(r"^:param (?:[^:]* )?(\w+):(.*\n(?:[ \t]+.*\n)*)", re.MULTILINE)
_NUMPY_HEADING = re.compile(r"^Parameters\n-{3,}$", re.MULTILINE)


class Converted(NamedTuple):
    """A call's arguments: `kwargs` in the types that the function wants, and `given` as the plan wrote them."""

    kwargs: dict[str, Any]
    given: Mapping[str, Any]
    stated_defaults: Collection[str] = ()
    """The arguments that only say what the tool's JSON Schema has as their default."""

    def plain(self) -> dict[str, Any]:
        """What the function will get, defaults included, as plain data. A type with no plain form stays as given."""
        found = {}
        for name, value in self.kwargs.items():
            try:
                if type(table := self.given.get(name)) is Table and (kind := table_kind(type(value))):
                    # Encoding it again would be slow. Its description is made anew, since a client can write any.
                    found[name] = Table(table.kind, table.data, tables.describe(value, kind))
                elif not isinstance(value, Iterator):
                    found[name] = plain(value)
                elif name in self.given:  # Reading it would leave nothing for the function.
                    found[name] = self.given[name]
            except PlanrayError:
                if name in self.given:
                    found[name] = self.given[name]
        return found


class _Untitled(GenerateJsonSchema):
    """Generates schemas without field titles, which only repeat the names and cost a model tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def is_instance_schema(self, schema: Any) -> Any:
        if kind := table_kind(schema["cls"]):
            return {"description": f"A {kind}.", "type": ["array", "object"] if self.mode == "validation" else "object"}
        raise PydanticUserError(f"Unable to generate pydantic-core schema for {schema['cls']!r}", code=None)


def read_docstring(text: str | None) -> tuple[str, dict[str, str]]:
    """The description, and what a Google, Sphinx or NumPy docstring says of each parameter."""
    text = f"{inspect.cleandoc(text or '')}\n"
    entries = [entry[1:] for section in _SECTION.findall(text) for entry in _ENTRY.findall(section)]
    entries += _SPHINX_ENTRY.findall(text)
    if not entries and _NUMPY_HEADING.search(text):
        entries = _numpy_entries(text)
    description = _SPHINX_ENTRY.sub("", _SECTION.sub("", text)).strip()
    return description, {name: " ".join(words.split()) for name, words in entries}


def _numpy_entries(text: str) -> list[tuple[str, str]]:
    import griffe

    sections = griffe.parse_numpy(griffe.Docstring(f"\n{text}"), warnings=False)
    parameters = [section for section in sections if isinstance(section, griffe.DocstringSectionParameters)]
    return [(entry.name, entry.description) for section in parameters for entry in section.value]


class Signature:
    """The arguments that a plan may give to a function."""

    def __init__(
        self, function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter], returns: Any = Any
    ) -> None:
        self.description, described = read_docstring(function.__doc__)
        named = {name: each for name, each in parameters.items() if each.kind is not each.VAR_KEYWORD}
        fields = {name: _field(parameter, described.get(name)) for name, parameter in named.items()}
        if sys.version_info < (3, 12):
            _accept_typed_dicts(fields.values(), set())
        # Unlike a model, a TypedDict takes any name for a field: `json`, `copy`, `model_config`.
        arguments = cast(Any, TypedDict)("Arguments", fields)
        arguments.__module__ = function.__module__
        arguments.__pydantic_config__ = ConfigDict(
            extra="forbid" if len(named) == len(parameters) else "allow", arbitrary_types_allowed=True
        )
        adapter = TypeAdapter(arguments)
        self.parameters = adapter.json_schema(schema_generator=_Untitled)
        del self.parameters["title"]
        self.returns = _returns(returns)
        converting = _converting_tables(adapter.core_schema)
        self._validator = adapter.validator if converting == adapter.core_schema else SchemaValidator(converting)

    def convert(self, args: Mapping[str, Any]) -> dict[str, Any]:
        try:
            # By name too: a model that an earlier step returned was stored under its fields' names.
            kwargs: dict[str, Any] = self._validator.validate_python(self._decoded(args), by_name=True)
        except ValidationError as error:
            faults = [self._fault(fault) for fault in error.errors(include_url=False)[:5]]
            raise ToolError("; ".join(faults), code="invalid_arguments") from None
        return kwargs

    def _decoded(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """`args` with real tables. A parameter that is a list gets a table's rows."""
        found: Mapping[str, Any] = tables.decoded(args)
        if found is args:
            return args
        listed = {
            name: tables.rows(found[name], args[name].kind)
            for name, schema in self.parameters["properties"].items()
            if type(args.get(name)) is Table
            and any(each.get("type") == "array" for each in schema.get("anyOf", [schema]))
        }
        return {**found, **listed}

    def _fault(self, fault: Mapping[str, Any]) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        if fault["type"] == "missing":
            return f"args{path} is missing"
        if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
            return f"args{path} is not a parameter (it takes {', '.join(self.parameters['properties']) or 'none'})"
        given = fault["input"]
        # In JSON, a date or a Decimal would look like the string that is asked for.
        kind = f"the {type(given).__name__} " if fault["type"] == "string_type" and given is not None else ""
        return f"args{path}: {fault['msg']}, but it is {kind}{preview(given, 60)}"


def _converting_tables(schema: Any) -> Any:
    """A pydantic core schema that, wherever it wants a table, first converts what it is given to that kind."""
    if type(schema) is list:
        return [_converting_tables(member) for member in schema]
    if type(schema) is not dict:
        return schema
    if schema.get("type") == "is-instance" and (kind := table_kind(schema["cls"])):
        return core_schema.no_info_before_validator_function(partial(tables.convert, wanted=kind), schema)
    default = "default" if schema.get("type") == "default" else None
    return {key: member if key == default else _converting_tables(member) for key, member in schema.items()}


def _accept_typed_dicts(kinds: Iterable[Any], seen: set[int]) -> None:
    """Before Python 3.12 pydantic refuses `typing.TypedDict`. Point it to an equal class from `typing_extensions`."""
    for kind in kinds:
        _accept_typed_dicts(get_args(kind), seen)
        if id(kind) in seen or not (isinstance(kind, type) and (is_typeddict(kind) or dataclasses.is_dataclass(kind))):
            continue
        seen.add(id(kind))
        hints = {}
        with suppress(NameError):  # Pydantic names the annotation that it cannot resolve.
            hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
        _accept_typed_dicts(hints.values(), seen)
        if is_typeddict(kind) and len(hints) == len(kind.__annotations__):
            _give_twin(kind, hints)


def _give_twin(kind: Any, hints: dict[str, Any]) -> None:
    fields = {
        name: hint
        if name in kind.__required_keys__ or get_origin(hint) in (Required, NotRequired)
        else NotRequired[hint]
        for name, hint in hints.items()
    }
    twin = cast(Any, TypedDict)(kind.__name__, fields)
    twin.__doc__ = kind.__doc__
    kind.__get_pydantic_core_schema__ = staticmethod(lambda _, handler: handler.generate_schema(twin))


def _field(parameter: inspect.Parameter, description: str | None) -> Any:
    kind: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
    if description:
        kind = Annotated[kind, Field(description=description)]
    if parameter.default is parameter.empty:
        return kind
    default = parameter.default
    return Annotated[kind, default if isinstance(default, FieldInfo) else Field(default=default)]


def _returns(kind: Any) -> dict[str, Any] | None:
    if kind is inspect.Signature.empty:
        return None
    try:
        try:
            adapter = TypeAdapter(kind)
        except PydanticSchemaGenerationError:  # It may name a table. A model's own type takes no such setting.
            adapter = TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))
        schema = adapter.json_schema(mode="serialization", by_alias=False, schema_generator=_Untitled)
    except PydanticUserError:
        # The schema is only a hint to the planner; whether a result can be stored is decided by its value.
        return None
    return schema or None
