"""When the planner is asked, and what becomes of its answer. One round at a time for each plan, and always an end."""

from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.events import ChildAdded, PlanCommitted, PlanningEnded, PlanningStarted, PlanRejected
from planray.contracts.plan import Trigger
from planray.contracts.planning import Proposal, Question, Rejection
from planray.contracts.results import Failure
from planray.contracts.values import preview
from planray.runtime.engine.active_run import ActiveRun, ShownInWait
from planray.runtime.engine.planning import versions
from planray.runtime.engine.planning.request import MAX_SEARCHES
from planray.runtime.language.diff import shape
from planray.runtime.state import graft
from planray.runtime.state.node import Node
from planray.runtime.state.planning import ROUTINE_TRIGGERS, PlanningRound, PlanScope

MAX_PROBLEMS = 20


def advance_planning(run: ActiveRun, owner: Node, scope: PlanScope) -> None:
    """Take the round under way a step on, or begin one if there is reason to. `owner` is the root or a `goal` step."""
    if scope.planning:
        _advance_round(run, owner, scope, scope.planning)
    elif scope.version is None:
        if not scope.gave_up:
            _begin(run, owner, "initial", "")
    elif scope.replan_reasons:
        # A step with a write in doubt cannot be replaced, so the planner is not asked until that is resolved.
        first = scope.replan_reasons[0]
        doubtful = {above for node in run.state.unknown() for above in node.ancestry()}
        if not any(pending.failed and pending.failed.top() in doubtful for pending in scope.replan_reasons):
            _begin(run, owner, first.trigger, first.reason)
    elif scope.goal and not scope.gave_up and (routine := _routine_trigger(run, owner, scope)):
        _begin(run, owner, *routine)
    if run.awaiting_planner and not scope.planning:
        run.wake(run.awaiting_planner)


def _routine_trigger(run: ActiveRun, owner: Node, scope: PlanScope) -> tuple[Trigger, str] | None:
    strategy, done = run.state.created.replan, scope.unreviewed
    reason = f"{done} more step{'s have' if done != 1 else ' has'} finished"
    if strategy.strategy == "every_step" and done:
        return "every_step", reason
    if strategy.strategy == "periodic" and done >= strategy.every:
        return "periodic", reason
    if strategy.strategy == "horizon" and (done >= strategy.steps or (done and not owner.open_children)):
        return "horizon", reason
    meter = None if run.state.budget_reviewed or not done else run.state.account.nearly_spent()
    if meter and any(step.status == "pending" for step in (owner.steps or {}).values()):
        return "budget_low", f"the budget for {meter} is nearly spent; keep only what the goal needs"
    return None


def _begin(run: ActiveRun, owner: Node, trigger: Trigger, reason: str) -> None:
    is_replan = trigger not in (*ROUTINE_TRIGGERS, "initial", "amended")
    if is_replan and run.state.replans >= run.state.created.replan.max:
        _give_up(run, owner, "replan_limit", f"no replans are left of {run.state.created.replan.max}; {reason}")
    else:
        run.emit(PlanningStarted, scope=owner.key, trigger=trigger, reason=reason)


def _give_up(run: ActiveRun, owner: Node, code: str, message: str, *, again: bool = False) -> None:
    run.emit(PlanningEnded, scope=owner.key, error=Failure(code=code, phase="planning", message=message), again=again)


def _advance_round(run: ActiveRun, owner: Node, scope: PlanScope, planning: PlanningRound) -> None:
    call = planning.call
    if owner.wait or (run.hold and not planning.proposed and not planning.review):
        return
    if planning.proposed:
        _seek_review(run, owner, planning)
    elif planning.review and not (planning.review.reason and (scope.goal or scope.version)):
        _give_up(run, owner, "plan_denied", f"{planning.review.by} refused the plan. {planning.review.reason}".strip())
    elif call is None:
        _ask_planner(run, owner, scope, planning)
    elif call.error:
        # If the planner raised, the next try may work, so a run that has a plan keeps its reasons and asks again. A
        # refusal, such as for a wrong API key, would only be repeated.
        again = scope.version is not None and planning.trigger != "horizon" and call.own_call.retry.raised
        again = again and planning.trigger != "amended" and run.state.replans <= run.state.created.replan.max
        _give_up(run, owner, call.error.code, call.error.message, again=again)
    elif call.finished:
        _on_proposal(run, owner, scope, planning, Proposal.model_validate(run.values.get(call.output)))


def _ask_planner(run: ActiveRun, owner: Node, scope: PlanScope, planning: PlanningRound) -> None:
    if run.hold:
        return
    settings = run.context.settings
    own = settings.specialist(owner.step.specialist).model if owner.step.specialist else None
    model = own or settings.planner_model(first=scope.version is None, repairing=bool(planning.rejections))
    if run.context.custom_planner or model:
        run.emit(ChildAdded, step=owner.key, role="plan", tool="" if run.context.custom_planner else model)
    else:
        _give_up(run, owner, "no_model", "planning needs a model; give --model, or set [models] planner")


def _on_proposal(run: ActiveRun, owner: Node, scope: PlanScope, planning: PlanningRound, proposal: Proposal) -> None:
    if proposal.kind == "question":
        question = Question.model_validate(proposal.body)
        run.open_wait(owner, "question", {"message": question.text, "choices": question.choices or None})
    elif proposal.kind == "impossible":
        _give_up(run, owner, "impossible", proposal.reason)
    elif proposal.kind == "search" and planning.searches < MAX_SEARCHES:
        _ask_planner(run, owner, scope, planning)
    elif proposal.kind == "carry_on" and scope.version:
        run.emit(PlanningEnded, scope=owner.key)
    else:
        began = run.context.stopwatch()
        try:
            _revise(run, owner, scope, planning, proposal, began)
        except InvalidPlan as error:
            _reject(run, owner, planning, proposal.body, error, run.context.stopwatch() - began)


def _revise(
    run: ActiveRun, owner: Node, scope: PlanScope, planning: PlanningRound, proposal: Proposal, began: float
) -> None:
    assert planning.call
    plan = versions.validated(run, owner, scope, proposal)
    author, trigger = planning.call.own_call.tool or "planner", planning.trigger
    reason = " ".join(filter(None, [planning.reason, proposal.reason and f"Planner: {proposal.reason}"]))
    version = versions.successor(run, owner, plan, author=author, trigger=trigger, reason=reason, by_planner=True)
    versions.check_against_state(run, owner, version.diff)
    harmless = trigger in (*ROUTINE_TRIGGERS, "amended", "assumption_refuted")
    if scope.version and not version.diff and harmless:
        run.emit(PlanningEnded, scope=owner.key)
    elif trigger in ROUTINE_TRIGGERS and run.state.replans > run.state.created.replan.max:
        _give_up(run, owner, "replan_limit", f"no replans are left of {run.state.created.replan.max}")
    elif scope.shapes.get(shape(plan)) == graft.progress(run.state):
        message = f"the planner came back to an earlier plan, and nothing has succeeded since; {planning.reason}"
        _give_up(run, owner, "plan_repeated", message)
    else:
        actions = {change.action for change in version.diff if change.step}
        if actions == {"dropped"} and trigger in ("every_step", "periodic", "horizon"):
            version.trigger = "steps_unneeded"
        versions.commit_or_propose(run, version, run.context.stopwatch() - began)


def _reject(
    run: ActiveRun, owner: Node, planning: PlanningRound, body: object, error: InvalidPlan, validation: float = 0
) -> None:
    problems = [str(problem) for problem in error.problems[:MAX_PROBLEMS]]
    text = body[:8000] if isinstance(body, str) else preview(body, 8000)
    rejection = Rejection(proposal=text, problems=problems)
    run.emit(PlanRejected, scope=owner.key, rejection=rejection, validation=validation)
    if planning.repairs > run.context.settings.planning.repairs:
        _give_up(run, owner, "invalid_plan", f"no valid plan in {planning.repairs} tries: {'; '.join(problems[:5])}")


def _seek_review(run: ActiveRun, owner: Node, planning: PlanningRound) -> None:
    """Ask a person to review the proposed version, and commit it once they have approved."""
    version = planning.proposed
    assert version
    if planning.review is None:
        message = f"version {version.version} by {version.author}" + (f": {version.reason}" if version.reason else "")
        shown: ShownInWait = {
            "message": message,
            "plan": version.plan,
            "diff": version.diff,
            "untrusted": version.untrusted,
        }
        run.open_wait(owner, "plan_review", shown)
        return
    try:
        versions.check_against_state(run, owner, version.diff)
    except InvalidPlan as error:
        _reject(run, owner, planning, version.plan.data(), error)
    else:
        run.emit(PlanCommitted, version=version)


def plan_is_finished(owner: Node, scope: PlanScope) -> bool:
    return not (owner.open_children or scope.planning or scope.replan_reasons) and bool(scope.version or scope.gave_up)


def check_success(run: ActiveRun, owner: Node, scope: PlanScope) -> Failure | None:
    """Check the finished plan's `success`. If it fails and there is a goal, the planner gets to try again."""
    success = scope.version.plan.success if scope.version else None
    try:
        if success is None or run.bindings(owner, inside=True).holds(success):
            return None
        why = "is false"
    except PlanrayError as error:
        why = f"cannot be evaluated: {error}"
    failure = Failure(code="success_failed", message=f"success: {success} {why}")
    if scope.goal and not scope.gave_up and not scope.accepted:
        _begin(run, owner, "success_failed", failure.message)
    return failure
