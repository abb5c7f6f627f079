"""Puts a run's provisional items among its stored events.

The two come by different ways, so either can overtake the other. In the stream, an attempt's items come before its
`attempt_ended`, and a `reset` stands between the items of one attempt and all that the next one does.

Pieces of text may be dropped, but what is shown never has a gap: whatever is missing when the attempt ends is taken
from its stored reply. So the pieces since a step's last `reset` add up to that reply.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from planray.contracts.events import AttemptEnded, AttemptStarted, Event, StepFinished
from planray.contracts.planning import TurnReply
from planray.contracts.protocol import Streamed
from planray.contracts.records import decode
from planray.contracts.stream import Provisional, StepReset, StepText
from planray.contracts.threads import REPLY

Entry = tuple[int, Event] | tuple[None, Provisional]
"""A stored event with its number, or a provisional item, which has none."""

AttemptId = tuple[str, int]
"""The executor and the ticket. A ticket alone may come again after a restart."""

_REMEMBERED = 10_000
_TURN = re.compile(rf"{REPLY}/\d+")


class Interleaving:
    """The state of one listener's stream."""

    def __init__(self, load: Callable[[Any], Any] | None = None) -> None:
        """For a message of a thread, `load` gives the value behind a reference."""
        self._load = load
        self._text: dict[str, str | None] = {}
        """By step, the text that the listener has. None if an earlier stream may have given it some."""
        self._early: list[Streamed] = []
        """Items of an attempt that the journal had not shown yet. They wait for one more read, to follow their step."""
        self._latest: dict[str, AttemptId] = {}
        """For each unfinished step that has had an attempt, the latest."""
        self._over: dict[AttemptId, None] = {}
        """The last few thousand attempts to end."""

    def skip(self, events: Sequence[Event]) -> None:
        """The listener has had these from an earlier stream."""
        self.merge(list(enumerate(events)), ())
        self._text = {step: None for step, id in self._latest.items() if id not in self._over}

    def needs_a_read(self, arrived: Iterable[Streamed]) -> bool:
        """False if these items can be merged without a read of the journal, since their attempts have been shown."""
        return bool(self._early) or any(self._latest.get(each.step) != _id(each) for each in arrived)

    def merge(self, events: Sequence[tuple[int, Event]], arrived: Sequence[Streamed]) -> list[Entry]:
        """`arrived` has the items that came since the last call, up to the end of the read that found `events`."""
        waiting: dict[AttemptId, list[Streamed]] = {}
        for each in (*self._early, *arrived):
            waiting.setdefault(_id(each), []).append(each)
        entries: list[Entry] = []
        for number, event in events:
            if isinstance(event, AttemptStarted):
                entries += self._begin(event.step, _id(event), event.attempt)
            elif isinstance(event, AttemptEnded | StepFinished) and (latest := self._latest.get(event.step)):
                entries += self._shown(waiting.pop(latest, ()))
                self._end(latest)
                if isinstance(event, StepFinished):
                    del self._latest[event.step]
            if isinstance(event, AttemptEnded) and event.outcome == "returned" and _TURN.fullmatch(event.step):
                entries += self._rest_of_text(event)
            entries.append((number, event))
        waited, self._early = set(map(_id, self._early)), []
        for id, items in waiting.items():
            if id in waited or self._latest.get(items[0].step) == id:
                entries += self._shown(items)
            else:
                self._early += items
        return entries

    def _shown(self, items: Sequence[Streamed]) -> Iterator[Entry]:
        for each in items:
            if each.item and _id(each) not in self._over:
                (item,) = decode(each.item)
                yield from self._begin(each.step, _id(each), item.attempt)
                if not isinstance(item, StepText):
                    yield None, item
                elif item.start == len(told := self._text.get(each.step) or ""):
                    yield from self._text_becomes(told + item.text, each.step, item.attempt)

    def _rest_of_text(self, ended: AttemptEnded) -> Iterator[Entry]:
        if self._load and not ended.error:
            reply = TurnReply.model_validate(self._load(ended.output))
            yield from self._text_becomes("" if reply.kind == "invalid" else reply.spoken, ended.step, ended.attempt)
            del self._text[ended.step]

    def _text_becomes(self, text: str, step: str, attempt: int) -> Iterator[Entry]:
        told, self._text[step] = self._text.get(step, ""), text
        if told is None or not text.startswith(told):
            told = ""
            yield None, StepReset(step=step, attempt=attempt)
        if text != told:
            yield None, StepText(step=step, attempt=attempt, text=text[len(told) :], start=len(told))

    def _begin(self, step: str, id: AttemptId, attempt: int) -> Iterator[Entry]:
        # A listener that has reconnected may have seen items of an attempt that this stream knows nothing of.
        if self._latest.get(step) != id and (step in self._latest or attempt > 1):
            self._text.pop(step, None)
            yield None, StepReset(step=step, attempt=attempt)
        self._latest[step] = id

    def _end(self, id: AttemptId) -> None:
        self._over[id] = None
        if len(self._over) > _REMEMBERED:
            del self._over[next(iter(self._over))]


def _id(about: Streamed | AttemptStarted) -> AttemptId:
    return about.executor, about.ticket
