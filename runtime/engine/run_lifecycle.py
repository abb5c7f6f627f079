"""The run as a whole: working through its agenda, stopping early, ending, and saying what state it is in."""

from collections.abc import Callable
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.events import PlanCommitted, RolledBack, RunHalted, StatusChanged
from planray.contracts.plan import Trigger
from planray.contracts.results import ACTIVE, ENDED, Failure, RunStatus
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.bindings import Bindings
from planray.runtime.engine.calls.claim import pause_for_budget
from planray.runtime.engine.compensation import advance_compensation, kept_at
from planray.runtime.engine.evaluations import Postponed
from planray.runtime.engine.invariants import check_call_move
from planray.runtime.engine.planning.rounds import advance_planning, check_success, plan_is_finished
from planray.runtime.engine.planning.versions import successor
from planray.runtime.engine.steps.advance import advance_step
from planray.runtime.engine.steps.ending import failure, located
from planray.runtime.engine.steps.kinds import output_of_steps
from planray.runtime.language.graph import steps_named
from planray.runtime.state.node import PLANNED_ROLES, Node


def work(run: ActiveRun, may_go_on: Callable[[], bool] = lambda: True) -> bool:
    """Advance the nodes on the run's agenda, for as long as `may_go_on`. True if nothing is left to do.

    Raises `Postponed` if an evaluation has used up the turn. The next call goes on with it.
    """
    state, attempt = run.state, run.evaluations.attempt
    check_time_budget(run)
    while True:
        while node := run.agenda.pop():
            try:
                attempt(node, _advance_root if node is state.root else advance_step, run, node)
            except Postponed:
                run.agenda.put_back(node)
                raise
            if run.context.validate:
                check_call_move(run, node)
            if not may_go_on():
                return False
        if run.agenda.is_sweeping:
            return False
        before = state.event_count
        if state.status not in ENDED:
            attempt(_conclude, _conclude, run)
        if state.event_count == before:
            run.settled, run.turns_while_stopping = not run.hold, 0
            return True


def check_time_budget(run: ActiveRun) -> None:
    """Pause the run if its time budget is spent, and otherwise have it looked at when it will be."""
    state = run.state
    limit = state.account.budget.time
    if limit is None or state.status not in ACTIVE or state.halt or run.suspended:
        return
    deadline = state.last_at + limit - state.account.spent["time"]
    if max(run.now, state.last_at) >= deadline:  # The clock may have been set back.
        pause_for_budget(run, "time")
    elif state.root not in run.alarms or deadline < run.alarms[state.root] - 0.01:
        run.revisit_at(state.root, deadline + 0.001)


def _advance_root(run: ActiveRun, root: Node) -> None:
    state = run.state
    if root.wait and (state.halt or not state.scope.planning):
        run.close_wait(root)
    if state.halt or state.status in ENDED:
        return
    if root.open_children and state.plan and state.plan.stop_when is not None:
        _check_stop_when(run)
    if not state.halt:
        advance_planning(run, root, state.scope)
    if (error := state.scope.gave_up) and not state.plan and not state.halt:
        run.emit(RunHalted, cause="cancel" if error.code == "plan_denied" else "fail", error=error)


class _NotYet(Exception):
    """`stop_when` needs a step that has not finished."""


class _FinishedOnly(Bindings):
    def output(self, step: Node) -> Any:
        if not step.finished:
            raise _NotYet
        return super().output(step)


def _check_stop_when(run: ActiveRun) -> None:
    state = run.state
    assert state.plan and state.plan.stop_when is not None and state.root.steps
    condition = state.plan.stop_when
    try:
        if _FinishedOnly(run, state.root, inside=True).holds(condition):
            run.emit(RunHalted, cause="stop_when")
    except _NotYet:
        pass
    except PlanrayError as error:
        if all(state.root.steps[id].status == "succeeded" for id in steps_named(condition)):
            run.emit(RunHalted, cause="fail", error=Failure(code=error.code, message=f"stop_when: {error}"))


def _conclude(run: ActiveRun) -> None:
    """No node has anything to do. End the run if it is over, and otherwise keep its status true."""
    state, before = run.state, run.state.event_count
    if state.halt:
        _finish_halting(run, state.halt)
    elif plan_is_finished(state.root, state.scope) and not state.unresolved and not _is_held_for_amending(run):
        unmet = check_success(run, state.root, state.scope)
        if state.event_count == before:
            _end(run, unmet)
    if state.event_count == before and (status := _status_now(run)) and status != state.status:
        run.emit(StatusChanged, status=status, error=state.pause.error if state.pause and status == "paused" else None)


def _is_held_for_amending(run: ActiveRun) -> bool:
    """A rollback or a fork leaves a run paused. It must not end, even with no step left, before it can be amended."""
    return run.state.pause is not None and run.state.pause.error is None and run.state.replacements > 0


def _status_now(run: ActiveRun) -> RunStatus | None:
    """The status of a run that has not ended. None if it should stay as it is."""
    state = run.state
    active: RunStatus = "running" if state.plan else "planning"
    if run.in_flight:
        return active
    if state.pause:
        return "paused"
    if run.sleeping:
        return active
    if run.hold:
        # Steps that could run are being held back, so an open wait does not mean that the run can only wait.
        # But a run that has just been resumed must not go on saying `paused`, or no server would take it up.
        return None if state.waits and state.status != "paused" else active
    return "waiting" if state.waits else active


def _finish_halting(run: ActiveRun, halt: RunHalted) -> None:
    state = run.state
    if state.root.open_children:
        return
    if halt.cause in ("cancel", "fail"):
        # A write whose outcome only a person can tell does not keep the run from ending. Its wait stays open.
        if not run.in_flight and not run.sleeping and all(node.wait for node in state.unresolved):
            status: RunStatus = "cancelled" if halt.cause == "cancel" else "failed"
            run.emit(StatusChanged, status=status, error=halt.error)
    elif state.unresolved:
        return
    elif halt.cause == "stop_when":
        _end(run, None)
    elif advance_compensation(run):
        if halt.cause == "compensate":
            run.emit(StatusChanged, status="failed", error=halt.error)
        else:
            checkpoint, cancel = state.checkpoints.get(halt.to or ""), state.cancel
            run.emit(RolledBack, kept=kept_at(state, halt.to))
            if checkpoint:
                restore(run, checkpoint.version, halt.by or "", "rollback", checkpoint.step)
            if cancel:
                # A rollback leaves a run paused, and resuming that would make the very writes that the cancel stopped.
                run.emit(RunHalted, cause="cancel", by=cancel.by, error=cancel.error)


def restore(run: ActiveRun, number: int, by: str, trigger: Trigger, step: str) -> None:
    """Go back to the plan that was current at a checkpoint, as a new version."""
    then = next(version for version in run.state.versions if not version.scope and version.version == number)
    if then.plan != run.state.plan:
        reason = f"back to version {number}, as it was at {step}"
        version = successor(
            run, run.state.root, then.plan, author=by, trigger=trigger, reason=reason, by_planner=then.by_planner
        )
        run.emit(PlanCommitted, version=version)


def _end(run: ActiveRun, unmet: Failure | None) -> None:
    """End a run whose plan has finished. `unmet` says why its `success` does not hold, if it does not."""
    state = run.state
    assert state.plan
    planned = [node for node in state.root.subtree() if node.role in PLANNED_ROLES]
    failed = [node for node in planned if node.error and not any(member.error for member in _planned(node))]
    failed = [node for node in failed if all(above.role != "inner" for above in node.ancestry())]  # An agent saw it.
    gave_up = state.scope.gave_up
    if gave_up and not failed and gave_up.code == "replan_limit" and state.created.replan.strategy != "horizon":
        gave_up = None
    error = gave_up or _summary(failed)
    nothing_done = gave_up is not None and not any(node.status == "succeeded" for node in planned)
    status: RunStatus = "failed" if unmet or nothing_done else "partial" if error else "succeeded"
    output = None
    if state.plan.output is not None:
        try:
            whole = all(node.status == "succeeded" for node in state.root.members())
            rendered = (output_of_steps if whole else _partial_output)(run, state.root, state.plan.output)
            output = run.values.stow(rendered, "the run's output")
        except PlanrayError as problem:
            if not error:
                status, error = "failed", Failure(code=problem.code, message=f"output: {failure(problem).message}")
    run.emit(StatusChanged, status=status, output=output, error=gave_up or unmet or error)


def _planned(node: Node) -> list[Node]:
    return [member for member in node.members() if member.role in PLANNED_ROLES]


def _summary(failed: list[Node]) -> Failure | None:
    if not failed:
        return None
    assert failed[0].error
    first = located(failed[0], failed[0].error)
    more = f" ({len(failed) - 1} more failed)" if len(failed) > 1 else ""
    return Failure(code=first.code, phase=first.phase, message=first.message + more)


def _partial_output(run: ActiveRun, root: Node, template: Any) -> Any:
    """The output of a run in which not every step succeeded. A part that cannot be worked out is None."""
    if isinstance(template, dict):
        return {name: _partial_output(run, root, part) for name, part in template.items()}
    try:
        return None if template is None else output_of_steps(run, root, template)
    except PlanrayError:
        return None
