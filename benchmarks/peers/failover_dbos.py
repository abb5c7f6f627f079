"""The failover suite's job on DBOS, behind the routes that its clients use. Run it as `-m MODULE PORT URL`."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dbos import DBOS, SetWorkflowID

from benchmarks.failover import ledger

PORT, URL = sys.argv[1:]
DBOS(config={"name": "failover", "system_database_url": URL, "executor_id": PORT, "log_level": "WARNING"})


def write(name: str) -> str:
    time.sleep(ledger.LATENCY)
    receipt = ledger.write(name)
    time.sleep(ledger.LATENCY)
    return receipt


@DBOS.step()
def pay(name: str) -> str:
    return ledger.look_up(name) or write(name)


@DBOS.step()
def send(name: str) -> str:
    return write(name)


@DBOS.workflow()
def job(run: str) -> None:
    pay(f"{run}a")
    send(f"{run}b")
    pay(DBOS.recv("go", timeout_seconds=86_400))


class Routes(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(200)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if self.path == "/v1/runs":
                with SetWorkflowID(body["id"]):
                    DBOS.start_workflow(job, body["id"])
            else:
                DBOS.send(self.path.split("/")[3], body, "go", idempotency_key=body)
        except Exception as error:
            print(repr(error), file=sys.stderr)
            self.answer(503)
        else:
            self.answer(200)

    def answer(self, status: int) -> None:
        self.send_response_only(status)
        self.end_headers()


DBOS.launch()
ThreadingHTTPServer(("127.0.0.1", int(PORT)), Routes).serve_forever()
