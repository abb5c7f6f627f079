"""The run as a whole: working through its due nodes, stopping early, ending, and saying what state it is in."""

from collections.abc import Callable
from typing import Any

from planray.contracts.errors import PlanrayError
from planray.contracts.events import PlanCommitted, RolledBack, RunHalted, StatusChanged
from planray.contracts.results import ACTIVE, ENDED, Failure, RunStatus
from planray.runtime.engine import compensation
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.calls.claim import exhaust
from planray.runtime.engine.planning import rounds as replanning
from planray.runtime.engine.planning import versions as proposals
from planray.runtime.engine.steps import advance as steps
from planray.runtime.engine.steps.ending import failure, located
from planray.runtime.language.expressions import holds
from planray.runtime.language.graph import steps_named
from planray.runtime.state.bindings import Bindings
from planray.runtime.state.node import PLANNED_ROLES, Node


def work(run: ActiveRun, may_go_on: Callable[[], bool] = lambda: True) -> bool:
    """Advance the nodes that are due, for as long as `may_go_on`. True if none is left."""
    state = run.state
    _watch_the_clock(run)
    while True:
        while state.due or state.backlog:
            node = (state.due or state.backlog).popleft()
            if node is state.root:
                _advance_root(run)
            else:
                steps.advance(run, node)
            if not may_go_on():
                return False
        revision = state.event_count
        if state.status not in ENDED:
            _review(run)
        if state.event_count == revision:
            return True


def _watch_the_clock(run: ActiveRun) -> None:
    state = run.state
    limit = state.account.budget.time
    if limit is None or state.status not in ACTIVE or state.halt or run.suspended:
        return
    deadline = state.last_at + limit - state.account.spent["time"]
    if run.now >= deadline:
        exhaust(run, "time")
    elif state.root not in run.timed or deadline < run.timed[state.root] - 0.01:
        run.alarm(state.root, deadline + 0.001)


def _advance_root(run: ActiveRun) -> None:
    state, root = run.state, run.state.root
    if root.wait and (state.halt or not state.scope.round):
        run.close_wait(root)
    if state.halt or state.status in ENDED:
        return
    if root.open_children and state.plan and state.plan.stop_when is not None:
        _check_stop_when(run)
    if not state.halt:
        replanning.advance(run, root, state.scope)
    if (error := state.scope.gave_up) and not state.plan and not state.halt:
        run.emit(RunHalted, cause="cancel" if error.code == "plan_denied" else "fail", error=error)


class _NotYet(Exception):
    pass


class _FinishedNames(Bindings):
    def output(self, step: Node) -> Any:
        if not step.finished:
            raise _NotYet
        return super().output(step)


def _check_stop_when(run: ActiveRun) -> None:
    state = run.state
    assert state.plan and state.plan.stop_when is not None and state.root.steps
    condition = state.plan.stop_when
    try:
        if holds(condition, _FinishedNames(state, state.root, run.now, inside=True)):
            run.emit(RunHalted, cause="stop_when")
    except _NotYet:
        pass
    except PlanrayError as error:
        if all(state.root.steps[id].status == "succeeded" for id in steps_named(condition)):
            run.emit(RunHalted, cause="fail", error=Failure(code=error.code, message=f"stop_when: {error}"))


def _review(run: ActiveRun) -> None:
    state, revision = run.state, run.state.event_count
    if state.halt:
        _finish_halting(run, state.halt)
    elif replanning.is_over(state.root, state.scope) and not state.unresolved and not _rewound(run):
        unmet = replanning.judge(run, state.root, state.scope)
        if state.event_count == revision:
            _end(run, unmet)
    if state.event_count == revision and (status := _standing(run)) and status != state.status:
        run.emit(StatusChanged, status=status, error=state.pause.error if state.pause and status == "paused" else None)


def _rewound(run: ActiveRun) -> bool:
    """A person's pause holds even a run with nothing left to do, so that it can still be amended."""
    return run.state.pause is not None and run.state.pause.error is None and run.state.replacements > 0


def _standing(run: ActiveRun) -> RunStatus | None:
    state = run.state
    active: RunStatus = "running" if state.plan else "planning"
    if run.in_flight:
        return active
    if state.pause:
        return "paused"
    if run.sleeping:
        return active
    if run.frozen:
        # Steps that could run are being held back, so the run has not come to wait, and only its end is news.
        return None if state.waits else active
    return "waiting" if state.waits else active


def _finish_halting(run: ActiveRun, halt: RunHalted) -> None:
    state = run.state
    if state.root.open_children:
        return
    if halt.cause in ("cancel", "fail"):
        # An unknown that only a person can settle does not keep the run from ending. Its wait stays open.
        if not run.in_flight and not run.sleeping and all(node.wait for node in state.unresolved):
            status = "cancelled" if halt.cause == "cancel" else "failed"
            run.emit(StatusChanged, status=status, error=halt.error)
    elif state.unresolved:
        return
    elif halt.cause == "stop_when":
        _end(run, None)
    elif compensation.advance(run):
        if halt.cause == "compensate":
            run.emit(StatusChanged, status="failed", error=halt.error)
        else:
            checkpoint = state.checkpoints.get(halt.to or "")
            run.emit(RolledBack, kept=compensation.kept_at(state, halt.to))
            if checkpoint:
                restore(run, checkpoint.version, halt.by or "", "rollback", checkpoint.step)


def restore(run: ActiveRun, number: int, by: str, trigger: Any, step: str) -> None:
    """Go back to the plan that was current at a checkpoint, as a new version."""
    then = next(version for version in run.state.versions if not version.scope and version.version == number)
    if then.plan != run.state.plan:
        reason = f"back to version {number}, as it was at {step}"
        version = proposals.successor(
            run, run.state.root, then.plan, author=by, trigger=trigger, reason=reason, by_planner=then.by_planner
        )
        run.emit(PlanCommitted, version=version)


def _end(run: ActiveRun, unmet: Failure | None) -> None:
    state = run.state
    assert state.plan
    planned = [node for node in state.root.subtree() if node.role in PLANNED_ROLES]
    failed = [node for node in planned if node.error and not any(member.error for member in _planned(node))]
    gave_up = state.scope.gave_up
    if gave_up and not failed and gave_up.code == "replan_limit" and state.created.replan.strategy != "horizon":
        gave_up = None
    error = gave_up or _summary(failed)
    nothing_done = gave_up is not None and not any(node.status == "succeeded" for node in planned)
    status = "failed" if unmet or nothing_done else "partial" if error else "succeeded"
    output = None
    if state.plan.output is not None:
        try:
            whole = all(node.status == "succeeded" for node in state.root.members())
            rendered = (steps.scope_output if whole else _what_there_is)(run, state.root, state.plan.output)
            output = state.blobs.stow(rendered, "the run's output")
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


def _what_there_is(run: ActiveRun, root: Node, template: Any) -> Any:
    """The output of a run in which not every step succeeded. A part that cannot be worked out is None."""
    if isinstance(template, dict):
        return {name: _what_there_is(run, root, part) for name, part in template.items()}
    try:
        return None if template is None else steps.scope_output(run, root, template)
    except PlanrayError:
        return None
