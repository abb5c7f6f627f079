"""`NAME=VALUE` as typed on a command line. A value is text unless something says otherwise; nothing is guessed."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from planray.contracts.errors import PlanrayError
from planray.contracts.usage import Budget
from planray.contracts.values import to_json


def assigned(assignments: Iterable[str] | None, defaults: Mapping[str, Any], flag: str) -> dict[str, Any]:
    """`a=VALUE` takes the type of the default for `a`, and `a:=VALUE` is JSON."""
    values: dict[str, Any] = {}
    for assignment in assignments or ():
        target, equals, text = assignment.partition("=")
        name = target.removesuffix(":").strip()
        if not equals or not name:
            raise PlanrayError("invalid_argument", f"{flag} takes NAME=VALUE or NAME:=JSON, not {assignment!r}")
        if name in values:
            raise PlanrayError("invalid_argument", f"{flag} {name} is given twice")
        place = f"{flag} {name}"
        values[name] = from_json(text, place) if target.endswith(":") else like(defaults.get(name), text, place)
    return values


def like(default: Any, text: str, place: str) -> Any:
    """`text` as a value of the same type as `default`."""
    if default is None or isinstance(default, str):
        return text
    from planray.runtime.language.yaml_reader import fraction

    kind: Any = int | float if type(default) is int else type(default)
    try:
        value = TypeAdapter(kind).validate_python(from_json(text, place) if kind in (list, dict) else text)
        return fraction(text) if type(value) is float and not math.isnan(value) else value
    except (ValidationError, PlanrayError):
        raise PlanrayError(
            "invalid_argument", f"{place}: expected a value like {to_json(default)}, not {text!r}"
        ) from None


def from_json(text: str, place: str) -> Any:
    """As a plan file reads it: a number that a float would round becomes a `Decimal`."""
    from planray.runtime.language.yaml_reader import fraction

    try:
        return json.loads(text, parse_float=fraction)
    except (ValueError, RecursionError) as error:
        raise PlanrayError("invalid_argument", f"{place} is not JSON: {error}") from None


def budget_from(assignments: Iterable[str] | None) -> Budget | None:
    limits = assigned(assignments, {}, "--budget")
    for name in limits:
        if name not in Budget.model_fields:
            raise PlanrayError("invalid_argument", f"--budget {name}: expected one of {', '.join(Budget.model_fields)}")
    try:
        return Budget.model_validate(limits) if limits else None
    except ValidationError as error:
        fault = error.errors()[0]
        message = fault["msg"].removeprefix("Value error, ")
        raise PlanrayError("invalid_argument", f"--budget {fault['loc'][0]}: {message}") from None
