"""`planray mcp`, as the official Python client and the MCP Inspector start it."""

import json
import os
import shlex
import subprocess
import sys

import mcp
import pytest

import planray
from support.mcp_programs import INSPECTOR, needs_inspector

TOOLS = """
import planray
print("loading")

@planray.tool(risk="high")
def pay(to: str) -> str:
    print("paying")
    with open("ledger", "a") as ledger:
        ledger.write(to)
    return "paid"
"""
ARGUMENTS = ["-m", "planray", "mcp", "--in-process"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "greet.yaml").write_text("steps: [{id: hi, output: 'hi ${inputs.name}'}]\noutput: ${hi}")
    (tmp_path / "planray.toml").write_text('tools = "tools.py"\n[plans]\ngreet = "greet.yaml"')
    monkeypatch.chdir(tmp_path)


async def test_an_approval_outlives_the_process_and_the_call_is_made_once(tmp_path):
    launch = mcp.StdioServerParameters(command=sys.executable, args=ARGUMENTS, env=dict(os.environ))
    async with mcp.Client(launch) as client:
        waiting = (await client.call_tool("pay", {"to": "bo"})).structured_content
    *command, run, wait = shlex.split(waiting["waiting"][0]["at"])
    assert command == ["planray", "approve"]
    async with planray.Home() as home:
        await (await home.get(run)).approve(wait)
    async with mcp.Client(launch) as client:
        again = await client.call_tool("pay", {"to": "bo"})
    assert (again.structured_content["run"], again.content[0].text) == (run, "paid")
    assert (tmp_path / "ledger").read_text() == "bo"


@needs_inspector
def test_the_inspector_runs_a_named_plan(tmp_path):
    (tmp_path / "serve").write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, *ARGUMENTS])}\n")
    (tmp_path / "serve").chmod(0o755)
    call = ["--method", "tools/call", "--tool-name", "greet", "--tool-arg", "name=Bo"]
    done = subprocess.run(["node", INSPECTOR, "--cli", tmp_path / "serve", *call], capture_output=True, text=True)
    assert json.loads(done.stdout or "{}").get("content") == [{"type": "text", "text": "hi Bo"}], done.stderr


def test_a_mistake_in_the_tools_ends_it_although_its_input_is_open():
    command = [sys.executable, *ARGUMENTS, "--tools", "absent.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.wait(120) == 2
        assert "absent.py does not exist" in process.stderr.read()
