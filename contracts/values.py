"""The values that steps exchange. What `plain` accepts comes back from `pack` and `unpack` exactly."""

import base64
import dataclasses
import hashlib
import json
import math
import reprlib
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
from pydantic import BaseModel

from planray.contracts.errors import PlanrayError
from planray.contracts.files import File, as_json
from planray.contracts.limits import INLINE_VALUE_BYTES, MAX_VALUE_BYTES, MAX_VALUE_DEPTH


@dataclasses.dataclass(frozen=True, slots=True)
class Ref:
    """Stands for a large value: a whole result, a whole argument or a whole list of items, never a part of one.

    Only a request to a model has references inside it.
    """

    digest: str
    size: int


_SCALARS = frozenset({type(None), bool, int, float, str, bytes, Decimal, datetime, date, time, timedelta, UUID})


def plain(value: Any, path: str = "value") -> Any:
    """`value` as plain data, or an error that names the path to what cannot be stored."""
    try:
        return _plain(value, 0)
    except _Unstorable as error:
        where = "".join(reversed(error.trail[-12:]))
        raise PlanrayError("unstorable_value", f"{path}{where} {error}") from None


class _Unstorable(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.trail: list[str] = []


def _plain(value: Any, depth: int) -> Any:
    if type(value) in _SCALARS:
        return value
    if depth > MAX_VALUE_DEPTH:
        raise _Unstorable(f"is nested more than {MAX_VALUE_DEPTH} levels deep, or contains itself")
    if type(value) is File:
        return value
    if isinstance(value, Mapping):
        return {_key(key): _member(member, key, depth) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_member(member, index, depth) for index, member in enumerate(value)]
    if isinstance(value, set | frozenset):
        members = _plain(list(value), depth)
        comparable = all(type(member) in (int, float) for member in members)
        return sorted(members, key=None if comparable else str)
    return _plain(_simpler(value), depth + 1)


def _member(value: Any, key: Any, depth: int) -> Any:
    try:
        return _plain(value, depth + 1)
    except _Unstorable as error:
        error.trail.append(f".{key}" if isinstance(key, str) else f"[{key!r}]")
        raise


def _key(key: Any) -> Any:
    simple = _plain(key, 0)
    if type(simple) not in _SCALARS:
        raise _Unstorable(f"has the key {key!r}; a key must be text, a number or another single value")
    return simple


def _simpler(value: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        return value.item()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for kind, simplify in _SIMPLER:
        if isinstance(value, kind):
            return simplify(value)
    raise _Unstorable(f"is a {type(value).__name__}, which cannot be stored; use plain data")


_SIMPLER: list[tuple[Any, Callable[[Any], Any]]] = [
    (BaseModel, lambda model: model.model_dump(warnings=False)),
    (Enum, lambda member: member.value),
    (PurePath, str),
    (bytes | bytearray | memoryview, bytes),
    (str, lambda text: "".join(text)),
    (int, int),
    (float, float),
    (datetime, lambda moment: datetime.combine(moment.date(), moment.timetz())),
]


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


# A type's number is part of the journal's format: add to the table, never renumber.
_EXTENSIONS: dict[int, tuple[type, Callable[[Any], bytes], Callable[[bytes], Any]]] = {
    1: (Decimal, lambda number: str(number).encode(), lambda data: Decimal(data.decode())),
    2: (datetime, _pack_datetime, _unpack_datetime),
    3: (date, lambda day: day.isoformat().encode(), lambda data: date.fromisoformat(data.decode())),
    4: (time, lambda clock: clock.isoformat().encode(), lambda data: time.fromisoformat(data.decode())),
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
}
_CODES = {kind: code for code, (kind, _, _) in _EXTENSIONS.items()}


def _extend(value: Any) -> Any:
    code = _CODES.get(type(value))
    if code:
        return msgpack.ExtType(code, _EXTENSIONS[code][1](value))
    if dataclasses.is_dataclass(value):
        return _simpler(value)
    given = value.__pydantic_fields_set__
    return {name: field for name, field in value.__dict__.items() if name in given}


def _restore(code: int, data: bytes) -> Any:
    return _EXTENSIONS[code][2](data)


def pack(value: Any) -> bytes:
    """Plain data as msgpack. One of Planray's own models is packed as the fields that it was given."""
    packer = msgpack.Packer(default=_extend, unicode_errors="surrogatepass", buf_size=1024)
    data: bytes = packer.pack(value)
    return data


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, ext_hook=_restore, strict_map_key=False, unicode_errors="surrogatepass")


def unpacker() -> Any:
    """Takes packed values in pieces through `feed`, and yields each that is whole."""
    return msgpack.Unpacker(ext_hook=_restore, strict_map_key=False, unicode_errors="surrogatepass", max_buffer_size=0)


def stow(value: Any, blobs: dict[str, bytes], path: str = "value", inline: int = INLINE_VALUE_BYTES) -> Any:
    """A small value as it is. A large one goes into `blobs`, and its reference comes back."""
    if value is None or type(value) in (bool, float):
        return value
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
    if type(value) is Ref:
        return {value.digest: value}
    members = value.values() if type(value) is dict else value if type(value) is list else ()
    return {digest: ref for member in members for digest, ref in refs_in(member).items()}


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
        return {_json_key(key): jsonable(member) for key, member in value.items()}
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
    return str(value)


def _json_key(key: Any) -> str:
    simple = jsonable(key)
    return simple if isinstance(simple, str) else json.dumps(simple)


def to_json(value: Any, indent: int | None = None) -> str:
    text = json.dumps(jsonable(value), indent=indent, ensure_ascii=False, allow_nan=False)
    return text.encode(errors="backslashreplace").decode()


def preview(value: Any, length: int = 400) -> str:
    """The start of `value` as text of about `length` characters, at a cost that does not grow with the value."""
    if isinstance(value, Ref):
        return f"<{value.size:,} bytes>"
    text = to_json(_head(value, [length]))
    return text if len(text) <= 2 * length else f"{text[: 2 * length]}…"


def _head(value: Any, room: list[int]) -> Any:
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
