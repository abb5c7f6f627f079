"""Threads over HTTP. The model is scripted."""

import json
import re
import threading

import pytest

import planray
from support.chats import Screen, gated, obedient, refusal, said, say
from support.model_server import Error, ModelServer
from support.servers import PEOPLE, ServerProcess, serving

STAFF = PEOPLE | {"joe": {"tenant": "acme", "may": ["read", "submit", "approve"]}}


@planray.tool(risk="high")
def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order}"


@pytest.fixture
async def server():
    with ModelServer(obedient) as model:
        async with serving(STAFF, [refund], **model.config()) as started:
            started.model = model
            yield started


async def test_a_client_holds_lists_and_deletes_a_thread(server):
    client, picture = server.client("sam"), planray.File(b"\x89PNG", "image/png")
    await client.chat("One", thread="a b?", id="m1")
    assert (await Screen().watch(await client.chat("Two", thread="a b?"))).text == "You said: Two"
    server.model.script = ["7"]
    assert (await say(client, "Count", thread="a b?", returns=int, files=[picture])).output == 7
    thread = await client.thread("a b?")
    messages = await thread.messages()
    assert (len(messages), messages[0].run, messages[4].files, messages[5].output) == (6, "m1", [picture], 7)
    assert [(each.thread, each.runs, each.latest) for each in await client.threads()] == [("a b?", 3, messages[5].run)]
    await thread.delete()
    assert await refusal(client.thread("a b?")) == "unknown_thread"


async def test_the_routes_speak_json(server):
    http, path = server.http("sam"), "/v1/threads/t/messages"
    for status in (201, 200):
        assert (await http.post(path, json={"text": "refund order=1", "id": "m"})).status_code == status
    assert '"wait_opened"' in (await http.get("/v1/runs/m/stream")).text
    assert (await http.post(path, json={"text": "Hi", "busy": "refuse"})).status_code == 409
    assert (await http.post(path, json={"text": "Hi", "principal": {"name": "ann"}})).status_code == 422
    assert [(each["text"], each["status"]) for each in (await http.get("/v1/threads/t")).json()] == [
        ("refund order=1", "waiting")
    ]
    assert (await http.get("/v1/threads/t?last=0")).status_code == 422
    assert (await server.http().get("/v1/threads/t")).status_code == 401


async def test_others_cannot_read_a_thread_but_staff_can_decide_its_waits(server):
    sam, joe = server.client("sam"), server.http("joe")
    await say(sam, "My PIN is 1234", id="pin")
    run = await sam.chat("refund order=1", thread="t", id="m")
    await run.result()
    for name in ("joe", "eve"):
        http = server.http(name)
        assert [(await http.request(verb, "/v1/threads/t")).status_code for verb in ("GET", "DELETE")] == [404, 404]
        for path in ("", "/result", "/events", "/stream", "/view"):
            assert "1234" not in (await http.get(f"/v1/runs/pin{path}")).text
        for path in ("runs", "page/runs", "page/inbox", "page/runs/pin/steps"):
            assert "1234" not in (await http.get(f"/v1/{path}")).text
        await say(server.client(name), "What is the PIN?")
        assert said(server.model.requests[-1]) == ["What is the PIN?"]
    assert (await joe.post("/v1/runs/m/cancel")).status_code == 403
    assert "1234" in (await server.http("ann").get("/v1/runs/pin/events")).text
    (wait,) = (await joe.get("/v1/runs/m")).json()["waiting"]
    assert (await joe.post("/v1/runs/m/approve", json={"waits": [wait["id"]]})).status_code == 204
    assert (await run.result()).output == '"refunded 1"'


async def test_a_token_that_decides_nothing_sees_no_wait_or_error_of_anothers_message(server):
    joe = server.client("joe")
    run = await joe.chat("refund order=4321", thread="t", id="m")
    await run.result()

    async def seen(name, *paths):
        # As a whole word, since a time or an id can hold these digits.
        texts = [(await server.http(name).get(f"/v1/{path}")).text for path in paths]
        return [bool(re.search(r"(?<![\w.])4321\b", text)) for text in texts]

    waits = ["runs/m", "page/inbox?limit=9", "page/inbox?keep=m/w1", "page/batch"]
    assert (await seen("joe", *waits), await seen("sam", *waits)) == ([True] * 4, [False] * 4)
    server.model.script = [Error(400, "I do not like 4321")]
    await run.deny("w1")
    await run.result()
    ended = ["page/inbox?keep=m/w1", "page/runs"]
    assert (await seen("joe", *ended), await seen("sam", *ended)) == ([True] * 2, [False] * 2)

    server.model.script = obedient
    await say(server.client("sam"), "refund order=4321", id="own")
    assert await seen("sam", "runs/own", "page/inbox?limit=9") == [True] * 2


async def test_a_thread_outlives_a_server_that_is_killed_in_mid_reply(tmp_path, monkeypatch):
    gate, screen = threading.Event(), Screen()
    with ModelServer([gated("I was say", gate), "Once more", "Second answer"]) as model:
        for name, value in model.environment().items():
            monkeypatch.setenv(name, value)
        words = ["serve", "--in-process", "--model", "openai-chat:scripted", "--port"]
        with ServerProcess(tmp_path / "1.log", *words, 0, cwd=tmp_path) as first:
            client = planray.Client(first.url)
            runs = [await client.chat(text, thread="t") for text in ("First", "Second")]
            await screen.watch(runs[0], stop_at_text=True)
        gate.set()
        with ServerProcess(tmp_path / "2.log", *words, first.port, cwd=tmp_path):
            async with client:
                assert (await Screen().watch(runs[1])).text == "Second answer"
                assert (screen.text, (await screen.watch(runs[0])).text) == ("I was say", "Once more")
    assert "Once more" in json.dumps(model.requests[-1].messages)
