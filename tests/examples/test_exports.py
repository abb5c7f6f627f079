"""The nightly export, with its server killed in each phase."""

import asyncio
import runpy
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import pytest

import planray
from support.servers import ServerProcess

EXAMPLE = Path(__file__).parents[2] / "examples" / "exports"


class HeldExports(runpy.run_path(EXAMPLE / "service.py")["Exports"]):
    """The example's service, which answers and calls back only when the test lets it."""

    def __init__(self):
        super().__init__(0)
        self.asked, self.may_answer, self.may_call = 0, threading.Event(), threading.Event()

    def start(self, key, callback):
        super().start(key, callback)
        self.asked += 1
        self.may_answer.wait(120)

    def export(self, key, callback):
        self.may_call.wait(300)
        super().export(key, callback)


@pytest.fixture
def service():
    with HeldExports() as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        yield service
        service.shutdown()


def change(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


async def first(run, wanted):
    return await anext(item async for item in run.stream() if wanted(item))


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_the_export_is_made_once_and_retry_finishes_it(tmp_path, service):
    folder = shutil.copytree(EXAMPLE, tmp_path / "exports", ignore=shutil.ignore_patterns("report.md"))
    change(folder / "plan.yaml", "8100", str(service.server_port))
    change(folder / "planray.toml", '"* * * * *"', '"* * * * * *"')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, logs = free.getsockname()[1], count()

    @asynccontextmanager
    async def server():
        """Leaving kills it."""
        with ServerProcess(
            tmp_path / f"{next(logs)}.log", "serve", "--in-process", "--port", port, cwd=folder
        ) as process:
            async with planray.Client(process.url) as client:
                yield client

    async with server() as client:
        while not service.asked:
            await asyncio.sleep(0.05)
        await client.pause_schedule("nightly")
        (id,) = [each.run for each in await client.runs()]
    service.may_answer.set()

    async with server() as client:
        assert [wait.signal for wait in (await (await client.get(id)).result()).waiting] == ["exported"]
    service.may_call.set()

    async with server() as client:
        while not await client.runs("running"):
            await asyncio.sleep(0.05)
        await first(await client.get(id), lambda item: item.type == "progress" and item.done >= 6000)

    async with server() as client:
        run = await client.get(id)
        result = await run.result()
        assert (result.status, result.steps["text"].status) == ("failed", "failed")
        saves = [event async for event in run.events() if event.type == "state_saved"]
        assert (len(saves), result.steps["totals"].attempts) == (10, 2)

    change(folder / "tools.py", "sorted(totals)", "sorted(totals.items())")
    async with server():
        words = [sys.executable, "-m", "planray", "retry", id, "--server", f"http://127.0.0.1:{port}"]
        done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (service.asked, len(service.started)) == (2, 1)
    east = sum(100 + n % 900 for n in range(0, 10_000, 4))
    assert (folder / "report.md").read_text().splitlines()[2] == f"- East: {east / 100:,.2f}"
