"""Holds an answer, or a signal's value, to the `returns` of the step that waits for it."""

import math
from collections.abc import Iterator
from typing import Any

from pydantic_core import SchemaError

from planray.contracts.errors import PlanrayError
from planray.contracts.values import preview
from planray.runtime.language.arguments import SPEND, ArgumentFault, converted, faults, keywords, linear_pattern
from planray.runtime.language.problems import path_text
from planray.runtime.language.yaml_reader import fraction

MOST_WORK = 60_000
"""The Orchestrator does this check, and other runs wait meanwhile. A unit is about one rule applied to one value."""


def fitted(returns: dict[str, Any] | None, value: Any, code: str) -> Any:
    """`value`, with text that stands for a number or a truth converted, as a form needs. Raises `code`."""
    if returns is None:
        return value
    left = MOST_WORK

    def spend(units: int) -> None:
        nonlocal left
        left -= units
        if left < 0:
            raise PlanrayError(code, "the value would take too long to check against `returns`; send a smaller one")

    token = SPEND.set(spend)
    try:
        if found := faults(returns, value, written=None):
            reasons = [": ".join(filter(None, [path_text(fault.path), fault.message])) for fault in found[:5]]
            raise PlanrayError(code, f"the value does not fit what the step waits for: {'; '.join(reasons)}")
        return _merged(value, converted(returns, value), code)
    finally:
        SPEND.reset(token)


def unbounded(returns: dict[str, Any]) -> Iterator[ArgumentFault]:
    """The parts of a schema whose work `fitted` could not limit. jsonschema leaves our checks at an inner `$schema`."""
    for path, member in keywords(returns, "pattern", "patternProperties", "$schema"):
        if path[-1] == "pattern" and type(member) is str:
            try:
                linear_pattern(member)
            except SchemaError:
                yield ArgumentFault("invalid_schema", "a pattern here can have no look-around or back-reference", path)
        elif path[-1] == "patternProperties" or (path[-1] == "$schema" and len(path) > 1):
            yield ArgumentFault("invalid_schema", f"`{path[-1]}` cannot be used here", path, "check it in `ensures`")


def _merged(given: Any, as_json: Any, code: str) -> Any:
    """JSON has no dates, decimals or bytes, so only the parts that became numbers or truths are taken from it."""
    if given is as_json and type(given) in (dict, list):
        return given
    if type(given) is dict and len(given) == len(as_json):
        return {key: _merged(given[key], other, code) for key, other in zip(given, as_json.values(), strict=True)}
    if type(given) is list:
        return [_merged(member, other, code) for member, other in zip(given, as_json, strict=True)]
    if type(as_json) is float:
        if not math.isfinite(as_json):  # NaN would pass any `minimum` and `maximum`.
            raise PlanrayError(code, f"the step waits for a finite number, and got {preview(given, 60)}")
        return fraction(given.strip()) if type(given) is str else given
    return as_json if type(as_json) in (int, bool) else given
