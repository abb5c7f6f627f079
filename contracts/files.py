"""`File`: bytes that say what they are, so that a model can be shown them as an image or a document."""

import base64
import re
from collections.abc import Mapping
from typing import Any, Final

from pydantic_core import CoreSchema, core_schema

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)


class File:
    """The content of a file, with its media type, such as `image/png`. In JSON, `data` is base64."""

    # Not a dataclass, which pydantic would turn into a mapping whenever it dumps a model that holds one.
    __slots__ = ("data", "media_type", "name")

    def __init__(self, data: bytes, media_type: str, name: str | None = None) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"a File's data is bytes, not {type(data).__name__}")
        if not (isinstance(media_type, str) and _MEDIA_TYPE.fullmatch(media_type)):
            raise ValueError(f"a File's media_type is like 'image/png', not {media_type!r:.60}")
        if not isinstance(name, str | None):
            raise TypeError(f"a File's name is text, not {type(name).__name__}")
        self.data: Final = bytes(data)
        self.media_type: Final = media_type
        self.name: Final = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and all(getattr(self, name) == getattr(other, name) for name in self.__slots__)

    def __hash__(self) -> int:
        return hash((self.data, self.media_type, self.name))

    def __repr__(self) -> str:
        return f"<file {f'{self.name}, ' if self.name else ''}{self.media_type}, {len(self.data):,} bytes>"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(
            _validated, serialization=core_schema.plain_serializer_function_ser_schema(as_json, when_used="json")
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, Any]:
        fields = {
            "data": {"type": "string", "contentEncoding": "base64"},
            "media_type": {"type": "string"},
            "name": {"type": ["string", "null"]},
        }
        return {"type": "object", "title": "File", "properties": fields, "required": ["data", "media_type"]}


def as_json(file: File) -> dict[str, Any]:
    return {"data": base64.b64encode(file.data).decode(), "media_type": file.media_type, "name": file.name}


def _validated(value: Any) -> File:
    if isinstance(value, File):
        return value
    if not isinstance(value, Mapping) or value.keys() - {"name"} != {"data", "media_type"}:
        raise ValueError("expected a file, or a mapping with its data in base64, its media_type and perhaps its name")
    data = value["data"]
    try:
        return File(**{**value, "data": base64.b64decode(data, validate=True) if isinstance(data, str) else data})
    except TypeError as error:
        raise ValueError(str(error)) from None
