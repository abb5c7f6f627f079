"""What can be done to a run with no actors: begin it, decide for it, fork it. The rules are those of a live run."""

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
from planray.contracts.results import ACTIVE
from planray.runtime.engine import compensation, recovery
from planray.runtime.engine import decisions as people
from planray.runtime.engine import run_lifecycle as lifecycle
from planray.runtime.engine.active_run import ActiveRun, EngineContext
from planray.runtime.state.report import effect_of
from planray.runtime.state.run_state import RunState


def begin(
    created: RunCreated, plan: Plan | None, author: str, by_planner: bool = False, validation: float = 0
) -> list[Event]:
    if plan is None:
        return [created]
    at = created.at
    version = PlanVersion(plan=plan, author=author, by_planner=by_planner, at=at)
    if created.review:
        proposed = PlanProposed(at=at, version=version, validation=validation)
        return [created, PlanningStarted(at=at, trigger="initial"), proposed]
    committed = PlanCommitted(at=at, version=version, validation=validation)
    return [created, committed, StatusChanged(at=at, status="running")]


def _without_actors(state: RunState, now: float) -> ActiveRun:
    run = ActiveRun(state, EngineContext(now=now))
    run.frozen = True
    return run


def decide(state: RunState, decision: Decision, now: float) -> list[Event]:
    """Raises PlanrayError if the decision is refused, and then the state is as it was."""
    run = _without_actors(state, now)
    downtime = state.status in ACTIVE
    last_at = state.last_at
    state.last_at = max(now, last_at) if downtime else last_at
    try:
        people.decide(run, decision)
    except PlanrayError:
        state.last_at = last_at
        raise
    if isinstance(decision, Cancel):
        recovery.interrupt_the_rest(run, may_be_alive=lambda executor: True)
    lifecycle.work(run)
    if downtime and run.events:
        state.event_count += 1
        return [RunAdopted(at=now), *run.events]
    return run.events


def fork(state: RunState, *, at: str | None, uid: str, by: str, now: float) -> list[Event]:
    """Keep the checkpoint `at`, or else every step that has succeeded, and put the rest back to its start."""
    if state.plan is None:
        raise PlanrayError("no_plan", f"run {state.id} has no plan yet, so there is nothing to fork")
    if any(node.call and node.call.writing for node in state.unresolved) or _undoing(state):
        raise PlanrayError("write_under_way", f"run {state.id} has a write under way; pause or resume it first")
    steps = state.root.steps or {}
    if at is None:
        kept = [id for id, node in steps.items() if node.status == "succeeded" and effect_of(node) != "compensated"]
    else:
        kept = compensation.kept_at(state, people.checkpoint_step(state, at))
    checkpoint = state.checkpoints.get(at or "")

    run = _without_actors(state, now)
    run.emit(RunAdopted)
    recovery.interrupt_the_rest(run, may_be_alive=lambda executor: True)
    run.close_wait(state.root)
    usage = checkpoint.usage if checkpoint else state.account.usage()
    run.emit(RunForked, parent=state.id, uid=uid, by=by, kept=kept, usage=usage)
    if checkpoint:
        lifecycle.restore(run, checkpoint.version, by, "fork", checkpoint.step)
    lifecycle.work(run)
    return run.events


def _undoing(state: RunState) -> bool:
    return any(write.undo and not write.undo.finished for write in state.applied)
