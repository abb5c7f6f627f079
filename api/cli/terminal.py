"""The one way out to the terminal: results on standard output, all else on standard error.

Plans, tools and models write much of what is shown, so nothing printed here can move the cursor, set a colour or
reorder a line.
"""

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from planray.cli.remote import server_flags
from planray.contracts.values import to_json

# Control codes other than tab and newline, the marks that reorder text, and halves of surrogate pairs.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with each character that a terminal would obey written as its JSON escape."""
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    """`text` on a line of its own, so that it cannot pass for the lines around it."""
    return inert(text).replace("\n", "\\n").replace("\t", "\\t")


def out(*lines: str) -> None:
    for line in lines:
        print(inert(line))


def out_json(value: Any) -> None:
    out(to_json(value, indent=2 if sys.stdout.isatty() else None))


def say(*lines: str) -> None:
    for line in lines:
        print(inert(line), file=sys.stderr, flush=True)


def table(rows: Iterable[Sequence[object]], indent: int = 0) -> list[str]:
    from rich.cells import cell_len

    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells)
    return [(" " * indent + "  ".join(row)).rstrip() for row in padded]


def indented(text: str, indent: int) -> list[str]:
    return [" " * indent + line for line in text.split("\n")]


def command(*words: str) -> str:
    """A command that can be pasted into a shell."""
    return shlex.join(["planray", *words, *server_flags()])


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
