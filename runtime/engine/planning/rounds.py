"""When the planner is asked, and what becomes of its answer. One round at a time for each plan, and always an end."""

from planray.contracts.errors import InvalidPlan, PlanrayError
from planray.contracts.events import ChildAdded, PlanCommitted, PlanningEnded, PlanningStarted, PlanRejected
from planray.contracts.plan import Trigger
from planray.contracts.planning import Proposal, Question, Rejection
from planray.contracts.results import Failure
from planray.contracts.values import preview
from planray.runtime.engine.active_run import ActiveRun
from planray.runtime.engine.planning import versions as proposals
from planray.runtime.language.diff import shape
from planray.runtime.language.expressions import holds
from planray.runtime.state import graft
from planray.runtime.state.fold import REVIEWS
from planray.runtime.state.node import Node, PlanningRound, PlanScope

MAX_PROBLEMS = 20


def advance(run: ActiveRun, owner: Node, scope: PlanScope) -> None:
    if scope.round:
        _think(run, owner, scope, scope.round)
    elif scope.version is None:
        if not scope.gave_up:
            _begin(run, owner, "initial", "")
    elif scope.replan_reasons:
        trouble = scope.replan_reasons[0]
        doubtful = {above for node in run.state.unknown() for above in node.ancestry()}
        if not any(trouble.failed and trouble.failed.top() in doubtful for trouble in scope.replan_reasons):
            _begin(run, owner, trouble.trigger, trouble.reason)
    elif scope.goal and not scope.gave_up and (review := _review_due(run, owner, scope)):
        _begin(run, owner, *review)
    if run.held and not scope.round:
        run.wake(run.held)


def _review_due(run: ActiveRun, owner: Node, scope: PlanScope) -> tuple[Trigger, str] | None:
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
    capped = trigger not in (*REVIEWS, "initial", "amended") and run.state.replans >= run.state.created.replan.max
    if capped:
        _give_up(run, owner, "replan_limit", f"no replans are left of {run.state.created.replan.max}; {reason}")
    else:
        run.emit(PlanningStarted, scope=owner.key, trigger=trigger, reason=reason)


def _give_up(run: ActiveRun, owner: Node, code: str, message: str, *, again: bool = False) -> None:
    run.emit(PlanningEnded, scope=owner.key, error=Failure(code=code, phase="planning", message=message), again=again)


def _think(run: ActiveRun, owner: Node, scope: PlanScope, thinking: PlanningRound) -> None:
    call = thinking.call
    if owner.wait or (run.frozen and not thinking.proposed and not thinking.review):
        return
    if thinking.proposed:
        _review(run, owner, thinking)
    elif thinking.review and not (thinking.review.reason and (scope.goal or scope.version)):
        _give_up(run, owner, "plan_denied", f"{thinking.review.by} refused the plan. {thinking.review.reason}".strip())
    elif call is None:
        _ask_planner(run, owner, scope, thinking)
    elif call.error:
        # An exception may be a passing fault. A refusal, such as a wrong key, will not pass.
        again = scope.version is not None and thinking.trigger != "horizon" and bool(call.call and call.call.raised)
        again = again and thinking.trigger != "amended" and run.state.replans <= run.state.created.replan.max
        _give_up(run, owner, call.error.code, call.error.message, again=again)
    elif call.finished:
        _consider(run, owner, scope, thinking, Proposal.model_validate(run.state.blobs.get(call.output)))


def _ask_planner(run: ActiveRun, owner: Node, scope: PlanScope, thinking: PlanningRound) -> None:
    if run.frozen:
        return
    settings = run.context.settings
    own = settings.specialist(owner.step.specialist).model if owner.step.specialist else None
    model = own or settings.planner_model(first=scope.version is None, repairing=bool(thinking.rejections))
    if run.context.custom_planner or model:
        run.emit(ChildAdded, step=owner.key, role="plan", tool="" if run.context.custom_planner else model)
    else:
        _give_up(run, owner, "no_model", "planning needs a model; give --model, or set [models] planner")


def _consider(run: ActiveRun, owner: Node, scope: PlanScope, thinking: PlanningRound, proposal: Proposal) -> None:
    if proposal.kind == "question":
        question = Question.model_validate(proposal.body)
        run.open_wait(owner, "question", {"message": question.text, "choices": question.choices or None})
    elif proposal.kind == "impossible":
        _give_up(run, owner, "impossible", proposal.reason)
    elif proposal.kind == "carry_on" and scope.version:
        run.emit(PlanningEnded, scope=owner.key)
    else:
        began = run.context.stopwatch()
        try:
            _revise(run, owner, scope, thinking, proposal, began)
        except InvalidPlan as error:
            _reject(run, owner, thinking, proposal.body, error, run.context.stopwatch() - began)


def _revise(
    run: ActiveRun, owner: Node, scope: PlanScope, thinking: PlanningRound, proposal: Proposal, began: float
) -> None:
    assert thinking.call and thinking.call.call
    plan = proposals.validated(run, owner, scope, proposal)
    author, trigger = thinking.call.call.tool or "planner", thinking.trigger
    reason = " ".join(filter(None, [thinking.reason, proposal.reason and f"Planner: {proposal.reason}"]))
    version = proposals.successor(run, owner, plan, author=author, trigger=trigger, reason=reason, by_planner=True)
    proposals.check_against_state(run, owner, version.diff)
    harmless = trigger in (*REVIEWS, "amended", "assumption_refuted")
    if scope.version and not version.diff and harmless:
        run.emit(PlanningEnded, scope=owner.key)
    elif trigger in REVIEWS and run.state.replans > run.state.created.replan.max:
        _give_up(run, owner, "replan_limit", f"no replans are left of {run.state.created.replan.max}")
    elif scope.shapes.get(shape(plan)) == graft.progress(run.state):
        message = f"the planner came back to an earlier plan, and nothing has succeeded since; {thinking.reason}"
        _give_up(run, owner, "plan_repeated", message)
    else:
        actions = {change.action for change in version.diff if change.step}
        if actions == {"dropped"} and trigger in ("every_step", "periodic", "horizon"):
            version.trigger = "steps_unneeded"
        proposals.put_forward(run, version, run.context.stopwatch() - began)


def _reject(
    run: ActiveRun, owner: Node, thinking: PlanningRound, body: object, error: InvalidPlan, validation: float = 0
) -> None:
    problems = [str(problem) for problem in error.problems[:MAX_PROBLEMS]]
    text = body[:8000] if isinstance(body, str) else preview(body, 8000)
    rejection = Rejection(proposal=text, problems=problems)
    run.emit(PlanRejected, scope=owner.key, rejection=rejection, validation=validation)
    if thinking.repairs > run.context.settings.planning.repairs:
        _give_up(run, owner, "invalid_plan", f"no valid plan in {thinking.repairs} tries: {'; '.join(problems[:5])}")


def _review(run: ActiveRun, owner: Node, thinking: PlanningRound) -> None:
    version = thinking.proposed
    assert version
    if thinking.review is None:
        message = f"version {version.version} by {version.author}" + (f": {version.reason}" if version.reason else "")
        shown = {"message": message, "plan": version.plan, "diff": version.diff, "untrusted": version.untrusted}
        run.open_wait(owner, "plan_review", shown)
        return
    try:
        proposals.check_against_state(run, owner, version.diff)
    except InvalidPlan as error:
        _reject(run, owner, thinking, version.plan.data(), error)
    else:
        run.emit(PlanCommitted, version=version)


def is_over(owner: Node, scope: PlanScope) -> bool:
    return not (owner.open_children or scope.round or scope.replan_reasons) and bool(scope.version or scope.gave_up)


def judge(run: ActiveRun, owner: Node, scope: PlanScope) -> Failure | None:
    """Check the finished plan's `success`. If it fails and there is a goal, the planner gets to try again."""
    success = scope.version.plan.success if scope.version else None
    try:
        if success is None or holds(success, run.names(owner, inside=True)):
            return None
        why = "is false"
    except PlanrayError as error:
        why = f"cannot be evaluated: {error}"
    failure = Failure(code="success_failed", message=f"success: {success} {why}")
    if scope.goal and not scope.gave_up and not scope.accepted:
        _begin(run, owner, "success_failed", failure.message)
    return failure
