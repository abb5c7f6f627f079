"""Fills in `${…}` anywhere in a value. Text that has been put in is never scanned again."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from planray.contracts.limits import MAX_VALUE_BYTES
from planray.runtime.language.expressions import NameLookup, value_of
from planray.runtime.language.meter import CostMeter, ExpressionError, as_text
from planray.runtime.language.syntax import Expression, closing, parse

Path = tuple[Any, ...]
"""Keys and indexes from the top of a document."""

_OPENING = re.compile(r"\$?\$\{")
_UNCHECKED_EXPRESSIONS = 16


def split(text: str) -> Iterator[tuple[bool, str]]:
    """The pieces of `text` in order, each with whether it is the source of an expression."""
    at = 0
    while opening := _OPENING.search(text, at):
        if opening.start() > at:
            yield False, text[at : opening.start()]
        if opening[0] == "$${":
            yield False, "${"
            at = opening.end()
        else:
            at = closing(text, opening.end()) + 1
            yield True, text[opening.end() : at - 1]
    if at < len(text):
        yield False, text[at:]


@lru_cache(maxsize=8192)
def pieces(text: str) -> tuple[str | Expression, ...]:
    return tuple(parse(piece) if is_source else piece for is_source, piece in split(text))


def templated(template: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Each string in `template` that holds `${`, with its path."""
    if isinstance(template, str):
        if "${" in template:
            yield path, template
    elif isinstance(template, dict):
        for key, member in template.items():
            if isinstance(key, str) and "${" in key:
                yield (*path, key), key
            yield from templated(member, (*path, key))
    elif isinstance(template, list):
        for index, member in enumerate(template):
            yield from templated(member, (*path, index))


def render(template: Any, names: NameLookup) -> Any:
    """`template` with its expressions replaced. A string that is exactly one `${…}` gives the value itself."""
    filled: list[Any] = []
    result = _render(template, names, filled)
    if len(filled) > _UNCHECKED_EXPRESSIONS:
        # A template may name one large value many times. Here they share memory, but storing the result copies
        # each one, so charge for the copies now.
        CostMeter().to_plain(filled)
    return result


def _render(template: Any, names: NameLookup, filled: list[Any]) -> Any:
    kind = type(template)
    if kind is str:
        if "${" not in template:
            return template
        parts = pieces(template)
        if len(parts) > 1 or isinstance(parts[0], str):
            return _text(parts, names, filled)
        filled.append(value_of(parts[0], names))
        return filled[-1]
    if kind is dict:
        return {_key(key, names, filled): _render(member, names, filled) for key, member in template.items()}
    if kind is list:
        return [_render(member, names, filled) for member in template]
    return template


def _key(key: Any, names: NameLookup, filled: list[Any]) -> Any:
    return _text(pieces(key), names, filled) if type(key) is str and "${" in key else key


def _text(parts: tuple[str | Expression, ...], names: NameLookup, filled: list[Any]) -> str:
    texts, length = [], 0
    for part in parts:
        if not isinstance(part, str):
            filled.append(value_of(part, names))
            part = as_text(filled[-1])
        texts.append(part)
        length += len(part)
        if length > MAX_VALUE_BYTES:
            raise ExpressionError("value_too_large", f"the text is longer than {MAX_VALUE_BYTES // 2**20} MB")
    return "".join(texts)
