"""Anthropic's Messages API."""

import json

from support.providers.rules import (
    KEY,
    SSE,
    TOO_LONG,
    Request,
    check_claude_output,
    check_claude_thinking,
    check_claude_tool,
    require,
    retry_header,
    sse,
)

MODEL, ROOT, STREAM = "anthropic:claude-sonnet-4-6", "", SSE
LOST_REASONING = "`thinking` blocks in the assistant message cannot be modified or left out"

_ENDS = {"stop": "end_turn", "calls": "tool_use", "cut": "max_tokens", "declined": "refusal"}
_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


def read(path, headers, body):
    require(path.startswith("/v1/messages"), "Not found", 404)
    require(headers["x-api-key"] == KEY or headers["Authorization"] == f"Bearer {KEY}", "invalid API key", 401)
    require("max_tokens" in body, "max_tokens: Field required")
    check_claude_thinking(body.get("thinking", {}), body["max_tokens"], body.get("temperature"))
    marks = json.dumps(body).count('"cache_control"')
    require(marks <= 4, "A maximum of 4 blocks with cache_control may be provided")
    request = Request(body, bool(body.get("stream")), body["max_tokens"], caches=marks > 0)
    request.system = "".join(block["text"] for block in _blocks(body.get("system", [])))
    for tool in body.get("tools", ()):
        check_claude_tool(tool["name"], tool["input_schema"])
        request.tools[tool["name"]] = tool["input_schema"]
    if output := body.get("output_config", {}).get("format"):
        check_claude_output(schema := output["schema"])
        request.schema = schema
    require(body["messages"][0]["role"] == body["messages"][-1]["role"] == "user", "a user must begin and end")
    unanswered = []
    for message in body["messages"]:
        blocks = _blocks(message["content"])
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        require(blocks and all(text.strip() for text in texts), "text content blocks must be non-empty")
        results = [block for block in blocks if block["type"] == "tool_result"]
        answered = [block["tool_use_id"] for block in results]
        require(answered == unanswered, "`tool_use` ids were found without `tool_result` blocks immediately after")
        if unanswered := [block["id"] for block in blocks if block["type"] == "tool_use"]:
            request.reasoning[unanswered[0]] = blocks[0]
        request.texts += texts
        request.results += ["".join(part["text"] for part in _blocks(block["content"])) for block in results]
    return request


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def reasoning(answer):
    return {"type": "thinking", "thinking": answer.thought, "signature": answer.signature}


def whole(answer):
    text = [{"type": "text", "text": answer.text}] if answer.text else []
    calls = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in answer.calls]
    usage = {
        "input_tokens": answer.sent - answer.cached,
        "cache_read_input_tokens": answer.cached,
        "output_tokens": answer.received,
    }
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL.partition(":")[2]}
    return head | {"content": [reasoning(answer), *text, *calls], "stop_reason": _ENDS.get(answer.end), "usage": usage}


def stream(answer):
    message = whole(answer)
    yield sse({"type": "message_start", "message": message | {"content": [], "stop_reason": None}}, named=True)
    for index, block in enumerate(message["content"] if answer.text or answer.end != "overloaded" else ()):
        if block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
        elif block["type"] == "text":
            start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": text} for text in answer.pieces()]
        else:
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield sse({"type": "content_block_start", "index": index, "content_block": start}, named=True)
        for delta in deltas:
            yield sse({"type": "content_block_delta", "index": index, "delta": delta}, named=True)
        yield sse({"type": "content_block_stop", "index": index}, named=True)
    if answer.end == "overloaded":
        yield sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, named=True)
        return
    end = {"stop_reason": message["stop_reason"]}
    yield sse({"type": "message_delta", "delta": end, "usage": {"output_tokens": answer.received}}, named=True)
    yield sse({"type": "message_stop"}, named=True)


def error(error):
    status = 529 if error.status == 503 else error.status
    message = "prompt is too long: 1000001 tokens > 1000000 maximum" if error is TOO_LONG else error.message
    body = {"type": "error", "error": {"type": _ERRORS.get(status, "api_error"), "message": message}}
    return status, body, retry_header(error)
