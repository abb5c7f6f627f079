"""What can be done to a run with no actors: begin it, decide for it, fork it. The rules are those of a live run."""

from collections.abc import Callable, Iterable, Sequence
from time import thread_time
from typing import NamedTuple, ParamSpec

from planray.contracts.decisions import Cancel, Decision
from planray.contracts.errors import PlanrayError
from planray.contracts.events import (
    Event,
    PlanCommitted,
    PlanningStarted,
    PlanProposed,
    RunAdopted,
    RunCreated,
    RunForked,
    StatusChanged,
)
from planray.contracts.plan import Plan, PlanVersion
from planray.contracts.results import ACTIVE, ENDED
from planray.runtime.engine import compensation, decisions, recovery, run_lifecycle
from planray.runtime.engine.active_run import ActiveRun, EngineContext
from planray.runtime.engine.evaluations import Postponed
from planray.runtime.engine.faults import diagnose, quarantined
from planray.runtime.engine.ready import Ready, take_ready
from planray.runtime.journal.interface import Adopted, Commit, InboxAnswer, InboxEntry, Ownership
from planray.runtime.state.node import Node
from planray.runtime.state.report import effect_of
from planray.runtime.state.retry import may_have_written
from planray.runtime.state.run_state import RunState

P = ParamSpec("P")


def begin(
    created: RunCreated, plan: Plan | None, author: str, by_planner: bool = False, validation: float = 0
) -> list[Event]:
    """The first events of a run. `plan` is already validated; with none, the run has a goal."""
    if plan is None:
        return [created]
    at = created.at
    version = PlanVersion(plan=plan, author=author, by_planner=by_planner, at=at)
    if created.review:
        proposed = PlanProposed(at=at, version=version, validation=validation)
        return [created, PlanningStarted(at=at, trigger="initial"), proposed]
    committed = PlanCommitted(at=at, version=version, validation=validation)
    return [created, committed, StatusChanged(at=at, status="running")]


class OfflineRun(ActiveRun):
    """A run that no Orchestrator holds, in the hands of whoever has taken it for a moment. It starts nothing."""

    def __init__(self, id: str, events: Iterable[Event], epoch: int, load: Callable[[str], bytes]) -> None:
        super().__init__(id, events, epoch, load, EngineContext(stopwatch=thread_time))
        self.hold = "offline"
        self._was_down = False

    def emit(self, kind: Callable[P, Event], /, *args: P.args, **fields: P.kwargs) -> None:
        # The run says that it is active, but nobody was running it, and that time must not count against its budget.
        # `RunAdopted` says so. It is put off until now so that a decision that changes nothing stores nothing.
        if self._was_down:
            self._was_down = False
            super().emit(RunAdopted)
        super().emit(kind, *args, **fields)

    @property
    def wake_at(self) -> float | None:
        """What a decision has made possible is not started here, so a server should look at the run at once."""
        if not self.events:
            return self.stored_wake
        return None if self.state.status in ENDED else self.now

    def decide(self, decision: Decision, now: float) -> Ready:
        """Raises PlanrayError if the decision is refused, and then the run is as it was."""
        self._begin(now)
        decisions.decide(self, decision)
        self._follow_up(decision)
        return take_ready([self])

    def answer_inbox(self, inbox: Iterable[InboxEntry], now: float) -> Ready:
        """Apply or refuse each of the inbox's decisions that is about this run."""
        for entry in inbox:
            if entry.run == self.state.id:
                self._begin(now)
                decisions.answer_entry(self, entry)
                if not self.answers[entry.id]:
                    self._follow_up(entry.decision)
        return take_ready([self])

    def _begin(self, now: float) -> None:
        self.context.now, self._was_down = now, self.state.status in ACTIVE

    def _follow_up(self, decision: Decision) -> None:
        if isinstance(decision, Cancel):
            # No owner may ever come for a cancelled run, so its attempts are ended here. Their executors may live on.
            recovery.interrupt_the_rest(self, may_be_running=lambda started: True)
        self._work()

    def _work(self) -> None:
        """A long evaluation is left to the next owner. A step that must stop gives up its own."""
        while True:
            self.evaluations.begin_turn()
            try:
                if run_lifecycle.work(self):
                    return
            except Postponed as postponed:
                if postponed.long:
                    return

    def fork(self, *, at: str | None, uid: str, by: str, now: float) -> None:
        """Turn this copy of a run into its fork, whose own events are then in `events`.

        The fork keeps the checkpoint `at`, or else every step that has succeeded. The rest go back to their start.
        """
        state, self.context.now = self.state, now
        decisions.require_outside_a_thread(state, "forked")
        if state.plan is None:
            raise PlanrayError("no_plan", f"run {state.id} has no plan yet, so there is nothing to fork")
        steps = state.root.steps or {}
        if at is None:
            kept = [id for id, node in steps.items() if node.status == "succeeded" and effect_of(node) != "compensated"]
        else:
            # A later version may have put a new step before the checkpoint. The parent will run that one too.
            before = compensation.kept_at(state, decisions.checkpoint_step(state, at))
            kept = [id for id in before if steps[id].finished]
        checkpoint = state.checkpoints.get(at or "")

        self._leave_parent()
        usage = checkpoint.usage if checkpoint else state.account.usage()
        self.emit(RunForked, parent=state.id, uid=uid, by=by, kept=kept, usage=usage)
        if checkpoint:
            run_lifecycle.restore(self, checkpoint.version, by, "fork", checkpoint.step)
        self._work()

    def retry(self, *, uid: str, by: str, now: float) -> None:
        """As `fork`, for a run that has ended short of success. `state/retry.py` says what is kept."""
        state, self.context.now = self.state, now
        decisions.require_outside_a_thread(state, "retried")
        if state.status not in ENDED:
            raise PlanrayError("run_unfinished", f"run {state.id} has not ended; resume it, or cancel it first")
        if state.status == "succeeded":
            raise PlanrayError("run_ended", f"run {state.id} has succeeded, so there is nothing to retry")
        unmatched = [node for node in state.root.subtree() if may_have_written(node) and _is_unmatched(node)]
        self._leave_parent()
        self.emit(RunForked, parent=state.id, uid=uid, by=by, kept=[], usage=state.account.usage(), retry=True)
        if node := next((node for node in unmatched if node.retired), None):
            why = "is a fallback" if node.role == "fallback" else "has `repeat: true`"
            raise PlanrayError(
                "would_repeat",
                f"{node.name} {why} and its write may have been made, so a retry could make it twice; "
                "resolve it if it is unknown, or else fork the run and amend its plan",
            )
        self._work()

    def _leave_parent(self) -> None:
        state = self.state
        if any(node.own_call.writing for node in state.unresolved) or _is_undoing(state):
            raise PlanrayError("write_under_way", f"run {state.id} has a write under way; pause or resume it first")
        self.emit(RunAdopted)
        recovery.interrupt_the_rest(self, may_be_running=lambda started: True)
        self.close_wait(state.root)


class StandIn(NamedTuple):
    """What came of answering a run's inbox."""

    commit: Commit
    cancelled_unloaded: bool = False
    """Whether a cancel was accepted that no event can record, because the run cannot be loaded."""


def stand_in(
    id: str, stored: Adopted, inbox: Sequence[InboxEntry], load: Callable[[str], bytes], now: float
) -> StandIn:
    """Answer the inbox of a run that has no live owner, and let go of it. A quarantined run takes only a cancel."""
    reason = stored.quarantine
    cancels = [entry for entry in inbox if isinstance(entry.decision, Cancel)]
    ready, loaded = Ready(), False
    if wanted := cancels if reason else inbox:
        try:
            run = OfflineRun(id, stored.events, stored.epoch, load)
            ready, loaded = run.answer_inbox(wanted, now), True
            reason = None if run.state.status in ENDED else reason
        except Exception as error:
            told, fault = diagnose(id, error)
            if fault is None:
                raise PlanrayError(told.code, told.message) from error
            reason = reason or fault
    answers = {answer.entry: answer for answer in ready.answers}
    for entry in inbox:
        refusal = None if entry in cancels else quarantined(id, reason or stored.quarantine or "")
        answers.setdefault(entry.id, InboxAnswer(entry.id, id, refusal))
    commit = Commit(ready.appends, tuple(answers.values()), (Ownership(id, stored.epoch, reason),))
    return StandIn(commit, cancelled_unloaded=bool(cancels) and not loaded)


def _is_unmatched(write: Node) -> bool:
    """Whether doing its step again would pass this write by. A step begins with its own tool, not its fallback's."""
    return write.step.repeat or (write.role == "fallback" and write.parent.status != "succeeded")


def _is_undoing(state: RunState) -> bool:
    return any(write.undo and not write.undo.finished for write in state.applied)
