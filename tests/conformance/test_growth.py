"""What a run stores follows what it does, and not the length of its history or the size of the catalogue."""

import sqlite3
from contextlib import closing

import pytest

from planray import Home, PlanrayError, Runtime, tool
from support.model_server import ModelServer, calls


def stored(home):
    with closing(sqlite3.connect(home / "journal.db")) as db:
        sizes = "SELECT total(length(events)) FROM batches UNION ALL SELECT total(length(data)) FROM blobs"
        return sum(size for (size,) in db.execute(sizes))


def catalogue(size, effect="read"):
    async def nothing() -> int:
        """Do nothing."""
        return 1

    return [tool(effect=effect, name=f"t{number}")(nothing) for number in range(size)]


@tool(effect="read")
async def page(n: int) -> str:
    """10 kB of text."""
    return f"{n:08}" * 1250


async def test_an_agents_journal_grows_with_its_turns(tmp_path):
    script = [*(calls(("page", {"n": n})) for n in range(20)), "done"]
    with ModelServer(script) as model:
        config = model.config(specialists={"default": {"max_turns": 100}})
        async with Runtime([page], home=tmp_path, in_process=True, config=config) as runtime:
            result = await (await runtime.submit([{"id": "t", "task": "Read", "tools": ["page"]}])).result()
    assert result.output == {"t": "done"}
    assert model.requests[-1].results == [f'"{f"{n:08}" * 1250}"' for n in range(20)]
    assert stored(tmp_path) < 2.5 * 20 * 10_000


@pytest.mark.parametrize("work", [{"plan": [{"id": "a", "tool": "t0"}]}, {"goal": "Do nothing"}], ids=["plan", "goal"])
async def test_the_catalogue_is_stored_once_for_all_runs(work, tmp_path):
    with ModelServer(lambda request: {"steps": [{"id": "a", "tool": "t0"}]}) as model:
        config = model.config(planning={"memory": False})
        async with Runtime(catalogue(200), home=tmp_path, in_process=True, config=config) as runtime:
            await (await runtime.submit(**work)).result()
            first = stored(tmp_path)
            assert (await (await runtime.submit(**work)).result()).status == "succeeded"
    assert stored(tmp_path) - first < 4000


async def test_a_changed_tool_is_noticed_after_the_run_that_first_stored_the_catalogue_is_pruned(tmp_path):
    async with Runtime(catalogue(50), home=tmp_path, in_process=True) as runtime:
        await (await runtime.submit([{"id": "a", "tool": "t0"}])).result()
        await (await runtime.submit([{"id": "q", "ask": "?"}, {"id": "a", "tool": "t0"}], id="waits")).result()
    async with Home(tmp_path) as home:
        assert len((await home.prune(0)).runs) == 1
    async with Runtime(catalogue(50, "write"), home=tmp_path, in_process=True) as runtime:
        with pytest.raises(PlanrayError, match="t0: its effect was read and is write"):
            await runtime.resume("waits")
