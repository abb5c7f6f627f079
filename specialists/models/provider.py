"""One request through Pydantic AI. It never retries: pauses and attempts belong to the Scheduler.

Importing this module takes seconds, so import it only to use it.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from pydantic import TypeAdapter
from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from planray.contracts.errors import PlanrayError, ToolError, TransientError
from planray.contracts.usage import Usage
from planray.specialists.models.clients import connect
from planray.specialists.models.functions import portable
from planray.specialists.models.messages import ChatMessage, Delivery, FunctionCall, ModelReply, Prompt
from planray.specialists.models.model_name import ModelName
from planray.specialists.models.prices import price

_MESSAGE_KEYS = ("error", "Error", "message", "Message")
_KEY_VARIABLES = ("_API_KEY", "_AUTH_TOKEN", "_BEARER_TOKEN_BEDROCK", "HF_TOKEN")
"""The ends of the names from which providers read their keys."""
_SHORTEST_KEY = 8
"""Anything shorter stands in for a key that the server does not want, and may be an ordinary word."""
_RESPONSE = TypeAdapter(messages.ModelResponse)

# A client's connections work only on the event loop that opened them, so each loop has its own clients.
_clients: dict[asyncio.AbstractEventLoop, dict[tuple[str, str], Model]] = {}

_REFUSALS: list[tuple[type[Exception], str, str]] = [
    (exceptions.ModelAuthenticationError, "model_key_refused", "refused the API key"),
    (exceptions.ModelQuotaExceededError, "model_quota_exceeded", "has no quota or credit left"),
    (exceptions.ModelNotFoundError, "unknown_model", "is not known to its provider"),
    (exceptions.ModelContextWindowExceededError, "prompt_too_long", "cannot take a prompt this long"),
    (exceptions.ContentFilterError, "model_declined", "declined to answer"),
]


async def ask(
    model: ModelName, prompt: Prompt, max_tokens: int, on_text: Callable[[str], None] | None, delivery: Delivery
) -> ModelReply:
    """The model's reply. With `on_text` it is streamed, and each new piece of its text is passed on."""
    return await request(model, await _client(model), prompt, max_tokens, on_text, delivery)


async def request(
    model: ModelName,
    client: Model,
    prompt: Prompt,
    max_tokens: int,
    on_text: Callable[[str], None] | None,
    delivery: Delivery,
) -> ModelReply:
    """As `ask`, with a given client."""
    conversation = _conversation(prompt)
    options: dict[str, Any] = {
        "model_settings": _settings(model, client, prompt, max_tokens),
        "model_request_parameters": _parameters(prompt),
        "instrument": False,
    }
    begun = asyncio.Event()
    delivery.leave()
    try:
        if on_text and _can_stream(client):
            response = await _streamed(client, conversation, options, on_text, begun)
        else:
            response = await direct.model_request(client, conversation, **options)
    except (exceptions.AgentRunError, exceptions.UserError, exceptions.FallbackExceptionGroup) as raised:
        errors = raised.exceptions if isinstance(raised, ExceptionGroup) else [raised]
        delivery.billable = not all(cost_nothing(error, begun.is_set()) for error in errors)
        raise explained(model, client, errors[-1]) from None
    ended_in_a_fault = response.finish_reason == "error" and (response.text or response.tool_calls)
    if ended_in_a_fault or (response.state == "incomplete" and response.finish_reason is None):
        raise TransientError(f"the reply of {model} broke off", code="model_unavailable")
    return _reply(model, response)


def _settings(model: ModelName, client: Model, prompt: Prompt, max_tokens: int) -> dict[str, Any]:
    # Writing to a cache costs extra, so a conversation is cached only if it can go on, which takes tools.
    defaults = {"cache": {"messages": bool(prompt.functions)}} if "cache" not in (client.settings or {}) else {}
    timeout = model.options.timeout
    settings: dict[str, Any] = (
        defaults | model.options.settings | {"max_tokens": max_tokens, "request_timeout": timeout}
    )
    if prompt.grammar:
        settings["extra_body"] = settings.get("extra_body", {}) | {"grammar": prompt.grammar}
    # Bedrock has these two on its client.
    return settings if client.system == "bedrock" else settings | {"timeout": timeout, "max_retries": 0}


def _can_stream(client: Model) -> bool:
    """A `FunctionModel`, or a program's own subclass of `Model`, may be unable to."""
    return type(client).request_stream is not Model.request_stream and bool(getattr(client, "stream_function", True))


async def _streamed(
    client: Model,
    conversation: list[messages.ModelMessage],
    options: dict[str, Any],
    on_text: Callable[[str], None],
    begun: asyncio.Event,
) -> messages.ModelResponse:
    answers: set[int] = set()
    async with direct.model_request_stream(client, conversation, **options) as stream:
        async for event in stream:
            begun.set()
            match event:
                case messages.PartStartEvent(part=messages.TextPart() as part) if not _is_commentary(part):
                    answers.add(event.index)
                    on_text(part.content)
                case messages.PartDeltaEvent(delta=messages.TextPartDelta() as delta) if event.index in answers:
                    on_text(delta.content_delta)
        return stream.get()


def _is_commentary(part: object) -> bool:
    """OpenAI's models may say what they are about to do, in a message apart from their answer."""
    return isinstance(part, messages.TextPart) and (part.provider_details or {}).get("phase") == "commentary"


async def _client(model: ModelName) -> Model:
    for loop in [loop for loop in list(_clients) if loop.is_closed()]:
        _clients.pop(loop, None)
    clients = _clients.setdefault(asyncio.get_running_loop(), {})
    key = (str(model), model.options.model_dump_json())
    if key not in clients:
        try:
            # The first client imports its provider's SDK, which would stall the loop.
            clients.setdefault(key, await asyncio.to_thread(connect, model))
        except PlanrayError as error:
            raise ToolError(error.message, code=error.code) from None
    return clients[key]


def _conversation(prompt: Prompt) -> list[messages.ModelMessage]:
    # The results of calls that were asked for together go back in one message, as some providers require.
    conversation: list[messages.ModelMessage] = []
    parts: list[messages.ModelRequestPart] = [messages.SystemPromptPart(prompt.system)]
    for said in prompt.messages:
        if said.role == "user":
            files = [messages.BinaryContent(file.data, media_type=file.media_type) for file in said.files]
            parts.append(messages.UserPromptPart([said.text, *files] if files else said.text))
        elif said.role == "tool":
            parts += [messages.ToolReturnPart(call.name, said.text, call.id) for call in said.calls]
        else:
            conversation += [messages.ModelRequest(parts), _response(said)]
            parts = []
    return [*conversation, messages.ModelRequest(parts)]


def _response(said: ChatMessage) -> messages.ModelResponse:
    if said.native:
        return _RESPONSE.validate_json(said.native)
    text = [messages.TextPart(said.text)] if said.text else []
    calls = [messages.ToolCallPart(call.name, call.arguments, call.id) for call in said.calls]
    return messages.ModelResponse([*text, *calls])


def _parameters(prompt: Prompt) -> ModelRequestParameters:
    if prompt.schema:
        return ModelRequestParameters(
            output_mode="native",
            output_object=OutputObjectDefinition(prompt.schema, name="reply", strict=True),
            prompted_output_template=False,
        )
    # Strict mode would empty every free-form object among a tool's parameters.
    tools = [
        ToolDefinition(
            name=tool.name, description=tool.description, parameters_json_schema=portable(tool.parameters), strict=False
        )
        for tool in prompt.functions
    ]
    return ModelRequestParameters(function_tools=tools)


def _reply(model: ModelName, response: messages.ModelResponse) -> ModelReply:
    usage, details = response.usage, response.provider_details or {}
    cost = price(model, usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    calls = [FunctionCall(call.tool_call_id, call.tool_name, _arguments(call)) for call in response.tool_calls]
    text = replace(response, parts=[part for part in response.parts if not _is_commentary(part)]).text or ""
    declined = response.finish_reason == "content_filter" or details.get("refusal")
    reason = details.get("refusal") or details.get("block_reason") or details.get("finish_reason") or "content filter"
    return ModelReply(
        text=text,
        calls=calls,
        cut=response.finish_reason == "length",
        usage=Usage(model_calls=1, tokens=usage.total_tokens, cached_tokens=usage.cache_read_tokens, cost=cost or 0),
        input_tokens=usage.input_tokens,
        declined=_shortened(str(reason)) if declined else "",
        native=_native(response) if calls else "",
    )


def _native(response: messages.ModelResponse) -> str:
    """The response whole, if its text and its calls are not all that the provider wants back."""
    plain = (messages.TextPart, messages.ToolCallPart)
    if all(isinstance(part, plain) and not (part.id or part.provider_details) for part in response.parts):
        return ""
    return _RESPONSE.dump_json(replace(response, usage=RequestUsage()), exclude_none=True).decode()


def _arguments(call: messages.ToolCallPart) -> str:
    return call.args if isinstance(call.args, str) and call.args else call.args_as_json_str()


def cost_nothing(error: Exception, begun: bool = True) -> bool:
    """Whether the request never left, or was turned away. `begun` is false if the model has written nothing.

    A provider may open a stream with the status 200, and only then find that it has no room.
    """
    if isinstance(error, exceptions.ModelAPIError) and error.in_stream:
        return not begun and isinstance(error, exceptions.ModelOverloadedError | exceptions.ModelRateLimitError)
    if isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect"):
        return True
    return isinstance(error, exceptions.ModelHTTPError | exceptions.UserError)


def explained(model: ModelName, client: Model, error: Exception) -> Exception:
    said = _shortened(_without_keys(model, _provider_message(error)))
    status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else None
    for kind, code, cause in _REFUSALS:
        if isinstance(error, kind):
            return ToolError(f"{model} {cause}: {said}", code=code)
    if isinstance(error, exceptions.ModelTimeoutError | exceptions.ModelRequestTimeout):
        return TransientError(f"{model} did not answer in time", code="model_timeout")
    if isinstance(error, exceptions.ModelConnectionError):
        return TransientError(f"no connection to {model} at {_address(client)}", code="model_unreachable")
    if status == 404:
        return ToolError(f"{model} is not known at {_address(client)}: {said}", code="unknown_model")
    if isinstance(error, exceptions.UserError) or (status and status < 500 and status not in (408, 409, 429)):
        return ToolError(f"{model} refused the request: {said}", code="model_refused")
    retry_after = error.retry_after if isinstance(error, exceptions.ModelAPIError) else None
    if status == 429:
        return TransientError(f"{model} is rate limited: {said}", retry_after, code="rate_limited")
    return TransientError(f"{model} failed: {said}", retry_after, code="model_unavailable")


def _provider_message(error: Exception) -> str:
    body = getattr(error, "body", None)
    while isinstance(body, dict) and (inner := next(filter(None, map(body.get, _MESSAGE_KEYS)), None)):
        body = inner
    return str(body or getattr(error, "message", error))


def _without_keys(model: ModelName, text: str) -> str:
    """A gateway may quote the key that it refuses, and errors are stored."""
    for name, value in os.environ.items():
        is_key = name == model.options.api_key_env or name.endswith(_KEY_VARIABLES)
        if is_key and len(key := value.strip()) >= _SHORTEST_KEY:
            text = text.replace(key, f"[secret {name}]")
    return text


def _address(client: Model) -> str:
    """Without a password or a query, which may hold a key."""
    url = urlsplit(client.base_url or "")
    return url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl()


def _shortened(text: str) -> str:
    words = " ".join(text.split())
    return words if len(words) <= 300 else f"{words[:300]}…"
