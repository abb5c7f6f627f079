"""The value by which what the engine decides reaches the journal and the other actors.

    ahead, ready = core.take_ready().split()
    send(ahead)                   # Attempts that can do nothing until they are granted.
    await journal.commit(ready)   # One transaction, on disk when it returns.
    send(ready.messages)          # Only then: a grant or a reply among them may rest on any of those events.

Every promise depends on that order. `take_ready` here is the only code that builds a commit, for the Orchestrator and
for a decision with no live owner alike, so none can hold an event without the large values that it names.
The one attempt that leaves before its `Ready` is made (see `hand_on.py`) must claim too.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from planray.contracts.protocol import Attempt, Message, Release, Reset, Throttle, Vacated, Withdraw
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.census import Stray
from planray.runtime.journal.interface import Commit, InboxAnswer


class Outgoing(NamedTuple):
    """Messages, each with its address."""

    run: str | None
    """The run whose events must be stored before these are sent, if there is one."""
    messages: Sequence[tuple[str, Message]]


@dataclass(frozen=True, slots=True)
class Ready(Commit):
    """A commit, and the messages that may be sent once it is stored. It shares nothing that can change with a run."""

    outgoing: tuple[Outgoing, ...] = ()
    results: tuple[Stray, ...] = ()
    """The claimed attempts whose results are among the events. They are kept if their run must be given up."""

    @property
    def messages(self) -> Iterator[tuple[str, Message]]:
        for part in self.outgoing:
            yield from part.messages

    def split(self) -> tuple[list[tuple[str, Message]], "Ready"]:
        """The messages that need not wait for the commit, and the rest.

        An attempt that must claim is prepared while the commit waits for the disk. Its claim is heard only afterwards.
        None goes ahead if it would overtake what bears on its placing, or if preparing it runs an agent's own code.
        Nor does one go ahead of a large value: if that were refused, every attempt that waits for it would fail.
        """
        ahead: list[tuple[str, Message]] = []
        for to, message in self.messages:
            if isinstance(message, Attempt) and message.claim and not message.own_loop:
                ahead.append((to, message))
            elif isinstance(message, Attempt | Throttle | Reset):
                return [], self
        if not ahead or any(append.blobs for append in self.appends):
            return [], self
        # Until its `Release`, the call before would seem to run beside the next, and the pool would grow for both.
        # But a freed slot must not go to an attempt that is about to be withdrawn.
        released = [(to, message.ticket) for to, message in self.messages if isinstance(message, Release)]
        if released and not any(isinstance(message, Withdraw) for _, message in self.messages):
            ahead.append((released[0][0], Vacated([ticket for _, ticket in released])))
        rest = (
            Outgoing(run, [each for each in messages if not isinstance(each[1], Attempt)])
            for run, messages in self.outgoing
        )
        return ahead, replace(self, outgoing=tuple(rest))

    def without(self, runs: Collection[str]) -> "Ready":
        """The same, less what was to be stored for these runs and the messages that rest on that."""
        return Ready(
            tuple(append for append in self.appends if append.run not in runs),
            tuple(answer for answer in self.answers if answer.run not in runs),
            self.releases,
            tuple(part for part in self.outgoing if part.run not in runs),
            tuple(each for each in self.results if each.placement.attempt.run not in runs),
        )

    def __add__(self, later: "Ready") -> "Ready":
        return Ready(
            self.appends + later.appends,
            self.answers + later.answers,
            self.releases + later.releases,
            self.outgoing + later.outgoing,
            self.results + later.results,
        )


def take_ready(runs: Iterable[ActiveRun]) -> Ready:
    """Take out of these runs all that they have decided since the last time."""
    appends, answers, outgoing = [], [], []
    for run in runs:
        id = run.state.id
        if append := run.take_append():
            appends.append(append)
        if run.answers:
            answers += [InboxAnswer(entry, id, refusal) for entry, refusal in run.answers.items()]
            run.answers = {}
        if run.outbox:
            outgoing.append(Outgoing(id, run.outbox))
            run.outbox = []
    return Ready(tuple(appends), tuple(answers), (), tuple(outgoing))
