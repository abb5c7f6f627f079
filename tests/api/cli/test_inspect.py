import asyncio
import json
import re
from datetime import datetime
from importlib.metadata import version

import jsonschema
import pytest

import planray
from support.treasury import call


@pytest.mark.parametrize("line", ["--help", "check plan.yaml --tools desk.py", "status r"])
def test_quick_commands_import_neither_ray_nor_a_model_library(run, spawn, line):
    run([call("a", "echo", {"value": 1})])
    process = spawn(line, before=["-X", "importtime"])
    imported = set(re.findall(r"^import time:.*\| +(\w+)", process.communicate()[1], re.MULTILINE))

    assert process.returncode == 0
    assert "typer" in imported
    assert not imported & {"ray", "pydantic_ai", "openai", "anthropic", "fastapi", "opentelemetry", "mcp"}


def test_version_is_the_installed_one(cli):
    assert cli("--version").out == f"planray {version('planray')}\n"


def test_check_reports_every_problem_by_line(cli, desk):
    desk.plan("steps:\n  - {id: a, tool: ecko}\n  - {id: b, tool: book, args: {name: x}, depends_on: c}\n")
    assert re.findall(r"line (\d)", cli("check plan.yaml --tools desk.py").err) == ["2", "3"]

    outcome = cli("check plan.yaml --tools desk.py --json")
    assert (outcome.code, [problem["line"] for problem in outcome.json["problems"]]) == (2, [2, 3])


def test_check_says_what_a_plan_would_write_and_need(cli, desk):
    desk.plan([call("pay", "refund", {"order": "7", "amount": 5})])
    assert re.search(
        r"Writes.*\n  pay +refund(?s:.*)Approvals.*\n  pay .*risk is high", cli("check plan.yaml --tools desk.py").out
    )

    desk.plan("[principal]\npermissions = []\n", "planray.toml")
    assert "refunds" in cli("check plan.yaml --tools desk.py").out
    assert desk.log == []


def test_tools_lists_what_a_plan_may_call(cli):
    assert "refund(order, amount)  [write, high risk" in cli("tools --tools desk.py").out
    assert "book/undo" not in [spec["name"] for spec in cli("tools --tools desk.py --json").json]


def test_the_schema_tells_a_plan_from_a_mistake(cli):
    schema = jsonschema.Draft202012Validator(cli("schema").json)

    assert schema.is_valid({"steps": [call("a", "echo", timeout="5s")]})
    assert not schema.is_valid({"steps": [call("a", "echo", timeuot="5s")]})


def test_events_are_numbered_from_1_and_can_be_read_from_any_point(run, cli):
    run([call("a", "echo")])
    events = [json.loads(line) for line in cli("events r --json").out.splitlines()]

    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    assert json.loads(cli(f"events r --json --after {len(events) - 1}").out) == events[-1]
    assert [line.split()[2] for line in cli("events r").out.splitlines()] == [event["type"] for event in events]


@pytest.mark.parametrize("line", ["runs", "status r --steps", "status r --json", "events r", "show r", "resume r"])
def test_no_command_prints_a_character_that_a_terminal_obeys(run, cli, line):
    trick = "\x1b[2J\x9b1m\r\u202e[link=x]"
    plan = {"objective": trick, "steps": [call("a", "refuse", {"message": trick}, on_failure="continue")]}
    run(plan | {"output": trick})
    outcome = cli(line)

    assert "[link=x]" in outcome.out + outcome.err
    assert not set(outcome.out + outcome.err) & set("\x1b\x9b\r\u202e")


def test_schedules_are_listed_with_the_zone_of_their_times(cli):
    async def give():
        async with planray.Runtime(in_process=True) as runtime:
            await runtime.schedule("nightly", [{"id": "a", "output": 1}], cron="0 2 * * *", timezone="Asia/Tokyo")

    assert "once `planray serve` has started" in cli("schedules").err
    asyncio.run(give())
    here = datetime.fromtimestamp(cli("schedules --json").json[0]["next"]).astimezone()
    assert f"Asia/Tokyo  {here:%Y-%m-%d %H:%M:%S} {here.tzname()}" in cli("schedules").out
