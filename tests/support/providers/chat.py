"""Chat completions, from a server that wants its `reasoning_content` back, as DeepSeek's and Moonshot's do."""

import json

from support.providers.rules import (
    KEY,
    SSE,
    Request,
    check_openai_output,
    check_openai_tool,
    require,
    retry_header,
    sse,
)

MODEL, ROOT, STREAM = "openai-chat:reasoner", "/v1", SSE
LOST_REASONING = "Missing `reasoning_content` field in the assistant message"

_ENDS = {"stop": "stop", "calls": "tool_calls", "cut": "length", "declined": "content_filter"}
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "reasoner"}


def read(path, headers, body):
    require(path == "/v1/chat/completions", "Not found", 404)
    require(headers["Authorization"] == f"Bearer {KEY}", "Incorrect API key provided", 401)
    require(body.get("tools") != [], "'tools' is too short")
    require(len(body.get("tools", ())) <= 128, "Invalid 'tools': array too long")
    request = Request(body, bool(body.get("stream")), body.get("max_completion_tokens"))
    for function in (tool["function"] for tool in body.get("tools", ())):
        check_openai_tool(function["name"], function["parameters"])
        request.tools[function["name"]] = function["parameters"]
    if output := body.get("response_format", {}).get("json_schema"):
        check_openai_output(schema := output["schema"])
        request.schema = schema
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            require(message["tool_call_id"] in unanswered, "a 'tool' message must answer a preceding 'tool_calls'")
            unanswered.remove(message["tool_call_id"])
            request.results.append(message["content"])
            continue
        require(not unanswered, "'tool_calls' must be followed by a tool message for each 'tool_call_id'")
        require(message.get("content") or message.get("tool_calls"), "a message must have content or tool_calls")
        if unanswered := [call["id"] for call in message.get("tool_calls", ())]:
            request.reasoning[unanswered[0]] = message.get("reasoning_content")
        elif message["role"] == "system":
            request.system += message["content"]
        else:
            request.texts.append(str(message["content"]))
    return request


def reasoning(answer):
    return answer.thought


def _calls(answer):
    calls = [
        {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for index, (id, name, args) in enumerate(answer.calls)
    ]
    return {"tool_calls": calls} if calls else {}


def _usage(answer):
    counts = {"prompt_tokens": answer.sent, "completion_tokens": answer.received}
    return counts | {"total_tokens": sum(counts.values()), "prompt_tokens_details": {"cached_tokens": answer.cached}}


def whole(answer):
    message = {"role": "assistant", "content": answer.text or None, "reasoning_content": answer.thought}
    choice = {"index": 0, "message": message | _calls(answer), "finish_reason": _ENDS[answer.end]}
    return _HEAD | {"object": "chat.completion", "choices": [choice], "usage": _usage(answer)}


def stream(answer):
    head = _HEAD | {"object": "chat.completion.chunk"}
    thought = {"role": "assistant", "reasoning_content": answer.thought}
    for delta in (thought, *({"content": text} for text in answer.pieces()), _calls(answer)):
        yield sse(head | {"choices": [{"index": 0, "delta": delta}]})
    yield sse(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": _ENDS[answer.end]}]})
    yield sse(head | {"choices": [], "usage": _usage(answer)})
    yield b"data: [DONE]\n\n"


def error(error):
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(error.status, error.code)
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return error.status, {"error": {"message": error.message, "type": kind, "code": code}}, retry_header(error)
