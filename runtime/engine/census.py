"""What the executors hold that the Orchestrator did not send, or no longer follows."""

from collections.abc import Collection
from dataclasses import dataclass, field

from planray.contracts.decisions import LateResult
from planray.contracts.protocol import HOST, Finished, Holding, Message, Placement, Roster


@dataclass
class Census:
    """The start of a generation. Nothing is decided until the host and every executor have said what they hold.

    Otherwise a write that is running in a living executor could be taken for interrupted, or a read be sent twice.
    """

    awaited: set[str] = field(default_factory=lambda: {HOST})
    """Those who have yet to answer."""
    placements: list[Placement] = field(default_factory=list)
    deferred: list[tuple[str, Message]] = field(default_factory=list)
    """All other messages, with their senders, to be handled when the census is complete."""

    @classmethod
    def of(cls, roster: Roster) -> "Census":
        return cls({HOST, *roster.executors()})

    def on_holding(self, executor: str, holding: Holding) -> None:
        if executor in self.awaited:
            self.awaited.remove(executor)
            self.placements += [Placement(attempt=attempt, executor=executor) for attempt in holding.attempts]

    def on_roster(self, roster: Roster) -> None:
        """An executor that has died will not answer."""
        self.awaited &= {HOST, *roster.executors()}


@dataclass
class Stray:
    """A claimed attempt, of a run that has been given up or is not loaded yet."""

    placement: Placement
    result: Finished | None = None
    taken: bool = False
    """Whether another owner has taken the run, so that the result should go to that one."""

    @property
    def over(self) -> bool:
        return self.result is not None and self.result.over


@dataclass
class Strays:
    """Calls that no active run follows. Their runs must not take them for stopped, nor lose what they returned."""

    executors: set[str] = field(default_factory=set)
    """Executors of a run's earlier owners that the host could not confirm to be dead."""
    attempts: dict[int, Stray] = field(default_factory=dict)
    """By ticket, those in this runtime's executors. Each stays until it is lost, or its run is loaded or ends."""

    def add(self, stray: Stray) -> None:
        self.attempts[stray.placement.attempt.ticket] = stray

    def of(self, run: str) -> list[Stray]:
        return [stray for stray in self.attempts.values() if stray.placement.attempt.run == run]

    def is_running(self, ticket: int) -> bool:
        return ticket in self.attempts and not self.attempts[ticket].over

    def with_results(self) -> set[str]:
        """The runs for which a result is kept."""
        return {stray.placement.attempt.run for stray in self.attempts.values() if stray.over}

    def drop_results(self, runs: Collection[str]) -> None:
        """These runs have ended, so they will not be loaded to take their results."""
        self.attempts = {
            ticket: stray
            for ticket, stray in self.attempts.items()
            if not (stray.over and stray.placement.attempt.run in runs)
        }

    def note_taken(self, runs: Collection[str]) -> None:
        for stray in self.attempts.values():
            stray.taken |= stray.placement.attempt.run in runs

    def take_forwarded(self) -> list[tuple[str, LateResult]]:
        """The results to put into the inboxes of runs that have other owners now."""
        forwarded = []
        for ticket, stray in list(self.attempts.items()):
            attempt, result = stray.placement.attempt, stray.result
            if stray.taken and result and result.over:
                del self.attempts[ticket]
                about = {
                    "by": stray.placement.executor,
                    "uid": attempt.uid,
                    "step": attempt.step,
                    "attempt": attempt.number,
                }
                told = {
                    name: getattr(result, name) for name in ("ticket", "outcome", "ended", "output", "blobs", "error")
                }
                if attempt.kind == "call":
                    forwarded.append((attempt.run, LateResult.model_validate(about | told)))
        return forwarded

    def on_finished(self, result: Finished) -> None:
        if stray := self.attempts.get(result.ticket):
            stray.result = result

    def on_gone(self, ticket: int) -> None:
        """The attempt's executor holds it no longer, or will say in a census that it does."""
        stray = self.attempts.get(ticket)
        if stray and not stray.over:
            del self.attempts[ticket]


def mark_in(address: str) -> str:
    """What tells an actor's home from the others on one database. No home has proof of another's executors."""
    return address.partition(".")[2]
