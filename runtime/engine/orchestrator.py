"""The Orchestrator without its I/O: messages in, events and messages out.

Its driver keeps one order, on which every promise rests: `handle` and `advance`, then store what is `pending`, and only
then send what `committed` returns.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from planray.contracts import protocol as msg
from planray.contracts.decisions import Cancel, Decision
from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunAdopted
from planray.contracts.protocol import Message
from planray.contracts.results import ACTIVE, ENDED, Failure
from planray.runtime.engine import decisions as people
from planray.runtime.engine import recovery
from planray.runtime.engine import run_lifecycle as lifecycle
from planray.runtime.engine.active_run import SCHEDULER, ActiveRun, EngineContext, InFlightAttempt
from planray.runtime.engine.calls import attempts as dispatch
from planray.runtime.engine.calls import claim as claims
from planray.runtime.engine.calls import result as results
from planray.runtime.engine.planning import versions as proposals
from planray.runtime.engine.steps.ending import failure
from planray.runtime.journal.interface import Adopted, Append, InboxEntry
from planray.runtime.state.fold import replay
from planray.runtime.state.node import Node
from planray.runtime.state.report import report

TICKETS_PER_GENERATION = 2**40
TURN = 200
"""How many nodes a run may advance before the next run has its turn."""


class Pending(NamedTuple):
    """One transaction."""

    appends: list[Append]
    answers: dict[int, Failure | None]


class Committed(NamedTuple):
    released: list[str]
    """The runs to stop owning, before the messages say so."""
    messages: list[tuple[str, Message]]


@dataclass
class _Census:
    """The start of a generation: nothing is decided until the host and every executor have said what they hold."""

    awaited: set[str]
    placements: list[msg.Placement] = field(default_factory=list)
    deferred: list[tuple[str, Message]] = field(default_factory=list)


class OrchestratorCore:
    def __init__(
        self, context: EngineContext, load: Callable[[str], bytes], on_fault: Callable[[str, Exception], None]
    ) -> None:
        self.context = context
        self.runs: dict[str, ActiveRun] = {}
        self.to_load: dict[str, None] = {}
        """The runs that the driver must read from the journal and pass to `load`."""
        self.wants_inbox = False
        self._load = load
        self._on_fault = on_fault
        self._roster = msg.Roster(version=0, generation=0, members=[])
        self._census: _Census | None = _Census({msg.HOST})
        self._unconfirmed: set[str] = set()
        self._strays: dict[int, msg.Placement] = {}
        """Attempts that may be running and that no held run expects."""
        self._busy: dict[ActiveRun, None] = {}
        self._touched: dict[ActiveRun, None] = {}
        self._alarms: list[tuple[float, int, str, Node]] = []
        self._order = count()
        self._watches: dict[str, list[int]] = {}
        self._fresh_watches: list[str] = []
        self._cancels: dict[int, tuple[ActiveRun, Decision]] = {}
        self._drains: list[int] | None = None
        self._answers: dict[int, tuple[ActiveRun, Failure | None]] = {}
        self._outbox: list[tuple[str, Message]] = []
        self._released: list[str] = []

    @property
    def wake_at(self) -> float | None:
        """When `advance` next has something to do without new input."""
        if self._census:
            return None
        return 0 if self._busy else self._alarms[0][0] if self._alarms else None

    def handle(self, sender: str, message: Message, now: float) -> None:
        self.context.now = now
        if isinstance(message, msg.Roster):
            self._on_roster(message)
        elif isinstance(message, msg.Adopt):
            self._unconfirmed.update(message.unconfirmed)
            self.to_load.update({run: None for run in message.runs if run not in self.runs})
            self.wants_inbox = True
            if self._census:
                self._census.awaited.discard(sender)
        elif isinstance(message, msg.Holding):
            if self._census and sender in self._census.awaited:
                self._census.awaited.remove(sender)
                self._census.placements += [msg.Placement(attempt=held, executor=sender) for held in message.attempts]
        elif self._census:
            self._census.deferred.append((sender, message))
        elif (ticket := getattr(message, "ticket", None)) is not None:
            self._on_ticket(sender, ticket, message)
        else:
            self._on_request(sender, message)

    def _on_roster(self, roster: msg.Roster) -> None:
        earlier, self._roster = self._roster, roster
        if roster.generation != earlier.generation:
            self._census = _Census({msg.HOST, *roster.executors()})
            self.context.tickets = count(roster.generation * TICKETS_PER_GENERATION)
            self.context.in_flight.clear()
            self._outbox = [(to, message) for to, message in self._outbox if isinstance(message, msg.Dismissed)]
            self._strays, self._watches, self._cancels = {}, {}, {}
            for run in self.runs.values():
                recovery.forget_flights(run)
        elif self._census:
            self._census.awaited &= {msg.HOST, *roster.executors()}

    def load(self, adopted: Mapping[str, Adopted], now: float) -> None:
        """Take up those of `to_load` that the journal gave us."""
        self.context.now = now
        for id, stored in adopted.items():
            del self.to_load[id]
            try:
                run = self.runs[id] = ActiveRun(replay(id, stored.events, self._load), self.context, stored.epoch)
            except Exception as error:
                self._dismiss(id, self._fault(id, error))
                continue
            if run.state.status in ACTIVE or run.state.unresolved:
                run.emit(RunAdopted)
            if not self._census:
                self._guarded(run, self._recover, run)
        for id in self.to_load:
            self._dismiss(id, None)
        self.to_load.clear()

    def _recover(self, run: ActiveRun) -> None:
        alive = self._unconfirmed | {
            held.executor for held in self._strays.values() if held.attempt.run == run.state.id
        }
        run.frozen = self._drains is not None
        recovery.interrupt_the_rest(run, alive.__contains__)
        recovery.resume_throttles(run)

    def _close_census(self, census: _Census) -> None:
        self._census, self.wants_inbox = None, True
        self._outbox.append((SCHEDULER, msg.Reset(running=census.placements)))
        for placement in census.placements:
            run = self.runs.get(placement.attempt.run)
            if not (run and recovery.reclaim(run, placement)):
                self._abandon(placement)
        for run in list(self.runs.values()):
            self._guarded(run, self._recover, run)
        for sender, message in census.deferred:
            self.handle(sender, message, self.context.now)

    def _abandon(self, placement: msg.Placement) -> None:
        attempt = placement.attempt
        spec = self.context.catalog.get(attempt.tool)
        writes = attempt.kind == "call" and (spec is None or spec.effect != "read")
        if writes:
            self._strays[attempt.ticket] = placement
        self._outbox.append((SCHEDULER, msg.Withdraw(ticket=attempt.ticket, abort=not writes)))

    def _on_ticket(self, sender: str, ticket: int, message: Message) -> None:
        flight = self.context.in_flight.get(ticket)
        over = isinstance(message, msg.Finished) and message.over
        if flight:
            self._guarded(flight.run, _follow, flight, sender, message)
        if over or isinstance(message, msg.Lost | msg.Withdrawn):
            self._strays.pop(ticket, None)
        if over or (not flight and isinstance(message, msg.Claim)):
            # After the run's own commands, so that a throttle is in place before the slot is free.
            (flight.run.outbox if flight and self._holds(flight.run) else self._outbox).append(
                (SCHEDULER, msg.Release(ticket=ticket))
            )

    def _on_request(self, sender: str, message: Message) -> None:
        if isinstance(message, msg.Fetch):
            self._outbox.append((sender, msg.Blob(digest=message.digest, data=self._load(message.digest))))
        elif isinstance(message, msg.Nudge):
            self.wants_inbox = True
        elif isinstance(message, msg.Watch):
            self._watches.setdefault(message.run, []).append(message.id)
            self._fresh_watches.append(message.run)
            run = self.runs.get(message.run)
            self.wants_inbox |= run is None or run.state.status not in ACTIVE
        elif isinstance(message, msg.Barrier) and message.token in self._cancels:
            run, decision = self._cancels.pop(message.token)
            run.frozen, self.wants_inbox = self._drains is not None, True
            run.state.touch_all()
            self._guarded(run, self._apply, message.token, run, decision)
        elif isinstance(message, msg.Drain):
            self._drains = [*(self._drains or ()), message.id]
            for run in self.runs.values():
                self._freeze(run)

    def decide(self, inbox: Iterable[InboxEntry], now: float) -> None:
        """Apply the inbox's unanswered decisions. One that cannot be applied yet stays there, with those after it."""
        self.context.now, self.wants_inbox = now, False
        for posted in () if self._census else inbox:
            id, decision, run = posted.id, posted.decision, self.runs.get(posted.run)
            if run is None or id in self._answers or any(run is other for other, _ in self._cancels.values()):
                continue
            if isinstance(decision, Cancel):
                # The cancel is committed only when the Scheduler has let go of the run's queue.
                self._freeze(run)
                self._cancels[id] = (run, decision)
                run.send(msg.Barrier(token=id))
            else:
                self._guarded(run, self._apply, id, run, decision)

    def _freeze(self, run: ActiveRun) -> None:
        run.frozen, self._touched[run] = True, None
        for flight in run.in_flight.values():
            dispatch.recall(flight)

    def _apply(self, id: int, run: ActiveRun, decision: Decision) -> None:
        try:
            people.decide(run, decision)
            self._answers[id] = (run, None)
        except PlanrayError as error:
            self._answers[id] = (run, failure(error))

    def advance(self, now: float, has_time: Callable[[], bool]) -> None:
        """Give each run with something to do a turn, round and round, for as long as `has_time`."""
        self.context.now = now
        if self._census and not self._census.awaited and not self.to_load:
            self._close_census(self._census)
        if self._census:
            return
        while self._alarms and self._alarms[0][0] <= now:
            _, _, id, node = heappop(self._alarms)
            if (run := self.runs.get(id)) and node in run.timed:
                self._guarded(run, run.ring, node)
        while self._busy:
            run = next(iter(self._busy))
            self._guarded(run, self._take_turn, run, has_time)
            if not has_time():
                break

    def _take_turn(self, run: ActiveRun, has_time: Callable[[], bool]) -> None:
        turn = count(1)
        done = lifecycle.work(run, lambda: next(turn) < TURN and has_time())
        del self._busy[run]
        if not done:
            self._busy[run] = None

    def _holds(self, run: ActiveRun) -> bool:
        return self.runs.get(run.state.id) is run

    def _guarded(self, run: ActiveRun, action: Callable[..., None], *args: object) -> None:
        """A fault in one run stops that run, with nothing of its last turn stored, and leaves the others alone."""
        if not self._holds(run):
            return
        self._busy[run] = self._touched[run] = None
        try:
            action(*args)
        except Exception as error:
            self.give_up([run.state.id], self._fault(run.state.id, error))

    def _fault(self, id: str, error: Exception) -> Failure:
        self._on_fault(id, error)
        return Failure(code="internal_error", message=f"run {id} was stopped by a fault in Planray: {error!r}")

    def pending(self) -> Pending:
        """What must be committed. It stays pending until `committed`, so that `give_up` can take runs out of it."""
        appends = []
        for run in self._touched:
            state = run.state
            if run.events or state.blobs.unsaved:
                first = state.event_count - len(run.events)
                blobs = state.blobs.unsaved
                appends.append(Append(state.id, run.epoch, first, run.events, state.status, state.in_doubt, blobs))
        return Pending(appends, {id: error for id, (_, error) in self._answers.items()})

    def pending_runs(self) -> set[str]:
        return {append.run for append in self.pending().appends} | {run.state.id for run, _ in self._answers.values()}

    def committed(self) -> Committed:
        """What may happen now that all that was pending is on disk."""
        touched, self._touched, self._answers = self._touched, {}, {}
        for run in touched:
            run.events, run.state.blobs.unsaved = [], {}
            self._outbox += run.outbox
            run.outbox.clear()
            for at, node in run.alarms:
                heappush(self._alarms, (at, next(self._order), run.state.id, node))
            run.alarms.clear()
        if not self._census:
            self._reply([*(run.state.id for run in touched), *self._fresh_watches])
        scheduler = self._roster.address("scheduler") or SCHEDULER
        messages = [(scheduler if to == SCHEDULER else to, message) for to, message in self._outbox]
        ready = Committed(self._released, messages)
        self._outbox, self._released = [], []
        return ready

    def _reply(self, ids: list[str]) -> None:
        self._fresh_watches = []
        for id in ids:
            run = self.runs.get(id)
            if run and (run in self._busy or not _is_settled(run)):
                continue
            if watches := self._watches.pop(id, None):
                result = report(run.state) if run else None
                self._outbox += [(msg.HOST, msg.Reply(id=watch, result=result)) for watch in watches]
            if run and run.state.status in ENDED and not run.overdue:
                self._dismiss(id, None)
        if self._drains and not self._busy and not any(map(_is_writing, self.context.in_flight.values())):
            self._outbox += [(msg.HOST, msg.Reply(id=id)) for id in self._drains]
            self._drains = []

    def give_up(self, ids: Iterable[str], error: Failure) -> None:
        """Let go of runs whose pending events cannot be stored. Nothing that rested on those events is sent."""
        for id in list(ids):
            run = self.runs[id]
            unsent = {message.ticket for _, message in run.outbox if isinstance(message, msg.Grant)}
            self._outbox += [(SCHEDULER, msg.Release(ticket=ticket)) for ticket in unsent]
            self._outbox += [command for command in run.outbox if isinstance(command[1], msg.Release | msg.Withdraw)]
            for flight in (*run.in_flight.values(), *run.overdue.values()):
                del self.context.in_flight[flight.attempt.ticket]
                if flight.attempt.ticket not in unsent:
                    started = flight.node.call and (
                        flight.node.call.current_attempt or flight.node.call.unconfirmed_attempt
                    )
                    self._abandon(msg.Placement(attempt=flight.attempt, executor=started.executor if started else ""))
            self._answers = {row: answer for row, answer in self._answers.items() if answer[0] is not run}
            self._cancels = {row: cancel for row, cancel in self._cancels.items() if cancel[0] is not run}
            # If the dismissal crosses an `Adopt`, the host ignores it, and a watcher still needs its reply.
            self._fresh_watches.append(id)
            self._dismiss(id, error)

    def _dismiss(self, id: str, error: Failure | None) -> None:
        if run := self.runs.pop(id, None):
            self._busy.pop(run, None)
            self._touched.pop(run, None)
            for ticket in run.lost:
                self.context.in_flight.pop(ticket, None)
        self._released.append(id)
        self._outbox.append((msg.HOST, msg.Dismissed(run=id, error=error)))


def _is_settled(run: ActiveRun) -> bool:
    status = run.state.status
    return not (run.in_flight or run.sleeping or status in ACTIVE) and (status in ENDED or not run.frozen)


def _is_writing(flight: InFlightAttempt) -> bool:
    return flight.started and not flight.ended and flight.node.call is not None and flight.node.call.writing


def _follow(flight: InFlightAttempt, sender: str, message: Message) -> None:
    """Apply news of one attempt."""
    if isinstance(message, msg.Finished):
        results.on_finished(flight, sender, message)
    elif isinstance(message, msg.Claim):
        return claims.on_claim(flight, sender, message)
    elif isinstance(message, msg.Running):
        return None if flight.started else dispatch.record_start(flight, sender, message.started)
    elif isinstance(message, msg.Drafted):
        return proposals.on_drafted(flight, message)
    elif isinstance(message, msg.Lost):
        results.on_lost(flight, message.executor)
    elif isinstance(message, msg.Withdrawn):
        dispatch.land(flight)
    return flight.run.state.touch(flight.node)
