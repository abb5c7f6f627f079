"""The Orchestrator without its I/O: messages in, and a `Ready` out.

Its driver, `actors/orchestrator.py`, goes round this loop:

1. `handle` each message. If `to_load`, `wants_inbox` or `context.drawing` asks for it, use the journal and call
   `load`, `decide` or `on_drawn`.
2. `advance`, which gives each run with something to do a turn. If `take_next_write` then gives messages, send them and
   do these two steps once more.
3. `take_ready`, commit it, and only then send its messages (see `ready.py`).
4. Sleep until a message comes, or until `wake_at`.

This file only routes. What a run does with a message or a turn is decided in `calls/`, `steps/` and `planning/`.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count
from typing import ParamSpec

from planray.contracts import protocol as msg
from planray.contracts.decisions import Cancel
from planray.contracts.errors import PlanrayError
from planray.contracts.events import RunAdopted
from planray.contracts.protocol import HOST, Message
from planray.contracts.results import ACTIVE, ENDED, Failure
from planray.runtime.engine import recovery
from planray.runtime.engine.active_run import SCHEDULER, ActiveRun, EngineContext, Hold, InFlightAttempt
from planray.runtime.engine.calls.attempts import recall_some
from planray.runtime.engine.calls.claim import on_portion
from planray.runtime.engine.calls.news import AttemptNews, go_on_with_results, on_news
from planray.runtime.engine.calls.pauses import WORTH_SHOWING, adopt_pauses, show_pauses
from planray.runtime.engine.calls.spending import try_budget_again
from planray.runtime.engine.census import Census, Stray, Strays
from planray.runtime.engine.decisions import answer_entry
from planray.runtime.engine.evaluations import Postponed
from planray.runtime.engine.faults import diagnose
from planray.runtime.engine.giving_up import abandon, take_back
from planray.runtime.engine.hand_on import HandOn
from planray.runtime.engine.invariants import check_invariants
from planray.runtime.engine.loading import Loading
from planray.runtime.engine.ready import Outgoing, Ready, take_ready
from planray.runtime.engine.run_lifecycle import work
from planray.runtime.engine.steps.ending import failure
from planray.runtime.engine.timers import Timers
from planray.runtime.engine.unloading import Unloading
from planray.runtime.engine.watchers import Watchers, is_at_rest
from planray.runtime.journal.interface import Adopted, InboxEntry, Ownership, Pauses

P = ParamSpec("P")

TICKETS_PER_GENERATION = 2**40
TURN = 200
"""How many nodes a run may advance before the next run has its turn."""


class OrchestratorCore:
    """The active runs of one runtime. `load` reads a large value, and `on_fault` hears of an exception in a run."""

    def __init__(
        self, context: EngineContext, load: Callable[[str], bytes], on_fault: Callable[[str, Exception], None]
    ) -> None:
        self.context = context
        self.runs: dict[str, ActiveRun] = {}
        self.to_load: dict[str, None] = {}
        """The runs that the driver must read from the journal and pass to `load`."""
        self.to_reload: dict[str, None] = {}
        """The same, for runs that this runtime may have unloaded."""
        self.unloading = Unloading(self.runs)
        self.wants_inbox = False
        """Whether the driver should read the inbox now, and not only at its usual interval."""
        self._load = load
        self._on_fault = on_fault
        self._loading: dict[str, Loading] = {}
        """The runs whose history is too long to be loaded in one go. Each `advance` goes on with one of them."""
        self._roster = msg.Roster(version=0, generation=0, members=[])
        self._last_adopt = 0
        """The number of the last `Adopt` that was heard."""
        self._census: Census | None = Census()
        self.strays = Strays()
        self.hand_on = HandOn(context, self.runs, 0)
        self._timers = Timers(self.runs)
        self._watchers = Watchers()
        self._busy: dict[ActiveRun, None] = {}
        """The runs that need a turn, in the order in which they get one."""
        self._costly: dict[ActiveRun, None] = {}
        """The runs that are in the middle of an evaluation or a recall. One gets a turn after all the others."""
        self._cancels: dict[ActiveRun, InboxEntry] = {}
        """The cancels that wait for their `Barrier` to come back from the Scheduler."""

        # For the next `Ready`.
        self._touched: dict[ActiveRun, None] = {}
        self._outbox: list[tuple[str, Message]] = []
        """Messages that rest on no run's events."""
        self._releases: list[Ownership] = []
        self._results: list[Stray] = []

    @property
    def wake_at(self) -> float | None:
        """When `advance` next has something to do without new input."""
        if self._census:
            return None
        if self._busy or self._costly or self._loading or self.to_reload or self.context.drawing:
            return 0
        soonest = min(self._timers.next_at, self.unloading.next_at, self.reload_at)
        return None if soonest == math.inf else soonest

    @property
    def reload_at(self) -> float:
        """When the driver should ask the journal which unloaded runs are due, and call `on_due`."""
        return math.inf if self._census or self._watchers.draining else self.unloading.wake_at

    # Messages

    def handle(self, sender: str, message: Message, now: float) -> None:
        self.context.now = now
        if isinstance(message, msg.Roster):
            self._on_roster(message)
        elif isinstance(message, msg.Adopt):
            self._last_adopt = message.number
            self.strays.executors.update(message.unconfirmed)
            self.to_load.update({run: None for run in message.runs if not self._has(run)})
            self.check_epochs(message.runs)
            self.unloading.reloaded.update({run: True for run in message.runs if run in self.unloading.reloaded})
            self.wants_inbox = True
            if self._census:
                self._census.awaited.discard(sender)
        elif isinstance(message, msg.Holding):
            if self._census:
                self._census.on_holding(sender, message)
        elif self._census:
            self._census.deferred.append((sender, message))
        elif isinstance(message, AttemptNews):
            self._on_news(sender, message)
        else:
            self._on_request(sender, message)

    def _on_roster(self, roster: msg.Roster) -> None:
        earlier, self._roster = self._roster, roster
        self.context.unproven = roster.unproven
        if roster.generation != earlier.generation:
            self._census = Census.of(roster)
            self.context.tickets = count(roster.generation * TICKETS_PER_GENERATION)
            self.hand_on = HandOn(self.context, self.runs, roster.generation * TICKETS_PER_GENERATION)
            self.context.attempts.clear()
            self.context.pauses.clear()
            for ticket in list(self.strays.attempts):
                self.strays.on_gone(ticket)
            self._cancels.clear()
            self._watchers.forget_watches()
            self._outbox = [(to, message) for to, message in self._outbox if isinstance(message, msg.Dismissed)]
            for run in self.runs.values():
                recovery.forget_attempts(run)
        elif self._census:
            self._census.on_roster(roster)
        self.hand_on.on_roster(roster)

    def _on_news(self, sender: str, news: AttemptNews) -> None:
        sent = self.context.attempts.get(news.ticket)
        if sent:
            if sent.attempt.claim and sent.started and isinstance(news, msg.Finished):
                if news.over or sent.node.own_call.writing:
                    self._results.append(Stray(msg.Placement(attempt=sent.attempt, executor=sender), news))
            elif isinstance(news, msg.Lost):
                # If its timeout were kept, it would wait for ever for news that the call is over.
                self._results = [one for one in self._results if one.over or one.placement.attempt is not sent.attempt]
            if isinstance(news, msg.Finished) and not self.strays.attempts:  # A stray holds a slot that no run counts.
                self.hand_on.on_result(sent.attempt, sender, news)
            self._guarded(sent.run, on_news, sent, sender, news)
        # If the run has just raised at this news, it has not dealt with it, and the news will not come again.
        run = sent.run if sent and self._holds(sent.run) else None
        if run is None:
            self._on_stray_news(sender, news)
        if isinstance(news, msg.Finished):
            self.hand_on.note_whether_over(sender, news)
            if (news.retry_after or 0) > WORTH_SHOWING:
                self._show_pauses()
        over = isinstance(news, msg.Finished) and news.over
        if over or (run is None and isinstance(news, msg.Claim)):
            # The result may have made the run send a `Throttle`. That must reach the Scheduler before the slot is free.
            (run.outbox if run else self._outbox).append((SCHEDULER, msg.Release(ticket=news.ticket)))

    def _on_stray_news(self, sender: str, news: AttemptNews) -> None:
        if isinstance(news, msg.Finished):
            self.strays.on_finished(news)
        elif isinstance(news, msg.Lost | msg.Withdrawn | msg.Claim):
            self.strays.on_gone(news.ticket)
        elif isinstance(news, msg.Save):
            self._outbox.append((sender, msg.Saved(ticket=news.ticket, number=news.number, stored=False)))

    def on_pauses(self, pauses: Pauses, now: float) -> None:
        """Hold back the calls that other servers have been asked not to make."""
        self.context.now = now
        if throttles := adopt_pauses(self.context, pauses, now):
            self._outbox += [(SCHEDULER, throttle) for throttle in throttles]
            self._show_pauses()

    def _show_pauses(self) -> None:
        for run in [run for run in self.runs.values() if run.in_flight]:
            self._guarded(run, show_pauses, run)

    def _on_request(self, sender: str, message: Message) -> None:
        match message:
            case msg.Fetch():
                try:
                    blob = msg.Blob(digest=message.digest, data=self._load(message.digest))
                except PlanrayError as error:
                    blob = msg.Blob(digest=message.digest, data=b"", error=failure(error))
                self._outbox.append((sender, blob))
            case msg.Nudge():
                self.wants_inbox = True
            case msg.Watch():
                self._watchers.watch(message)
                self.want([message.run] if message.load else [])
                run = self.runs.get(message.run)
                self.wants_inbox |= run is None or run.state.status not in ACTIVE
            case msg.Barrier():
                for run in [run for run, entry in self._cancels.items() if entry.id == message.token]:
                    self._guarded(run, self._finish_cancel, run)
            case msg.Drain():
                self._watchers.drain(message.id)
                for run in self.runs.values():
                    self._hold(run, "draining")

    # Taking runs up

    def load(self, adopted: Mapping[str, Adopted], now: float) -> None:
        """Take up those of `to_load` that the journal gave us. The others are not ours."""
        self.context.now = now
        for id, stored in adopted.items():
            del self.to_load[id]
            self._go_on_loading(id, Loading(id, stored, self._load, self.context, reloaded=False))
        self._outbox += [self._dismissal(id) for id in self.to_load]
        self.to_load.clear()

    def on_due(self, runs: Iterable[str], next_at: float | None) -> None:
        self.want(runs)
        self.unloading.wake_at = math.inf if next_at is None else next_at

    def want(self, runs: Iterable[str]) -> None:
        self.to_reload.update({run: None for run in runs if not self._has(run)})

    def reload(self, adopted: Mapping[str, Adopted], now: float) -> None:
        """As `load`, for `to_reload`."""
        self.context.now = now
        wanted, self.to_reload = self.to_reload, {}
        for id in wanted:
            self._watchers.check(id)
            if id in adopted:
                self.unloading.reloaded[id] = False
                self._go_on_loading(id, Loading(id, adopted[id], self._load, self.context, reloaded=True))

    def check_epochs(self, runs: Iterable[str]) -> None:
        """Another owner may have had these runs. If so, the next commit is refused, and they are let go."""
        for run in filter(None, map(self.runs.get, runs)):
            run.check_epoch, self._touched[run] = True, None

    def followed(self) -> list[str]:
        """The runs that are in memory, and those that are unloaded while a client waits for them."""
        return [*self.runs, *(id for id in self._watchers.runs() if id not in self.runs)]

    def on_taken(self, runs: Collection[str]) -> None:
        """These have another owner now, or none. Whoever waits for one is sent to the journal."""
        self.check_epochs(runs)
        for id in runs:
            self._watchers.check(id)

    def _has(self, id: str) -> bool:
        return id in self.runs or id in self._loading

    def _go_on_loading(self, id: str, loading: Loading) -> None:
        self._watchers.check(id)
        self.to_reload.pop(id, None)
        try:
            run = loading.go_on()
        except Exception as error:
            told, reason = self._fault(id, error)
            self._releases.append(Ownership(id, loading.stored.epoch, reason))
            self._outbox.append(self._dismissal(id, told))
            return
        if run is None:
            self._loading[id] = loading
            return
        self.runs[id], self.wants_inbox, run.stored_wake = run, True, loading.stored.wake
        if not loading.reloaded and (run.state.status in ACTIVE or run.state.unresolved):
            self._contained(run, run.emit, RunAdopted)
        if not loading.reloaded:
            self.on_affordable([id])  # This owner's settings may give the tenant another budget.
        if not self._census:
            self._guarded(run, self._recover, run)

    def _close_census(self, census: Census) -> None:
        self._census, self.wants_inbox = None, True
        self._outbox.append((SCHEDULER, msg.Reset(running=census.placements)))
        for placement in census.placements:
            if run := self.runs.get(placement.attempt.run):
                self._contained(run, recovery.reclaim, run, placement)
            if placement.attempt.ticket not in self.context.attempts:
                self._outbox.append((SCHEDULER, abandon(placement, self.context, self.strays)))
        for run in list(self.runs.values()):
            self._guarded(run, self._recover, run)
        for sender, message in census.deferred:
            self.handle(sender, message, self.context.now)

    def _recover(self, run: ActiveRun) -> None:
        run.hold = "draining" if self._watchers.draining else None
        recovery.recover(run, self.strays, self._roster, self._results.append)

    # Tenants' budgets

    def on_drawn(self, portions: Iterable[tuple[InFlightAttempt, float]]) -> None:
        for sent, portion in portions:
            self._guarded(sent.run, on_portion, sent, *self.context.drawing.pop(sent)[:2], portion)

    def on_affordable(self, runs: Iterable[str]) -> None:
        for run in [self.runs[id] for id in runs if id in self.runs and self.runs[id].state.budget_wait]:
            self._guarded(run, try_budget_again, run)

    # People's decisions

    def decide(self, inbox: Iterable[InboxEntry], now: float) -> None:
        """Apply the inbox's unanswered decisions. One that cannot be applied yet stays there, with those after it."""
        self.context.now, self.wants_inbox = now, False
        for entry in () if self._census else inbox:
            run = self.runs.get(entry.run)
            if run is None:
                self.want([entry.run])
                continue
            if entry.id in run.answers or run in self._cancels:
                continue
            if isinstance(entry.decision, Cancel):
                # Nothing may be dispatched once a cancel is stored, but the Scheduler has the run's queued attempts.
                # So they are recalled first, and the cancel is applied when a `Barrier` sent after them comes back.
                self._cancels[run] = entry
                self._hold(run, "cancelling")
            else:
                self._guarded(run, answer_entry, run, entry)

    def _finish_cancel(self, run: ActiveRun) -> None:
        run.hold, self.wants_inbox = "draining" if self._watchers.draining else None, True
        run.revisit_all()
        answer_entry(run, self._cancels.pop(run))

    def _hold(self, run: ActiveRun, hold: Hold) -> None:
        run.hold, self._touched[run] = hold, None
        run.to_recall = list(reversed(run.in_flight.values()))
        self._go_on_recalling(run)

    def _go_on_recalling(self, run: ActiveRun) -> None:
        recall_some(run)
        if run.to_recall:
            self._costly[run] = None
        elif run in self._cancels:
            run.send(msg.Barrier(token=self._cancels[run].id))

    # Turns

    def advance(self, now: float, has_time: Callable[[], bool]) -> None:
        """Give each run with something to do a turn, round and round, for as long as `has_time`."""
        self.context.now = now
        if self._census and not self._census.awaited and not self.to_load:
            self._close_census(self._census)
        if self._census:
            return
        for run, node in self._timers.due(now):
            self._guarded(run, run.on_alarm, node)
        for run in self.unloading.due(now):
            if run not in self._touched and run not in self._busy and run not in self._costly:
                self._forget(run)
                self.unloading.note_unloaded(run)
                self._outbox.append(self._dismissal(run.state.id))
        if id := next(iter(self._loading), None):
            self._go_on_loading(id, self._loading.pop(id))
        while self._busy:
            run = next(iter(self._busy))
            self._guarded(run, self._take_turn, run, has_time)
            if not has_time():
                break
        if costly := next(iter(self._costly), None):
            del self._costly[costly]
            if costly.to_recall:
                self._go_on_recalling(costly)
            self._guarded(costly, self._take_turn, costly, has_time)

    def _take_turn(self, run: ActiveRun, has_time: Callable[[], bool]) -> None:
        turn = count(1)
        del self._busy[run]
        run.evaluations.begin_turn()
        go_on_with_results(run)
        try:
            if not work(run, lambda: next(turn) < TURN and has_time()):
                self._busy[run] = None
        except Postponed:
            self._costly[run] = None
        if run.postponed_results:
            self._costly[run] = None
        if self.context.validate:
            check_invariants(run)

    def _holds(self, run: ActiveRun) -> bool:
        return self.runs.get(run.state.id) is run

    def _guarded(self, run: ActiveRun, action: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Do something in a run, and give it a turn afterwards."""
        if self._holds(run):
            self._busy[run] = self._touched[run] = None
            self._contained(run, action, *args, **kwargs)

    def _contained(self, run: ActiveRun, action: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """If `action` raises, the run is quarantined, with nothing stored since its last commit (see `faults.py`)."""
        try:
            action(*args, **kwargs)
        except Exception as error:
            self._give_up(run.state.id, *self._fault(run.state.id, error), run.outbox, self._results)

    def _fault(self, id: str, error: Exception) -> tuple[Failure, str | None]:
        self._on_fault(id, error)
        return diagnose(id, error)

    # Committing

    def take_next_write(self) -> list[tuple[str, Message]]:
        """If a chain of writes is all that has moved, the messages that start its next. Its claim will come at once."""
        if len(self._touched) != 1 or self._outbox or self._busy or self._costly:
            return []
        return self._addressed(self.hand_on.take_write(*self._touched))

    def take_ready(self) -> Ready:
        """All that has been decided since the last call. Nothing more may be decided until it has been committed."""
        shares: list[Ready] = []
        self.hand_on.readdress(list(self._touched))
        for run in list(self._touched):
            self._contained(run, self._take_share, run, shares)
        for id in () if self._census else self._watchers.take_unchecked():
            if watched := self.runs.get(id):
                self._contained(watched, self._take_share, watched, shares)
            elif not self._has(id) and id not in self.to_reload:
                shares.append(Ready(outgoing=(Outgoing(id, self._watchers.answer(id, None)),)))
        drains = [] if self._census or self._busy else self._watchers.answer_drains(self.context.attempts.values())
        parts = (Outgoing(None, self._outbox), *(part for share in shares for part in share.outgoing))
        ready = Ready(
            tuple(append for share in shares for append in share.appends),
            tuple(answer for share in shares for answer in share.answers),
            tuple(self._releases),
            tuple(
                Outgoing(run, self._addressed(messages))
                for run, messages in (*parts, Outgoing(None, drains))
                if messages
            ),
            tuple(self._results),
        )
        self._outbox, self._releases, self._results, self._touched = [], [], [], {}
        return ready

    def _addressed(self, messages: Iterable[tuple[str, Message]]) -> list[tuple[str, Message]]:
        scheduler = self._roster.address("scheduler") or SCHEDULER
        return [(scheduler if to == SCHEDULER else to, message) for to, message in messages]

    def _take_share(self, run: ActiveRun, shares: list[Ready]) -> None:
        """Take what the run has decided. If it is at rest, answer its watches and, if it has ended, let go of it."""
        at_rest = not self._census and run not in self._busy and run not in self._costly and is_at_rest(run)
        if at_rest:
            run.outbox += self._watchers.answer(run.state.id, run)
        self._timers.collect(run)
        over = at_rest and run.state.status in ENDED and not run.overdue
        run.check_epoch |= bool(run.answers)
        share = take_ready([run])
        if over:
            self._let_go(run)
            share += Ready(outgoing=(Outgoing(run.state.id, [self._dismissal(run.state.id)]),))
        else:
            self.unloading.consider(run, self.context.now)
        shares.append(share)

    def give_up(self, ready: Ready, runs: Collection[str], error: Failure) -> Ready:
        """The journal refused `ready` because of these runs. Let go of them, and return what to commit instead."""
        for id in runs:
            unsent = [each for part in ready.outgoing if part.run == id for each in part.messages]
            self._give_up(id, error, None, unsent, ready.results)
        return ready.without(runs) + self.take_ready()

    def _give_up(
        self,
        id: str,
        error: Failure,
        quarantine: str | None,
        unsent: list[tuple[str, Message]],
        results: Iterable[Stray],
    ) -> None:
        """Let go of a run whose latest events will not be stored.

        The `results` among those events are kept for when the run is loaded again, so that none becomes a doubt.
        """
        run = self.runs.get(id)
        self._outbox += take_back(run, unsent, self.strays)
        if run:
            self._let_go(run, quarantine)
        for stray in results:
            if stray.placement.attempt.run == id:
                self.strays.add(stray)
        self.strays.note_taken([id] if error.code == "fenced" else [])
        writers = sorted({stray.placement.executor for stray in self.strays.of(id)})
        # If the run has just ended, a dismissal that is now never sent has taken this note.
        if any(isinstance(message, msg.Dismissed) and message.again for _, message in unsent):
            self.unloading.reloaded[id] = True
        self._outbox.append(self._dismissal(id, error, writers))
        # The host ignores a dismissal that crosses a new `Adopt` of the run, so its watches still need their replies.
        self._outbox += [(to, msg.Reply(id=message.id)) for to, message in unsent if isinstance(message, msg.Reply)]
        self._outbox += self._watchers.answer(id, None)

    def _dismissal(self, id: str, error: Failure | None = None, writers: Iterable[str] = ()) -> tuple[str, Message]:
        again = self.unloading.reloaded.pop(id, False)
        return HOST, msg.Dismissed(run=id, error=error, writers=list(writers), after=self._last_adopt, again=again)

    def _let_go(self, run: ActiveRun, quarantine: str | None = None) -> None:
        self._forget(run)
        self._releases.append(Ownership(run.state.id, run.epoch, quarantine))

    def _forget(self, run: ActiveRun) -> None:
        del self.runs[run.state.id]
        self.unloading.drop_departed()
        run.evaluations.close()
        for collection in (self._busy, self._costly, self._touched, self._cancels):
            collection.pop(run, None)
        for ticket in run.lost:
            self.context.attempts.pop(ticket, None)
