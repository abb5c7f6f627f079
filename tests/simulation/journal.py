"""The journal in memory, with the store's rules: encoded events, whole commits, and an epoch for each owner."""

from dataclasses import dataclass, field
from itertools import count

from planray.contracts.records import decode, encode
from planray.runtime.journal.interface import Adopted, Append, Commit, Fenced, InboxEntry
from planray.runtime.state.fold import replay


@dataclass
class Row:
    owner: str | None
    status: str = "planning"
    in_doubt: bool = False
    epoch: int = 0
    length: int = 0
    batches: list[bytes] = field(default_factory=list)


class Journal:
    def __init__(self, on_stored):
        self.rows = {}
        self.unanswered = {}
        self._blobs = {}
        self._ids = count(1)
        self._on_stored = on_stored

    def create(self, run, events, owner):
        self.rows[run] = Row(owner)
        self.commit(Commit((Append(run, 0, 0, len(events), encode(events), "running", False, {}),)))

    def fork(self, parent, append):
        self.rows[append.run] = Row(None, length=append.first, batches=list(self.rows[parent].batches))
        self.commit(Commit((append,)))

    def commit(self, commit):
        if stale := self.stale(commit.appends):
            raise Fenced(stale)
        for answer in commit.answers:
            self.unanswered.pop(answer.entry, None)
        for append in commit.appends:
            row = self.rows[append.run]
            row.batches.append(append.events)
            row.length += append.length
            row.status, row.in_doubt = append.status, append.in_doubt
            self._blobs.update(append.blobs)
            self._on_stored(append.run, decode(append.events))
        for run, epoch, _ in commit.releases:
            if self.rows[run].epoch == epoch:
                self.take(None, run)

    def stale(self, appends):
        rows = self.rows
        return [one.run for one in appends if (one.epoch, one.first) != (rows[one.run].epoch, rows[one.run].length)]

    def take(self, owner, run):
        row = self.rows[run]
        row.owner, row.epoch = owner, row.epoch + 1
        return row.epoch

    def adopt(self, owner, runs):
        mine = [run for run in runs if self.rows[run].owner == owner]
        return {run: Adopted(self.take(owner, run), self.events(run)) for run in mine}

    def release(self, owner, runs):
        for run in runs:
            if self.rows[run].owner == owner:
                self.take(None, run)

    def post(self, run, decision):
        self.unanswered[next(self._ids)] = (run, encode([decision]))

    def inbox(self, owner):
        waiting = self.unanswered.items()
        return [InboxEntry(id, run, decode(data)[0]) for id, (run, data) in waiting if self.rows[run].owner == owner]

    def events(self, run):
        return [event for batch in self.rows[run].batches for event in decode(batch)]

    def state(self, run):
        return replay(run, self.events(run), self.value)

    def value(self, digest):
        return self._blobs[digest]
