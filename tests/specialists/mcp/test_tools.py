import asyncio
import socket
import subprocess
import sys

import psutil
import pytest

from planray.contracts.errors import PlanrayError, TransientError
from planray.specialists.mcp.calls import Disconnected
from planray.specialists.mcp.tools import McpError
from support.mcp_programs import FILESYSTEM, GIT, NOTEPAD, git, needs_git, needs_node, running_in
from support.workbench import Workbench, refused


async def kill(pid):
    process = psutil.Process(pid)
    process.kill()
    while process.is_running():
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.1)


@needs_git
async def test_git_tools_are_untrusted_writes_that_give_text(tmp_path):
    git(tmp_path, "init")
    (tmp_path / "naïve.txt").write_text("x")
    async with Workbench(mcp={"git": {"command": str(GIT), "cwd": str(tmp_path)}}) as call:
        traits = {(tool.spec.effect, tool.spec.untrusted, tool.spec.specialist) for tool in call.tools.values()}
        assert traits == {("write", True, "mcp-git")}
        await call("git.git_add", repo_path=".", files=["naïve.txt"])
        assert "new file" in await call("git.git_status", repo_path=".")
        assert len(running_in(tmp_path)) >= 1
    assert running_in(tmp_path) == []


@needs_node
async def test_hints_count_only_when_trusted_and_the_operator_has_the_last_word(tmp_path):
    server = {
        "command": str(FILESYSTEM),
        "args": [str(tmp_path)],
        "trust_hints": True,
        "risk": "medium",
        "only": ["read_text_file", "*_file"],
        "tools": {"read_text_file": {"untrusted": True, "risk": "low"}, "edit_file": {"atomic": True}},
    }
    note, absent = str(tmp_path / "note"), str(tmp_path / "absent")
    async with Workbench(mcp={"fs": server}) as call:
        traits = {name: (tool.spec.effect, tool.spec.untrusted, tool.spec.risk) for name, tool in call.tools.items()}
        assert traits["fs.read_text_file"] == ("read", True, "low")
        assert traits["fs.write_file"] == ("idempotent", False, "medium")
        assert traits["fs.move_file"] == ("write", False, "medium")
        assert "fs.list_directory" not in traits

        await call("fs.write_file", path=note, content="héllo")
        assert await call("fs.read_text_file", path=note) == {"content": "héllo"}
        with refused("invalid_arguments"):
            await call("fs.write_file", path=note)
        with refused("tool_error", "ENOENT"):
            await call("fs.read_text_file", path=absent)
        with refused("tool_error", "ENOENT"):
            await call("fs.edit_file", path=absent, edits=[])
        with pytest.raises(McpError, match="ENOENT"):
            await call("fs.move_file", source=absent, destination=absent + "2")


async def test_a_dead_server_is_restarted_and_each_run_that_used_it_is_told():
    async with Workbench(mcp={"pad": NOTEPAD}) as call:
        await call("pad.add", note="a")
        with pytest.raises(Disconnected, match="out of ink"):
            await call("pad.die")
        assert await call("pad.recall", run="newcomer") == {"result": []}
        with refused("state_lost", "pad stopped and was started again"):
            await call("pad.recall")
        assert await call("pad.recall") == {"result": []}


async def test_a_stateless_server_that_died_idle_costs_a_write_nothing():
    async with Workbench(mcp={"pad": NOTEPAD | {"stateless": True}}) as call:
        first = await call("pad.add", note="a")
        await kill(first["result"])
        assert await call("pad.add", note="b") != first
        assert [note.text for note in call.ctx.notes] == ["the MCP server pad stopped and was started again"]


async def test_a_server_sees_only_the_variables_that_it_is_given(monkeypatch):
    monkeypatch.setenv("PAD_TOKEN", "before")
    monkeypatch.setenv("OTHER_TOKEN", "private")
    async with Workbench(mcp={"pad": NOTEPAD | {"env": {"A": "${PAD_TOKEN}", "B": "${UNSET:-plain}"}}}) as call:
        monkeypatch.setenv("PAD_TOKEN", "at the call")
        seen = [(await call("pad.variable", name=name))["result"] for name in ("A", "B", "OTHER_TOKEN")]
    assert seen == ["at the call", "plain", "unset"]


def script(code):
    return {"command": sys.executable, "args": ["-c", code]}


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "no-such-server"}, "no program 'no-such-server'"),
        ({"command": "npx -y server"}, "belong in args"),
        (NOTEPAD | {"env": ["NEVER_SET"]}, "variable NEVER_SET"),
        (NOTEPAD | {"tools": {"recal": {"effect": "read"}}}, "no tool recal; it has add, recall"),
        (script("import os; exit('bad ' + os.environ['A_KEY'])") | {"env": ["A_KEY"]}, r"wrote: bad \[secret A_KEY\]"),
        (script("import sys; sys.stdin.read()") | {"start_timeout": 0.2}, "did not answer within 0.2 s"),
    ],
)
async def test_a_server_that_cannot_start_says_why_and_leaves_no_process(server, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", "hunter2")
    with pytest.raises(PlanrayError, match=cause):
        await Workbench(mcp={"bad": server | {"cwd": str(tmp_path)}}).__aenter__()
    assert running_in(tmp_path) == []


@pytest.fixture
async def over_http():
    """The notepad's address and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([NOTEPAD["command"], *NOTEPAD["args"], str(port)]) as server:
        try:
            sockets = psutil.Process(server.pid).net_connections
            while server.poll() is None and psutil.CONN_LISTEN not in [each.status for each in sockets("tcp")]:
                await asyncio.sleep(0.05)
            yield f"http://127.0.0.1:{port}/mcp", server
        finally:
            server.kill()


async def test_over_http_a_call_in_flight_is_in_doubt_and_a_refused_connection_is_not(over_http, monkeypatch):
    url, server = over_http
    monkeypatch.setenv("PAD_TOKEN", "abc")
    config = {"pad": {"url": url, "headers": {"Authorization": "Bearer ${PAD_TOKEN}"}}}
    async with Workbench(mcp=config) as call, Workbench(mcp=config) as idle:
        assert await idle("pad.header", name="authorization") == {"result": "Bearer abc"}
        with pytest.raises(Disconnected):
            await call("pad.die")
        # A process closes its sockets one by one. Until the last has gone, a call can still be sent, and is in doubt.
        await asyncio.to_thread(server.wait)
        for bench in (idle, call):
            with refused("tool_unavailable", kind=TransientError):
                await bench("pad.add", note="a")
