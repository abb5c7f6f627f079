"""One suite for every provider: a plan, a repair, a replan, and an agent whose runtime dies.

It runs against the stand-ins, whose replies are scripted. `make test-live` runs it against a real model instead, so it
asserts only what any capable model would do.
"""

import asyncio
import json
import os
from contextlib import ExitStack

import pytest

import planray
from planray import ToolError, tool
from planray.contracts.planning import Rejection
from planray.contracts.settings.core import Settings
from planray.specialists.planning.model_planner import prepare_plan
from support.model_requests import plan_request
from support.model_server import calls
from support.providers import ENVIRONMENT, PROVIDERS, StandIn

LIVE = os.environ.get("LIVE_MODEL")


@pytest.fixture(params=[LIVE] if LIVE else PROVIDERS)
def configure(request, monkeypatch):
    """`configure(script)` gives the settings for the provider. A real one has no use for the script."""
    if LIVE:
        table = {"base_url": url} if (url := os.environ.get("LIVE_BASE_URL")) else {}
        yield lambda _: {"models": {"planner": LIVE}, "model": {LIVE: table}, "budget": {"model_calls": 12}}
        return
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    servers = []

    def start(script):
        servers.append(stack.enter_context(StandIn(request.param, script)))
        return servers[-1].config({"settings": {"thinking": "low"}})

    with ExitStack() as stack:
        yield start
    assert [server.refusals for server in servers] == [[]]


def flat(tool, **args):
    """A plan of one call, in the form that the planner's schema allows."""
    step = {
        "id": "a",
        "tool": tool,
        "args": [{"name": name, "value": value} for name, value in args.items()],
        "more": [],
    }
    return {"kind": "plan", "steps": [step], "output": "${a}", "text": "", "more": []}


@tool(effect="read")
async def weather(city: str) -> str:
    """The weather in a city."""
    if city != "Oslo":
        raise ToolError(f"{city} is an old name; ask again for Oslo")
    return "sleet"


async def test_a_goal_is_planned_and_run(configure, local_runtime):
    live = await local_runtime([weather], config=configure([flat("weather", city="Oslo")]))
    result = await (await live.submit(goal="What is the weather in Oslo?")).result()
    assert (result.status, result.error) == ("succeeded", None)
    assert "sleet" in str(result.output).lower()
    assert result.usage.tokens > 100


async def test_a_refused_plan_is_repaired(configure):
    settings = Settings(**configure([flat("weather", city="Oslo")]))
    wrong = {"steps": [{"id": "a", "tool": "wether", "args": {"city": "Oslo"}}]}
    rejection = Rejection(proposal=json.dumps(wrong), problems=["steps[0].tool: there is no tool 'wether'"])
    proposal = (
        await prepare_plan(settings.models.planner, plan_request(rejections=[rejection]), settings).send()
    ).value
    assert (proposal.kind, proposal.body["steps"][0]["tool"]) == ("plan", "weather")


async def test_a_failed_step_is_replanned_even_if_the_first_new_plan_is_invalid(configure, local_runtime):
    live = await local_runtime([weather], config=configure([flat("wether"), flat("weather", city="Oslo")]))
    step = {"id": "a", "tool": "weather", "args": {"city": "Christiania"}, "on_failure": "replan"}
    result = await (await live.submit({"objective": "Find the weather in Norway's capital", "steps": [step]})).result()
    assert (result.status, result.error, result.plan_version) == ("succeeded", None, 2)
    assert "sleet" in str(result.output).lower()


async def test_an_agent_whose_runtime_dies_in_mid_loop_carries_on_with_its_reasoning(configure):
    opened, reading, restarted = [], asyncio.Event(), asyncio.Event()

    @tool
    async def open_box(colour: str) -> str:
        """Open a box, which holds a card."""
        opened.append(colour)
        return "card K7"

    @tool(effect="read")
    async def read_card(card: str) -> str:
        """The word on a card."""
        reading.set()
        await restarted.wait()
        return "juniper"

    config = configure([calls(("open_box", {"colour": "red"})), calls(("read_card", {"card": "K7"})), "juniper"])
    task = {
        "id": "t",
        "task": "Open the red box, read the card in it, and give its word.",
        "tools": ["open_box", "read_card"],
    }
    async with planray.Runtime([open_box, read_card], in_process=True, config=config) as first:
        run = await first.submit([task])
        waits = [asyncio.create_task(reading.wait()), asyncio.create_task(run.result())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        assert reading.is_set(), waits[1].result().steps
        waits[1].cancel()
        await first._host.close(drain=False)  # Every actor ends as in a crash.
    restarted.set()
    async with planray.Runtime([open_box, read_card], in_process=True, config=config) as second:
        result = await (await second.resume(run.id)).result()
    assert (result.status, result.error, opened) == ("succeeded", None, ["red"])
    assert "juniper" in result.output["t"].lower()
