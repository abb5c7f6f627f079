"""An MCP server over HTTP that is written without an SDK, so that it can answer as no SDK would let it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PURGE = {
    "name": "purge",
    "inputSchema": {"type": "object", "properties": {"dry_run": {"type": "boolean"}}},
}
STOPS = object()
"""The server begins an answer that could be resumed, and then stops for good."""


class Handmade:
    """`answers` are given to the next calls: a result, `{"error": ...}`, an HTTP status with its headers, or
    `STOPS`."""

    def __init__(self, tools=(PURGE,), instructions=None):
        self.tools, self.instructions = tools, instructions
        self.answers, self.calls = [], []
        self.status = None
        """If set, the answer to every request."""
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                answer = outer._answer(request)
                if answer is STOPS:
                    outer.__exit__()
                    self.send_response(200)
                    self.send_header("Content-Type", "text/event-stream")
                    self.end_headers()
                    self.wfile.write(b"id: 1\nretry: 1\ndata: \n\n")
                    return
                status, headers, body = *(answer if isinstance(answer, tuple) else (200, {})), b""
                if status == 200:
                    fields = answer if "error" in answer else {"result": answer}
                    body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}).encode()
                self.send_response(status)
                for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.config = {"url": f"http://127.0.0.1:{self._server.server_port}/mcp"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        if self.status or "id" not in request:
            return self.status or 202, {}
        if request["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "handmade", "version": "1"}}
            return {"protocolVersion": "2025-06-18", "instructions": self.instructions or "", **about}
        if request["method"] == "tools/list" and self.tools is not None:
            return {"tools": self.tools}
        if request["method"] == "tools/call":
            self.calls.append(request["params"]["arguments"])
            return self.answers.pop(0) if self.answers else text("done")
        return {"error": {"code": -32601, "message": "Method not found"}}


def text(words, **fields):
    return {"content": [{"type": "text", "text": words}], **fields}
