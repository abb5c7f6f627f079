"""How long the server takes to give the web page what it opens with. Each sample is from a server that is new."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

import httpx

from benchmarks.speed.bench import TOOLS, Bench, Row, fan_out, run
from planray.control.options import RuntimeOptions
from planray.server.listening import listening
from planray.server.service import open_service


@asynccontextmanager
async def _server(home: Path) -> AsyncIterator[httpx.AsyncClient]:
    with patch.dict(os.environ, PLANRAY_HOME=str(home)):
        async with (
            open_service(RuntimeOptions.from_arguments([TOOLS], in_process=True)) as service,
            listening(service, "127.0.0.1", 0) as listener,
            httpx.AsyncClient(base_url=f"{listener.url}/v1", timeout=600, trust_env=False) as http,
        ):
            http.headers["Authorization"] = f"Bearer {(home / 'token').read_text().strip()}"
            await http.get("/me")
            yield http


async def _first_answers(bench: Bench, home: Path, path: str, repeats: int) -> list[float]:
    async def ask() -> None:
        (await http.get(path)).raise_for_status()

    seconds = []
    for _ in range(repeats):
        async with _server(home) as http:
            seconds += await bench.timed(ask, 1)
    return seconds


async def page(bench: Bench) -> list[Row]:
    steps, waits, repeats = bench.size(100_000, 200), bench.size(10_000, 20), min(bench.repeats, 3)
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
    unread = await _first_answers(bench, long, "/runs/big/view", 1)
    opened = {"from its snapshot": await _first_answers(bench, long, "/runs/big/view", repeats), "with none": unread}
    inbox = {
        name: await _first_answers(bench, home, "/page/inbox?limit=25", repeats)
        for name, home in (("of one run", one), ("each of its own run", many))
    }
    return [
        Row(f"The page of {steps:,} steps", "s", opened, median(opened["from its snapshot"]), "s", at_most=2),
        Row(f"An inbox of {waits:,} waits", "s", inbox, max(map(median, inbox.values())), "s", at_most=1),
    ]
