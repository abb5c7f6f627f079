"""`planray serve` as a process: killed, told to stop, backed up and restored."""

import asyncio
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

import httpx
import pytest

import planray
from planray import Client, PlanrayError
from support.probes import eventually, step
from support.servers import ServerProcess, serving

TILL = Path(__file__).with_name("till.py")


@pytest.fixture
def serve(tmp_path):
    logs = (tmp_path / f"server{number}.log" for number in count())
    return lambda *flags: ServerProcess(next(logs), "serve", "--port", 0, "--tools", TILL, *flags, cwd=tmp_path)


def sales(desk, name, gate="go"):
    """Two writes. The first has taken effect, and has not returned, until the gate opens."""
    folder = str(desk.folder)
    return [
        {"id": "a", "tool": "ring", "args": {"folder": folder, "sale": f"{name}a", "gate": gate}},
        {"id": "b", "tool": "ring", "args": {"folder": folder, "sale": f"{name}b"}, "depends_on": "a"},
    ]


async def readiness(server):
    async with httpx.AsyncClient(trust_env=False, timeout=120) as http:
        return (await http.get(f"{server.url}/readyz")).status_code


@pytest.mark.ray
async def test_a_server_killed_with_200_runs_under_way_finishes_every_one_it_acknowledged(serve, desk, ray_address):
    acknowledged, numbers = [], count()

    async def submit_until_it_dies(client):
        with pytest.raises(PlanrayError, match="no answer from the server"):
            for number in numbers:
                assert number < 2000
                acknowledged.append((await client.submit(sales(desk, number), id=str(number))).id)

    with serve("--address", ray_address) as server:
        async with Client(server.url) as client:
            first = await client.submit(sales(desk, "first"), id="first")
            await desk.sees("firsta")
            acknowledged.append(first.id)
            submitting = asyncio.gather(*(submit_until_it_dies(client) for _ in range(8)))
            await eventually(lambda: len(acknowledged) >= 200 or submitting.done())
            server.process.kill()
            await submitting
    assert not any(line.endswith("b") for line in desk.lines())

    with serve("--address", ray_address) as server:
        async with Client(server.url) as client:
            stored = [summary.run for summary in await client.runs()]
            desk.open("go")
            statuses = {id: (await (await client.get(id)).result()).status for id in stored}

    assert len(acknowledged) >= 200
    assert {statuses[id] for id in acknowledged} == {"succeeded"}
    assert sorted(desk.lines()) == sorted(f"{id}{sale}" for id in stored for sale in "ab")


@pytest.mark.ray
async def test_sigterm_lets_writes_finish_starts_nothing_more_and_leaves_none_in_doubt(serve, desk, ray_address):
    with serve("--address", ray_address) as server:
        async with Client(server.url) as client:
            runs = [await client.submit(sales(desk, number)) for number in range(5)]
            await desk.sees(*(f"{number}a" for number in range(5)))
            server.process.terminate()
            while await readiness(server) == 200:
                await asyncio.sleep(0.02)
            with pytest.raises(PlanrayError, match="the server is stopping"):
                await client.submit(sales(desk, "late"))
            assert (await runs[0].status()).steps["a"].status == "running"
        desk.open("go")
        assert server.process.wait(120) == 0

    async with planray.Home() as home:
        for summary in await home.runs():
            steps = (await (await home.get(summary.run)).status()).steps
            assert (summary.in_doubt, steps["a"].status, steps["a"].effect) == (False, "succeeded", "applied")
    assert len(desk.lines()) == 5

    async with serving(tools=[TILL]) as restarted:
        for run in runs:
            assert (await (await restarted.client().get(run.id)).result()).status == "succeeded"
    assert sorted(desk.lines()) == [f"{number}{sale}" for number in range(5) for sale in "ab"]


async def test_a_write_that_outlasts_the_drain_is_reported_as_unknown_and_not_sent_again(desk):
    async with serving(server={"drain": 0.05}) as server:
        await server.client().submit([step("a", "send_slowly")], inputs=desk.inputs, id="r")
        await desk.sees("a")
    async with serving() as server:
        result = await (await server.client().get("r")).result()
    assert ([wait.kind for wait in result.waiting], desk.lines()) == (["outcome_unknown"], ["a"])


async def test_a_port_that_is_taken_is_refused_by_name():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(PlanrayError, match="cannot listen on"):
        async with serving(port=taken.getsockname()[1]):
            pass


async def command(*words):
    await asyncio.to_thread(subprocess.run, [sys.executable, "-m", "planray", *words], check=True)


async def test_a_live_journal_is_backed_up_and_restored(desk, tmp_path, monkeypatch):
    folder, backup = str(desk.folder), tmp_path / "the backup"
    gate = {"id": "gate", "tool": "pass_gate", "args": {"folder": folder, "gate": "go"}}
    later = {"id": "a", "tool": "ring", "args": {"folder": folder, "sale": "later"}, "depends_on": "gate"}
    async with serving(tools=[TILL]) as server:
        client = server.client("ann")
        large = await (await client.submit([{"id": "a", "output": "x" * 100_000}], id="large")).result()
        runs = [
            await client.submit(sales(desk, "midway")[:1], id="midway"),
            await client.submit([gate, later], id="later"),
        ]
        await desk.sees("midwaya")

        await command("backup", backup)

        desk.open("go")
        assert [(await run.result()).status for run in runs] == ["succeeded", "succeeded"]

    monkeypatch.setenv("PLANRAY_HOME", str(tmp_path / "new home"))
    await command("restore", backup)

    async with serving(tools=[TILL]) as server:
        client = server.client("ann")
        assert await (await client.get("large")).result() == large
        # This run made its write after the backup. Unpaused, it would make it again.
        assert (await (await client.get("later")).result()).status == "paused"
        assert (await (await client.resume("later")).result()).status == "succeeded"
        assert (await (await client.resume("midway")).result()).output == {"a": "midwaya"}
    assert desk.lines() == ["midwaya", "later"]
