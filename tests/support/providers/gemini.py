"""Gemini's generateContent. The names of its fields may come in camel case or in snake case."""

import re

from support.providers.rules import KEY, SSE, TOO_LONG, Request, require, sse

MODEL, ROOT, STREAM = "google:gemini-3.8-flash", "", SSE
LOST_REASONING = "Function call is missing a thought_signature in functionCall parts"

_BAD_KEY = "API key not valid. Please pass a valid API key."
_OVER_CONTEXT = "The input token count (1048577) exceeds the maximum number of tokens allowed (1048576)."
_ENDS = {"stop": "STOP", "calls": "STOP", "cut": "MAX_TOKENS", "declined": "SAFETY", "aborted": "LANGUAGE"}
_ERRORS = {400: "INVALID_ARGUMENT", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


def read(path, headers, body):
    require(re.match(r"/v1beta/models/[\w.-]+:(generateContent|streamGenerateContent)", path), "Not found", 404)
    require(headers["x-goog-api-key"] == KEY, _BAD_KEY)
    config = body.get("generationConfig", {})
    request = Request(body, "stream" in path, config.get("maxOutputTokens"), schema=config.get("responseJsonSchema"))
    require(not request.schema or config.get("responseMimeType") == "application/json", "a schema needs JSON output")
    request.system = "".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", ()))
    for function in (each for tool in body.get("tools", ()) for each in tool["functionDeclarations"]):
        require(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", function["name"]), "Invalid function name")
        schema = function.get("parametersJsonSchema") or function["parameters_json_schema"]
        require(schema.get("type") == "object", "parameters schema should be of type OBJECT")
        request.tools[function["name"]] = schema
    require(len(request.tools) <= 512, "At most 512 function declarations can be specified")
    require(body["contents"][-1]["role"] == "user", "Please ensure that requests end with a user role")
    unanswered = 0
    for content in body["contents"]:
        parts = content.get("parts")
        require(parts and all(part.get("text") != "" for part in parts), "contents.parts must not be empty")
        results = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
        require(len(results) == unanswered, "the number of function responses must equal the number of function calls")
        calls = [part for part in parts if "functionCall" in part]
        if unanswered := len(calls):
            request.reasoning[calls[0]["functionCall"]["id"]] = calls[0].get("thoughtSignature")
        request.texts += [part["text"] for part in parts if "text" in part]
        request.results += [next(iter(result.values())) for result in results]
    return request


def reasoning(answer):
    return answer.signature


def _response(answer, parts, last):
    candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": _ENDS[answer.end]} if last else {})
    usage = {
        "promptTokenCount": answer.sent,
        "cachedContentTokenCount": answer.cached,
        "candidatesTokenCount": answer.received,
        "totalTokenCount": answer.sent + answer.received,
    }
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": MODEL.partition(":")[2]}


def _parts(answer):
    calls = [{"functionCall": {"id": id, "name": name, "args": args}} for id, name, args in answer.calls]
    for first in calls[:1]:
        first["thoughtSignature"] = answer.signature
    return [{"text": answer.thought, "thought": True}, *({"text": text} for text in answer.pieces()), *calls]


def whole(answer):
    return _response(answer, _parts(answer), last=True)


def stream(answer):
    parts = _parts(answer)
    for number, part in enumerate(parts, 1):
        yield sse(_response(answer, [part], last=number == len(parts)))


def error(error):
    """A wrong key is a 400, and only the details tell it from others. They also hold the time to wait."""
    details = []
    if error.message == _BAD_KEY:
        details.append({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"})
    if error.retry_after is not None:
        details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{error.retry_after:g}s"})
    message, status = _OVER_CONTEXT if error is TOO_LONG else error.message, _ERRORS.get(error.status, "INTERNAL")
    return error.status, {"error": {"code": error.status, "message": message, "status": status, "details": details}}, {}
