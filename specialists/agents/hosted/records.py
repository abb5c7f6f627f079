"""The results of an agent's units of work, as the journal holds them and as Pydantic AI takes them.

A *unit* is Pydantic AI's word for one such piece: a model request, a tool call, or a smaller one, such as listing a
server's tools. A *payload* is its result as JSON. A tool call's is the output or the error of its step, so that a
person or a reconciler can supply it. The others are stored in the reply of the turn that made them.
"""

from collections.abc import Sequence
from typing import Any

from pydantic_ai import ModelAPIError, exceptions
from pydantic_core import to_jsonable_python

from planray.contracts.errors import ToolError
from planray.contracts.planning import CallOutcome, Exchange
from planray.contracts.values import jsonable

_WHOLE = "pydantic_ai_result"
"""The one key of an output that is more than a return value, as when the tool also enqueued a message."""
_FAILED = "pydantic_ai_error"
_EDITED = "a person changed these arguments before approving the call"


def recorded(history: Sequence[Exchange]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The payloads of the tool calls, and those of the other units, each by its key."""
    calls: dict[str, Any] = {}
    units: dict[str, Any] = {}
    for exchange in history:
        units |= exchange.reply.units
        calls |= {call.id: _payload(end) for call, end in zip(exchange.reply.calls, exchange.outcomes, strict=False)}
    return calls, jsonable(units)


def _payload(outcome: CallOutcome) -> dict[str, Any]:
    if outcome.code == "approval_required":
        return {"kind": "approval_required"}
    if outcome.error is not None:
        return {"kind": "model_retry" if outcome.code == "model_retry" else "tool_failed", "message": outcome.error}
    output = jsonable(outcome.output)
    if _looks_whole(output):
        return dict(output[_WHOLE])
    result = {"result": output, _EDITED: jsonable(outcome.edits)} if outcome.edits else output
    return {"kind": "tool_content_result" if _looks_like_a_tool_return(result) else "tool_return", "result": result}


def _looks_whole(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == [_WHOLE]


def _looks_like_a_tool_return(value: Any) -> bool:
    return isinstance(value, dict) and value.get("kind") == "tool-return"


def output_of(payload: dict[str, Any], harmless: bool) -> Any:
    """A tool call's payload as its step's output. An error is raised, as a refusal if it is known to be `harmless`."""
    kind = payload["kind"]
    if kind in ("model_retry", "tool_failed", "approval_required", "validation_error", "run_cancelled"):
        message = payload.get("message") or str(payload.get("errors") or "it asks for approval")
        if not harmless:
            raise exceptions.AgentRunError(message)
        raise ToolError(message, code="model_retry" if kind == "validation_error" else kind)
    extras = any(value for field, value in payload.items() if field not in ("kind", "result"))
    result = payload.get("result")
    # A return value may be a stranger's data, and must not be read back as a payload.
    simple = kind == "tool_return" and not (extras or _looks_like_a_tool_return(result) or _looks_whole(result))
    return result if simple else {_WHOLE: payload}


def failure(error: ModelAPIError) -> dict[str, Any]:
    """The payload of a model request whose error the agent dealt with, by falling back to another model."""
    kinds = [kind.__name__ for kind in type(error).__mro__ if getattr(exceptions, kind.__name__, None) is kind]
    fields = {name: value for name, value in vars(error).items() if not name.startswith("_")}
    return {_FAILED: {"kinds": kinds, "fields": to_jsonable_python(fields, fallback=str)}}


def raise_if_failure(payload: Any) -> None:
    if isinstance(payload, dict) and (stored := payload.get(_FAILED)):
        kinds = [getattr(exceptions, name) for name in stored["kinds"]]
        kind: type[Exception] = type(kinds[0].__name__, tuple(kinds), {})
        error = kind.__new__(kind)
        vars(error).update(stored["fields"])
        raise error
