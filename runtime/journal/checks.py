"""Checks what is read from a journal, so that damaged bytes are never taken for what was stored."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from planray.contracts.errors import PlanrayError
from planray.contracts.events import Event
from planray.contracts.records import decode
from planray.contracts.values import unpack


def damaged(what: str) -> PlanrayError:
    return PlanrayError("journal_damaged", f"the journal is damaged: {what}")


def checksum(packed: bytes, first: int = 0) -> int:
    """For a batch of events it also covers the number of the first, so that a batch in the wrong place fails."""
    return zlib.crc32(packed, first)


def checked_value(digest: str, data: bytes) -> bytes:
    if hashlib.sha256(data).hexdigest() != digest:
        raise damaged(f"the value {digest} does not match its hash")
    return data


def checked_records(
    what: str, packed: bytes, expected: int | None, first: int = 0, read: Callable[[bytes], list[Any]] = decode
) -> list[Any]:
    """Decode events or a decision. Those that journal format 3 stored have no checksum."""
    if expected is not None and checksum(packed, first) != expected:
        raise damaged(f"{what} does not match its checksum")
    try:
        return read(packed)
    except Exception as error:
        raise damaged(f"{what} cannot be decoded ({type(error).__name__})") from error


class StoredBatch(NamedTuple):
    first: int
    packed: bytes
    checksum: int | None

    def events(self, run: str, read: Callable[[bytes], list[Any]] = decode) -> list[Any]:
        return checked_records(f"the batch at event {self.first + 1} of run {run}", *self[1:], self.first, read)


@dataclass(frozen=True, slots=True)
class StoredEvents:
    """A run's events, less the first `after`. Going through them decodes them, and may raise `journal_damaged`."""

    run: str
    batches: Sequence[StoredBatch]
    total: int
    """How many events the run's row says that it has."""
    after: int = 0

    def __len__(self) -> int:
        return max(self.total - self.after, 0)

    def __iter__(self) -> Iterator[Event]:
        return self._each(decode)

    def unvalidated(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The name of each event, and the fields that it was given. This is five times as quick."""
        return self._each(unpack)

    def _each(self, read: Callable[[bytes], list[Any]]) -> Iterator[Any]:
        reached = min(self.after, self.batches[0].first if self.batches else self.total)
        for batch in self.batches:
            if batch.first != reached:
                break
            events = batch.events(self.run, read)
            yield from events[max(self.after - reached, 0) :]
            reached += len(events)
        if reached != self.total:
            raise damaged(f"run {self.run} has {self.total} events, and they break off at {reached}")
