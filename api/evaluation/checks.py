"""Checks that are written in a suite's file. An agent answers in words and a plan in data, so both are read as text."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from pydantic import Field, NonNegativeInt

from planray.contracts.errors import PlanrayError
from planray.contracts.records import Model
from planray.contracts.values import jsonable
from planray.runtime.language.expressions import MappingLookup, holds
from planray.runtime.language.graph import steps_named

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


class Verdict(Model):
    """Whether a trial passed its task's checks, and why not."""

    passed: bool
    why: str = ""
    score: float | None = Field(default=None, ge=0, le=1)
    """Partial credit."""
    harmful: NonNegativeInt | None = None
    """Changes that the goal did not ask for. Only a hook can know."""


def require_readable(condition: str | None) -> None:
    if unknown := sorted(steps_named(condition) - {"text", "state"}):
        raise PlanrayError("invalid_suite", f"there is no name {unknown[0]}; a check sees output, text and state")


def as_text(output: Any) -> str:
    """An answer's keys and values, one on each line."""
    return "\n".join(str(leaf) for leaf in _leaves(jsonable(output)))


def against_expected(expected: Any, output: Any) -> Verdict:
    text = as_text(output)
    missing = [str(leaf) for leaf in _leaves(expected) if not _mentions(text, leaf)]
    return Verdict(passed=not missing, why=f"the answer lacks {', '.join(missing)}" if missing else "")


def against_condition(condition: str, output: Any, state: Any) -> Verdict:
    try:
        passed = holds(condition, MappingLookup({"output": output, "text": as_text(output), "state": state}))
    except PlanrayError as error:
        return Verdict(passed=False, why=f"{condition} cannot be evaluated: {error}")
    return Verdict(passed=passed, why="" if passed else f"{condition} is false")


def together(verdicts: list[Verdict]) -> Verdict:
    """One verdict for all of a task's checks. The hook's comes last, and alone has a score or counts harm."""
    why = "; ".join(verdict.why for verdict in verdicts if verdict.why)
    return verdicts[-1].model_copy(update={"passed": all(verdict.passed for verdict in verdicts), "why": why})


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from _leaves(list(value.items()))
    elif isinstance(value, list | tuple):
        for member in value:
            yield from _leaves(member)
    elif value is not None:
        yield value


def _mentions(text: str, wanted: Any) -> bool:
    if isinstance(wanted, bool):
        return any(_mentions(text, word) for word in (("true", "yes") if wanted else ("false", "no")))
    if isinstance(wanted, int | float | Decimal):
        return Decimal(str(wanted)) in {Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)}
    return bool(re.search(rf"(?<!\w){re.escape(_folded(str(wanted)))}(?!\w)", _folded(text)))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
