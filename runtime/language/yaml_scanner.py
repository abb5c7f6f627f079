"""ruamel.yaml's Python parser, corrected where it departs from YAML 1.2 or raises something other than a YAMLError."""

from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scanner import Scanner, ScannerError

_BRACKETS = ",[]{}"
"""What ends a text without quotes inside brackets."""


def events(text: str) -> Iterator[Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    parsed: Iterator[Any] = yaml.parse(text)
    return parsed


class _Scanner(Scanner):
    # Even under `%YAML 1.1`, where the library would never get past the ? in `[?x]`.
    scanner_processing_version = (1, 2)

    def fetch_more_tokens(self) -> Any:
        try:
            return super().fetch_more_tokens()
        except (ValueError, OverflowError):
            raise ScannerError(None, None, "an escape or a number is out of range", self.reader.get_mark()) from None

    def scan_yaml_directive_value(self, start_mark: Any) -> Any:
        version = super().scan_yaml_directive_value(start_mark)
        if version not in ((1, 1), (1, 2)):
            raise ScannerError(None, None, "found incompatible YAML document", start_mark)
        return version

    def check_key(self) -> Any:
        # Inside brackets, the library takes every ? as the mark of a key. In `[?x=1]` it starts a text.
        return super().check_key() and self.reader.peek(1) in "\0 \t\n\x85\u2028\u2029,[]{}"

    def check_plain(self) -> Any:
        # This is asked only once `check_key` has said no.
        return self.reader.peek() == "?" or super().check_plain()

    def check_value(self) -> Any:
        return super().check_value() or (self.flow_level and self.reader.peek(1) in _BRACKETS)

    def scan_plain(self) -> Any:
        # In `{a:, b: 1}` the first key is `a`. The library ends a key only at a colon and a space, so it is shown one.
        if not (self.flow_level and self.flow_level in self.possible_simple_keys):
            return super().scan_plain()
        peek = self.reader.peek
        self.reader.peek = lambda at=0: " " if at and peek(at) in _BRACKETS and peek(at - 1) == ":" else peek(at)
        try:
            return super().scan_plain()
        finally:
            del self.reader.peek

    def scan_flow_scalar(self, style: Any) -> Any:
        # As in JSON, "\ud83d\ude00" is one character. The library leaves two halves, which UTF-8 cannot hold.
        token = super().scan_flow_scalar(style)
        token.value = token.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return token
