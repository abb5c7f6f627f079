"""The plain form of each type that tools return. None changes its kind or loses digits: such a value is refused."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import GeneratorType
from typing import Any
from uuid import UUID

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_jsonable_python

_MOST_GENERATED = 1_000_000


class Unstorable(Exception):
    """Why a value cannot be stored. `trail` gathers the path to it, innermost first."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.trail: list[str] = []


def simpler(value: Any) -> Any:
    """`value` one step nearer to plain data. Raises `Unstorable` if it has no such form, or would be changed by it."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.generic):
        return _from_numpy(value)
    if pandas and (value is pandas.NaT or value is pandas.NA):
        return None
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return fields_of(value)
    for kind, simplify in _SIMPLER:
        if isinstance(value, kind):
            return simplify(value)
    # Pydantic would write a secret as stars, and would read an open file or any other iterator to its end.
    if not isinstance(value, Secret | SecretStr | SecretBytes | Iterator):
        with suppress(PydanticSerializationError):
            return to_jsonable_python(value)
    raise Unstorable(f"is a {type(value).__name__}, which cannot be stored; use plain data")


def fields_of(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def _from_numpy(value: Any) -> Any:
    kind = value.dtype.kind
    if kind in "mM":
        if value != value:
            return None
        in_months = kind == "m" and value.dtype.str.endswith(("[Y]", "[M]"))
        item = value.item()
        if type(item) is int and not in_months and (coarse := value.astype(f"{kind}8[us]")) == value:
            item = coarse.item()
        if type(item) is int:
            raise _too_precise(value)
        return item
    if kind == "c":
        return str(value)
    item = value.item()
    return Decimal(str(value)) if type(item) is type(value) else item  # A long double has no Python type.


def _too_precise(value: Any) -> Unstorable:
    return Unstorable(f"is {value}, which Python's own times cannot hold exactly; round it, or give it as text")


def _exact_datetime(moment: datetime) -> datetime:
    if getattr(moment, "nanosecond", 0):
        raise _too_precise(moment)
    return datetime.combine(moment.date(), moment.timetz())


def _exact_timedelta(span: timedelta) -> timedelta:
    if getattr(span, "nanoseconds", 0):
        raise _too_precise(span)
    # Not its attributes, which a subclass may define in another way.
    return timedelta.__add__(timedelta(), span)


def _generated(members: Any) -> list[Any]:
    found = list(islice(members, _MOST_GENERATED + 1))
    if len(found) > _MOST_GENERATED:
        raise Unstorable(f"is a {type(members).__name__} of more than {_MOST_GENERATED:,} values; return a list")
    return found


_SIMPLER: list[tuple[Any, Callable[[Any], Any]]] = [
    (BaseModel, lambda model: model.model_dump(warnings=False)),
    (Enum, lambda member: member.value),
    (PurePath, str),
    (bytes | bytearray | memoryview, bytes),
    (str, lambda text: "".join(text)),
    (int, int),
    (float, float),
    (Decimal, Decimal),
    (UUID, lambda uuid: UUID(int=uuid.int)),
    (datetime, _exact_datetime),
    (date, lambda day: date.fromordinal(day.toordinal())),
    (time, lambda clock: datetime.combine(date.min, clock).timetz()),
    (timedelta, _exact_timedelta),
    (GeneratorType | map | filter | zip | range, _generated),
]
