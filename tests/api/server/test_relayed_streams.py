"""Text and progress reach a client of another server than the one that has the run. The model is scripted."""

import asyncio
import threading
from pathlib import Path

import pytest

import planray
from planray import Context, tool
from support.chats import Screen, gated
from support.model_server import ModelServer
from support.postgres import PGBOUNCER, pgbouncer
from support.probes import eventually
from support.servers import serving


@pytest.fixture(autouse=True)
def url(postgres, monkeypatch):
    monkeypatch.setenv("PLANRAY_DATABASE", made := postgres.new_database())
    return made


@tool(effect="read")
async def count(folder: str, ctx: Context) -> None:
    for done in (1, 2):
        ctx.progress(done, 2, "counted")
        await eventually(Path(folder, str(done)).exists)


async def test_text_reaches_another_server_as_it_is_written():
    gates, screen, long = [threading.Event(), threading.Event()], Screen(), "é'\\" * 6000
    with ModelServer([gated("One", gates[0], long, gates[1], ".")]) as model:
        async with serving(**model.config()) as near, serving(**model.config()) as far:
            run = await near.client().chat("Hi", thread="t")
            await Screen().watch(run, stop_at_text=True)
            await screen.watch(await far.client().get(run.id), on_text=lambda: gates[screen.text != "One"].set())
    assert (screen.pieces, screen.resets) == (["One", long, "."], 0)


async def test_progress_reaches_a_home_also_after_the_connections_have_broken(tmp_path, postgres, url):
    listening = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
    async with planray.Runtime([count], in_process=True) as runtime, planray.Home() as home:
        await runtime.submit([{"id": "count", "tool": "count", "args": {"folder": str(tmp_path)}}], id="r")
        async with asyncio.timeout(60):
            async for item in (await home.get("r")).stream():
                if item.type == "progress" and item.done == 1 and not (tmp_path / "1").exists():
                    ended = postgres.sql(f"SELECT pg_terminate_backend(pid, 60000) FROM ({listening}) AS them", url)
                    assert len(ended) == 2
                    await eventually(lambda: len(postgres.sql(listening, url)) == 2)
                if item.type == "progress":
                    (tmp_path / str(item.done)).touch()
    assert (tmp_path / "2").exists()
    assert not any(b"counted" in events for (events,) in postgres.sql("SELECT events FROM batches", url))


@pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")
async def test_behind_a_pooler_another_server_gives_the_text_whole(postgres, url, monkeypatch):
    gate = threading.Event()
    with pgbouncer(postgres) as port, ModelServer([gated("One", gate, " two")]) as model:
        monkeypatch.setenv("PLANRAY_DATABASE", url.replace(f":{postgres.port}/", f":{port}/"))
        async with serving(**model.config()) as near, serving(**model.config()) as far:
            run = await near.client().chat("Hi", thread="t")
            afar = asyncio.create_task(Screen().watch(await far.client().get(run.id)))
            assert (await Screen().watch(run, on_text=gate.set)).pieces[0] == "One"
            assert (await afar).pieces == ["One two"]
