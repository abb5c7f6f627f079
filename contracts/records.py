"""The base of Planray's own models, and how a list of them reaches the journal or a client."""

import gc
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from planray.contracts.values import pack, unpack


class Model(BaseModel):
    # Schemas are built on first use, so a command pays only for the models that it touches.
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Record(Model):
    """A model that is stored by itself: an event or a decision."""

    type: ClassVar[str]
    """The name that it is stored under. Journals hold it, so it never changes. Only a base class has none."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "type" in vars(cls) and _RECORDS.setdefault(cls.type, cls) is not cls:
            raise TypeError(f"two records are called {cls.type}")


_RECORDS: dict[str, type[Record]] = {}


def encode(records: Iterable[Record]) -> bytes:
    return pack([(record.type, _given(record)) for record in records])


def _given(record: Record) -> dict[str, Any]:
    """What `pack` would make of the record, without its call back into Python."""
    fields = record.__dict__
    return {name: fields[name] for name in record.__pydantic_fields_set__}


def restore(type: str, fields: dict[str, Any]) -> Any:
    return _RECORDS[type].model_validate(fields)


def decode(data: bytes) -> list[Any]:
    return [_RECORDS[name].__pydantic_validator__.validate_python(fields) for name, fields in unpack(data)]


def decode_only(data: bytes, types: Container[str]) -> list[Any]:
    """The records that are stored under one of these names."""
    return [restore(name, fields) for name, fields in unpack(data) if name in types]


@contextmanager
def in_bulk() -> Iterator[None]:
    """Hold the garbage collector while very many lasting objects are made. It would double the time, and free none."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
