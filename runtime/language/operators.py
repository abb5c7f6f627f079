"""The operators of expressions. Each pays for its work first, and none changes its operands."""

import ast
import decimal
import json
import operator
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from planray.runtime.language.meter import CONTAINERS, CostMeter, failed, integer_weight, kind_of
from planray.runtime.language.spelling import listing, quoted

EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
"""The decimal context of an evaluation. It never rounds, so a result with endless digits (1/3) needs `ROUNDED`."""
ROUNDED = decimal.Context(prec=28)

_SEQUENCES = (str, bytes, list, tuple)
_CLOCK = ("hour", "minute", "second", "microsecond")
_FIELDS: dict[type, tuple[str, ...]] = {
    date: ("year", "month", "day"),
    datetime: ("year", "month", "day", *_CLOCK),
    time: _CLOCK,
    timedelta: ("days", "seconds", "microseconds"),
}
_SCANNED_PER_UNIT = 16

Binary = Callable[[Any, Any], Any]


def opened(meter: CostMeter, value: Any) -> Any:
    """The mapping or list that `value` holds if it is JSON text, as many MCP tools return. Otherwise `value` itself.

    It is used only where text would be an error, so whatever works on the text still does.
    """
    if type(value) is not str or not re.match(r"\s*[{\[]", value):
        return value
    meter.spend(len(value) // 4)
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def field(value: Any, name: str) -> Any:
    """`value.name`: a mapping's key or a part of a date, never a Python attribute."""
    if type(value) is dict:
        return _entry(value, name)
    if name in _FIELDS.get(type(value), ()):
        return getattr(value, name)
    if type(value) in _FIELDS:
        raise failed(f"{kind_of(value)} has no .{name}", f"it has {listing(_FIELDS[type(value)])}")
    cures = {list: f"pick an item with [0], or write [x.{name} for x in ...]", type(None): "test for null first"}
    cures[str] = "if it is part of a list in JSON, read the list with from_json() first"
    raise failed(f"cannot read .{name} of {kind_of(value)}", cures.get(type(value)))


def _entry(mapping: dict[Any, Any], key: Any) -> Any:
    try:
        return mapping[key]
    except KeyError:
        cure = f"the keys are {listing(mapping)}" if mapping else "the mapping is empty"
        raise failed(f"no key {quoted(key)}", cure) from None


def subscript(meter: CostMeter, value: Any, key: Any) -> Any:
    if type(key) is str:
        value = opened(meter, value)
    if type(value) is dict:
        return _entry(value, meter.key(key))
    if type(value) not in _SEQUENCES:
        raise failed(f"cannot index {kind_of(value)}", "test for null first" if value is None else None)
    if type(key) is slice:
        _pay_for(meter, value, len(range(*key.indices(len(value)))))
    elif not isinstance(key, int):
        given = quoted(key) if type(key) is str else kind_of(key)
        raise failed(f"{kind_of(value)} is indexed by a whole number, not {given}")
    elif not -len(value) <= key < len(value):
        raise failed(f"no index {quoted(key)}", f"the length is {len(value)}")
    return value[key]


def _pay_for(meter: CostMeter, sequence: Any, length: int) -> None:
    if type(sequence) in CONTAINERS:
        meter.spend(max(length, 0))
    else:
        meter.text(length)


def aware(moment: datetime) -> datetime:
    """A time with no zone is in UTC, on whichever machine it is read."""
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _alike(meter: CostMeter, left: Any, right: Any) -> tuple[Any, Any]:
    """Two operands converted to compatible types, with their size paid for if they are numbers."""
    kinds = type(left), type(right)
    if kinds == (int, int):
        meter.spend(integer_weight(left.bit_length() + right.bit_length()) - 1)
    elif Decimal in kinds and type(left) not in CONTAINERS and type(right) not in CONTAINERS:
        left, right = (Decimal(repr(side)) if type(side) is float else side for side in (left, right))
        meter.weigh(left)
        meter.weigh(right)
    elif kinds == (datetime, datetime):
        return aware(left), aware(right)
    elif int in kinds:
        meter.spend(integer_weight((left if kinds[0] is int else right).bit_length()) - 1)
    return left, right


def add(meter: CostMeter, left: Any, right: Any) -> Any:
    if type(left) in _SEQUENCES and type(right) in _SEQUENCES:
        _pay_for(meter, left, len(left) + len(right))
        return [*left, *right] if {type(left), type(right)} == {list, tuple} else left + right
    return operator.add(*_alike(meter, left, right))


def _multiply(meter: CostMeter, left: Any, right: Any) -> Any:
    for sequence, times in (left, right), (right, left):
        if type(sequence) in _SEQUENCES and isinstance(times, int):
            _pay_for(meter, sequence, len(sequence) * times)
    return operator.mul(*_alike(meter, left, right))


def _divide(meter: CostMeter, left: Any, right: Any) -> Any:
    left, right = _alike(meter, left, right)
    return ROUNDED.divide(left, right) if Decimal in (type(left), type(right)) else left / right


def _remainder(meter: CostMeter, left: Any, right: Any) -> Any:
    if type(left) is bytes:
        raise failed("% does not format bytes")
    if type(left) is not str:
        return operator.mod(*_alike(meter, left, right))
    right = tuple(meter.to_plain(right)) if type(right) is tuple else meter.to_plain(right)
    # A float may take 300 digits, and a mapping's value may be named by every field.
    meter.spend(len(left) + left.count("%") * (10 + meter.weigh(right)))
    if "(" in left and not re.fullmatch(r"(?:[^%]|%%|%\(\w*\)|%(?!\())*+", left):
        raise failed("a key in a % format holds only letters and digits")
    for size in re.findall(r"%(?:%|(?:\(\w*\))?([-+ #\d.*]*))", left):
        if "*" in size:
            raise failed("a % format cannot take its width from *", "use an f-string")
        _pay_for_widths(meter, size)
    try:
        return left % right
    except KeyError as error:
        return _entry(right, error.args[0])


def _pay_for_widths(meter: CostMeter, specification: str) -> None:
    meter.spend(len(specification))
    for width in re.findall(r"\d+", specification):
        meter.text(int(width))


def formatted(meter: CostMeter, value: Any, specification: str = "") -> str:
    if not specification:
        return meter.written(value)
    meter.weigh(value)
    _pay_for_widths(meter, specification)
    # Eight units a character covers all that a date's format may expand to.
    meter.spend(8 * len(specification) if type(value) in _FIELDS else 0)
    return format(meter.written(value) if type(value) in CONTAINERS else value, specification)


def power(meter: CostMeter, left: Any, right: Any) -> Any:
    left, right = _alike(meter, left, right)
    if Decimal in (type(left), type(right)):
        meter.spend(500)
        return ROUNDED.power(ROUNDED.plus(left), ROUNDED.plus(right))
    if isinstance(left, int) and isinstance(right, int) and abs(left) > 1 and right > 0:
        meter.spend(integer_weight(left.bit_length() * right))
    result = left**right
    if type(result) is complex:
        raise failed("a negative number has no fractional power")
    return result


def _shift_left(meter: CostMeter, left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        meter.spend(integer_weight(left.bit_length() + max(right, 0)))
    return left << right


def _combine(operation: Binary, meter: CostMeter, left: Any, right: Any) -> Any:
    """An operator that takes numbers and, for some, two sets or two mappings."""
    if type(left) in (set, dict) and type(right) is type(left):
        for key in (*left, *right):
            meter.spend(1)
            meter.key(key)
    return operation(*_alike(meter, left, right))


def _compare(operation: Binary, meter: CostMeter, left: Any, right: Any) -> Any:
    kind = type(left)
    if kind is type(right) and (kind in CONTAINERS or kind in _SEQUENCES):
        if len(left) == len(right) or operation not in (operator.eq, operator.ne):
            meter.weigh([left, right])
        return operation(left, right)
    return operation(*_alike(meter, left, right))


def scan(meter: CostMeter, members: Any, wanted: Any) -> None:
    """Pays for comparing `wanted` with each of `members`."""
    meter.spend(len(members) * meter.weigh(wanted) // _SCANNED_PER_UNIT)
    if type(wanted) is Decimal or type(wanted) in CONTAINERS:
        meter.weigh([members, wanted])


def _contains(meter: CostMeter, wanted: Any, within: Any) -> bool:
    if type(within) in (dict, set):
        return meter.key(wanted) in within
    if type(within) not in _SEQUENCES:
        raise failed(f"cannot look inside {kind_of(within)}", "write `value or []`" if within is None else None)
    if type(within) not in CONTAINERS:
        meter.text(len(within))
    elif type(wanted) in (Decimal, float, datetime):
        return any(_compare(operator.eq, meter, wanted, member) for member in meter.members(within))
    else:
        scan(meter, within, wanted)
    return wanted in within


def _signed(operation: Callable[[Any], Any], meter: CostMeter, value: Any) -> Any:
    meter.weigh(value)
    return operation(value)


def _identical(meter: CostMeter, left: Any, right: Any) -> bool:
    # Whether two equal values are the same object can change after a restart. So `is` is allowed only with null, true
    # and false, for which it cannot.
    if not any(side is None or type(side) is bool for side in (left, right)):
        raise failed("`is` compares with null, true or false", "use ==")
    return left is right


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: add,
    ast.Sub: partial(_combine, operator.sub),
    ast.Mult: _multiply,
    ast.Div: _divide,
    ast.FloorDiv: partial(_combine, operator.floordiv),
    ast.Mod: _remainder,
    ast.Pow: power,
    ast.LShift: _shift_left,
    ast.RShift: partial(_combine, operator.rshift),
    ast.BitAnd: partial(_combine, operator.and_),
    ast.BitOr: partial(_combine, operator.or_),
    ast.BitXor: partial(_combine, operator.xor),
    ast.Eq: partial(_compare, operator.eq),
    ast.NotEq: partial(_compare, operator.ne),
    ast.Lt: partial(_compare, operator.lt),
    ast.LtE: partial(_compare, operator.le),
    ast.Gt: partial(_compare, operator.gt),
    ast.GtE: partial(_compare, operator.ge),
    ast.In: _contains,
    ast.NotIn: lambda meter, wanted, within: not _contains(meter, wanted, within),
    ast.Is: _identical,
    ast.IsNot: lambda meter, left, right: not _identical(meter, left, right),
    ast.Not: lambda meter, value: not value,
    ast.USub: partial(_signed, operator.neg),
    ast.UAdd: partial(_signed, operator.pos),
    ast.Invert: partial(_signed, operator.invert),
}
