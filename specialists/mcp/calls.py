"""The tool calls on one connection, across the questions that the server puts to a person on the way.

Since protocol 2026-07-28 a server that needs input ends the call with its requests, and is called again with the
answers. All that is needed for this goes in the journal, so the person may take days.

An older server asks in the middle of the call. That call is *held*: it stays open here while the attempt ends, and the
next attempt goes on with it. It is never sent a second time, since the server may have done part of its work already.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import mcp
from mcp.shared.exceptions import MCPError
from mcp_types import (
    HEADER_MISMATCH,
    INVALID_REQUEST,
    URL_ELICITATION_REQUIRED,
    CallToolResult,
    ElicitRequestParams,
    ElicitResult,
    ErrorData,
)

from planray.specialists.mcp.questions import Request, question, response

KEY_FIELD = "planray/operation-key"
_PAUSE = 0.25
"""Seconds before a server is called again that has asked for nothing but that."""


class Disconnected(Exception):
    """The connection ended after a call was sent. The server may have acted on it."""


@dataclass(eq=False)
class _OpenCall:
    task: asyncio.Task[CallToolResult]
    asked: asyncio.Queue[tuple[Request, asyncio.Future[ElicitResult]]] = field(default_factory=asyncio.Queue)
    answer: asyncio.Future[ElicitResult] | None = None
    """Set while the call is held."""


class Calls:
    """`elicit` is the client's callback for a server that asks in the middle of a call."""

    def __init__(self, title: str, taken_up: set[str]) -> None:
        self._title = title
        self._open: dict[str, _OpenCall] = {}
        """By operation key, the calls that are under way or held."""
        self._taken_up = taken_up
        """Gets the key of each call that the server has begun to work on, and has asked to be called again for."""

    async def make(
        self, client: mcp.Client, tool: str, args: dict[str, Any], key: str, reply: dict[str, Any] | None, reading: bool
    ) -> CallToolResult:
        """Make a call or, with the `reply` to its question, go on with it. Raises `InputNeeded` for a question."""
        held = self._open.get(key)
        if reply and reply["held"] and held and held.answer:
            answer = response(self._title, reply)
            if not held.answer.done():  # Otherwise the server has given up waiting for it.
                held.answer.set_result(answer)
            call, held.answer = held, None
        elif reply and reply["held"] and not reading:
            raise Disconnected(f"the connection on which {self._title} waited for the answer has ended")
        else:
            rounds = self._rounds(client, tool, args, key, reply if reply and not reply["held"] else None)
            call = self._open[key] = _OpenCall(asyncio.create_task(rounds))
        asking = asyncio.create_task(call.asked.get())
        try:
            await asyncio.wait([call.task, asking], return_when=asyncio.FIRST_COMPLETED)
            if call.task.done():
                return call.task.result()
            request, call.answer = asking.result()
            raise question(self._title, request, {}, held=True)
        finally:
            asking.cancel()
            if call.answer is None:
                call.task.cancel()
                self._open.pop(key, None)

    async def elicit(self, context: Any, params: ElicitRequestParams) -> ElicitResult | ErrorData:
        # The request does not say which call it is for, and a guess could show one run's question in another.
        calls = [call for call in self._open.values() if call.answer is None]
        if len(calls) != 1:
            return ErrorData(code=INVALID_REQUEST, message="cannot tell which call asks; give the tool concurrency = 1")
        answer: asyncio.Future[ElicitResult] = asyncio.get_running_loop().create_future()
        calls[0].asked.put_nowait((params.model_dump(by_alias=True, mode="json", exclude_none=True), answer))
        return await answer

    def close(self) -> None:
        for call in self._open.values():
            if call.answer and not call.task.cancel() and not call.task.cancelled():
                call.task.exception()  # Nobody will ask for it, and asyncio would log that.

    async def _rounds(
        self, client: mcp.Client, tool: str, args: dict[str, Any], key: str, reply: dict[str, Any] | None
    ) -> CallToolResult:
        meta: Any = {KEY_FIELD: key}
        state: dict[str, Any] = {"token": None, "open": {}, "answers": {}}
        if reply and "asking" in reply["state"]:
            state = reply["state"]
            answer = response(self._title, reply).model_dump(by_alias=True, exclude_none=True)
            state = state | {"answers": state["answers"] | {state["asking"]: answer}}
        while True:
            for name, request in state["open"].items():
                if name not in state["answers"]:
                    kept = state | {"asking": name, "taken_up": key in self._taken_up}
                    raise question(self._title, request, kept, held=False)
            answers: Any = {name: ElicitResult.model_validate(each) for name, each in state["answers"].items()}
            given: dict[str, Any] = {"meta": meta, "input_responses": answers or None, "request_state": state["token"]}
            try:
                result = await client.session.call_tool(tool, args, allow_input_required=True, **given)
            except MCPError as error:
                if error.code == HEADER_MISMATCH:
                    return await client.call_tool(tool, args, **given)  # This lists the tools anew, and tries again.
                if error.code == URL_ELICITATION_REQUIRED and not (reply and not reply["answered"]):
                    kept = {"taken_up": key in self._taken_up}
                    raise question(self._title, error.data["elicitations"][0], kept, held=False) from None
                raise
            if isinstance(result, CallToolResult):
                return result
            requests = result.model_dump(by_alias=True, mode="json", exclude_none=True).get("inputRequests", {})
            for other in (each["method"] for each in requests.values() if each["method"] != "elicitation/create"):
                raise MCPError(INVALID_REQUEST, f"the server asks for {other}, which Planray does not offer")
            opened = {name: each["params"] for name, each in requests.items()}
            state = {"token": result.request_state, "open": opened, "answers": {}}
            if not opened:
                self._taken_up.add(key)
                await asyncio.sleep(_PAUSE)
