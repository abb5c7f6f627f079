"""Values as text for the page. They become text on the server, so that a browser never rounds a number."""

from collections.abc import Mapping
from typing import Any

from planray.contracts.values import Ref, preview, tables_in, to_json
from planray.runtime.state.blobs import BlobCache

BRIEF = 600
WHOLE = 50_000
"""Characters of a value: for any step, and for a wait or the step that was asked for."""
_LOADED_BYTES = 16 * 2**20


def clipped(text: str, length: int = BRIEF) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_inline(args: dict[str, Any]) -> bool:
    """Whether the arguments are all here, and none is stored elsewhere as a large value or a table is."""
    return not any(type(value) is Ref for value in args.values()) and not any(tables_in(args))


def as_text(value: Any, length: int = BRIEF) -> str:
    """Text as it is, a date or a Decimal without quotes, and anything else as JSON, a line to a member if long."""
    if isinstance(value, str):
        return clipped(value, length)
    short = preview(value, length)
    if not isinstance(value, dict) or not 45 < len(short) <= length or "…" in short:
        return short.strip('"')
    return "{\n" + ",\n".join(f"  {to_json({key: member})[1:-1]}" for key, member in value.items()) + "\n}"


def named_values(values: Mapping[str, Any], length: int) -> list[dict[str, Any]]:
    """`quoted` tells the text "12" from the number."""
    return [
        {"name": str(name), "text": as_text(value, length), "quoted": isinstance(value, str)}
        for name, value in values.items()
    ]


class Loader:
    """Loads stored values for one reply. Once it has loaded its share, a value stays a reference, shown as its size."""

    def __init__(self, blobs: BlobCache) -> None:
        self._blobs = blobs
        self._room = _LOADED_BYTES

    def __call__(self, value: Any) -> Any:
        if type(value) is not Ref or value.size > self._room:
            return value
        self._room -= value.size
        return self._blobs.get(value)
