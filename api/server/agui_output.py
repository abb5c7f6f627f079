"""A run's stream as AG-UI events.

Every response tells the run from its start. AG-UI cannot take text back, so that is done with a snapshot of the
messages: at a `reset`, and at the start if the client has some of this run's from an earlier response.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from ag_ui import core as ag

from planray.contracts import events as ev
from planray.contracts.records import Record
from planray.contracts.results import Result
from planray.contracts.stream import StepProgress, StepReset, StepText
from planray.contracts.values import jsonable, preview, to_json
from planray.control.stream import Entry
from planray.server.routes_read import KEEP_ALIVE
from planray.server.run_ids import public

_LONGEST_RESULT = 2000


class AguiOutput:
    """Each method gives server-sent events."""

    def __init__(self, given: ag.RunAgentInput, run: str) -> None:
        self._given, self._prefix = given, f"{public(run)}:"
        self._before = [each for each in given.messages if not each.id.startswith(self._prefix)]
        self._messages: dict[str, ag.AssistantMessage | ag.ToolMessage] = {}
        """By id, what the client has been told of this run."""
        self._writing: dict[str, ag.AssistantMessage] = {}
        """Those whose text has not ended."""
        self._results: dict[str, Any] = {}
        """For each call that has not finished, its latest output."""

    def start(self) -> str:
        started = ag.RunStartedEvent(thread_id=self._given.thread_id, run_id=self._given.run_id)
        return _encoded([started, self._snapshot()] if len(self._before) < len(self._given.messages) else [started])

    async def follow(self, batches: AsyncGenerator[list[Entry], None]) -> AsyncIterator[str]:
        sent_at = time.monotonic()
        async with aclosing(batches):
            async for batch in batches:
                chunk = _encoded(event for _, item in batch for event in self._events(item))
                if chunk or time.monotonic() - sent_at > KEEP_ALIVE:
                    yield chunk or ":\n\n"
                    sent_at = time.monotonic()

    def finish(self, result: Result, interrupts: Sequence[ag.Interrupt]) -> str:
        events = [event for id in list(self._writing) for event in self._end_text(id)]
        if result.status not in ("succeeded", "waiting", "cancelled"):
            error = result.error
            code, message = (error.code, error.message) if error else (result.status, f"the run is {result.status}")
            return _encoded(events) + self.fail(code, message)
        finished = ag.RunFinishedEvent(thread_id=self._given.thread_id, run_id=self._given.run_id)
        if result.status == "cancelled":
            finished.outcome = ag.RunFinishedCancelledOutcome()
        elif interrupts:
            finished.outcome = ag.RunFinishedInterruptOutcome(interrupts=list(interrupts))
        elif result.status == "waiting":
            events.append(ag.CustomEvent(name="waiting", value=jsonable(result.waiting)))
        else:
            finished.result = jsonable(result.output)
        return _encoded([*events, finished])

    def fail(self, code: str, message: str) -> str:
        return _encoded([ag.RunErrorEvent(code=code, message=message)])

    def _events(self, item: Record) -> Iterator[ag.BaseEvent]:
        id = self._prefix + getattr(item, "step", "")
        match item:
            case StepText():
                if id not in self._writing:
                    self._messages[id] = self._writing[id] = ag.AssistantMessage(id=id, content="")
                    yield ag.TextMessageStartEvent(message_id=id, role="assistant")
                self._writing[id].content = f"{self._writing[id].content}{item.text}"
                yield ag.TextMessageContentEvent(message_id=id, delta=item.text)
            case StepReset() if id in self._writing:
                yield from self._end_text(id)
                del self._messages[id]
                yield self._snapshot()
            case StepProgress():
                yield ag.CustomEvent(name="progress", value=jsonable(item))
            case ev.StepStarted(tool=str(tool)):
                yield from self._call(id, tool, to_json(item.args or {}))
            case ev.AttemptEnded(outcome="returned") if id in self._results:
                self._results[id] = item.output
            case ev.WaitClosed(verdict="applied") if id in self._results:
                self._results[id] = item.value
            case ev.StepFinished():
                yield from self._end_text(id)
                if id in self._results:
                    yield self._result(id, item)

    def _call(self, id: str, tool: str, args: str) -> Iterator[ag.BaseEvent]:
        call = ag.ToolCall(id=id, function=ag.FunctionCall(name=tool, arguments=args))
        self._messages[id], self._results[id] = ag.AssistantMessage(id=id, tool_calls=[call]), None
        yield ag.ToolCallStartEvent(tool_call_id=id, tool_call_name=tool, parent_message_id=id)
        yield ag.ToolCallArgsEvent(tool_call_id=id, delta=args)
        yield ag.ToolCallEndEvent(tool_call_id=id)

    def _result(self, id: str, end: ev.StepFinished) -> ag.BaseEvent:
        output = self._results.pop(id)
        if end.status != "succeeded":
            output = {"error": end.error.message if end.error else end.status}
        told = ag.ToolMessage(id=f"{id}:result", tool_call_id=id, content=preview(output, _LONGEST_RESULT))
        self._messages[told.id] = told
        return ag.ToolCallResultEvent(message_id=told.id, tool_call_id=id, content=told.content, role="tool")

    def _end_text(self, id: str) -> Iterator[ag.BaseEvent]:
        if self._writing.pop(id, None):
            yield ag.TextMessageEndEvent(message_id=id)

    def _snapshot(self) -> ag.BaseEvent:
        return ag.MessagesSnapshotEvent(messages=[*self._before, *self._messages.values()])


def _encoded(events: Iterable[ag.BaseEvent]) -> str:
    # The library's own encoder raises on half a surrogate pair, which a model or a client may write.
    return "".join(f"data: {to_json(_as_data(event))}\n\n" for event in events)


def _as_data(event: ag.BaseEvent) -> dict[str, Any]:
    return event.model_dump(by_alias=True) | {"type": event.type.value}
