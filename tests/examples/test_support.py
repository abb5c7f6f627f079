"""The support app, on its recorded replies. Run this file, with PYTHONPATH=tests, to record them again."""

import asyncio
import os
import runpy
import shutil
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import httpx

from support.model_server import MODEL, ModelServer, calls

EXAMPLE = Path(__file__).parents[2] / "examples" / "support"
SCRIPT = [
    calls(("my_orders", {})),
    "You have ordered a kettle for $40 and a teapot for $25.",
    calls(("refund", {"order": 1})),
    "I am sorry about the leak. I have refunded the $40 for the kettle.",
]


@asynccontextmanager
async def started():
    names = runpy.run_path(str(EXAMPLE / "app.py"))
    app = names["app"]
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app", headers={"X-User": "ana"})
    async with app.router.lifespan_context(app), http:
        yield http, names["ORDERS"]


async def test_a_refund_waits_for_staff_through_a_restart():
    async with started() as (http, orders):
        assert (await http.post("/chat", json={"text": "What have I ordered?"})).text == SCRIPT[1]
        asked = await http.post("/chat", json={"text": "The kettle leaks. Please refund it."})
        run = asked.headers["X-Run"]
        assert asked.text.startswith("(Waiting for staff")
        assert (await http.post(f"/approve/{run}/w1")).status_code == 403 and 1 in orders["ana"]
    async with started() as (http, orders):
        assert (await http.post(f"/approve/{run}/w1", headers={"X-User": "staff"})).json() == SCRIPT[3]
        assert list(orders["ana"]) == [2]
        assert (await http.post(f"/approve/{run}/w1", headers={"X-User": "staff"})).status_code == 400


async def test_a_message_that_has_no_recorded_reply_is_said_to_have_failed():
    async with started() as (http, _):
        assert (await http.post("/chat", json={"text": "Hi"})).text == "(Sorry, that failed.)"


if __name__ == "__main__":
    shutil.rmtree(EXAMPLE / "replies", ignore_errors=True)
    with ModelServer(SCRIPT) as model, tempfile.TemporaryDirectory() as home:
        os.environ.update(model.environment(), MODEL=f"record:{EXAMPLE / 'replies'}:{MODEL}", PLANRAY_HOME=home)
        asyncio.run(test_a_refund_waits_for_staff_through_a_restart())
