"""All that a tenant's runs ask of people, known from the events that open and close waits. No run is replayed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from planray.contracts.events import EditRefused, Event, RunForked, WaitClosed, WaitOpened
from planray.contracts.results import FOR_PEOPLE
from planray.contracts.values import pack, to_json, unpack
from planray.page.cache import Digests
from planray.page.text import is_inline
from planray.runtime.journal.interface import Mark
from planray.runtime.journal.journal import Journal

ROW = 2000
"""The most characters of a call that a row of the table shows. A longer call is approved on its own card."""
_GROUPS = 30


class Twin(NamedTuple):
    """Where an equal call has waited too."""

    mark: Mark
    step: str


@dataclass
class OpenWait:
    """As much of a wait as is needed to count it, find it and put it in a table."""

    opened: float
    number: int
    id: str
    kind: str
    tool: str | None
    step: str
    packed_args: bytes | None
    """None if they are far too long for a row."""
    caution: str | None
    """Why it should not be approved among many without a second look."""
    call: str | None
    """The fingerprint of the tool and the converted arguments."""
    twin: Twin | None = None
    later: dict[tuple[str, str], Twin] = field(default_factory=dict)
    """By run and wait, the equal calls that were seen waiting behind this one."""

    @property
    def group(self) -> str:
        return f"{self.kind} {self.tool}" if self.kind == "approval" else self.kind

    @cached_property
    def args(self) -> dict[str, str] | None:
        """As text. None if they are longer than `ROW`."""
        if self.packed_args is None or not is_inline(args := unpack(self.packed_args)):
            return None
        cells = {name: value if type(value) is str else to_json(value).strip('"') for name, value in args.items()}
        return cells if sum(map(len, cells.values())) <= ROW else None

    def mentions(self, text: str) -> bool:
        return text in " ".join([self.step, self.tool or "", *(self.args or {}).values()]).casefold()


@dataclass(slots=True)
class _RunWaits:
    """One run's open waits."""

    open: dict[str, OpenWait] = field(default_factory=dict)
    refused: set[str] = field(default_factory=set)
    """The keys of the calls that will ask again because an edit of their arguments was refused."""
    forked: bool = False

    def fold(self, event: Event) -> None:
        if isinstance(event, WaitClosed):
            self.open.pop(event.wait, None)
        elif isinstance(event, EditRefused):
            self.refused.add(event.step)
        elif isinstance(event, RunForked):
            self.forked |= not event.retry
        elif isinstance(event, WaitOpened) and event.wait.kind in FOR_PEOPLE:
            wait, refused = event.wait, event.step in self.refused
            caution = "an edit was refused" if refused else "shaped by strangers" if wait.untrusted else None
            caution = caution or ("in a fork" if self.forked else None)
            args = pack(wait.args or {})
            shown = wait.kind, wait.tool, wait.step, args if len(args) <= 4 * ROW else None, caution, event.call
            self.open[wait.id] = OpenWait(wait.opened, int(wait.id[1:]), wait.id, *shown)


class Inbox:
    """One tenant's open waits."""

    def __init__(self, journal: Journal, tenant: str) -> None:
        self._journal, self._tenant = journal, tenant
        self._digests = Digests(journal, (WaitOpened, WaitClosed, EditRefused, RunForked), _RunWaits, _RunWaits.fold)

    async def waits(self) -> tuple[list[tuple[OpenWait, Mark]], list[str]]:
        """The waits, oldest first, and the runs that are too damaged to tell."""
        marks = await self._journal.index.unsettled(self._tenant)
        runs = list(zip(marks, await self._digests.of(marks), strict=True))
        found = [(wait, mark) for mark, waits in runs if waits for wait in waits.open.values()]
        return sorted(found, key=lambda pair: (pair[0].opened, pair[0].number)), [
            mark.run for mark, waits in runs if not waits
        ]


def note_twins(waits: Sequence[tuple[OpenWait, Mark]]) -> None:
    """A job that was started twice, or a list with one order in it twice, pays twice unless an approver notices.

    The oldest of equal calls has no twin until one of the others has been decided. A wait keeps its twin for good.
    """
    firsts: dict[str, tuple[OpenWait, Mark]] = {}
    for wait, mark in waits:
        if wait.call and wait.kind == "approval":
            first, where = firsts.setdefault(wait.call, (wait, mark))
            if first is not wait:
                wait.twin = wait.twin or Twin(where, first.step)
                first.later[mark.run, wait.id] = Twin(mark, wait.step)
    still_open = {(mark.run, wait.id) for wait, mark in waits}
    for first, _ in firsts.values():
        if first.later and not first.twin:
            first.twin = next((twin for key, twin in first.later.items() if key not in still_open), None)


def groups(waits: Sequence[tuple[OpenWait, Mark]]) -> list[dict[str, Any]]:
    """The approvals of each tool, and each other kind of wait, the largest group first."""
    counts = Counter(wait.group for wait, _ in waits).most_common(_GROUPS)
    return [
        {"name": name, "kind": name.partition(" ")[0], "tool": name.partition(" ")[2], "count": count}
        for name, count in counts
    ]
