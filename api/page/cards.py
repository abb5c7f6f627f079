"""The card of one wait: what is asked, what each answer will lead to and, once it is decided, what came of it."""

from typing import Any

from planray.contracts.events import WaitClosed, WaitOpened
from planray.contracts.tools import Catalog
from planray.contracts.values import Ref, pack, preview, to_json
from planray.page.changes import changes
from planray.page.controls import closable_waits
from planray.page.fields import Field, argument_fields, blank_field
from planray.page.history import History, WaitRecord
from planray.page.plan_steps import plan_steps
from planray.page.text import BRIEF, WHOLE, as_text, clipped, counted, is_inline
from planray.runtime.journal.interface import Mark
from planray.runtime.state.node import PLANNED_ROLES, Node
from planray.runtime.state.run_state import RunState

_LISTED = 30


def writes(state: RunState, catalog: Catalog, tool: str) -> bool:
    """A tool that neither the catalog nor the run knows is taken to write."""
    return (catalog[tool].effect if tool in catalog else state.tools.get(tool, {}).get("effect")) != "read"


def card(history: History, id: str, catalog: Catalog, mark: Mark | None = None) -> dict[str, Any]:
    """A call that asks again because its edit was refused keeps its card, so `id` may be that of any of its waits."""
    first = record = history.waits_by_id[id]
    while first.before:
        first = first.before
    while record.after:
        record = record.after
    state, opened = history.state, record.opened
    wait, node, spec = opened.wait, state.nodes[opened.step], catalog.get(opened.wait.tool or "")
    objective = state.goal.objective if state.goal else state.plan and state.plan.objective
    return {
        **{name: getattr(wait, name) for name in ("id", "kind", "step", "tool", "opened", "expires")},
        "first": first.opened.wait.id,
        "slot": f"{state.uid}/{first.opened.wait.id}",
        # An agent's call has a name such as `reply/2.1`, which tells a person nothing.
        "subject": f"A call of {wait.tool}" if node.role == "inner" and wait.tool else wait.step or "The plan",
        "created": mark and mark.created,
        "forked_from": history.forked_from if wait.kind == "approval" else None,
        "key": node.key,
        "principal": state.created.principal.name,
        "objective": objective and clipped(objective, 200),
        "about": spec and clipped(spec.description.partition("\n")[0], 200),
        "message": clipped(first.opened.wait.message, WHOLE),
        "operation": wait.key,
        "untrusted": wait.untrusted[:_LISTED],
        "choices": [{"json": to_json(choice), "text": as_text(choice)} for choice in wait.choices or ()],
        "answer": _answer_field(opened, node, catalog),
        "delay": _delay(state, mark),
        "denial": _denial(state, node, opened),
        "doubt": _doubt(state, node) if wait.kind == "outcome_unknown" else None,
        "outcome": record.closed and _outcome(history, record, record.closed, mark),
        **_content(state, record, catalog),
    }


def _content(state: RunState, record: WaitRecord, catalog: Catalog) -> dict[str, Any]:
    """An approval covers every character of a call or a plan, so `whole` says whether all of it is here."""
    wait, closed, refused = record.opened.wait, record.closed, record.before
    args = _loaded(state, (wait.args or {}) | (_edit(closed) if closed else {}))
    whole = is_inline(args) and len(pack([args, wait.plan])) <= WHOLE
    editable = whole and wait.kind == "approval"
    fields = argument_fields(args, record.opened.parameters) if editable else _fixed(args, WHOLE if whole else BRIEF)
    content = {"whole": whole, "fields": fields, "refused": None, "plan": None, "changes": changes(wait.diff or [])}
    if refused and refused.closed and refused.refusal and whole:
        tried = argument_fields(_loaded(state, _edit(refused.closed)), record.opened.parameters)
        content["refused"] = {"by": refused.closed.by, "message": clipped(refused.refusal.message), "fields": tried}
    if wait.plan:
        length, most = (4 * WHOLE, None) if whole else (BRIEF, _LISTED)
        content["plan"] = plan_steps(wait.plan, lambda tool: writes(state, catalog, tool), length, most)
    return content


def _edit(closed: WaitClosed) -> dict[str, Any]:
    return closed.value if closed.verdict == "approved" and closed.value else {}


def _loaded(state: RunState, args: dict[str, Any]) -> dict[str, Any]:
    return {
        name: state.blobs.get(value) if type(value) is Ref and value.size <= WHOLE else value
        for name, value in args.items()
    }


def _fixed(args: dict[str, Any], length: int) -> list[Field]:
    return [{"name": name, "kind": "fixed", "text": as_text(value, length)} for name, value in args.items()]


def _answer_field(opened: WaitOpened, node: Node, catalog: Catalog) -> Field | None:
    wait = opened.wait
    if wait.kind == "outcome_unknown":
        spec = catalog.get(wait.tool or "")
        return blank_field("What it returned", spec.returns if spec else None)
    if wait.kind != "question":
        return None
    if node.call and not opened.error:
        return None if wait.choices else blank_field("Answer", {"type": "string"})  # The tool converts it.
    if node.scope and not opened.error:
        return blank_field("Answer", {"type": "string"})  # A planner's choices are only suggestions.
    return None if wait.choices else blank_field("Answer", wait.returns)


def _delay(state: RunState, mark: Mark | None) -> str | None:
    """Why nothing would follow from a decision at once."""
    if mark and mark.quarantine:
        return "The run is quarantined, and takes no decision until it is resumed."
    if state.pause:
        return "The run is paused, so it acts on a decision only when it is resumed."
    if mark and not mark.attended and not state.halt:
        return "No server has this run. Unless its program is still running, a decision acts only on a resume."
    return None


def _denial(state: RunState, node: Node, opened: WaitOpened) -> dict[str, Any] | None:
    """What a denial leads to, whether it `stops` the run, and whether the step is `skippable` instead."""
    kind = opened.wait.kind
    if kind == "outcome_unknown" or opened.error:
        return None
    if kind == "plan_review":
        if node.own_scope.goal:
            return {"stops": False, "says": "Denying sends your reason to the planner, which may propose another plan."}
        return {"stops": True, "says": "Denying cancels the run."}
    if node.scope:
        return {"stops": False, "says": "Denying lets the planner go on without an answer."}
    if kind == "question" and node.call:
        return {"stops": False, "says": "Denying tells the tool that you decline to answer."}
    if node.role == "inner":
        return {"stops": False, "says": "Denying tells the agent so, and it goes on without this call."}
    if node.role == "undo":
        return {"stops": False, "says": f"Denying leaves the write of {node.parent.name} in place."}
    mode = (node if node.role in PLANNED_ROLES else node.parent).on_failure()
    if mode not in ("fail", "compensate"):
        then = {
            "continue": "fails only this step, and the steps that need it",
            "replan": "fails this step, and the planner looks for another way",
            "ask": "fails this step, and the run asks whether to go on without it",
        }
        return {"stops": False, "skippable": mode != "continue", "says": f"Denying {then[mode]}."}
    others = closable_waits(state) - (node.wait is not None)
    says = "Denying fails the whole run" + (f", and cancels its {counted(others, 'other wait')}" if others else "")
    undone = f" It then undoes its {counted(len(state.applied), 'write')}." if mode == "compensate" else ""
    return {"stops": True, "skippable": True, "says": f"{says}.{undone}"}


def _doubt(state: RunState, node: Node) -> dict[str, Any]:
    """What each answer about an unknown outcome leads to, and whether a later step `needs_output`."""
    if node.finished or node.retired or state.halt:
        return {"needs_output": False, "says": "The step has been stopped, so the call is not made again either way."}
    readers = ", ".join(_readers(node))
    applied = "the step succeeds with the output given here" + (
        f", and later steps read it ({readers})" if readers else ""
    )
    otherwise = "the step fails" if node.own_call.retry.exhausted else "the call is made again"
    return {"needs_output": bool(readers), "says": f"If it took effect, {applied}. If it did not, {otherwise}."}


def _readers(node: Node) -> list[str]:
    """The steps whose expressions name this node's step, or a step that holds it."""
    return [
        sibling.name
        for above in node.ancestry()
        if above.role == "step" and above.parent.steps
        for id in above.vertex.dependents[:_LISTED]
        if (sibling := above.parent.steps.get(id)) and (above.step.id in sibling.vertex.reads or sibling.vertex.body)
    ]


def _outcome(history: History, record: WaitRecord, closed: WaitClosed, mark: Mark | None) -> dict[str, Any]:
    state, node = history.state, history.state.nodes[record.opened.step]
    edited = _edit(closed)
    said = closed.reason or (None if closed.value is None or edited else preview(closed.value, 100))
    outcome = {"verdict": closed.verdict, "by": closed.by, "at": closed.at, "skip": closed.skip, "edited": list(edited)}
    outcome |= {"said": said and clipped(said, 200), "then": None, "status": None, "final": True}
    if closed.verdict == "superseded":
        return outcome | {"then": _why_superseded(state, node)}
    if record.opened.wait.kind == "approval" and closed.verdict == "approved":
        status = history.status(node)
        return outcome | {"then": _what_followed(state, node, mark), "status": status, "final": node.finished}
    if (delay := _delay(state, mark)) and not state.halt:
        return outcome | {"then": delay, "final": False}
    return outcome


def _why_superseded(state: RunState, node: Node) -> str:
    if state.halt and state.halt.cause == "cancel":
        return f"{state.halt.by or 'Someone'} cancelled the run."
    if state.halt:
        return clipped(f"The run stopped: {state.halt.error.message}" if state.halt.error else "The run stopped.", 200)
    return "A later version or a rollback replaced the step." if node.retired else "The run no longer needs a decision."


def _what_followed(state: RunState, node: Node, mark: Mark | None) -> str:
    call = node.own_call
    if call.effect.status == "unknown" and not call.current_attempt:
        return "The call was made, and it is not known whether it took effect."
    if node.status == "succeeded":
        return (
            "The call succeeded, and was later undone."
            if call.effect.status == "compensated"
            else "The call succeeded."
        )
    if node.error:
        return clipped(f"The step failed: {node.error.message}", 200)
    if node.finished:
        return (
            "The call was made." if call.effect.status == "applied" else "The run stopped before the call took effect."
        )
    if call.current_attempt:
        return "The call is under way."
    return " ".join(filter(None, ["The call has not been made yet.", _delay(state, mark)]))
