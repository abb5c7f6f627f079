"""A run's state as its readers see it."""

from datetime import UTC, datetime
from typing import Any

from planray.contracts.records import in_bulk
from planray.contracts.results import Effect, Result, StepReport, StepStatus
from planray.runtime.state.call import CallState
from planray.runtime.state.node import Node
from planray.runtime.state.run_state import RunState

_GRAVITY: tuple[Effect, ...] = ("none", "compensated", "applied", "unknown")
_LONG_BACKOFF = 30.0
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


@in_bulk()
def report(state: RunState) -> Result:
    """Outputs and arguments in the result may be references."""
    steps: dict[str, StepReport] = {}
    for node in state.root.members():
        _describe(state, node, steps)
    if state.replacements:
        _describe_replaced(state, steps)
    return Result(
        run=state.id,
        status=state.last_status.status,
        output=_output(state),
        error=state.last_status.error,
        plan_version=state.scope.version.version if state.scope.version else 0,
        steps=steps,
        waiting=[node.wait.wait for node in state.waits.values() if node.wait],
        usage=state.account.usage(),
        not_undone={node.name: reason for node, reason in state.not_undone.items()},
    )


def _output(state: RunState) -> Any:
    root = state.root
    if state.status in ("succeeded", "partial") and state.plan and state.plan.output is None:
        assert root.graph and root.steps is not None
        return {id: _output_of(root.steps[id]) for id in root.graph.sinks}
    return state.last_status.output


def _output_of(node: Node) -> Any:
    """Large values stay references. Whoever asked for the report loads them, in its own process."""
    if node.status != "succeeded":
        return None
    if node.kind == "each":
        return [_output_of(item) for item in node.children or ()]
    return node.output


def status_of(node: Node) -> StepStatus:
    call = node.call
    if node.finished:
        return node.status
    if node.wait or (call and call.matched and call.matched.wait):
        return "waiting"
    return "pending" if call and not call.attempts and not call.matched else node.status


def effect_of(node: Node) -> Effect:
    """The gravest effect of the node, or of anything beneath it."""
    return max(map(_own_effect, node.subtree()), key=_GRAVITY.index)


def _own_effect(node: Node) -> Effect:
    call = node.call
    if call is None:
        return effect_of(node.kept_from) if node.kept_from else "none"
    if call.matched:
        return _own_effect(call.matched)
    return "unknown" if call.writing else call.effect.status


def _describe(state: RunState, node: Node, steps: dict[str, StepReport], name: str | None = None) -> StepReport:
    call = node.call
    entry = steps[name or node.name] = StepReport(status=status_of(node), attempts=call.attempts if call else 0)
    if node.status == "succeeded":
        entry.output = _output_of(node)
    elif node.error:
        entry.error = node.error
    effect = _own_effect(node)
    if name is None and (node.steps or node.children or node.fallback):
        inner = [_describe(state, member, steps) for member in node.members()]
        effect = max(effect, *(member.effect for member in inner), key=_GRAVITY.index)
        unfinished = {member.status for member in inner} & {"running", "waiting"}
        if entry.status == "running" and unfinished == {"waiting"}:
            entry.status = "waiting"
    if effect != "none":
        entry.effect = effect
    if call and call.matched:
        entry.note = f"not sent again: it takes the outcome of the same call by {call.matched.name}"
    elif node.kept_from:
        entry.note = f"kept from {node.kept_from.name}, as it was before the retry"
    elif call and call.cached and call.answered:
        entry.note = "from the cache"
    elif node.fallback and node.status == "succeeded":
        entry.note = "the output is the fallback's"
    elif call and not (node.finished or node.wait or call.current_attempt) and (why := _why_delayed(state, call)):
        entry.note = why
    if node.undo:
        _describe(state, node.undo, steps, f"{name or node.name}/undo")
    return entry


def _why_delayed(state: RunState, call: CallState) -> str | None:
    """Why a call has no attempt under way, if the cause is a long backoff or a service's request to wait."""
    if call.retry.not_before > max(state.last_at, call.ended_at + _LONG_BACKOFF):
        return f"the next attempt is due at {_moment(call.retry.not_before)}"
    paused = [
        f"{tool}{scope and f' for {scope}'} is paused until {_moment(until)}, as its service asked"
        for (tool, scope), until in state.pauses_met.items()
        if tool == call.tool and until > state.last_at
    ]
    return "; ".join(paused[:3]) or None


def _moment(at: float) -> str:
    return datetime.fromtimestamp(min(at, _LATEST), UTC).isoformat(timespec="seconds")


def _describe_replaced(state: RunState, steps: dict[str, StepReport]) -> None:
    """What earlier versions achieved stays in the report: their writes, and the steps that they finished."""
    for node in state.nodes.values():
        if not node.retired or node.draft or node.role in ("plan", "undo"):
            continue
        wrote = node.call is not None and not node.call.matched and _own_effect(node) != "none"
        name = node.name
        if wrote and name in steps:
            name = node.key if "@" in node.key else f"{name}@1"
        if wrote or (node.status == "succeeded" and node.parent is state.root and name not in steps):
            _describe(state, node, steps, name).note = "not in the current plan"
