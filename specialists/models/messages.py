"""What is said to a model and what comes back, in no provider's terms. Nothing here imports a provider's library."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from planray.contracts.files import File
from planray.contracts.records import Model
from planray.contracts.settings.core import Settings
from planray.contracts.usage import Usage
from planray.contracts.values import jsonable, pack, to_json, unpack
from planray.specialists.secrets import Redactor

M = TypeVar("M", bound=Model)

CUT_OFF = "it was cut off at the limit on tokens; write a shorter one"
JSON_START = re.compile(r'\{\s*"|\[\s*[{"]')
"""Where an object or a list begins, in a reply that has words before its JSON."""
_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*\r?\n(.*?)(?:^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)
_FRAMING_TOKENS = 64
"""For the marks that a chat template puts around one message."""
_IMAGE_TOKENS = 5000
_LIKELY_BYTES_IN_A_TOKEN = 3.5
_LIKELY_FRAMING_TOKENS = 16
_LIKELY_FILE_TOKENS = 1600
_PREAMBLE_TOKENS = 1024
"""For the instructions that a provider adds when a request has tools or a schema."""


@dataclass(frozen=True)
class FunctionCall:
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: str
    """Meant to be JSON, but a model may write anything."""


@dataclass(frozen=True)
class FunctionDefinition:
    """A tool as it is offered to a model."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ChatMessage:
    """One message of a conversation with a model."""

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: list[FunctionCall] = field(default_factory=list)
    """For `assistant`, the calls that it asks for; for `tool`, the one that it answers."""
    files: list[File] = field(default_factory=list)
    """For `user`: images and documents, which follow the text."""
    native: str = ""
    """For `assistant`: the `ModelReply.native` to send in place of the text and the calls."""


@dataclass(frozen=True)
class Prompt:
    """Everything that is sent to a model in one request."""

    system: str
    messages: list[ChatMessage]
    functions: list[FunctionDefinition] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    """A JSON Schema that the provider makes the reply fit."""
    grammar: str | None = None
    """The same in GBNF, for llama.cpp."""

    def most_tokens(self) -> int:
        """An upper bound on the input tokens, for any tokenizer: a token is never shorter than a byte."""
        framing = _FRAMING_TOKENS * (len(self.messages) + 1)
        preamble = _PREAMBLE_TOKENS if self.functions or self.schema else 0
        attached = sum(_most_tokens(file) for said in self.messages for file in said.files)
        reasoning = sum(len(said.native.encode()) for said in self.messages)
        return len(to_json(self.data()).encode()) + attached + reasoning + framing + preamble

    def likely_tokens(self) -> int:
        """An estimate of the input tokens, a little high for most text."""
        texts = [self.system, *(said.text for said in self.messages)]
        texts += [call.arguments for said in self.messages if said.role == "assistant" for call in said.calls]
        texts += [compact(part) for part in (*map(vars, self.functions), self.schema) if part]
        size = sum(len(text.encode(errors="replace")) for text in texts)
        attached = sum(_LIKELY_FILE_TOKENS * len(said.files) for said in self.messages)
        return int(size / _LIKELY_BYTES_IN_A_TOKEN) + attached + _LIKELY_FRAMING_TOKENS * (len(self.messages) + 1)

    def data(self) -> dict[str, Any]:
        """The prompt as plain data, with a digest in the place of each file."""
        messages = [
            {"role": said.role, "text": said.text, "calls": [dict(vars(call)) for call in said.calls]}
            | ({"files": [hashlib.sha256(file.data).hexdigest() for file in said.files]} if said.files else {})
            for said in self.messages
        ]
        # The grammar follows from the tools in the messages, and the model does not read it.
        functions = [dict(vars(function)) for function in self.functions]
        return {"system": self.system, "messages": messages, "functions": functions, "schema": self.schema}


def _most_tokens(file: File) -> int:
    """Providers scale an image down, but read every page of a document."""
    return _IMAGE_TOKENS if file.media_type.startswith("image/") else max(len(file.data), _IMAGE_TOKENS)


@dataclass(frozen=True)
class ModelReply:
    """What a model answered to one request, and what that cost."""

    text: str
    calls: list[FunctionCall]
    cut: bool
    """Whether it ran into the limit on tokens."""
    usage: Usage
    """It has no tokens if the server reported none."""
    input_tokens: int
    declined: str = ""
    """Why the model or its provider's filter would not answer, if that is so."""
    native: str = ""
    """For a reply with calls, its provider's own form of it, since reasoning and signatures must go back unchanged."""


def redacted(request: M, settings: Settings) -> M:
    """`request` without secrets. Call it first: a secret that was escaped or shortened is no longer found."""
    redactor = Redactor(settings)
    return type(request).model_validate(redactor.value(unpack(pack(request)))) if redactor.has_secrets else request


def compact(value: Any) -> str:
    """`value` as one line of JSON without spaces, so that it can neither waste tokens nor pose as a heading."""
    text = json.dumps(jsonable(value), separators=(",", ":"), ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def json_in(text: str) -> Any:
    """The JSON in a reply, which may stand in a code fence or among words. Raises `ValueError` if there is none."""
    decoder = json.JSONDecoder(strict=False)
    fence = _FENCE.search(text)
    text = (fence[1] if fence else text).strip()
    try:
        try:
            return decoder.decode(text)
        except json.JSONDecodeError:
            # Try only the first bracket. In a broken reply, a later one may open a valid fragment, such as one step.
            start = JSON_START.search(text)
            if not start:
                raise
            return decoder.raw_decode(text, start.start())[0]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


@dataclass
class Delivery:
    """How far a request has got. A rate and a budget need to know that even if there is no reply."""

    on_send: Callable[[], None] | None = None
    """Called when the libraries are loaded, the client is built and the request is about to leave."""
    billable: bool = False
    """Whether the provider may have done the work, and so may charge for it."""

    def leave(self) -> None:
        """The request is about to be sent."""
        if self.on_send:
            self.on_send()
        self.billable = True
