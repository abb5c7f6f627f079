"""A scripted model on loopback.

It speaks chat completions and, in plain text only, responses and Anthropic's messages.

    with ModelServer([plan, {"kind": "patch", "steps": [...]}, calls(("lookup", {"id": 1})), "an answer"]) as model:
        async with Runtime(tools, config=model.config()) as runtime: ...
        assert "Goal:" in model.requests[0].text

A reply is text, data (sent as JSON), `calls(...)`, `Cut(text)` or `Error(status)`. A script is a list of replies, or a
function from a `Request` to one; the function runs on the request's own thread, so it may block. A reply may also be an
iterator of texts, each streamed when it is yielded. Tokens are counted as characters / 4.
"""

import json
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "openai-chat:scripted"


@dataclass
class Error:
    status: int
    message: str = "scripted error"
    retry_after: float | None = None
    code: str | None = None


@dataclass
class Cut:
    """Text that ends at the limit on tokens."""

    text: str


class Dropped(ConnectionError):
    """The connection is closed: as a reply, after the request has been read; raised by an iterator, in mid-stream."""


@dataclass
class Calls:
    calls: list


def calls(*pairs):
    """Native tool calls, each a name and its arguments."""
    return Calls(list(pairs))


@dataclass
class Request:
    body: dict
    headers: dict
    at: float = field(default_factory=time.monotonic)

    @property
    def model(self):
        return self.body["model"]

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def text(self):
        """All that the messages say."""
        contents = [self.body.get("system"), *(message.get("content") for message in self.messages)]
        return "\n".join(text if isinstance(text, str) else json.dumps(text) for text in contents if text)

    @property
    def planning(self):
        """Whether this is for the planner, not for an agent."""
        return "Write a plan that reaches the goal" in self.text

    @property
    def replanning(self):
        return self.planning and "Current plan:" in self.text

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self):
        """The tool results that an agent has been given."""
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def schema(self):
        places = [("response_format", "json_schema"), ("text", "format"), ("output_config", "format")]
        schemas = (self.body.get(outer, {}).get(inner, {}).get("schema") for outer, inner in places)
        return next(filter(None, schemas), None)

    @property
    def max_tokens(self):
        return self.body.get("max_completion_tokens") or self.body.get("max_tokens")


class ModelServer:
    def __init__(self, script=(), *, rate=None, usage=True):
        """`rate` is characters a second; `usage=False` leaves the token counts out."""
        self.script = script if callable(script) else list(script)
        self.rate, self.usage = rate, usage
        self.requests = []
        self._lock = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.root = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def config(self, options=None, **sections):
        """Settings, as data, that send every model named in them here. `options` are each model's own."""
        models = {"planner": MODEL} | sections.pop("models", {})
        served = {name: {"base_url": self.url, **(options or {})} for name in models.values()}
        return {"models": models, "model": served, **sections}

    def environment(self):
        """For a command that is given `--model openai-chat:scripted`."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "scripted"}

    def reply_to(self, request):
        with self._lock:
            self.requests.append(request)
            if not callable(self.script):
                return self.script.pop(0) if self.script else Error(400, "the script has no more replies")
        return self.script(request)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        request = Request(json.loads(raw), {name.lower(): value for name, value in self.headers.items()})
        self.sent, self.received = len(raw.decode()) // 4, 0
        reply = self.server.model.reply_to(request)
        if isinstance(reply, Dropped):
            return
        try:
            if isinstance(reply, Error):
                error = {"message": reply.message, "code": reply.code, "type": reply.code or "invalid_request_error"}
                self._json({"error": error}, reply.status, reply.retry_after)
            elif "/messages" in self.path:
                self._anthropic(request, reply)
            elif "/responses" in self.path:
                self._responses(request, reply)
            else:
                self._chat(request, reply)
        except ConnectionError:
            pass  # The caller was cancelled or killed.

    def _pieces(self, reply):
        if isinstance(reply, Calls):
            self.received += len(json.dumps(reply.calls))
            return
        if not isinstance(reply, Iterator):
            text = reply.text if isinstance(reply, Cut) else reply if isinstance(reply, str) else json.dumps(reply)
            reply = (text[start : start + 16] for start in range(0, len(text), 16))
        began, rate = time.monotonic(), self.server.model.rate
        for piece in reply:
            self.received += len(piece)
            if rate:
                time.sleep(max(0, began + self.received / rate - time.monotonic()))
            yield piece

    def _chat(self, request, reply):
        head = {"id": "scripted", "created": 1, "model": request.model}
        message = {"role": "assistant"}
        finish = "length" if isinstance(reply, Cut) else "stop"
        if isinstance(reply, Calls):
            finish = "tool_calls"
            message["tool_calls"] = [
                {
                    "index": index,
                    "id": f"call_{len(request.messages)}_{index}",
                    "type": "function",
                    "function": {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)},
                }
                for index, (name, args) in enumerate(reply.calls)
            ]
        if not request.body.get("stream"):
            message["content"] = "".join(self._pieces(reply)) or None
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return self._json(head | {"object": "chat.completion", "choices": [choice]} | self._usage())
        head["object"] = "chat.completion.chunk"
        self._start(200, "text/event-stream")
        try:
            for piece in self._pieces(reply):
                self._event(head | {"choices": [{"index": 0, "delta": {"content": piece}}]})
        except ConnectionError as error:
            # Any other such error ends the body in good order, as a proxy does when it loses the provider.
            return None if isinstance(error, Dropped) else self._chunk(b"")
        self._event(head | {"choices": [{"index": 0, "delta": message, "finish_reason": finish}]} | self._usage())
        self._chunk(b"data: [DONE]\n\n")
        return self._chunk(b"")

    def _anthropic(self, request, reply):
        content = [{"type": "text", "text": "".join(self._pieces(reply))}]
        usage = {"input_tokens": self.sent, "output_tokens": self.received // 4}
        head = {"id": "scripted", "type": "message", "role": "assistant", "model": request.model}
        self._json(head | {"content": content, "stop_reason": "end_turn", "usage": usage})

    def _responses(self, request, reply):
        content = [{"type": "output_text", "text": "".join(self._pieces(reply)), "annotations": []}]
        output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}]
        usage = {"input_tokens": self.sent, "output_tokens": self.received // 4}
        head = {"id": "scripted", "object": "response", "created_at": 1, "model": request.model}
        self._json(head | {"status": "completed", "output": output, "usage": usage})

    def _usage(self):
        received = self.received // 4
        usage = {"prompt_tokens": self.sent, "completion_tokens": received, "total_tokens": self.sent + received}
        return {"usage": usage} if self.server.model.usage else {}

    def _start(self, status, content_type, retry_after=None):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if content_type == "text/event-stream":
            self.send_header("Transfer-Encoding", "chunked")
        if retry_after is not None:
            self.send_header("Retry-After", f"{retry_after:g}")
        self.end_headers()

    def _json(self, body, status=200, retry_after=None):
        self._start(status, "application/json", retry_after)
        self.wfile.write(json.dumps(body).encode())

    def _event(self, chunk):
        self._chunk(f"data: {json.dumps(chunk)}\n\n".encode())

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
