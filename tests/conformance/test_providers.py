"""One suite for every provider: a plan, a repair, a replan, and an agent whose runtime dies.

It runs against the stand-ins, whose replies are scripted. `make test-live` runs it against a real model instead, so it
asserts only what any capable model would do.
"""

import asyncio
import json
import os
import signal
import sys
from contextlib import ExitStack

import pytest

import planray
from planray import ToolError, tool
from planray.contracts.planning import Rejection
from planray.contracts.settings.core import Settings
from planray.specialists.planning.model_planner import prepare_plan
from support.model_requests import GARBLED, plan_request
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


def toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f'"{key}" = {toml(member)}' for key, member in value.items()) + "}"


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


@pytest.mark.parametrize("earlier", [[], [GARBLED]], ids=["plain", "held to a schema"])
async def test_a_refused_plan_is_repaired(configure, earlier):
    settings = Settings(**configure([flat("weather", city="Oslo")]))
    wrong = {"steps": [{"id": "a", "tool": "wether", "args": {"city": "Oslo"}}]}
    rejection = Rejection(proposal=json.dumps(wrong), problems=["steps[0].tool: there is no tool 'wether'"])
    proposal = (
        await prepare_plan(settings.models.planner, plan_request(rejections=[*earlier, rejection]), settings).send()
    ).value
    assert (proposal.kind, proposal.body["steps"][0]["tool"]) == ("plan", "weather")


async def test_a_failed_step_is_replanned_even_if_the_first_new_plan_is_invalid(configure, local_runtime):
    live = await local_runtime([weather], config=configure([flat("wether"), flat("weather", city="Oslo")]))
    step = {"id": "a", "tool": "weather", "args": {"city": "Christiania"}, "on_failure": "replan"}
    result = await (await live.submit({"objective": "Find the weather in Norway's capital", "steps": [step]})).result()
    assert (result.status, result.error, result.plan_version) == ("succeeded", None, 2)
    assert "sleet" in str(result.output).lower()


BOX = [calls(("open_box", {"colour": "red"})), calls(("read_card", {"card": "K7"})), "juniper"]
TASK = {
    "id": "t",
    "task": "Open the red box, read the card in it, and give its word.",
    "tools": ["open_box", "read_card"],
}
KILLED_ON_READING = """
import os, signal
from planray import tool

@tool
def open_box(colour: str) -> str:
    "Open a box, which holds a card."
    with open("opened", "a") as opened:
        print(colour, file=opened)
    return "card K7"

@tool(effect="read")
def read_card(card: str) -> str:
    "The word on a card."
    if not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return "juniper"
"""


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

    config = configure(BOX)
    async with planray.Runtime([open_box, read_card], in_process=True, config=config) as first:
        run = await first.submit([TASK])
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


@pytest.mark.parametrize("configure", [LIVE or "anthropic"], indirect=True)
async def test_an_agent_whose_process_is_killed_carries_on_in_another(configure, tmp_path):
    (tmp_path / "box.py").write_text(KILLED_ON_READING)
    (tmp_path / "plan.json").write_text(json.dumps([TASK]))
    (tmp_path / "planray.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in configure(BOX).items()))

    async def command(*arguments):
        words = (sys.executable, "-m", "planray", *arguments, "--in-process", "--json")
        process = await asyncio.create_subprocess_exec(*words, cwd=tmp_path, stdout=asyncio.subprocess.PIPE)
        output, _ = await process.communicate()
        return process.returncode, output

    assert (await command("run", "plan.json", "--tools", "box.py", "--id", "r1"))[0] == -signal.SIGKILL
    code, output = await command("resume", "r1")
    assert (code, (tmp_path / "opened").read_text()) == (0, "red\n")
    assert "juniper" in json.loads(output)["output"]["t"].lower()
