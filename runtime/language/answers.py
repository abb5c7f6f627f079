"""Holds an answer, or a signal's value, to the `returns` of the step that waits for it."""

import math
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.values import preview
from planray.runtime.language.arguments import converted, faults
from planray.runtime.language.problems import path_text
from planray.runtime.language.yaml_reader import fraction


def fitted(returns: dict[str, Any] | None, value: Any, code: str) -> Any:
    """`value`, with text that stands for a number or a truth converted, as a form needs. Raises `code`."""
    if returns is None:
        return value
    if found := faults(returns, value, written=None):
        reasons = [": ".join(filter(None, [path_text(fault.path), fault.message])) for fault in found[:5]]
        raise PlanrayError(code, f"the value does not fit what the step waits for: {'; '.join(reasons)}")
    return _merged(value, converted(returns, value), code)


def _merged(given: Any, as_json: Any, code: str) -> Any:
    """JSON has no dates, decimals or bytes, so only the parts that became numbers or truths are taken from it."""
    if type(given) is dict and len(given) == len(as_json):
        return {key: _merged(given[key], other, code) for key, other in zip(given, as_json.values(), strict=True)}
    if type(given) is list:
        return [_merged(member, other, code) for member, other in zip(given, as_json, strict=True)]
    if type(as_json) is float:
        if not math.isfinite(as_json):  # NaN would pass any `minimum` and `maximum`.
            raise PlanrayError(code, f"the step waits for a finite number, and got {preview(given, 60)}")
        return fraction(given.strip()) if type(given) is str else given
    return as_json if type(as_json) in (int, bool) else given
