"""Amazon Bedrock's Converse API, serving a Claude model."""

import json
import struct
from zlib import crc32

from support.providers.rules import (
    KEY,
    TOO_LONG,
    Request,
    check_claude_output,
    check_claude_thinking,
    check_claude_tool,
    require,
)

MODEL, ROOT, STREAM = "bedrock:us.anthropic.claude-sonnet-4-6", "", "application/vnd.amazon.eventstream"
LOST_REASONING = "`thinking` blocks in the assistant message cannot be modified or left out"

_ENDS = {
    "stop": "end_turn",
    "calls": "tool_use",
    "cut": "max_tokens",
    "declined": "content_filtered",
    "aborted": "malformed_model_output",
}
_ERRORS = {400: "Validation", 403: "UnrecognizedClient", 429: "Throttling", 503: "ServiceUnavailable"}


def read(path, headers, body):
    require(path.endswith(("/converse", "/converse-stream")), "Not found", 404)
    require(f"Credential={KEY}/" in headers["Authorization"], "The security token in the request is invalid", 403)
    marks = json.dumps(body).count('"cachePoint"')
    require(marks <= 4, "A maximum of 4 blocks with cache_control may be provided")
    request = Request(body, path.endswith("stream"), body.get("inferenceConfig", {}).get("maxTokens"), caches=marks > 0)
    thinking = body.get("additionalModelRequestFields", {}).get("thinking", {})
    check_claude_thinking(thinking, request.max_tokens, body.get("inferenceConfig", {}).get("temperature"))
    request.system = "".join(block.get("text", "") for block in body.get("system", ()))
    for spec in (tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool):
        require(spec.get("description") != "", "toolSpec.description must have a length of at least 1")
        check_claude_tool(spec["name"], spec["inputSchema"]["json"])
        request.tools[spec["name"]] = spec["inputSchema"]["json"]
    if output := body.get("outputConfig", {}).get("textFormat"):
        request.schema = json.loads(output["structure"]["jsonSchema"]["schema"])
        check_claude_output(request.schema)
    roles = [message["role"] for message in body["messages"]]
    require(roles == [*["user", "assistant"] * (len(roles) // 2), "user"], "A conversation must alternate its roles")
    unanswered = []
    for message in body["messages"]:
        blocks = message["content"]
        texts = [block["text"] for block in blocks if "text" in block]
        require(blocks and all(text.strip() for text in texts), "The text field in the ContentBlock object is blank")
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        require([result["toolUseId"] for result in results] == unanswered, "Expected toolResult blocks")
        if unanswered := [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]:
            require(request.tools, "The toolConfig field must be defined when using toolUse and toolResult")
            request.reasoning[unanswered[0]] = blocks[0]
        request.texts += texts
        request.results += [result["content"][0]["text"] for result in results]
    return request


def reasoning(answer):
    return {"reasoningContent": {"reasoningText": {"text": answer.thought, "signature": answer.signature}}}


def _metadata(answer):
    usage = {
        "inputTokens": answer.sent - answer.cached,
        "cacheReadInputTokens": answer.cached,
        "outputTokens": answer.received,
        "totalTokens": answer.sent + answer.received,
    }
    return {"usage": usage, "metrics": {"latencyMs": 1}}


def whole(answer):
    text = [{"text": answer.text}] if answer.text else []
    calls = [{"toolUse": {"toolUseId": id, "name": name, "input": args}} for id, name, args in answer.calls]
    message = {"role": "assistant", "content": [reasoning(answer), *text, *calls]}
    return {"output": {"message": message}, "stopReason": _ENDS[answer.end]} | _metadata(answer)


def stream(answer):
    yield _frame("messageStart", {"role": "assistant"})
    thought = [{"reasoningContent": {"text": answer.thought}}, {"reasoningContent": {"signature": answer.signature}}]
    blocks = [(None, thought), *([(None, [{"text": text} for text in answer.pieces()])] if answer.text else [])]
    for id, name, args in answer.calls:
        blocks.append(({"toolUse": {"toolUseId": id, "name": name}}, [{"toolUse": {"input": json.dumps(args)}}]))
    for index, (start, deltas) in enumerate(blocks):
        if start:
            yield _frame("contentBlockStart", {"contentBlockIndex": index, "start": start})
        for delta in deltas:
            yield _frame("contentBlockDelta", {"contentBlockIndex": index, "delta": delta})
        yield _frame("contentBlockStop", {"contentBlockIndex": index})
    yield _frame("messageStop", {"stopReason": _ENDS[answer.end]})
    yield _frame("metadata", _metadata(answer))


def _frame(kind, data):
    """One message of AWS's event stream: two lengths, a checksum, the headers, the payload and another checksum."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(data).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", crc32(lengths)) + headers + payload
    return message + struct.pack(">I", crc32(message))


def error(error):
    """Bedrock does not say how long to wait."""
    message = "Input is too long for requested model." if error is TOO_LONG else error.message
    kind = f"{_ERRORS.get(error.status, 'InternalServer')}Exception"
    return error.status, {"message": message}, {"x-amzn-ErrorType": kind}
