"""Reads a function's annotations and docstring as a schema, and converts arguments to the types that it asks for."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, cast

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from planray.contracts.errors import PlanrayError, ToolError
from planray.contracts.values import plain, preview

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

    def plain(self) -> dict[str, Any]:
        """What the function will get, defaults included, as plain data. A type with no plain form stays as given."""
        found = {}
        for name, value in self.kwargs.items():
            try:
                found[name] = plain(value)
            except PlanrayError:
                if name in self.given:
                    found[name] = self.given[name]
        return found


class _Untitled(GenerateJsonSchema):
    """Generates schemas without field titles, which only repeat the names and cost a model tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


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
        # Unlike a model, a TypedDict takes any name for a field: `json`, `copy`, `model_config`.
        arguments = cast(Any, TypedDict)("Arguments", fields)
        arguments.__module__ = function.__module__
        arguments.__pydantic_config__ = ConfigDict(extra="forbid" if len(named) == len(parameters) else "allow")
        adapter = TypeAdapter(arguments)
        self.parameters = adapter.json_schema(schema_generator=_Untitled)
        del self.parameters["title"]
        self.returns = _returns(returns)
        self._validator = adapter.validator

    def convert(self, args: Mapping[str, Any]) -> dict[str, Any]:
        try:
            # By name too: a model that an earlier step returned was stored under its fields' names.
            kwargs: dict[str, Any] = self._validator.validate_python(args, by_name=True)
        except ValidationError as error:
            faults = [self._fault(fault) for fault in error.errors(include_url=False)[:5]]
            raise ToolError("; ".join(faults), code="invalid_arguments") from None
        return kwargs

    def _fault(self, fault: Mapping[str, Any]) -> str:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        if fault["type"] == "missing":
            return f"args{path} is missing"
        if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
            return f"args{path} is not a parameter (it takes {', '.join(self.parameters['properties']) or 'none'})"
        return f"args{path}: {fault['msg']}, but it is {preview(fault['input'], 60)}"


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
        schema = TypeAdapter(kind).json_schema(mode="serialization", by_alias=False, schema_generator=_Untitled)
    except PydanticUserError:
        # The schema is only a hint to the planner; whether a result can be stored is decided by its value.
        return None
    return schema or None
