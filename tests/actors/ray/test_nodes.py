"""On a real Ray cluster of three nodes, all on this machine."""

import asyncio
import json
import shutil
import subprocess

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
