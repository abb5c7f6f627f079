"""The values that steps exchange. What `plain` accepts comes back from `pack` and `unpack` exactly."""

import base64
import dataclasses
import hashlib
import json
import math
import reprlib
from collections import deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
from pydantic import BaseModel

from planray.contracts.errors import PlanrayError
from planray.contracts.files import File, as_json
from planray.contracts.limits import INLINE_VALUE_BYTES, MAX_VALUE_BYTES, MAX_VALUE_DEPTH
from planray.contracts.simplify import Unstorable, fields_of, simpler


@dataclasses.dataclass(frozen=True, slots=True)
class Ref:
    """Stands for a large value: a whole result, a whole argument or a whole list of items, never a part of one.

    Only a request to a model has references inside it, and a `Table`, for its data.
    """

    digest: str
    size: int


class Table:
    """A table or an array, encoded by `tables.py`. Plans pass it on whole, and all but tools see its description."""

    # Like `File`, it is not a dataclass, so that it stays whole when a model that holds it is dumped.
    __slots__ = ("data", "description", "kind")

    def __init__(self, kind: str, data: bytes | Ref, description: dict[str, Any]) -> None:
        self.kind, self.data, self.description = kind, data, description

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and (self.kind, self.data) == (other.kind, other.data)

    def __hash__(self) -> int:
        return hash(self.data)

    def __repr__(self) -> str:
        return f"<{self.kind} of shape {self.description.get('shape')}>"

    def with_data(self, data: bytes | Ref) -> "Table":
        return Table(self.kind, data, self.description)


TABLE_KINDS = (
    "pandas.DataFrame",
    "pandas.Series",
    "polars.DataFrame",
    "polars.Series",
    "pyarrow.Table",
    "numpy.ndarray",
)


def table_kind(cls: Any) -> str | None:
    """Which of `TABLE_KINDS` the class is. A subclass is none, since what it adds would be lost."""
    kind = f"{getattr(cls, '__module__', '').partition('.')[0]}.{getattr(cls, '__name__', '')}"
    return kind if kind in TABLE_KINDS else None


def tables_in(value: Any) -> Iterator[Table]:
    if type(value) is Table:
        yield value
    elif type(value) is dict or type(value) is list:
        members = value.values() if type(value) is dict else value
        if not _MAY_HOLD_A_TABLE.isdisjoint(map(type, members)):
            for member in members:
                yield from tables_in(member)


def with_tables(value: Any, change: Callable[[Table], Any]) -> Any:
    """Plain data with `change(table)` in the place of each table. With no table in it, it is not copied."""
    return _changed(value, change) if any(tables_in(value)) else value


def _changed(value: Any, change: Callable[[Table], Any]) -> Any:
    if type(value) is dict:
        return {key: _changed(member, change) for key, member in value.items()}
    if type(value) is list:
        return [_changed(member, change) for member in value]
    return change(value) if type(value) is Table else value


_MAY_HOLD_A_TABLE = frozenset({Table, dict, list})


_SCALARS = frozenset({type(None), bool, int, float, str, bytes, Decimal, datetime, date, time, timedelta, UUID})


def plain(value: Any, path: str = "value") -> Any:
    """`value` as plain data, or an error that names the path to what cannot be stored."""
    try:
        return _plain(value, 0)
    except Unstorable as error:
        where = "".join(reversed(error.trail[-12:]))
        raise PlanrayError("unstorable_value", f"{path}{where} {error}") from None


def _plain(value: Any, depth: int) -> Any:
    if type(value) in _SCALARS:
        return value
    if depth > MAX_VALUE_DEPTH:
        raise Unstorable(f"is nested more than {MAX_VALUE_DEPTH} levels deep, or contains itself")
    if type(value) is File:
        return value
    if type(value) is Table:
        if type(value.data) is not bytes or value.kind not in TABLE_KINDS:
            raise Unstorable("is only the description of a table; take the table from a run's output")
        return Table(value.kind, value.data, _plain(value.description, depth + 1))
    if isinstance(value, Mapping):
        mapping = {_key(key): _member(member, key, depth) for key, member in value.items()}
        if len(mapping) < len(value) and isinstance(value, dict):
            raise Unstorable("has two keys that are equal as plain data")
        return mapping
    if isinstance(value, list | tuple | deque | KeysView | ValuesView | ItemsView):
        return [_member(member, index, depth) for index, member in enumerate(value)]
    if isinstance(value, set | frozenset):
        members = _plain(list(value), depth)
        comparable = all(type(member) in (int, float) for member in members)
        return sorted(members, key=None if comparable else str)
    if kind := table_kind(type(value)):
        return _encoded(value, kind)
    return _plain(simpler(value), depth + 1)


def _member(value: Any, key: Any, depth: int) -> Any:
    try:
        return _plain(value, depth + 1)
    except Unstorable as error:
        error.trail.append(f".{key}" if isinstance(key, str) else f"[{key!r}]")
        raise


def _key(key: Any) -> Any:
    simple = _plain(key, 0)
    if type(simple) not in _SCALARS:
        raise Unstorable(f"has the key {key!r}; a key must be text, a number or another single value")
    return simple


def _encoded(value: Any, kind: str) -> Table:
    from planray.contracts.tables import encode

    try:
        return encode(value, kind)
    except ImportError as error:
        raise Unstorable(f"is a {kind}, which needs {error.name}: pip install 'planray[tables]'") from None
    except Exception as error:  # Each library has its own errors for a column that Arrow cannot hold.
        raise Unstorable(f"is a {kind} that cannot be stored: {error}") from None


def _pack_datetime(moment: datetime) -> bytes:
    return f"{moment.isoformat()} {getattr(moment.tzinfo, 'key', None) or ''}".encode()


def _unpack_datetime(data: bytes) -> datetime:
    text, zone = data.decode().split(" ")
    moment = datetime.fromisoformat(text)
    if not zone:
        return moment
    # Converting would move a time that the clocks skipped. It is right only if the zone's rules have since changed.
    readings = (moment.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
    same = next((reading for reading in readings if reading.utcoffset() == moment.utcoffset()), None)
    return same or moment.astimezone(ZoneInfo(zone))


def _pack_time(clock: time) -> bytes:
    # With no date, a named zone has no offset, so `isoformat` leaves it out.
    return f"{clock.isoformat()} {getattr(clock.tzinfo, 'key', None) or ''}".rstrip().encode()


def _unpack_time(data: bytes) -> time:
    text, _, zone = data.decode().partition(" ")
    return time.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)) if zone else time.fromisoformat(text)


# A type's number is part of the journal's format: add to the table, never renumber.
_EXTENSIONS: dict[int, tuple[type, Callable[[Any], bytes], Callable[[bytes], Any]]] = {
    1: (Decimal, lambda number: str(number).encode(), lambda data: Decimal(data.decode())),
    2: (datetime, _pack_datetime, _unpack_datetime),
    3: (date, lambda day: day.isoformat().encode(), lambda data: date.fromisoformat(data.decode())),
    4: (time, _pack_time, _unpack_time),
    5: (
        timedelta,
        lambda span: pack([span.days, span.seconds, span.microseconds]),
        lambda data: timedelta(*unpack(data)),
    ),
    6: (UUID, lambda uuid: uuid.bytes, lambda data: UUID(bytes=data)),
    7: (
        int,
        lambda number: number.to_bytes(number.bit_length() // 8 + 1, signed=True),
        lambda data: int.from_bytes(data, signed=True),
    ),
    8: (Ref, lambda ref: pack([ref.digest, ref.size]), lambda data: Ref(*unpack(data))),
    9: (File, lambda file: pack([file.data, file.media_type, file.name]), lambda data: File(*unpack(data))),
    10: (Table, lambda table: pack([table.kind, table.data, table.description]), lambda data: Table(*unpack(data))),
}
_CODES = {kind: code for code, (kind, _, _) in _EXTENSIONS.items()}


def _extend(value: Any) -> Any:
    code = _CODES.get(type(value))
    if code:
        return msgpack.ExtType(code, _EXTENSIONS[code][1](value))
    if dataclasses.is_dataclass(value):
        return fields_of(value)
    given = value.__pydantic_fields_set__
    return {name: field for name, field in value.__dict__.items() if name in given}


def _restore(code: int, data: bytes) -> Any:
    return _EXTENSIONS[code][2](data)


def pack(value: Any) -> bytes:
    """Plain data as msgpack. One of Planray's own models is packed as the fields that it was given."""
    return _pack(value, _extend)


def _pack(value: Any, extend: Callable[[Any], Any]) -> bytes:
    packer = msgpack.Packer(default=extend, unicode_errors="surrogatepass", buf_size=1024)
    data: bytes = packer.pack(value)
    return data


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_restore, strict_map_key=False, unicode_errors="surrogatepass")


def unpacker() -> Any:
    """Takes packed values in pieces through `feed`, and yields each that is whole."""
    return msgpack.Unpacker(ext_hook=_restore, strict_map_key=False, unicode_errors="surrogatepass", max_buffer_size=0)


class _LargeTable(Exception):
    """Stops the packing. Searching every value for tables first would take longer than packing it."""


def _extend_unless_large_table(value: Any) -> Any:
    if type(value) is Table and type(value.data) is bytes and len(value.data) > INLINE_VALUE_BYTES:
        raise _LargeTable
    return _extend(value)


def stow(value: Any, blobs: dict[str, bytes], path: str = "value", inline: int = INLINE_VALUE_BYTES) -> Any:
    """A small value as it is. A large one goes into `blobs`, and its reference comes back.

    The data of a large table is set aside by itself, so that a plan can pass the table on without loading it.
    """
    if value is None or type(value) in (bool, float):
        return value
    try:
        data = _pack(value, _extend_unless_large_table)
    except _LargeTable:
        value = with_tables(value, lambda table: table.with_data(stow(table.data, blobs, path)))
        data = pack(value)
    if len(data) <= inline:
        return value
    if len(data) > MAX_VALUE_BYTES:
        raise PlanrayError(
            "value_too_large",
            f"{path} is {len(data) / 2**20:.0f} MB and the limit is {MAX_VALUE_BYTES // 2**20} MB; "
            "put it in a file or a bucket and pass its name",
        )
    ref = Ref(hashlib.sha256(data).hexdigest(), len(data))
    blobs[ref.digest] = data
    return ref


def refs_in(value: Any) -> dict[str, Ref]:
    """The references at any depth of `value`, by digest."""
    parts = [value]
    for part in parts:
        if type(part) is dict:
            parts += part.values()
        elif type(part) is list:
            parts += part
    return {part.digest: part for part in parts if type(part) is Ref}


def filled(value: Any, loaded: Mapping[str, Any]) -> Any:
    """`value` with each reference in it replaced by what `loaded` has under its digest."""
    if type(value) is Ref:
        return loaded[value.digest]
    if type(value) is dict:
        return {key: filled(member, loaded) for key, member in value.items()}
    return [filled(member, loaded) for member in value] if type(value) is list else value


def fingerprint(value: Any) -> str:
    """A digest that equal values share, whatever the order of their keys and however their numbers are written."""
    return hashlib.blake2b(pack(_canonical(value)), digest_size=16).hexdigest()


def _canonical(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _canonical(value[key]) for key in sorted(value, key=repr)}
    if kind is list:
        return [_canonical(member) for member in value]
    if kind is float or kind is Decimal:
        number = Decimal(str(value))
        if not number.is_finite() or abs(number.adjusted()) > 400:
            return number
        return int(number) if number == int(number) else Decimal(f"{number:f}".rstrip("0"))
    return value


def jsonable(value: Any) -> Any:
    """`value` for a strict JSON reader: what JSON has no word for becomes a string."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, dict):
        mapping = {_json_key(key): jsonable(member) for key, member in value.items()}
        # Keys such as 1 and "1" are one key in JSON.
        return mapping if len(mapping) == len(value) else jsonable(list(value.items()))
    if isinstance(value, list | tuple):
        return [jsonable(member) for member in value]
    if isinstance(value, int):
        # Python's own reader refuses a number of more than 4,300 digits.
        return value if value.bit_length() < 14_000 else str(Decimal(value))
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, BaseModel):
        return jsonable(dict(value))
    if isinstance(value, File):
        return as_json(value)
    if isinstance(value, Ref):
        return {"$ref": value.digest, "bytes": value.size}
    if isinstance(value, Table):
        return jsonable(value.description)
    if kind := table_kind(type(value)):
        from planray.contracts.tables import rows

        return jsonable(rows(value, kind))
    return str(value)


def _json_key(key: Any) -> str:
    simple = jsonable(key)
    return simple if isinstance(simple, str) else json.dumps(simple)


def from_json(text: str | bytes, strict: bool = True) -> Any:
    """JSON that a program or a model wrote. A number with more digits than a float has becomes a `Decimal`."""
    return json.loads(text, parse_float=_number, strict=strict)


def _number(text: str) -> float | Decimal:
    number = float(text)
    # Many programs print a float with 17 digits, so that 0.1 reads 0.10000000000000001. It is still that float.
    is_float = repr(number) == text or Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}"))
    return number if is_float else Decimal(text)


def to_json(value: Any, indent: int | None = None) -> str:
    text = json.dumps(jsonable(value), indent=indent, ensure_ascii=False, allow_nan=False)
    return text.encode(errors="backslashreplace").decode()


def preview(value: Any, length: int = 400) -> str:
    """The start of `value` as text of about `length` characters, at a cost that does not grow with the value."""
    if isinstance(value, Ref):
        return f"<{value.size:,} bytes>"
    text = to_json(trimmed(value, length))
    return text if len(text) <= 2 * length else f"{text[: 2 * length]}…"


def trimmed(value: Any, length: int) -> Any:
    """The start of `value`, in its own shape, cut to about `length` characters."""
    return _head(value, [length])


def _head(value: Any, room: list[int]) -> Any:
    if isinstance(value, Table):
        value = value.description
    elif kind := table_kind(type(value)):
        from planray.contracts.tables import describe

        value = describe(value, kind)
    if isinstance(value, dict | list):
        kept = {}
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if room[0] <= 0:
                break
            room[0] -= len(str(key)) + 4
            kept[key] = _head(member, room)
        more = len(value) - len(kept)
        if isinstance(value, list):
            return [*kept.values(), f"… {more} more"] if more else list(kept.values())
        return {**kept, "…": f"{more} more"} if more else kept
    if isinstance(value, File):
        value = repr(value)
    if isinstance(value, bytes) and len(value) > room[0]:
        value = reprlib.repr(value[:64])
    if isinstance(value, str) and len(value) > max(room[0], 40):
        value = f"{value[: max(room[0], 40)]}…"
    room[0] -= len(value) if isinstance(value, str) else 6
    return value
