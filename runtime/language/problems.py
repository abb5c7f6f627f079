"""Gathers a plan's problems, giving each its path and its line."""

import re
from typing import Any

from planray.contracts.errors import InvalidPlan, Problem
from planray.runtime.language.source import Source
from planray.runtime.language.spelling import quoted
from planray.runtime.language.templates import Path

MOST_LISTED = 100


def path_text(path: Path) -> str:
    parts = (
        f".{key}" if isinstance(key, str) and re.fullmatch(r"[\w$-]{1,80}", key) else f"[{quoted(key)}]" for key in path
    )
    return "".join(parts).removeprefix(".")


class Problems:
    """The problems found in a plan so far. `raise_any` raises them together as `InvalidPlan`."""

    def __init__(self, source: Source | None = None) -> None:
        self._source = source
        # A bare list of steps has no `steps` key in its text.
        self._skipped = int(source is not None and isinstance(source.data, list))
        self._found: dict[Problem, None] = {}

    def add(self, code: str, message: str, path: Path, cure: str | None = None) -> None:
        """Raises InvalidPlan once there are more problems than anyone would read."""
        if len(self._found) == MOST_LISTED:
            more = Problem("too_many_problems", f"there are more problems than these {MOST_LISTED}")
            raise InvalidPlan([*self._in_order(), more])
        line = self._source.line(path[self._skipped :]) if self._source else None
        self._found[Problem(code, message, path_text(path), line, cure)] = None

    def written(self, path: Path) -> str | None:
        return self._source.written(path[self._skipped :]) if self._source else None

    def restore_text(self, container: Any, key: Any, path: Path) -> None:
        """Gives back its source text to a value that was meant as text and was read as a number."""
        if not isinstance(container[key], str | list | dict | None):
            container[key] = self.written((*path, key)) or container[key]

    def raise_any(self) -> None:
        if self._found:
            raise InvalidPlan(self._in_order())

    def _in_order(self) -> list[Problem]:
        return sorted(self._found, key=lambda problem: problem.line or 0)
