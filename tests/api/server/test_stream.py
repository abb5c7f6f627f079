"""A run's stream over HTTP."""

import json

from support.long_steps import TOOLS
from support.servers import serving


def parsed(text):
    blocks = [dict(line.split(": ", 1) for line in block.splitlines()) for block in text.split("\n\n") if block]
    return [(block.get("id"), json.loads(block["data"])) for block in blocks]


async def test_the_stream_is_server_sent_events_that_resume_by_id_and_a_client_reads_it_too(tmp_path):
    async with serving(tools=TOOLS) as server:
        gate, http = tmp_path / "go", server.http("ann")
        run = await server.client("ann").submit([{"id": "a", "tool": "count", "args": {"gate": str(gate)}}])
        async for item in run.stream():
            if item.type == "progress":
                break
        assert (item.step, item.total, item.message) == ("a", 20_000, "attempt 1")

        path, text = f"/v1/runs/{run.id}/stream", ""
        async with http.stream("GET", path) as response:
            async for chunk in response.aiter_text():
                text += chunk
                if '"progress"' in text:
                    gate.touch()
        assert response.headers["content-type"].startswith("text/event-stream")
        stored = [(id, entry) for id, entry in parsed(text) if id]
        assert [(int(id), entry["type"]) for id, entry in stored] == [(n, e.type) async for n, e in run.entries()]
        assert {entry["type"] for id, entry in parsed(text) if not id} == {"progress"}

        assert parsed((await http.get(path, headers={"Last-Event-ID": "3"})).text) == stored[3:]
        assert (await http.get(path, headers={"Last-Event-ID": stored[-1][0]})).status_code == 204
        assert (await http.get(path, headers={"Last-Event-ID": "x"})).status_code in (400, 422)
        assert (await server.http().get(path)).status_code == 401
