"""What an AG-UI client may ask for. It sends the whole conversation each time, and none of that is believed.

Only its last user message is added to the thread, once. An answer to an interrupt counts only for a wait in that thread
that the caller's token may decide.
"""

from datetime import UTC, datetime
from typing import Any

from ag_ui.core import Interrupt, ResumeEntry, RunAgentInput, UserMessage
from pydantic import Field, StrictBool

from planray.contracts.decisions import Answer, Approve, Decision, Deny, Resolve
from planray.contracts.errors import PlanrayError
from planray.contracts.records import Model
from planray.contracts.results import Result, Wait
from planray.contracts.settings.server import Action
from planray.contracts.values import fingerprint, jsonable
from planray.control.threads import thread_id
from planray.server import schemas
from planray.server.run_ids import public
from planray.server.service import Service
from planray.server.tokens import Caller
from planray.validation_errors import checked

_PERMISSIONS: dict[str, Action] = {"approval": "approve", "question": "answer", "outcome_unknown": "resolve"}
_FORWARDED = ("specialist", "busy", "returns")


class _Approval(Model):
    approved: StrictBool
    args: dict[str, Any] = Field(default_factory=dict)
    reason: str = ""


class _Outcome(Model):
    applied: StrictBool
    output: Any = None


async def take_input(service: Service, caller: Caller, given: RunAgentInput) -> str:
    """Apply its answers to interrupts, and add its message. Returns the journal's name for that message's run."""
    thread = thread_id(caller.principal, given.thread_id)
    last = next((each for each in reversed(given.messages) if isinstance(each, UserMessage)), None)
    if last is None:
        raise PlanrayError("invalid_argument", "there is no message from the user")
    id = f"m{fingerprint([thread, last.id])[:20]}"
    forwarded = given.forwarded_props if isinstance(given.forwarded_props, dict) else {}
    fields = {name: forwarded[name] for name in _FORWARDED if name in forwarded} | _content(last)
    wanted = checked(schemas.SentMessage, fields | {"id": id}, "message")

    for run, decision in [await _decision(service, caller, thread, entry) for entry in given.resume or ()]:
        if decision:
            await service.control.runs.decide(run, decision)
    # A client that answers an interrupt need not send its options again.
    if not (given.resume and await service.run_ids.find(caller.tenant, id)):
        await service.chat(caller, given.thread_id, wanted)
    return await service.own_run(caller, id)


def _content(message: UserMessage) -> dict[str, Any]:
    if isinstance(message.content, str):
        return {"text": message.content}
    texts, files = [], []
    for part in message.content:
        if part.type == "text":
            texts.append(part.text)
        elif part.source.type == "data":
            files.append({"data": part.source.value, "media_type": part.source.mime_type})
        else:
            raise PlanrayError("invalid_argument", "send a file's data, since the server fetches none")
    return {"text": "\n".join(texts), "files": files}


async def _decision(service: Service, caller: Caller, thread: str, entry: ResumeEntry) -> tuple[str, Decision | None]:
    """None if there is nothing to do, as when a client sends again an answer that has been applied."""
    id, _, name = entry.interrupt_id.rpartition(":")
    run = await service.run_ids.find(caller.tenant, id)
    place = run and await service.control.journal.threads.place(run)
    state = await service.control.runs.state(run) if run and place and place[0] == thread else None
    if not (run and state and name in state.waited):
        raise PlanrayError("unknown_wait", f"this thread has no interrupt {entry.interrupt_id!r:.210}")
    opened = state.waits[name].wait if name in state.waits else None
    if opened is None or opened.wait.kind not in _PERMISSIONS:
        return run, None
    kind, by = opened.wait.kind, caller.name
    caller.require(_PERMISSIONS[kind])
    if entry.status == "cancelled":
        return run, None if kind == "outcome_unknown" else Deny(by=by, wait=name)
    if kind == "question":
        return run, Answer(by=by, wait=name, value=entry.payload)
    if kind == "outcome_unknown":
        return run, Resolve(by=by, wait=name, **dict(checked(_Outcome, entry.payload, "payload")))
    said = checked(_Approval, entry.payload, "payload")
    if said.approved:
        return run, Approve(by=by, waits=[name], args=said.args)
    return run, Deny(by=by, wait=name, reason=said.reason)


async def interrupts(service: Service, caller: Caller, result: Result) -> list[Interrupt]:
    """The waits that hold the run up, in earlier messages too, and that the caller may decide.

    A client must answer every interrupt before it sends anything else, so a wait for someone else is not one.
    """
    found, results, seen = [], [result], {result.run}
    while results:
        each = results.pop()
        mine = [wait for wait in each.waiting if _PERMISSIONS.get(wait.kind) in caller.may]
        found += [_interrupt(public(each.run), wait) for wait in mine]
        if any(wait.kind == "earlier_message" for wait in each.waiting):
            for run in (await service.control.journal.threads.awaited_by(each.run)).keys() - seen:
                seen.add(run)
                results.append(await service.control.runs.status(run))
    return found


def _interrupt(run: str, wait: Wait) -> Interrupt:
    if wait.kind == "question":
        schema = {"enum": wait.choices} if wait.choices else wait.returns
    else:
        schema = (_Approval if wait.kind == "approval" else _Outcome).model_json_schema()
    return Interrupt(
        id=f"{run}:{wait.id}",
        reason={"approval": "tool_call", "question": "input_required"}.get(wait.kind, wait.kind),
        message=wait.message,
        tool_call_id=f"{run}:{wait.step}" if wait.tool else None,
        response_schema=jsonable(schema),
        expires_at=datetime.fromtimestamp(wait.expires, UTC).isoformat() if wait.expires else None,
        metadata=jsonable({"tool": wait.tool, "args": wait.args, "untrusted": wait.untrusted}),
    )
