"""Stand-ins for five providers' APIs, on loopback. The replies are scripted, and the rules are the providers'.

    with StandIn("anthropic", [calls(("look", {})), "Done"]) as server:
        async with Runtime(tools, config=server.config()) as runtime: ...

Each refuses what its provider is documented to refuse, in that provider's own form of error. Each reply comes with
reasoning, and a later request is refused unless the reasoning before a tool call comes back exactly as it was sent.
A script is as for `ModelServer`, with the further replies in `rules.py`. Tokens are counted as characters / 4.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.model_server import Calls, Cut, Error
from support.providers import anthropic, bedrock, chat, gemini, responses
from support.providers.rules import KEY, Aborted, Answer, Declined, Overloaded, Refused

PROVIDERS = {"anthropic": anthropic, "responses": responses, "chat": chat, "gemini": gemini, "bedrock": bedrock}
ENVIRONMENT = {
    "STAND_IN_KEY": KEY,
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
}


class StandIn:
    def __init__(self, provider, script):
        self.api = PROVIDERS[provider]
        self.model = self.api.MODEL
        self.script = script if callable(script) else list(script)
        self.requests, self.refusals = [], []
        self._reasoning, self._cached = {}, set()
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.stand_in = self

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def config(self, options=None, **sections):
        url = f"http://127.0.0.1:{self._http.server_port}{self.api.ROOT}"
        # boto sends an API key only over HTTPS, so its requests are signed instead.
        key = {} if self.api is bedrock else {"api_key_env": "STAND_IN_KEY"}
        table = {"base_url": url, **key, **(options or {})}
        return {"models": {"planner": self.model}, "model": {self.model: table}, **sections}

    def read(self, path, headers, body):
        request = self.api.read(path, headers, body)
        for call, reasoning in request.reasoning.items():
            if self._reasoning.get(call) != reasoning:
                raise Refused(self.api.LOST_REASONING)
        self.requests.append(request)
        return request

    def answer(self, request):
        if callable(self.script):
            reply = self.script(request)
        else:
            reply = self.script.pop(0) if self.script else Error(400, "the script has no more replies")
        if isinstance(reply, Error):
            return reply
        with self._lock:
            number = len(self._reasoning)
            answer = Answer(thought=f'Thought {number}: "é"\n', signature=f"c2lnbmF0dXJl{number:04}")
            if isinstance(reply, Calls):
                answer.calls = [(f"call_{number}_{index}", *call) for index, call in enumerate(reply.calls)]
                answer.end = "calls"
                self._reasoning[answer.calls[0][0]] = self.api.reasoning(answer)
            elif isinstance(reply, Cut | Declined | Aborted | Overloaded):
                answer.text, answer.end = reply.text, type(reply).__name__.lower()
            else:
                answer.text = reply if isinstance(reply, str) else json.dumps(reply)
            prefix = json.dumps([request.system, request.tools])
            answer.sent = len(json.dumps(request.body)) // 4
            answer.received = len(answer.thought + answer.text + json.dumps(answer.calls)) // 4
            if request.caches:
                answer.cached = min(len(prefix) // 4, answer.sent) if prefix in self._cached else 0
                self._cached.add(prefix)
        return answer


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, api = self.server.stand_in, self.server.stand_in.api
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            request = server.read(self.path, self.headers, body)
            answer = server.answer(request)
        except Refused as refusal:
            server.refusals.append(str(refusal))
            answer = Error(refusal.status, str(refusal))
        if isinstance(answer, Error):
            status, body, headers = api.error(answer)
            self._send(status, "application/json", json.dumps(body).encode(), headers)
        elif request.stream:
            self._send(200, api.STREAM, b"".join(api.stream(answer)), {})
        else:
            self._send(200, "application/json", json.dumps(api.whole(answer)).encode(), {})

    def _send(self, status, content_type, data, headers):
        try:
            self.send_response(status)
            for header in ({"Content-Type": content_type, "Content-Length": len(data)} | headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # The caller was cancelled or killed.
