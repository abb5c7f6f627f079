"""Arguments against a tool's JSON Schema. Whatever pydantic would convert is converted first, so it is not refused."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema

from planray.contracts.values import jsonable, pack, unpack
from planray.runtime.language.meter import kind_of
from planray.runtime.language.spelling import choice, listing, quoted
from planray.runtime.language.templates import Path, templated

Schema = dict[str, Any]

_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_CONVERSIONS = {"integer": int, "number": float, "boolean": bool}
_FORMATS = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
_WORDS = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false"}
_WORDS |= {"array": "a list", "object": "a mapping"}
_SIMPLE = {"type", "properties", "required", "additionalProperties", "items"}
_SIMPLE |= {"title", "description", "default", "examples", "$defs", "$schema"}
_WHOLE_VALUE = ("const", "enum", "if", "not", "uniqueItems", "contains", "unevaluatedProperties", "unevaluatedItems")

SPEND: ContextVar[Callable[[int], None] | None] = ContextVar("spend", default=None)
"""Where a check must be short: it is told of the work before that is done, and raises to end the check."""


class ArgumentFault(NamedTuple):
    """One way in which arguments do not fit a schema: what is wrong, where, and how to fix it."""

    code: str
    message: str
    path: Path
    cure: str | None = None


class _TemplatePlaceholder:
    """Stands for a template, whose value is known only when the step runs."""


def converted(parameters: Schema, args: dict[str, Any]) -> dict[str, Any]:
    """`args` as JSON, with each value in the type that the schema asks for where pydantic would convert it."""
    result: dict[str, Any] = _Conversion(parameters).of(args, [parameters], ())
    return result


def faults(
    parameters: Schema, args: dict[str, Any], *, templates: bool = False, written: Callable[[Path], str | None] | None
) -> list[ArgumentFault]:
    """What is wrong with `args`. Where text is wanted and `written` has a number's source text, `args` is given it."""
    if _plainly_fits(args, parameters, templates):
        return []
    conversion = _Conversion(parameters, templates, written)
    instance = conversion.of(args, [parameters], ())
    if _plainly_fits(instance, parameters, templates):
        return conversion.faults
    from jsonschema.exceptions import UnknownType
    from referencing.exceptions import Unresolvable

    found = conversion.faults
    # A schema that jsonschema cannot apply is not the plan's fault; the tool still checks its own arguments.
    with suppress(Unresolvable, UnknownType, TypeError, re.error, RecursionError):
        try:
            for error in islice(_validator(pack(parameters)).iter_errors(instance), 100):
                found += _explained(error)
        except (ArithmeticError, ValueError):  # `multipleOf` raises these.
            found.append(ArgumentFault("invalid_argument", "a number is too large to check, or is not finite", ()))
    return list(dict.fromkeys(found))


def _plainly_fits(value: Any, schema: Any, templates: bool) -> bool:
    """Decides the usual case without jsonschema, which is slow to import and to run. False means "not sure"."""
    if schema is True or type(value) is _TemplatePlaceholder or (templates and type(value) is str and "${" in value):
        return True
    if type(schema) is not dict or not schema.keys() <= _SIMPLE:
        return False
    if "type" in schema and not (type(schema["type"]) is str and schema["type"] in _TYPES.get(type(value), ())):
        return False
    if type(value) is list:
        return all(_plainly_fits(member, schema.get("items", True), templates) for member in value)
    if type(value) is not dict:
        return True
    named, other = schema.get("properties", {}), schema.get("additionalProperties", True)
    required = schema.get("required", [])
    return (
        type(required) is list
        and all(name in value for name in required)
        and all(
            (name in named or other is not False) and _plainly_fits(member, named.get(name, other), templates)
            for name, member in value.items()
        )
    )


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _as(kind: type, value: Any) -> Any:
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError:
        return None


class _Conversion:
    """Walks a value beside its schema, converting scalars to the types that the schema asks for."""

    def __init__(
        self, root: Schema, templates: bool = False, written: Callable[[Path], str | None] | None = None
    ) -> None:
        self._root = root
        self._templates = templates
        self._written = written
        self._spend = SPEND.get()
        self.faults: list[ArgumentFault] = []

    def of(self, value: Any, schemas: list[Any], path: Path, parent: Any = None) -> Any:
        if self._templates and type(value) is str and "${" in value:
            return _TemplatePlaceholder()
        if self._spend and type(value) in (dict, list) and path and all(schema is True for schema in schemas):
            return value
        options = [option for schema in schemas for option in self._options(schema, 0)]
        if type(value) is dict:
            if self._templates and any(templated(list(value))):
                return _TemplatePlaceholder()
            objects = [option for option in options if "object" in _types(option)]
            return {
                key if type(key) is str else str(jsonable(key)): self.of(
                    member, [_property(option, key) for option in objects], (*path, key), value
                )
                for key, member in value.items()
            }
        if type(value) is list:
            arrays = [option for option in options if "array" in _types(option)]
            return [
                self.of(member, [_item(option, at) for option in arrays], (*path, at), value)
                for at, member in enumerate(value)
            ]
        return self._scalar(value, options, path, parent)

    def _options(self, schema: Any, depth: int) -> Iterator[Schema]:
        """The simple schemas that a value may be meant for."""
        if self._spend:
            self._spend(1)
        if schema is False or depth > 8:
            return
        if type(schema) is not dict:
            yield {}
            return
        inner = [option for word in ("anyOf", "oneOf", "allOf") for option in schema.get(word, ())]
        if str(schema.get("$ref")).startswith("#"):
            inner.append(_pointed(self._root, schema["$ref"]))
        if not inner or "type" in schema:
            yield schema
        for option in inner:
            yield from self._options(option, depth + 1)

    def _scalar(self, value: Any, options: list[Schema], path: Path, parent: Any) -> Any:
        wanted = {name for option in options for name in _types(option)}
        if value is None or not wanted.isdisjoint(_TYPES.get(type(value), ())):
            if type(value) is str:
                self._check_format(value, options, wanted, path)
            return value
        formats = [_FORMATS[option["format"]] for option in options if option.get("format") in _FORMATS]
        if any(_as(kind, value) is not None for kind in formats):
            return jsonable(value) if type(value) not in _TYPES else str(value)
        if type(value) is Decimal and "number" in wanted:
            return float(value)
        if "string" in wanted and self._written and (text := self._written(path)):
            parent[path[-1]] = text
            return text
        for name, kind in _CONVERSIONS.items():
            if name in wanted and (result := _as(kind, value)) is not None:
                return result
        return jsonable(value)

    def _check_format(self, text: str, options: list[Schema], wanted: set[str], path: Path) -> None:
        formats = [option.get("format") for option in options if "string" in _types(option)]
        if wanted <= {"string", "null"} and all(f in _FORMATS and _as(_FORMATS[f], text) is None for f in formats):
            cure = None if formats[0] == "uuid" else "write it in ISO 8601"
            self.faults.append(ArgumentFault("invalid_argument", f"{quoted(text)} is not a {formats[0]}", path, cure))


def _types(schema: Schema) -> set[str]:
    if "type" in schema:
        return {schema["type"]} if type(schema["type"]) is str else set(schema["type"])
    values = schema.get("enum", [schema["const"]] if "const" in schema else None)
    kinds = _TYPES if values is None else map(type, values)
    return {name for kind in kinds for name in _TYPES.get(kind, ())}


def _property(schema: Schema, key: Any) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties", True))


def _item(schema: Schema, index: int) -> Any:
    leading = schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else schema.get("items", True)


def _pointed(root: Any, reference: str) -> Any:
    for key in reference.split("/")[1:]:
        root = root.get(key.replace("~1", "/").replace("~0", "~")) if type(root) is dict else None
    return root


def _holds_template(value: Any) -> bool:
    members = value.values() if type(value) is dict else value if type(value) is list else ()
    return type(value) is _TemplatePlaceholder or any(map(_holds_template, members))


@lru_cache(maxsize=1024)
def _validator(packed: bytes) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    schema = unpack(packed)
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    # With `$schema` in place, a `$ref` to the root would go back to the validator that knows no templates.
    schema.pop("$schema", None)
    # The default registry would fetch a `$ref` over the network.
    return _skipping_templates(dialect)(schema, registry=Registry())


@cache
def _skipping_templates(dialect: Any) -> Any:
    from jsonschema import validators

    def skipping(word: str) -> Callable[..., Any]:
        def check(validator: Any, expected: Any, value: Any, schema: Schema) -> Any:
            if type(value) is _TemplatePlaceholder or (word in _WHOLE_VALUE and _holds_template(value)):
                return ()
            if spend := SPEND.get():
                spend(_work_of(word, expected, value))
                if word == "pattern" and type(value) is str:
                    return _unmatched(expected, value)
            meant = "anyOf" if word == "oneOf" and _holds_template(value) else word
            return dialect.VALIDATORS[meant](validator, expected, value, schema)

        return check

    return validators.extend(dialect, {word: skipping(word) for word in dialect.VALIDATORS})  # type: ignore[no-untyped-call]


def _work_of(word: str, expected: Any, value: Any) -> int:
    size = len(value) if type(value) in (list, dict) else len(value) // 100 if type(value) is str else 0
    sortable = word == "uniqueItems" and type(value) is list and set(map(type, value)) in ({str}, {int})
    if word in ("uniqueItems", "unevaluatedItems", "unevaluatedProperties") and not sortable:
        return 1 + size**2 // 4
    return 1 + size // 10 + (len(expected) // 10 if type(expected) in (list, dict) else 0)


@lru_cache(maxsize=256)
def linear_pattern(pattern: str) -> SchemaValidator:
    """Python's `re` can take exponential time, and pydantic's engine cannot. Raises `SchemaError` for look-around."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))


def _unmatched(pattern: str, text: str) -> Iterator[Exception]:
    from jsonschema import ValidationError as Misfit

    if not linear_pattern(pattern).isinstance_python(text):
        yield Misfit(f"{quoted(text)} does not match {pattern!r}")


def _shown(value: Any) -> str:
    return kind_of(value) if isinstance(value, dict | list) else quoted(value)


def _explained(error: Any) -> Iterator[ArgumentFault]:
    path, value, expected = tuple(error.absolute_path), error.instance, error.validator_value
    known = error.schema.get("properties", {}) if type(error.schema) is dict else {}
    what = "field" if path else "argument"
    if error.validator == "required":
        for name in expected:
            if name not in value:
                yield ArgumentFault("missing_argument", f"the {what} {quoted(name)} is missing", path, f"add `{name}`")
    elif error.validator == "additionalProperties" and "patternProperties" not in error.schema:
        for name in value:
            if name not in known:
                cure = choice(name, known, f"{what}s")
                if value[name] is None:
                    cure += "; inside { }, text with a comma needs quotes"
                yield ArgumentFault("unknown_argument", f"there is no {what} {quoted(name)}", (*path, name), cure)
    elif error.validator == "type":
        yield _mistyped(_types(error.schema), value, path)
    elif error.validator == "enum":
        cure = choice(str(value), [str(option) for option in expected], "choices")
        yield ArgumentFault("invalid_argument", f"{_shown(value)} is not a choice here", path, cure)
    elif error.context:
        misfits = [sub for sub in error.context if sub.validator == "type" and not sub.relative_path]
        ruled_out = {sub.relative_schema_path[0] for sub in misfits}
        branches: dict[int, list[Any]] = {}
        for sub in error.context:
            if sub.relative_schema_path[0] not in ruled_out:
                branches.setdefault(sub.relative_schema_path[0], []).append(sub)
        if not branches:
            yield _mistyped({name for sub in misfits for name in _types(sub.schema)}, value, path)
        for sub in min(branches.values(), key=len, default=[]):
            yield from _explained(sub)
    else:
        message = error.message.replace(repr(value), _shown(value), 1)
        yield ArgumentFault("invalid_argument", message[:200], path)


def _mistyped(wanted: set[str], value: Any, path: Path) -> ArgumentFault:
    words = listing([_WORDS.get(name, name) for name in sorted(wanted)]).replace(", ", " or ")
    cure = None
    if "string" in wanted and type(value) in (int, float, bool):
        cure = "put it in quotes"
    elif "array" in wanted and type(value) is not dict:
        cure = "put it in [ ]"
    return ArgumentFault("invalid_argument", f"expected {words}, not {_shown(value)}", path, cure)


def schema_faults(schema: Schema) -> list[ArgumentFault]:
    """What keeps `schema` from being a JSON Schema that stands by itself."""
    from jsonschema import Draft202012Validator as Dialect

    found = [
        ArgumentFault("invalid_schema", f"not a JSON Schema: {error.message[:200]}", tuple(error.absolute_path))
        for error in Dialect(Dialect.META_SCHEMA, format_checker=Dialect.FORMAT_CHECKER).iter_errors(jsonable(schema))
    ]
    if schema and not any(word in Dialect.VALIDATORS or word in _SIMPLE for word in schema):
        cure = "write {type: object, properties: {NAME: {type: string}}}"
        found.append(ArgumentFault("invalid_schema", "not a JSON Schema: it has no keyword such as `type`", (), cure))
    for path, reference in keywords(schema, "$ref", "$dynamicRef"):
        if type(reference) is str and (not reference.startswith("#") or _pointed(schema, reference) is None):
            found.append(
                ArgumentFault("invalid_schema", f"{quoted(reference)} is not in this schema", path, "use #/$defs/NAME")
            )
    return list(dict.fromkeys(found))


def keywords(schema: Any, *words: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Where these words stand in the schema, at any depth, each with its value."""
    for key, member in schema.items() if type(schema) is dict else enumerate(schema) if type(schema) is list else ():
        if key in words:
            yield (*path, key), member
        yield from keywords(member, *words, path=(*path, key))
