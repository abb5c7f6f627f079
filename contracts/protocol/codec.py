"""How messages cross a process boundary: as their fields in order, with no names and no validation.

They pass only between processes of one release, and a step needs five. What is stored is a `Record`, which has both.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter

from planray.contracts.values import pack, unpack


class Message:
    __slots__ = ()


M = TypeVar("M", bound=Message)


class _Layout:
    def __init__(self, kind: type[Any]) -> None:
        self.kind = kind
        names = [field.name for field in fields(kind)]
        self.row: Callable[[Message], Any] = attrgetter("__class__.__name__", *names)
        if not names:
            self.row = lambda _: [kind.__name__]

    @cached_property
    def nested(self) -> list[tuple[str, TypeAdapter[Any]]]:
        """The fields that hold models or tuples, which arrive as dicts and lists."""
        return [(name, TypeAdapter(hint)) for name, hint in get_type_hints(self.kind).items() if _is_nested(hint)]


def _is_nested(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    is_flattened = isinstance(kind, type) and issubclass(kind, BaseModel | Message | tuple)
    return is_flattened or any(map(_is_nested, get_args(annotation)))


_LAYOUTS: dict[str, _Layout] = {}


@dataclass_transform()
def message(kind: type[M]) -> type[M]:
    kind = dataclass(slots=True)(kind)
    _LAYOUTS[kind.__name__] = _Layout(kind)
    return kind


def pack_messages(messages: Iterable[Message]) -> bytes:
    return pack([_LAYOUTS[type(each).__name__].row(each) for each in messages])


def unpack_messages(data: bytes) -> list[Message]:
    messages = []
    for row in unpack(data):
        layout = _LAYOUTS[row.pop(0)]
        each = layout.kind(*row)
        for name, adapter in layout.nested:
            if (value := getattr(each, name)) is not None and value != []:
                setattr(each, name, adapter.validate_python(value))
        messages.append(each)
    return messages
