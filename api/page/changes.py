"""What a version changed, as the words that went and came, with a little of what surrounds them."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from planray.contracts.plan import Change
from planray.contracts.values import to_json
from planray.page.text import BRIEF, clipped

LISTED = 30
_CONTEXT = 60
"""Characters kept on each side of a change."""
_COMPARED = 2000
"""Words. Matching takes quadratic time, so a longer stretch that differs is shown as replaced whole."""
_PARTS = 60

Part = tuple[str, str]
"""`same`, `removed` or `added`, and the text."""


def changes(diff: Sequence[Change]) -> dict[str, Any]:
    listed = [
        {"action": change.action, "step": change.step, "field": change.field, "parts": _parts(change)}
        for change in diff[:LISTED]
    ]
    return {"listed": listed, "more": len(diff) - len(listed)}


def _parts(change: Change) -> list[Part]:
    before, after = (re.findall(r"\w+|\s+|.", _written(side)) for side in (change.before, change.after))
    parts = [(kind, "".join(words)) for kind, words in _compared(before, after) if words]
    shown = [(kind, _around(text) if kind == "same" else clipped(text, BRIEF)) for kind, text in parts[:_PARTS]]
    return [*shown, ("same", " … and more changes")] if len(parts) > _PARTS else shown


def _compared(before: list[str], after: list[str]) -> Iterator[tuple[str, list[str]]]:
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    yield "same", before[:start]
    if len(old) + len(new) > _COMPARED:
        yield from (("removed", old), ("added", new))
    else:
        for action, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
            yield from [("same", old[a:b])] if action == "equal" else [("removed", old[a:b]), ("added", new[c:d])]
    yield "same", before[len(before) - end :]


def _shared(one: list[str], other: list[str]) -> int:
    """How many words both begin with."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _written(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else to_json(value)


def _around(text: str) -> str:
    return text if len(text) <= 3 * _CONTEXT else f"{text[:_CONTEXT]} … {text[-_CONTEXT:]}"
