"""What the executors hold that the Orchestrator did not send, or no longer follows."""

from dataclasses import dataclass, field

from planray.contracts.protocol import HOST, Holding, Message, Placement, Roster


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
class Strays:
    """Writes that may be running although no active run follows them. Their runs must not take them for stopped."""

    executors: set[str] = field(default_factory=set)
    """Executors of a run's earlier owners that the host could not confirm to be dead."""
    attempts: dict[int, Placement] = field(default_factory=dict)
    """By ticket, writes in this runtime's own executors, of runs that it gave up or has not loaded."""

    def executors_for(self, run: str) -> set[str]:
        return self.executors | {stray.executor for stray in self.attempts.values() if stray.attempt.run == run}
