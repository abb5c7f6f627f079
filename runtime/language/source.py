"""A YAML or JSON document as plain data that remembers where, and how, each value was written."""

import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, BinaryIO

from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.limits import MAX_PLAN_BYTES, MAX_VALUE_DEPTH
from planray.runtime.language.spelling import quoted
from planray.runtime.language.yaml_reader import DocumentLayout, fraction, load, unreadable


class Source:
    """A parsed document: its `data`, its `text`, and the line on which each value was written."""

    def __init__(self, data: Any, text: str, layout: DocumentLayout | None = None) -> None:
        self.data = data
        self.text = text
        self._given = layout

    @cached_property
    def _layout(self) -> DocumentLayout:
        # The JSON parser gives no line numbers. When a problem needs one, parse the text again as YAML, which accepts
        # all JSON except some unusual keys.
        try:
            return self._given or load(self.text.replace("\t", " "))
        except InvalidPlan:
            return DocumentLayout()

    def line(self, path: Sequence[Any]) -> int | None:
        """The line of the value at `path`, a series of keys and indexes, or of the nearest value around it."""
        line, value = None, self._layout.data
        for key in path:
            if not _has(value, key):
                break
            line, value = self._layout.lines[id(value)].get(key, line), value[key]
        return line

    def written(self, path: Sequence[Any]) -> str | None:
        """The text of the number or truth value at `path`: `3.10`, not 3.1."""
        parent, value = None, self._layout.data
        for key in path:
            if not _has(value, key):
                return None
            parent, value = value, value[key]
        return self._layout.written.get((id(parent), path[-1]))


def _has(container: Any, key: Any) -> bool:
    if isinstance(container, list):
        return isinstance(key, int) and key < len(container)
    return isinstance(container, dict) and key in container


def too_large() -> InvalidPlan:
    cure = "pass large data as an input, or use for_each"
    return unreadable(f"the plan is larger than {MAX_PLAN_BYTES // 2**20} MB", cure=cure, code="too_large")


def read(text: str, *, only_json: bool = False) -> Source:
    """Raises InvalidPlan, with the line, for text that cannot be read or is ambiguous."""
    if len(text) > MAX_PLAN_BYTES or len(text.encode(errors="replace")) > MAX_PLAN_BYTES:
        raise too_large()
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if (only_json and text.strip()) or re.match(r"\s*[\[{]", text):
        try:
            return Source(json.loads(text, object_pairs_hook=_unique, parse_float=fraction), text)
        except InvalidPlan:
            load(text.replace("\t", " "))  # The YAML reader raises the same fault with its line.
            raise
        except RecursionError:
            raise unreadable(f"values are nested more than {MAX_VALUE_DEPTH} levels deep", code="too_deep") from None
        except json.JSONDecodeError as error:
            if only_json and not text.startswith("```"):
                cure = "JSON has double quotes, no comments and no comma after the last member"
                raise unreadable(f"not valid JSON at column {error.colno}: {error.msg}", error.lineno, cure) from None
        except (ValueError, ArithmeticError):
            raise unreadable("a number has too many digits", cure="put it in quotes") from None
    try:
        layout = load(text)
    except UnicodeEncodeError:
        raise unreadable("the text is not UTF-8", cure="save it as UTF-8") from None
    return Source(layout.data, text, layout)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise unreadable(f"the key {quoted(key)} is given twice", cure="keep one", code="duplicate_key")
        mapping[key] = value
    return mapping


def read_file(path: str | os.PathLike[str]) -> Source:
    try:
        with open(path, "rb") as file:
            return read_stream(file, only_json=os.fspath(path).lower().endswith(".json"))
    except OSError as error:
        raise PlanrayError("unreadable_file", f"cannot read {os.fspath(path)}: {error.strerror}") from None


def read_stream(stream: BinaryIO, *, only_json: bool = False) -> Source:
    data = stream.read(MAX_PLAN_BYTES + 1)
    if len(data) > MAX_PLAN_BYTES:
        raise too_large()
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise unreadable("the text is not UTF-8", data.count(b"\n", 0, error.start) + 1, "save it as UTF-8") from None
    return read(text, only_json=only_json)
