"""`/readyz` says whether the server can work, and a server that cannot mend itself exits."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

from planray import Client, Runtime
from planray.server import lifecycle
from support.probes import eventually
from support.servers import ServerProcess, serving

TILL = Path(__file__).with_name("till.py")


async def becomes(url, status, seconds=20):
    """The body of the first answer of `/readyz` that has this status."""
    deadline = time.monotonic() + seconds
    async with httpx.AsyncClient(trust_env=False, timeout=seconds) as http:
        while (answer := await http.get(f"{url}/readyz")).status_code != status:
            assert time.monotonic() < deadline, answer.text
            await asyncio.sleep(0.05)
    return answer.json()


async def test_a_journal_that_can_be_read_but_not_written_is_not_ready_until_it_can(home, monkeypatch):
    monkeypatch.setattr(lifecycle, "PROBE_TIME", 0.2)
    monkeypatch.setattr(lifecycle, "PROBE_INTERVAL", 0)
    async with serving() as server:
        await becomes(server.url, 200)
        with closing(sqlite3.connect(home / "journal.db", isolation_level=None, timeout=20)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert (await becomes(server.url, 503))["error"]["message"] == "the journal cannot be written"
        await becomes(server.url, 200)


@pytest.mark.ray
async def test_ray_or_an_actor_that_is_silent_is_trouble_until_it_answers(ray_address, monkeypatch):
    monkeypatch.setattr("planray.actors.ray.host.TROUBLING_SILENCE", 1)
    monkeypatch.setattr("planray.actors.ray.process.MAX_POLL_TIME", 0.2)
    monkeypatch.setattr("planray.actors.ray.cluster_watch.ANSWER_TIME", 1)
    async with Runtime([TILL], address=ray_address) as runtime:
        await runtime.scale("default", 1)
        host = runtime._host
        [scheduler] = [psutil.Process(member.pid) for member in host.members() if member.role == "scheduler"]
        [head] = [each for each in scheduler.parent().parent().children() if each.name() == "gcs_server"]
        for process, trouble in [(scheduler, "the Scheduler does not answer"), (head, "Ray does not answer")]:
            await eventually(lambda: host.trouble() is None)
            process.suspend()
            try:
                await eventually(lambda: host.trouble() == trouble, seconds=20)  # noqa: B023
            finally:
                process.resume()
        await eventually(lambda: host.trouble() is None)


@pytest.mark.ray
async def test_a_server_whose_raylet_has_died_exits_and_the_next_one_finishes_its_runs(tmp_path, desk):
    words = ("serve", "--port", 0, "--tools", TILL)
    sale = {"id": "a", "tool": "ring", "args": {"folder": str(desk.folder), "sale": "one", "gate": "go"}}
    with ServerProcess(tmp_path / "first.log", *words) as server:
        await becomes(server.url, 200, seconds=120)
        async with Client(server.url) as client:
            await client.submit([sale], id="r")
        await desk.sees("one")

        processes = psutil.Process(server.process.pid).children(recursive=True)
        [raylet] = [each for each in processes if each.name() == "raylet"]
        raylet.kill()
        assert await asyncio.to_thread(server.process.wait, 20) == 1
        assert "Ray has lost the node" in server.log
        assert "Traceback" not in server.log
        assert not [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]

    async with serving(tools=[TILL]) as restarted:
        assert (await (await restarted.client().get("r")).result()).output == {"a": "one"}
    assert desk.lines() == ["one"]
