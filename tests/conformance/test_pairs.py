"""Features used together. Every model is scripted."""

import os

import pandas as pd

import planray
from planray import tool
from support import desk_agent
from support.chats import say
from support.model_server import calls
from support.servers import ServerProcess, serving
from support.shop import pay, until

PLANS = {"specialists": {"default": {"plans": True}}}


def plan(*steps, **fields):
    return calls(("planray__plan", {"steps": steps, **fields}))


async def test_a_message_waits_for_a_signal_through_a_restart_and_the_next_inherits_its_mark(shop):
    runtime = await shop.open([plan({"id": "paid", "wait_for": "payment"}, output="${paid}")], **PLANS)
    first = await runtime.chat("Tell me when it is paid", thread="t")
    assert [wait.kind for wait in (await first.result()).waiting] == ["signal"]
    await runtime.__aexit__(None, None, None)

    runtime = await shop.open(["It is paid", calls(("pay", {"amount": 5}))], **PLANS)
    second = await runtime.chat("Then pay the courier", thread="t")
    await (await runtime.get(first.id)).signal("payment", {"amount": 120})

    assert (await (await runtime.get(first.id)).result()).output == "It is paid"
    (wait,) = (await second.result()).waiting
    assert (wait.kind, wait.tool, shop.made("pay")) == ("approval", "pay", [])
    assert shop.model.requests[0].results == ['{"amount":120}']


async def test_a_message_that_sleeps_is_interrupted_and_makes_no_write_later(shop):
    runtime = await shop.open(
        [plan({"id": "nap", "sleep": "1d"}, pay("then", 5) | {"depends_on": ["nap"]}), "Fine"], **PLANS
    )
    first = await runtime.chat("Pay tomorrow", thread="t")
    async for event in first.events():
        if event.type == "wait_opened":
            break
    assert (await say(runtime, "Never mind", busy="interrupt")).output == "Fine"
    assert ((await first.result()).status, shop.made("pay")) == ("cancelled", [])


async def test_a_fork_keeps_a_cached_table_when_every_other_run_is_pruned(local_runtime):
    loads = []

    @tool(effect="read", cache="1h")
    def load() -> pd.DataFrame:
        loads.append(1)
        return pd.DataFrame({"n": range(50_000)})

    @tool(effect="read")
    def total(table: pd.DataFrame) -> int:
        return int(table["n"].sum())

    steps = [
        {"id": "load", "tool": "load", "checkpoint": True},
        {"id": "total", "tool": "total", "args": {"table": "${load}"}},
    ]
    runtime = await local_runtime([load, total])
    await (await runtime.submit(steps)).result()
    hit = await runtime.submit(steps)
    assert (await hit.result()).steps["load"].note == "from the cache"
    fork = await hit.fork("load")
    assert len((await runtime.prune()).runs) == 2

    result = await (await runtime.resume(fork.id)).result()

    assert (result.output, loads) == ({"total": sum(range(50_000))}, [1])


async def test_a_users_own_agent_goes_on_in_another_server_and_does_not_repeat_its_write(
    postgres, tmp_path, monkeypatch
):
    monkeypatch.setenv("PLANRAY_DATABASE", postgres.new_database())
    desk, ledger, home = {"agent": f"{desk_agent.__file__}:agent"}, tmp_path / "ledger", tmp_path / "first"
    (tmp_path / "planray.toml").write_text(f"server.lease = '2s'\nspecialists.desk.agent = '{desk['agent']}'")
    task = [{"id": "help", "task": "Refund my order", "specialist": "desk"}]
    words, environment = ["serve", "--port", 0, "--in-process"], os.environ | {"PLANRAY_HOME": str(home)}
    with ServerProcess(tmp_path / "log", *words, cwd=tmp_path, env=environment) as first:
        async with planray.Client(first.url, (home / "token").read_text().strip()) as client:
            await client.submit(task, id="r", deps={"ledger": str(ledger), "customer": "Bo", "die": True})
        await until(lambda: first.process.poll() is not None)

    async with serving(tools=[], specialists={"desk": desk}) as second:
        run = await second.client().get("r")
        (wait,) = (await run.result()).waiting
        assert (wait.kind, wait.tool) == ("outcome_unknown", "refund")
        await run.resolve(wait, applied=True, output="it went through")
        assert (await run.result()).output["help"]["said"][2] == "it went through"
    assert ledger.read_text() == "Bo 200\n"
