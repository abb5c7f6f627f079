"""Names and values as they appear in messages: short, escaped, and with the nearest known name."""

import difflib
from collections.abc import Collection
from itertools import islice
from typing import Any

from planray.contracts.values import preview

_MOST_COMPARED = 2_000


def quoted(value: Any) -> str:
    if isinstance(value, str):
        return repr(value if len(value) <= 80 else f"{value[:80]}…")
    return preview(value, 40)


def listing(names: Collection[Any], most: int = 12) -> str:
    shown = [
        name if isinstance(name, str) and len(name) < 40 and name.isprintable() else quoted(name)
        for name in islice(names, most)
    ]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def nearest(name: str, known: Collection[str]) -> str | None:
    """The question "did you mean …?", if one of `known` is close to `name`."""
    folded = {candidate.casefold(): candidate for candidate in islice(known, _MOST_COMPARED)}
    close = difflib.get_close_matches(name[:80].casefold(), folded, n=1, cutoff=0.7)
    return f"did you mean {quoted(folded[close[0]])}?" if close else None


def choice(name: str, known: Collection[str], plural: str) -> str:
    """The cure for a name that is not among `known`."""
    return nearest(name, known) or (f"the {plural} are {listing(known)}" if known else f"there are no {plural}")
