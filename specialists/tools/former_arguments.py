"""A call's arguments as release 0.1 claimed them.

A write, a denial and an approval are stored under a fingerprint of the call's plain arguments. 0.1 had no plain form
for such types as `HttpUrl`: it took an argument that held one as the plan gave it, and left out a default. It also
dropped the named zone of a `time`. A run that it began must still know those calls, or it would make them again.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from planray.contracts.simplify import fields_of
from planray.contracts.values import tables_in
from planray.specialists.tools.signatures import Converted

_HAD_A_PLAIN_FORM = (type(None), int, float, str, bytes, bytearray, datetime, PurePath)
_ONLY_WITHOUT_SUBCLASSES = (Decimal, date, time, timedelta, UUID)
_UNCHANGED = frozenset({type(None), bool, int, float, str})


def former_arguments(converted: Converted, plain: dict[str, Any]) -> dict[str, Any] | None:
    """`plain` is `converted.plain()`. The result is None if 0.1 claimed the same."""
    former, differs = dict(plain), False
    for name, value in plain.items():
        if type(converted.kwargs[name]) in _UNCHANGED or any(tables_in(value)):
            continue
        parts = list(_parts(converted.kwargs[name]))
        if not all(isinstance(part, _HAD_A_PLAIN_FORM) or type(part) in _ONLY_WITHOUT_SUBCLASSES for part in parts):
            former[name], differs = converted.given.get(name), True
            if name not in converted.given:
                del former[name]
        elif any(map(_has_named_zone, parts)):
            former[name], differs = _without_named_zones(value), True
    return former if differs else None


def _parts(value: Any) -> Iterator[Any]:
    """What is left of `value` when every container that 0.1 knew has been opened, less the commonest types."""
    if isinstance(value, BaseModel):
        value = value.model_dump(warnings=False)
    elif isinstance(value, Enum):
        value = [value.value]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = fields_of(value)
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        for member in value.items() if isinstance(value, Mapping) else value:
            if type(member) not in _UNCHANGED:
                yield from _parts(member)
    else:
        yield value


def _has_named_zone(value: Any) -> bool:
    return isinstance(value, time) and value.tzinfo is not None and value.utcoffset() is None


def _without_named_zones(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_named_zones(member) for key, member in value.items()}
    if type(value) is list:
        return [_without_named_zones(member) for member in value]
    return value.replace(tzinfo=None) if _has_named_zone(value) else value
