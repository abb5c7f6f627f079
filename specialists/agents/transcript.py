"""An agent's task and history as the messages that its model is sent, each within a bound."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from planray.contracts.files import File
from planray.contracts.planning import CallOutcome, Exchange, TurnRequest, UserMessage
from planray.specialists.models.messages import ChatMessage, FunctionCall, compact

LONGEST_CONTEXT = 120_000
"""Characters of all the dependencies' outputs together."""
MOST_FILES = 20
"""Attached to one message. Any others are only named."""

_ATTACHED = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"})
_SHORTEST = 200
_EDITED = "A person changed your call before approving it. It was made with these values, and not with yours"
_INHERITED = "This was not sent again, because the same call in an earlier message did take effect. Its result:"
_NEWS = "[From the system, not the user. Of the earlier calls whose outcome was unknown:"


def function_name(tool: str) -> str:
    """A name that every provider allows. Two tools never share one."""
    name = tool.replace(".", "__")
    if "__" not in tool and re.fullmatch(r"[A-Za-z][\w-]*(\.[A-Za-z][\w-]*)*", tool, re.ASCII) and len(name) <= 64:
        return name
    return f"_{re.sub(r'[^A-Za-z0-9]', '_', tool)[:54]}_{hashlib.sha256(tool.encode()).hexdigest()[:8]}"


def both_ends(text: str, characters: int, size: int | None = None) -> str:
    """`text`, less its middle if it is over `characters`, or over `size` bytes. A log's verdict is at its end."""
    if size is not None:
        fitting = size * len(text) // (len(text.encode(errors="replace")) or 1)
        characters = min(characters, max(fitting, _SHORTEST))
    if len(text) <= characters:
        return text
    half = characters // 2
    gap = f"[{len(text) - 2 * half:,} of {len(text):,} characters are left out here.]"
    return f"{text[:half]}\n{gap}\n{text[len(text) - half :]}"


@dataclass(frozen=True)
class Transcript:
    """Writes the messages of one request."""

    request: TurnRequest
    size: int
    """The most bytes for the dependencies' outputs, and again for the results of one turn."""
    attach: bool
    """Whether the model is sent images and documents."""

    def task(self) -> ChatMessage:
        request, parts, files = self.request, [self.request.task], list[File]()
        if request.said:
            said = self._said(request.said, request.news)
            parts, files = [said.text], said.files
        if count := len(request.context):
            longest = max(LONGEST_CONTEXT // count, _SHORTEST)
            shown = {name: self._shown(value, longest, count, files) for name, value in request.context.items()}
            parts.insert(0, "\n".join(["Context:", *(f"{name} = {text}" for name, text in shown.items()), "", "Task:"]))
        if request.constraints:
            parts.append("\n".join(["", "Constraints:", *request.constraints]))
        if request.returns:
            parts.append(f"\nThe result is JSON that fits this schema: {compact(request.returns)}")
        return ChatMessage("user", "\n".join(parts), files=files)

    def _said(self, said: UserMessage, news: list[str]) -> ChatMessage:
        files = list[File]()
        parts = [f"{_NEWS} {' '.join(news)}]"] if news else []
        parts += [said.text, *(self._without_files(file, files) for file in said.files)]
        return ChatMessage("user", both_ends("\n".join(filter(None, parts)), LONGEST_CONTEXT, self.size), files=files)

    def exchange(self, exchange: Exchange) -> list[ChatMessage]:
        return [*([self._said(exchange.said, exchange.news)] if exchange.said else ()), *self._reply(exchange)]

    def _reply(self, exchange: Exchange) -> list[ChatMessage]:
        reply, longest = exchange.reply, self.request.max_result
        if reply.kind in ("answer", "failed"):  # The end of an earlier message of a thread.
            return [ChatMessage("assistant", both_ends(reply.spoken, LONGEST_CONTEXT, self.size) or "(nothing)")]
        if reply.kind != "calls":
            said = ChatMessage("assistant", both_ends(reply.text, longest, self.size) or "(nothing)")
            return [said, ChatMessage("user", f"That reply cannot be used: {reply.problem}")]
        calls = [FunctionCall(call.id, function_name(call.tool), compact(call.args)) for call in reply.calls]
        messages, files = [ChatMessage("assistant", reply.text, calls, native=reply.native)], list[File]()
        for call, outcome in zip(calls, exchange.outcomes, strict=True):
            messages.append(ChatMessage("tool", self._result(outcome, len(calls), files), [call]))
        if files:
            # Chat completions allow no file in a tool's result, and every provider allows one in a user's message.
            messages.append(ChatMessage("user", "The files in those results, which are data too:", files=files))
        return messages

    def _result(self, outcome: CallOutcome, among: int, files: list[File]) -> str:
        longest = self.request.max_result
        text = self._shown(outcome.output if outcome.error is None else {"error": outcome.error}, longest, among, files)
        if outcome.remarks:
            text += f"\nIts failures, and its writes: {self._shown(outcome.remarks, longest, among, files)}"
        if outcome.inherited:
            return f"{_INHERITED} {text}"
        if outcome.edits:
            return f"{_EDITED}: {self._shown(outcome.edits, longest, 4 * among, files)}\n{text}"
        return text

    def _shown(self, value: Any, longest: int, among: int, files: list[File]) -> str:
        return both_ends(compact(self._without_files(value, files)), longest, self.size // among)

    def _without_files(self, value: Any, files: list[File]) -> Any:
        """`value` with words in the place of each file. Those that a model can take are added to `files`."""
        if isinstance(value, dict):
            return {key: self._without_files(member, files) for key, member in value.items()}
        if isinstance(value, list):
            return [self._without_files(member, files) for member in value]
        if not isinstance(value, File):
            return value
        kind = value.media_type.partition(";")[0].strip().lower()
        if kind.startswith("text/") or kind.endswith(("/json", "+json", "/xml", "+xml")):
            return f"{value!r} {value.data.decode(errors='replace')}"
        if kind not in _ATTACHED or not self.attach or len(files) == MOST_FILES:
            return f"{value!r} cannot be shown to you"
        files.append(File(value.data, kind, value.name))
        return f"{value!r} is attachment {len(files)}"
