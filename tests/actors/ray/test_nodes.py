"""On a real Ray cluster of three nodes, all on this machine."""

import asyncio
import json
import shutil
import subprocess

import psutil
import pytest

import planray
from support.nodes import Nodes
from support.probes import Desk, eventually

pytestmark = [pytest.mark.ray, pytest.mark.timeout(400)]

TOOLS = '''
import asyncio
from pathlib import Path

import ray
from planray import NOT_APPLIED, tool

from words import WORD


def entries(desk):
    log = Path(desk, "log")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


@tool(effect="write")
async def {name}(desk: str, number: int) -> str:
    """Enter `number` in a ledger that does not deduplicate, and wait for the gate."""
    with open(Path(desk, "log"), "a") as log:
        log.write(f"{{number}} {{ray.get_runtime_context().get_node_id()}}\\n")
    while not Path(desk, "go.gate").exists():
        await asyncio.sleep(0.05)
    return WORD


@{name}.reconcile
def find(desk: str, number: int):
    return WORD if any(int(entry[0]) == number for entry in entries(desk)) else NOT_APPLIED
'''


@pytest.fixture
def nodes():
    nodes = Nodes(workers=2)
    yield nodes
    nodes.close()


def submit(nodes, folder, home, name, executors):
    source = folder / "source"
    source.mkdir(parents=True)
    (source / "tools.py").write_text(TOOLS.format(name=name))
    (source / "words.py").write_text(f"WORD = 'from {name}'")
    (source / "planray.toml").write_text(
        f"[specialists.default]\nexecutors = {executors}\nconcurrency = 2\nresources = {{worker = 1}}\n"
    )
    each = {"id": "all", "for_each": list(range(8)), "tool": name, "args": {"desk": str(folder), "number": "${item}"}}
    (source / "plan.json").write_text(json.dumps([each]))
    job = ["env", f"PLANRAY_HOME={home}", "planray", "run", "plan.json", "--tools", "tools.py", "--id", name]
    command = ["ray", "job", "submit", "--address", nodes.jobs_url, "--working-dir", ".", "--", *job]
    with (folder / "output").open("w") as output:
        return subprocess.Popen(command, cwd=source, env=nodes.environment, stdout=output, stderr=output)


async def test_two_jobs_spread_over_nodes_survive_the_loss_of_one_and_leave_their_journal(nodes, home, tmp_path):
    desks = {name: Desk(tmp_path / name) for name in ("refund", "invoice")}
    jobs = {name: submit(nodes, tmp_path / name, home, name, size) for name, size in [("refund", 3), ("invoice", 1)]}

    def under_way():
        assert all(job.poll() is None for job in jobs.values()), [
            path.read_text() for path in tmp_path.glob("*/output")
        ]
        return [len(desk.lines()) for desk in desks.values()] == [6, 2]

    try:
        await eventually(under_way, seconds=240)
        assert {line.split()[1] for line in desks["refund"].lines()} == set(nodes.workers)
        for name in jobs:
            shutil.rmtree(tmp_path / name / "source")
        nodes.kill(desks["invoice"].lines()[0].split()[1])
        for desk in desks.values():
            desk.open("go")
        for name, job in jobs.items():
            assert await asyncio.to_thread(job.wait) == 0, (tmp_path / name / "output").read_text()
    finally:
        for job in jobs.values():
            job.kill()

    async with planray.Home(home) as journal:
        for name, desk in desks.items():
            assert sorted(int(line.split()[0]) for line in desk.lines()) == list(range(8))
            assert (await (await journal.get(name)).status()).output == {"all": [f"from {name}"] * 8}


SLOW_WRITE = """
import os
import time
from pathlib import Path

import ray
from planray import NOT_APPLIED, tool


def note(desk, line):
    with open(Path(desk, "log"), "a") as log:
        print(line, file=log)


@tool
def pay(desk: str) -> None:
    note(desk, f"began {ray.get_runtime_context().get_node_id()} {os.getpid()}")
    while not Path(desk, "go.gate").exists():
        time.sleep(0.05)
    note(desk, "paid")


@pay.reconcile
def find(desk: str):
    note(desk, "asked")
    return None if "paid" in Path(desk, "log").read_text() else NOT_APPLIED
"""


async def test_a_write_on_a_node_that_only_fell_silent_is_not_repeated_until_its_lease_has_ended_it(
    nodes, home, tmp_path
):
    desk = Desk(tmp_path)
    (tmp_path / "tools.py").write_text(SLOW_WRITE)
    (tmp_path / "plan.json").write_text(json.dumps([{"id": "pay", "tool": "pay", "args": desk.inputs}]))
    (tmp_path / "planray.toml").write_text(
        "server = {assume_stopped_after = 15}\nspecialists.default = {resources = {worker = 1}}\n"
    )
    command = ["planray", "run", "plan.json", "--tools", "tools.py", "--id", "r", "--address", nodes.address]
    job = subprocess.Popen(command, cwd=tmp_path, env=nodes.environment | {"PLANRAY_HOME": str(home)})

    def began():
        return [line.split()[1:] for line in desk.lines() if line.startswith("began")]

    try:
        await eventually(began, seconds=240)
        [(node, pid)] = began()
        first = psutil.Process(int(pid))
        await asyncio.sleep(16)
        assert first.status() != "zombie", "the lease was not renewed"
        nodes.silence(node)
        await eventually(lambda: len(began()) == 2, seconds=120)
        assert not first.is_running() or first.status() == "zombie"
        desk.open("go")
        assert await asyncio.to_thread(job.wait) == 0
    finally:
        job.kill()

    assert desk.lines().count("paid") == 1
    async with planray.Home(home) as journal:
        events = [event async for event in (await journal.get("r")).events()]
    assert [event.ground for event in events if event.type == "effect_changed"] == [None, "time_bound", None]
