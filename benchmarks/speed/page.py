"""How long a server takes to give the web page what it opens with. Each sample is from a new `planray serve`."""

import asyncio
import os
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

import httpx
import psutil

from benchmarks.speed.bench import TOOLS, Bench, Row, fan_out, run

OUTLINE, VIEW, INBOX = "/page/runs/big/outline", "/runs/big/view", "/page/inbox?limit=25"


@asynccontextmanager
async def _server(home: Path) -> AsyncIterator[tuple[httpx.AsyncClient, psutil.Process]]:
    command = ["-m", "planray", "serve", "--port", "0", "--in-process", "--tools", str(TOOLS)]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, env=os.environ | {"PLANRAY_HOME": str(home)}, stderr=asyncio.subprocess.PIPE
    )
    assert process.stderr
    try:
        said = await process.stderr.readuntil(b"The first token")
        url = re.findall(r"Listening on (\S+)", said.decode())[0]
        async with httpx.AsyncClient(base_url=f"{url}/v1", timeout=600, trust_env=False) as http:
            http.headers["Authorization"] = f"Bearer {(home / 'token').read_text().strip()}"
            (await http.get("/page/runs")).raise_for_status()
            yield http, psutil.Process(process.pid)
    finally:
        process.kill()
        await process.wait()


async def first_answers(home: Path, path: str, repeats: int) -> list[float]:
    """The seconds until each answer. The server's CPU time, which other load changes less, goes to standard error."""
    seconds = []
    for _ in range(repeats):
        async with _server(home) as (http, server):
            began, used = time.perf_counter(), sum(server.cpu_times()[:2])
            (await http.get(path)).raise_for_status()
            seconds.append(time.perf_counter() - began)
            print(f"  {path}: {sum(server.cpu_times()[:2]) - used:.2f} s of CPU", file=sys.stderr)
    return seconds


async def page(bench: Bench) -> list[Row]:
    steps, waits, repeats = bench.size(100_000, 600), bench.size(10_000, 20), min(bench.repeats, 3)
    long, one, many = bench.folder(), bench.folder(), bench.folder()
    async with bench.runtime(long, in_process=True) as runtime:
        await run(runtime, fan_out(steps), id="big")
    async with bench.runtime(one, in_process=True) as runtime:
        await run(runtime, fan_out(waits, "risky"), "waiting")
    async with bench.runtime(many, in_process=True) as runtime:
        for done in range(0, waits, 500):
            plan = fan_out(1, "risky")
            await asyncio.gather(*(run(runtime, plan, "waiting") for _ in range(min(500, waits - done))))

    # No server ran this run, so it has no snapshot until it is first opened.
    outline, unread = await first_answers(long, OUTLINE, repeats), await first_answers(long, VIEW, 1)
    stored = await first_answers(long, VIEW, repeats)
    inbox = {
        name: await first_answers(home, INBOX, repeats)
        for name, home in (("of one run", one), ("each of its own run", many))
    }
    opened, title = {"from its snapshot": stored, "its outline": outline}, f"The page of {steps:,} steps"
    return [
        Row(title, "s", opened, max(map(median, opened.values())), "s", at_most=2),
        Row(f"{title}, whole, with no snapshot", "s", {"from its events": unread}, unread[0], "s", at_most=2),
        Row(f"An inbox of {waits:,} waits", "s", inbox, max(map(median, inbox.values())), "s", at_most=1),
    ]
