"""YAML 1.2 as plain data, with the line of each value. Nothing is constructed, and aliases count at full size."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from planray.contracts.errors import InvalidPlan, Problem
from planray.contracts.limits import MAX_ALIASED_VALUES, MAX_VALUE_DEPTH
from planray.runtime.language.spelling import quoted

_WORDS: dict[str, Any] = {"": None, "~": None, ".NaN": math.nan} | {
    spell(word): value
    for word, value in [("null", None), ("true", True), ("false", False), (".nan", math.nan), (".inf", math.inf)]
    for spell in (str.lower, str.upper, str.title)
}
_WORDS |= {f"-{word}": -math.inf for word, value in _WORDS.items() if value == math.inf}
# 00479 matches neither: a leading zero marks a code, whose zeros would be lost.
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,3999})|0x[0-9a-fA-F]{1,3000}|0o[0-7]{1,3000}")
_FRACTION = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]{1,9})?")
_TAGS = {None, "tag:yaml.org,2002:str", "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq"}
_MISREAD_IN_C = re.compile(r"(?m)[\x85\u2028\u2029]|(?:^|[\[{,])[ \t]*+\?[^\s,\[\]{}]")
_REFUSED_IN_C = (
    "found unexpected ':'",
    "found unknown directive name",
    "found invalid Unicode character escape code",
    "found a tab character where an indentation space is expected",
)
_NO_KEY: Any = object()


class _Merge(str):
    """A `<<` with no quotes and no tag. As a key, it merges mappings into its own."""


@dataclass
class DocumentLayout:
    """A document, with the line and the text of each member, by its container's `id` and its key."""

    data: Any = None
    lines: dict[int, dict[Any, int]] = field(default_factory=dict)
    written: dict[tuple[int, Any], str] = field(default_factory=dict)
    containers: list[Any] = field(default_factory=list)
    """Keeps the containers alive, so that Python cannot reuse an `id` that is a key here."""


def unreadable(message: str, line: int | None = None, cure: str | None = None, code: str = "syntax") -> InvalidPlan:
    return InvalidPlan([Problem(code, message, line=line, suggestion=cure)])


def fraction(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    number = float(text)
    return number if repr(number) == text or Decimal(repr(number)) == Decimal(text) else Decimal(text)


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    return fraction(text) if _FRACTION.fullmatch(text) else text


def load(text: str) -> DocumentLayout:
    from ruamel.yaml.error import YAMLError

    try:
        try:
            return _parse(text)
        except YAMLError:
            if "\t" not in text:
                raise
            return _parse(_without_separating_tabs(text))
    except YAMLError as error:
        raise explained(error, text) from None


def _parse(text: str) -> DocumentLayout:
    from ruamel.yaml.error import MarkedYAMLError

    # The C parser is some twenty times as fast, but it knows YAML 1.1, in which `{url: http://a}` is an error
    # and `[?x]` holds a mapping.
    if not _MISREAD_IN_C.search(text):
        try:
            return _Builder().build(_events(text, fast=True))
        except MarkedYAMLError as error:
            if error.problem not in _REFUSED_IN_C and "?" not in _line_of(error, text)[1]:
                raise
    return _Builder().build(_events(text, fast=False))


def _events(text: str, *, fast: bool) -> Iterator[Any]:
    from ruamel.yaml.cyaml import CParser  # type: ignore[attr-defined]

    from planray.runtime.language.yaml_scanner import events

    return iter(CParser(text).get_event, None) if fast else events(text)


def _without_separating_tabs(text: str) -> str:
    """YAML allows a tab wherever it neither indents nor is content, and the parsers refuse some of those."""
    spaced = re.sub(r"(?m)^ *+\t[ \t]*+(?=[^\s#])|\t", lambda tab: tab[0] if _indents(tab) else " ", text)
    scalars = [event for event in _events(spaced, fast=False) if hasattr(event, "value")]
    starts = [event.start_mark.index for event in scalars]

    def restored(tab: re.Match[str]) -> str:
        before = bisect_left(starts, tab.start())
        return "\t" if before and tab.start() < scalars[before - 1].end_mark.index else spaced[tab.start()]

    return re.sub("\t", restored, text)


def _indents(tab: re.Match[str]) -> bool:
    starts_line = tab.string[tab.start() - 1 : tab.start()] in ("", "\n")
    return starts_line and tab.string[tab.end() : tab.end() + 1] not in " \t\n#"


def _line_of(error: Exception, text: str) -> tuple[int, str]:
    mark = getattr(error, "problem_mark", None)
    unprintable = None if mark else re.search("[\0-\x08\v\f\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
    index = mark.line if mark else text.count("\n", 0, unprintable.start() if unprintable else 0)
    lines = text.rstrip("\n").split("\n", index + 1)
    index = min(index, len(lines) - 1)
    return index + 1, lines[index]


def explained(error: Exception, text: str) -> InvalidPlan:
    number, line = _line_of(error, text)
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    if "incompatible YAML" in problem:
        return unreadable("this version of YAML is not read", number, "write %YAML 1.2, or remove the line")
    if re.match(r" *\t", line):
        return unreadable("a tab is used for indentation", number, "indent with spaces")
    if template := re.search(r"""(?<!["'])\$\{[^}]*\}?""", line):
        example = f'put the whole value in quotes, as in "{template[0][:60]}"'
        return unreadable("YAML cannot read this ${…} without quotes", number, example)
    if line.startswith("```"):
        return unreadable("this is a Markdown code fence", number, "keep only the text between the fences")
    if space := re.search("(?m)(?:^ *|[:-])[\xa0\u3000]", text):
        message = "a no-break or full-width space stands where YAML needs a plain one"
        return unreadable(message, text.count("\n", 0, space.start()) + 1, "retype it")
    cure = 'put a value that holds ": " in quotes, and check the indentation' if "mapping values" in problem else None
    opened = getattr(error, "context_mark", None)
    if opened and opened.line + 1 != number:
        problem += f", {getattr(error, 'context', '')} that starts on line {opened.line + 1}"
    return unreadable(f"not valid YAML: {problem}", number, cure)


@dataclass(slots=True)
class _OpenContainer:
    """A list or mapping that has not ended."""

    container: Any
    anchor: str | None = None
    line: int = 1
    size_before: int = 0
    key: Any = _NO_KEY
    lines: dict[Any, int] = field(default_factory=dict)


class _Builder:
    """Builds a `DocumentLayout` from the parser's events."""

    def __init__(self) -> None:
        self._layout = DocumentLayout()
        self._documents: list[Any] = []
        self._open = [_OpenContainer(self._documents)]
        self._anchors: dict[str, tuple[Any, str | None, int]] = {}
        self._size = 0
        self._aliased = 0
        self._problems: list[Problem] = []

    def build(self, events: Iterable[Any]) -> DocumentLayout:
        handlers = {
            "ScalarEvent": self._on_scalar,
            "AliasEvent": self._on_alias,
            "MappingStartEvent": lambda event: self._on_start(event, {}),
            "SequenceStartEvent": lambda event: self._on_start(event, []),
            "MappingEndEvent": self._on_end,
            "SequenceEndEvent": self._on_end,
        }
        for event in events:
            if handler := handlers.get(type(event).__name__):
                handler(event)
        written = [at for at, document in enumerate(self._documents) if document is not None]
        if len(written) > 1:
            raise unreadable("the file holds a second document", self._open[0].lines[written[1]], "remove the ---")
        if self._problems:
            raise InvalidPlan(self._problems[:100])
        self._layout.data = self._documents[written[0]] if written else None
        return self._layout

    def _check_tag(self, event: Any) -> None:
        if (tag := event.tag) not in _TAGS:
            message = f"{quoted(tag.replace('tag:yaml.org,2002:', '!!'))} is a YAML tag, and tags are not read"
            cure = "put the value in quotes; in a condition, write `not` for !"
            self._problems.append(Problem("yaml_tag", message, line=event.start_mark.line + 1, suggestion=cure))

    def _on_scalar(self, event: Any) -> None:
        text = value = event.value
        if event.tag is not None:
            self._check_tag(event)
        elif not event.style:
            value = _scalar(text)
            text = _Merge(text) if text == "<<" else text
        size = 1 + len(text) // 32
        self._size += size
        if event.anchor:
            self._anchors[event.anchor] = value, text, size
        self._add(value, text, event.start_mark.line + 1)

    def _on_alias(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if event.anchor not in self._anchors:
            message = f"{quoted('*' + event.anchor)} is an alias, and no finished value before it has that anchor"
            raise unreadable(message, line, "if it is text, put it in quotes")
        value, text, size = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise unreadable(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values", line, code="too_large")
        self._add(value, text, line)

    def _on_start(self, event: Any, container: Any) -> None:
        self._check_tag(event)
        line = event.start_mark.line + 1
        if len(self._open) > MAX_VALUE_DEPTH:
            raise unreadable(f"values are nested more than {MAX_VALUE_DEPTH} levels deep", line, code="too_deep")
        self._open.append(_OpenContainer(container, event.anchor, line, self._size))
        self._size += 1

    def _on_end(self, event: Any) -> None:
        ended = self._open.pop()
        self._layout.lines[id(ended.container)] = ended.lines
        self._layout.containers.append(ended.container)
        if ended.anchor:
            self._anchors[ended.anchor] = ended.container, None, self._size - ended.size_before
        self._add(ended.container, None, ended.line)

    def _add(self, value: Any, text: str | None, line: int) -> None:
        parent = self._open[-1]
        if type(parent.container) is list:
            key: Any = len(parent.container)
            parent.container.append(value)
            parent.lines[key] = line
        elif parent.key is _NO_KEY:
            self._take_key(parent, value, text, line)
            return
        else:
            key, parent.key = parent.key, _NO_KEY
            if type(key) is _Merge and text is None:
                self._merge(parent.container, value, line)
            else:
                key = str(key) if type(key) is _Merge else key
                parent.container[key] = value
        if text is not None and type(value) is not str:
            self._layout.written[id(parent.container), key] = text

    def _take_key(self, parent: _OpenContainer, value: Any, text: str | None, line: int) -> None:
        if text is None:
            raise unreadable("a list or mapping is used as a key", line, 'a reference is written "${name}", in quotes')
        key = parent.key = value if type(value) is int and len(text) < 19 else text
        if key in parent.lines:
            message = f"the key {quoted(key)} is already given on line {parent.lines[key]}"
            cure = "keep one; if a new step starts here, put a - before it" if key == "id" else "keep one"
            self._problems.append(Problem("duplicate_key", message, line=line, suggestion=cure))
        parent.lines[key] = line

    def _merge(self, into: dict[Any, Any], merged: Any, line: int) -> None:
        for mapping in merged if type(merged) is list else [merged]:
            if type(mapping) is not dict:
                raise unreadable("<< merges only mappings", line)
            for key in mapping:
                if key not in into:
                    into[key] = mapping[key]
                    if text := self._layout.written.get((id(mapping), key)):
                        self._layout.written[id(into), key] = text
