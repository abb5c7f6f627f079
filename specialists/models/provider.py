"""One request through Pydantic AI. It never retries: pauses and attempts belong to the Scheduler.

Importing this module takes seconds, so import it only to use it.
"""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from planray.contracts.errors import PlanrayError, ToolError, TransientError
from planray.contracts.usage import Usage
from planray.specialists.models.messages import Delivery, FunctionCall, ModelReply, Prompt
from planray.specialists.models.model_name import ModelName
from planray.specialists.models.prices import price

# A client's connections work only on the event loop that opened them, so each loop has its own clients.
_clients: dict[asyncio.AbstractEventLoop, dict[tuple[str, str | None], Model]] = {}

_REFUSALS: list[tuple[type[Exception], str, str]] = [
    (exceptions.ModelAuthenticationError, "model_key_refused", "refused the API key"),
    (exceptions.ModelQuotaExceededError, "model_quota_exceeded", "has no quota or credit left"),
    (exceptions.ModelNotFoundError, "unknown_model", "is not known to its provider"),
    (exceptions.ModelContextWindowExceededError, "prompt_too_long", "cannot take a prompt this long"),
    (exceptions.ContentFilterError, "model_declined", "declined to answer"),
]


def connect(model: ModelName) -> Model:
    """A client for `model`. No request is made."""
    try:
        if model.local:
            return _local(model)
        if model.options.base_url:
            return infer_model(str(model), lambda name: _provider_at(name, model))
        return infer_model(str(model))
    except ImportError as error:
        raise PlanrayError("missing_extra", f"{model}: {error}") from None
    except (exceptions.UserError, ValueError) as error:
        cause = str(error).split(" or pass it via")[0]
        if "environment variable" in cause:
            raise PlanrayError("missing_key", f"{model} cannot be used: {cause[0].lower()}{cause[1:]}") from None
        raise PlanrayError("unknown_model", cause) from None


def _provider_at(name: str, model: ModelName) -> Provider[Any]:
    provider: Callable[..., Provider[Any]] = infer_provider_class(name)
    if "base_url" not in inspect.signature(provider).parameters:
        raise PlanrayError("invalid_config", f"{model} cannot have a base_url: its provider has a fixed address")
    return provider(base_url=model.options.base_url)


def _local(model: ModelName) -> Model:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    if not model.options.base_url:
        raise PlanrayError("model_unreachable", f"{model} is not being served")
    return OpenAIChatModel(
        "local",
        provider=OpenAIProvider(base_url=model.options.base_url, api_key="none"),
        profile={"json_schema_transformer": None, "supports_json_schema_output": True},
    )


async def ask(
    model: ModelName, prompt: Prompt, max_tokens: int, on_text: Callable[[str], None] | None, delivery: Delivery
) -> ModelReply:
    """The model's reply. With `on_text` it is streamed, and each new piece of its text is passed on."""
    client = await _client(model)
    conversation = _conversation(prompt)
    options: dict[str, Any] = {
        "model_settings": ModelSettings(max_tokens=max_tokens, timeout=model.options.timeout, max_retries=0),
        "model_request_parameters": _parameters(prompt),
        "instrument": False,
    }
    if prompt.grammar:
        options["model_settings"]["extra_body"] = {"grammar": prompt.grammar}
    if delivery.on_send:
        delivery.on_send()
    delivery.billable = True
    try:
        if on_text is None:
            response = await direct.model_request(client, conversation, **options)
        else:
            async with direct.model_request_stream(client, conversation, **options) as stream:
                async for event in stream:
                    match event:
                        case messages.PartStartEvent(part=messages.TextPart(content=text)):
                            on_text(text)
                        case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
                            on_text(text)
                response = stream.get()
    except (exceptions.AgentRunError, exceptions.UserError) as error:
        delivery.billable = not cost_nothing(error)
        raise explained(model, client, error) from None
    return _reply(model, response, prompt.most_tokens(), max_tokens)


async def _client(model: ModelName) -> Model:
    for loop in [loop for loop in list(_clients) if loop.is_closed()]:
        _clients.pop(loop, None)
    clients = _clients.setdefault(asyncio.get_running_loop(), {})
    key = (str(model), model.options.base_url)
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
            text = [messages.TextPart(said.text)] if said.text else []
            calls = [messages.ToolCallPart(call.name, call.arguments, call.id) for call in said.calls]
            conversation += [messages.ModelRequest(parts), messages.ModelResponse([*text, *calls])]
            parts = []
    return [*conversation, messages.ModelRequest(parts)]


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
            name=tool.name, description=tool.description, parameters_json_schema=tool.parameters, strict=False
        )
        for tool in prompt.functions
    ]
    return ModelRequestParameters(function_tools=tools)


def _reply(model: ModelName, response: messages.ModelResponse, most_sent: int, most_received: int) -> ModelReply:
    usage = response.usage
    # A server that reports no usage is charged the most that it could have used.
    sent, received = (usage.input_tokens, usage.output_tokens) if usage.total_tokens else (most_sent, most_received)
    cost = price(model, sent, received, usage.cache_read_tokens, usage.cache_write_tokens)
    return ModelReply(
        text=response.text or "",
        calls=[
            FunctionCall(call.tool_call_id, call.tool_name, _arguments(call))
            for call in response.parts
            if isinstance(call, messages.ToolCallPart)
        ],
        cut=response.finish_reason == "length",
        usage=Usage(model_calls=1, tokens=sent + received, cost=cost or 0),
        input_tokens=sent,
    )


def _arguments(call: messages.ToolCallPart) -> str:
    return call.args if isinstance(call.args, str) and call.args else call.args_as_json_str()


def cost_nothing(error: Exception) -> bool:
    """Whether the request never left, or was answered with an error status. After a reply has begun, neither holds."""
    if isinstance(error, exceptions.ModelAPIError) and error.in_stream:
        return False
    if isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect"):
        return True
    return isinstance(error, exceptions.ModelHTTPError | exceptions.UserError)


def explained(model: ModelName, client: Model, error: Exception) -> Exception:
    said = _provider_message(error)
    status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else None
    for kind, code, cause in _REFUSALS:
        if isinstance(error, kind):
            return ToolError(f"{model} {cause}: {said}", code=code)
    if isinstance(error, exceptions.ModelTimeoutError | exceptions.ModelRequestTimeout):
        return TransientError(f"{model} did not answer in time", code="model_timeout")
    if isinstance(error, exceptions.ModelConnectionError):
        return TransientError(f"no connection to {model} at {client.base_url}", code="model_unreachable")
    if status == 404:
        return ToolError(f"{model} is not known at {client.base_url}: {said}", code="unknown_model")
    if isinstance(error, exceptions.UserError) or (status and status < 500 and status not in (408, 409, 429)):
        return ToolError(f"{model} refused the request: {said}", code="model_refused")
    retry_after = error.retry_after if isinstance(error, exceptions.ModelAPIError) else None
    if status == 429:
        return TransientError(f"{model} is rate limited: {said}", retry_after, code="rate_limited")
    return TransientError(f"{model} failed: {said}", retry_after, code="model_unavailable")


def _provider_message(error: Exception) -> str:
    body = getattr(error, "body", None)
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    words = " ".join(str(body or getattr(error, "message", error)).split())
    return words if len(words) <= 300 else f"{words[:300]}…"
