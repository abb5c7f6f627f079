"""OpenAI's Responses API. Its model says what it is about to do, as commentary, before each reply."""

import json
from itertools import count

from support.providers import chat
from support.providers.rules import KEY, SSE, Request, check_openai_output, check_openai_tool, require, sse

MODEL, ROOT, STREAM = "openai:gpt-6-luna", "/v1", SSE
LOST_REASONING = "Item of type 'function_call' was provided without its required 'reasoning' item"
COMMENTARY = 'I will work out {"steps": []} now.'

error = chat.error


def read(path, headers, body):
    require(path == "/v1/responses", "Not found", 404)
    require(headers["Authorization"] == f"Bearer {KEY}", "Incorrect API key provided", 401)
    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': expected a value >= 16")
    request = Request(body, bool(body.get("stream")), body.get("max_output_tokens"), body.get("instructions") or "")
    for tool in body.get("tools", ()):
        check_openai_tool(tool["name"], tool["parameters"])
        request.tools[tool["name"]] = tool["parameters"]
    if schema := body.get("text", {}).get("format", {}).get("schema"):
        check_openai_output(schema)
        request.schema = schema
    unanswered, thought = [], None
    for item in body["input"]:
        match item.get("type", "message"):
            case "reasoning":
                thought = item["id"], item.get("encrypted_content")
            case "function_call":
                if not unanswered:
                    request.reasoning[item["call_id"]], thought = thought, None
                unanswered.append(item["call_id"])
            case "function_call_output":
                require(item["call_id"] in unanswered, "No tool call found for function call output")
                unanswered.remove(item["call_id"])
                request.results.append(_text(item["output"]))
            case _ if item["role"] in ("system", "developer"):
                request.system += _text(item["content"])
            case _:
                require(not item.get("id") or item.get("phase"), "an assistant's message must keep its phase")
                request.texts.append(_text(item["content"]))
    require(not unanswered, "No tool output found for function call")
    return request


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def reasoning(answer):
    return f"rs_{answer.signature}", answer.signature


def _message(answer, phase, text):
    content = {"type": "output_text", "text": text, "annotations": []}
    if answer.end == "declined" and not text:
        content = {"type": "refusal", "refusal": "I cannot help with that."}
    head = {"type": "message", "id": f"msg_{phase}_{answer.signature}", "role": "assistant", "status": "completed"}
    return head | {"phase": phase, "content": [content]}


def whole(answer):
    id, encrypted = reasoning(answer)
    output = [
        {"type": "reasoning", "id": id, "summary": [], "encrypted_content": encrypted},
        _message(answer, "commentary", COMMENTARY),
        *(
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(args)}
            for id, name, args in answer.calls
        ),
        *([] if answer.calls else [_message(answer, "final_answer", answer.text)]),
    ]
    usage = {
        "input_tokens": answer.sent,
        "input_tokens_details": {"cached_tokens": answer.cached},
        "output_tokens": answer.received,
        "output_tokens_details": {"reasoning_tokens": 1},
        "total_tokens": answer.sent + answer.received,
    }
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": MODEL.partition(":")[2]}
    reason = {"cut": "max_output_tokens", "declined": answer.text and "content_filter"}.get(answer.end)
    end = {"status": "incomplete", "incomplete_details": {"reason": reason}} if reason else {"status": "completed"}
    return head | end | {"output": output, "usage": usage}


def stream(answer):
    response, numbers = whole(answer), count()

    def event(kind, **fields):
        return sse({"type": f"response.{kind}", "sequence_number": next(numbers), **fields}, named=True)

    begun = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield event("created", response=response | begun)
    for index, item in enumerate(response["output"]):
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        place = {"item_id": item["id"], "output_index": index}
        yield event("output_item.added", output_index=index, item=item | empty)
        if item["type"] == "function_call":
            yield event("function_call_arguments.delta", **place, delta=item["arguments"])
        for part in item.get("content", ()):
            key = "text" if part["type"] == "output_text" else "refusal"
            yield event("content_part.added", **place, content_index=0, part=part | {key: ""})
            yield event(f"{part['type']}.delta", **place, content_index=0, delta=part[key], logprobs=[])
            yield event(f"{part['type']}.done", **place, content_index=0, **{key: part[key]}, logprobs=[])
        yield event("output_item.done", output_index=index, item=item)
    yield event(response["status"], response=response)
