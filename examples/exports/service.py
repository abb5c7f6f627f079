"""A small export service, with invented orders. It ignores a repeated key, and repeats a webhook that fails."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

REGIONS = ("East", "North", "South", "West")
ORDERS = "\n".join(["region,cents", *(f"{REGIONS[n % 4]},{100 + n % 900}" for n in range(10_000))]).encode()


class Exports(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.started: set[str] = set()

    def start(self, key: str, callback: str) -> None:
        if key not in self.started:
            self.started.add(key)
            threading.Thread(target=self.export, args=(key, callback), daemon=True).start()

    def export(self, key: str, callback: str) -> None:
        for _ in range(120):
            time.sleep(1)
            with suppress(httpx.TransportError):
                answer = httpx.post(callback, json={"file": key}, headers={"Webhook-Id": key}, trust_env=False)
                if not answer.is_server_error:
                    return


class Handler(BaseHTTPRequestHandler):
    server: Exports

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.start(self.headers["Idempotency-Key"], asked["callback"])
        self.reply(202, b"")

    def do_GET(self) -> None:
        known = self.path.removeprefix("/exports/") in self.server.started
        self.reply(200 if known else 404, ORDERS if known else b"")

    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    Exports(8100).serve_forever()
