"""What the stand-ins share: a request and an answer in no provider's terms, and the rules for schemas.

Statuses, limits and the forms of errors follow Anthropic's pages on errors and on thinking, boto's model of Bedrock,
the types in OpenAI's and Google's SDKs, and errors that users have quoted in public reports.
"""

import json
import re
from dataclasses import dataclass, field

from support.model_server import Error

KEY = "stand-in-key"
SSE = "text/event-stream"


@dataclass
class Declined:
    """Text, perhaps none, that a refusal or a content filter ends."""

    text: str = ""


@dataclass
class Aborted:
    """Text that the provider ends with a fault of its own, in a reply whose status is 200. Not every API can."""

    text: str


@dataclass
class Overloaded:
    """Anthropic's overload inside a stream whose status was 200, after `text` if there is any."""

    text: str = ""


TOO_LONG = Error(400, "the prompt is over the context", code="context_length_exceeded")
"""Each stand-in puts it in its provider's words."""


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise Refused(message, status)


@dataclass
class Request:
    body: dict
    stream: bool
    max_tokens: int | None
    system: str = ""
    texts: list = field(default_factory=list)
    tools: dict = field(default_factory=dict)
    """Each tool's schema, by name."""
    schema: dict | None = None
    results: list = field(default_factory=list)
    reasoning: dict = field(default_factory=dict)
    """By the id of each earlier turn's first call, the reasoning that came back with it."""
    caches: bool = True

    @property
    def text(self):
        return "\n".join([self.system, *self.texts])


@dataclass
class Answer:
    thought: str
    signature: str
    text: str = ""
    calls: list = field(default_factory=list)
    """Each is an id, a name and arguments."""
    end: str = "stop"
    sent: int = 0
    cached: int = 0
    received: int = 0

    def pieces(self):
        return [self.text[start : start + 40] for start in range(0, len(self.text), 40)]


def sse(data, named=False):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def retry_header(error):
    return {} if error.retry_after is None else {"Retry-After": f"{error.retry_after:g}"}


def parts_of(schema):
    """The schema, and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        tables = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for part in (*tables, *schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")):
            yield from parts_of(part)


def check_openai_tool(name, schema):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"Invalid 'name': {name!r} does not match the pattern")
    combined = schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}
    invalid = f"Invalid schema for function '{name}'"
    require(schema.get("type") == "object" and not combined, f"{invalid}: it must be a plain object at the top level")
    for part in parts_of(schema):
        lacks_items = part.get("type") == "array" and not isinstance(part.get("items"), dict)
        require(not lacks_items, f"{invalid}: array schema missing items")


def check_openai_output(schema):
    require(schema.get("type") == "object", "Invalid schema for response_format: the root must be an object")
    for part in parts_of(schema):
        if part.get("type") == "object":
            require(part.get("additionalProperties") is False, "'additionalProperties' is required to be false")
            require(set(part.get("required", ())) == set(part["properties"]), "'required' must include every key")


def check_claude_thinking(thinking, max_tokens, temperature):
    if thinking.get("type") == "enabled":
        require(thinking["budget_tokens"] >= 1024, "budget_tokens: Input should be greater than or equal to 1024")
        require(thinking["budget_tokens"] < max_tokens, "`max_tokens` must be greater than `thinking.budget_tokens`")
    if thinking.get("type") in ("enabled", "adaptive"):
        require(temperature in (None, 1), "`temperature` may only be set to 1 when thinking is enabled")


def check_claude_tool(name, schema):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), "tools.name: String should match pattern")
    require(schema.get("type") == "object", "input_schema.type: Input should be 'object'")
    combined = schema.keys() & {"oneOf", "anyOf", "allOf"}
    require(not combined, "input_schema does not support oneOf, allOf, or anyOf at the top level")
    for key in schema.get("properties", ()):
        require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), "Property keys should match pattern")


def check_claude_output(schema):
    objects = [part for part in parts_of(schema) if part.get("type") == "object"]
    require(all(part.get("additionalProperties") is False for part in objects), "additionalProperties must be false")
    optional = sum(len(part["properties"].keys() - set(part.get("required", ()))) for part in objects)
    unions = sum("anyOf" in part or isinstance(part.get("type"), list) for part in parts_of(schema))
    require(optional <= 24 and unions <= 16, "Schema is too complex for compilation")
