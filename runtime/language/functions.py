"""All that an expression can call. Each function takes the meter first, pays before it works, and changes nothing."""

import math
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from planray.contracts.units import seconds
from planray.contracts.values import from_json, to_json
from planray.runtime.language.meter import CostMeter, failed, kind_of
from planray.runtime.language.operators import add, aware, formatted, power, scan
from planray.runtime.language.spelling import choice, quoted

Function = Callable[..., Any]
Key = Callable[[Any], Any] | None
_NOTHING: Any = object()


def _weighed(function: Function) -> Function:
    """A function whose work and result are no larger than its arguments."""

    def call(meter: CostMeter, /, *args: Any, **named: Any) -> Any:
        for argument in (*args, *named.values()):
            meter.weigh(argument)
        return function(*args, **named)

    return call


def _keys(meter: CostMeter, members: list[Any], key: Key) -> list[Any]:
    keys = [key(member) for member in members] if key else members
    meter.weigh(keys)
    return keys


def _sorted(meter: CostMeter, values: Any, /, *, key: Key = None, reverse: bool = False) -> list[Any]:
    members = meter.members(values)
    keys = _keys(meter, members, key)
    return [members[at] for at in sorted(range(len(members)), key=keys.__getitem__, reverse=bool(reverse))]


def _extreme(pick: Function, meter: CostMeter, /, *values: Any, key: Key = None, default: Any = _NOTHING) -> Any:
    members = meter.members(values[0] if len(values) == 1 else values)
    if members:
        return members[pick(range(len(members)), key=_keys(meter, members, key).__getitem__)]
    if default is _NOTHING:
        raise failed(f"{pick.__name__}() of nothing", "give it default=")
    return default


def _sum(meter: CostMeter, values: Any, /, start: Any = 0) -> Any:
    members = meter.members(values)
    if type(start) is list:
        return [part for member in (start, *members) for part in meter.members(member)]
    for member in members:
        start = add(meter, start, member)
    return start


def _range(meter: CostMeter, /, *bounds: int) -> list[int]:
    numbers = range(*bounds)
    meter.spend(len(numbers) * max(meter.weigh(bound) for bound in bounds))
    return list(numbers)


def _round(meter: CostMeter, number: Any, /, ndigits: int | None = None) -> Any:
    meter.weigh(number)
    if ndigits is not None and abs(ndigits) > 100:
        raise failed("round() keeps at most 100 digits")
    return round(number, ndigits)


def _dict(meter: CostMeter, source: Any = (), /, **named: Any) -> dict[Any, Any]:
    pairs = meter.members(_items(meter, source) if type(source) is dict else source)
    return {meter.key(key): value for key, value in map(meter.members, pairs)} | named


def _set(meter: CostMeter, values: Any = (), /) -> set[Any]:
    return {meter.key(member) for member in meter.members(values)}


def _items(meter: CostMeter, mapping: dict[Any, Any], /) -> list[tuple[Any, Any]]:
    meter.spend(len(mapping))
    return list(mapping.items())


def _values(meter: CostMeter, mapping: dict[Any, Any], /) -> list[Any]:
    meter.spend(len(mapping))
    return list(mapping.values())


def _next(meter: CostMeter, values: Any, default: Any = _NOTHING, /) -> Any:
    first = next(iter(meter.members(values)), default)
    if first is _NOTHING:
        raise failed("next() found nothing", "give it a default: next(..., null)")
    return first


def _length(meter: CostMeter, value: Any, /) -> int:
    if not hasattr(value, "__len__"):
        raise failed(f"{kind_of(value)} has no length", "write len(value or [])" if value is None else None)
    return len(value)


def _decimal(value: Any = 0, /) -> Decimal:
    try:
        return Decimal(repr(value) if type(value) is float else value)
    except ArithmeticError:
        raise failed(f"{quoted(value)} is not a number") from None


def _datetime(*parts: Any, **named: Any) -> datetime:
    if len(parts) != 1:
        return aware(datetime(*parts, **named))
    if type(parts[0]) in (int, float):
        return datetime.fromtimestamp(parts[0], UTC)
    return aware(parts[0] if type(parts[0]) is datetime else datetime.fromisoformat(str(parts[0])))


def _date(*parts: Any, **named: Any) -> date:
    return _datetime(*parts, **named).date()


def _from_json(meter: CostMeter, text: Any, /) -> Any:
    if type(text) in (dict, list):
        return text  # A planner cannot always tell whether a tool returns JSON as text or as data.
    meter.spend(len(text) // 4)
    return from_json(text)


def _to_json(meter: CostMeter, value: Any, /) -> str:
    meter.weigh(value)
    return to_json(meter.to_plain(value))


def _enumerate(meter: CostMeter, values: Any, /, start: int = 0) -> list[tuple[int, Any]]:
    members = meter.members(values)
    meter.spend(len(members) * (meter.weigh(start) - 1))
    return list(enumerate(members, start))


FUNCTIONS: dict[str, Function] = {
    "abs": _weighed(abs),
    "all": lambda meter, values: all(meter.members(values)),
    "any": lambda meter, values: any(meter.members(values)),
    "bool": lambda meter, value=False: bool(value),
    "ceil": _weighed(math.ceil),
    "date": _weighed(_date),
    "datetime": _weighed(_datetime),
    "Decimal": _weighed(_decimal),
    "decimal": _weighed(_decimal),
    "dict": _dict,
    "duration": _weighed(lambda length: timedelta(seconds=seconds(length))),
    "enumerate": _enumerate,
    "float": _weighed(float),
    "floor": _weighed(math.floor),
    "format": formatted,
    "from_json": _from_json,
    "int": _weighed(int),
    "len": _length,
    "list": lambda meter, values=(): meter.members(values),
    "max": partial(_extreme, max),
    "min": partial(_extreme, min),
    "next": _next,
    "pow": power,
    "range": _range,
    "reversed": lambda meter, values: meter.members(values)[::-1],
    "round": _round,
    "set": _set,
    "sorted": _sorted,
    "sqrt": _weighed(math.sqrt),
    "str": lambda meter, value="": meter.written(value),
    "sum": _sum,
    "timedelta": _weighed(timedelta),
    "to_json": _to_json,
    "tuple": lambda meter, values=(): tuple(meter.members(values)),
    "zip": lambda meter, *lists, strict=False: list(zip(*map(meter.members, lists), strict=strict)),
}


def _padded(method: Function, meter: CostMeter, text: str, width: int, /, *fill: str) -> Any:
    meter.text(len(text) + max(width, 0))
    return method(text, width, *fill)


def _searching(method: Function, meter: CostMeter, text: str, /, *args: Any, **named: Any) -> Any:
    """A method that may compare each character with all of its argument."""
    sought = args[0] if args else named.get("sep")
    meter.text(len(text) * max(len(sought or ""), 1))
    return method(text, *args, **named)


def _split(method: Function, meter: CostMeter, text: str, /, *args: Any, **named: Any) -> Any:
    """Pays for the most pieces that there can be, before they are made."""
    separator = args[0] if args else named.get("sep")
    meter.spend(text.count(separator) if type(separator) is str else len(text) // 4)
    return _searching(method, meter, text, *args, **named) if separator else method(text, *args, **named)


def _splitlines(meter: CostMeter, text: str, /) -> list[str]:
    meter.text(len(text))
    meter.spend(sum(map(text.count, "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029")))
    return text.splitlines()


def _replace(meter: CostMeter, text: str, old: str, new: str, count: int = -1, /) -> str:
    meter.text(len(text) + text.count(old) * len(new))
    return text.replace(old, new, count)


def _join(meter: CostMeter, separator: str, values: Any, /) -> str:
    members = meter.members(values)
    for member in members:
        if type(member) is not str:
            raise failed(f"join() takes text, not {kind_of(member)}", "write join(str(x) for x in ...)")
    meter.text(sum(map(len, members)) + len(separator) * len(members))
    return separator.join(members)


def _affix(method: Function, meter: CostMeter, text: str, affixes: Any, /) -> Any:
    meter.weigh(affixes)
    return method(text, tuple(affixes) if type(affixes) is list else affixes)


def _finding(name: str, meter: CostMeter, members: Any, wanted: Any, /) -> Any:
    scan(meter, members, wanted)
    if name == "index" and wanted not in members:
        raise failed(f"{quoted(meter.to_plain(wanted))} is not in the list")
    return getattr(members, name)(wanted)


def _between_sets(method: Function, meter: CostMeter, members: set[Any], other: Any, /) -> Any:
    return method(_set(meter, members), _set(meter, other))


def _each(kind: type, names: str, guard: Callable[[Function], Function]) -> dict[str, Function]:
    return {name: guard(getattr(kind, name)) for name in names.split()}


def _under(guard: Function) -> Callable[[Function], Function]:
    return lambda method: partial(guard, method)


_LIST_METHODS: dict[str, Function] = {name: partial(_finding, name) for name in ("count", "index")}
_TEXT_METHODS: dict[str, Function] = {
    **_each(str, "capitalize casefold lower swapcase title upper removeprefix removesuffix", _weighed),
    **_each(str, "isalnum isalpha isascii isdecimal isdigit islower isnumeric isspace isupper", _weighed),
    **_each(str, "count find index partition", _weighed),
    **_each(str, "strip lstrip rstrip rfind rindex rpartition", _under(_searching)),
    **_each(str, "center ljust rjust zfill", _under(_padded)),
    **_each(str, "split rsplit", _under(_split)),
    **_each(str, "startswith endswith", _under(_affix)),
    "encode": _weighed(lambda text: text.encode()),
    "join": _join,
    "replace": _replace,
    "splitlines": _splitlines,
}
_MAPPING_METHODS: dict[str, Function] = {
    "get": lambda meter, mapping, key, default=None: mapping.get(meter.key(key), default),
    "items": _items,
    "keys": lambda meter, mapping: meter.members(mapping),
    "values": _values,
}
_DATETIME_METHODS: dict[str, Function] = {
    **_each(datetime, "date isoformat isoweekday replace time weekday", _weighed),
    "strftime": formatted,
    "timestamp": lambda meter, moment: aware(moment).timestamp(),
}
METHODS: dict[type, dict[str, Function]] = {
    str: _TEXT_METHODS,
    bytes: {"decode": _weighed(lambda data: data.decode()), "hex": _weighed(lambda data: data.hex())},
    dict: _MAPPING_METHODS,
    list: _LIST_METHODS,
    tuple: _LIST_METHODS,
    set: _each(set, "union intersection difference issubset issuperset isdisjoint", _under(_between_sets)),
    date: {**_each(date, "isoformat isoweekday replace weekday", _weighed), "strftime": formatted},
    datetime: _DATETIME_METHODS,
    time: {"isoformat": _weighed(time.isoformat), "strftime": formatted},
    timedelta: _each(timedelta, "total_seconds", _weighed),
}
METHOD_NAMES = sorted({name for methods in METHODS.values() for name in methods})


def method(value: Any, name: str) -> Function:
    methods = METHODS.get(type(value), {})
    if name not in methods:
        cure = "test for null first" if value is None else choice(name, methods, "methods")
        raise failed(f"{kind_of(value)} has no method {name}()", cure)
    return methods[name]
