"""The command line with `--server`. The commands' own home is empty, so only the server can have answered."""

import asyncio
import json
import shlex
from dataclasses import dataclass

import pytest
import typer

from planray.cli import application, main
from support.probes import Scripted, echoing, step
from support.servers import serving, token_of


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
async def server(tmp_path, monkeypatch):
    async with serving(planner=Scripted([echoing("a", 1)])) as started:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PLANRAY_HOME", str(tmp_path / "elsewhere"))
        monkeypatch.setenv("PLANRAY_TOKEN", token_of("ann"))
        # Signals belong to the main thread, where the server is.
        monkeypatch.setattr("planray.cli.follow._SIGNALS", ())
        yield started


@pytest.fixture
def cli(server, capsys):
    def give(words):
        with pytest.raises(SystemExit) as exited:
            main(words)
        return exited.value.code

    async def give_aside(line, flag=True):
        capsys.readouterr()
        words = [*shlex.split(line), *(["--server", server.url] if flag else [])]
        return Outcome(await asyncio.to_thread(give, words), *capsys.readouterr())

    return give_aside


def write(desk, steps, name="plan.yaml"):
    (desk.folder / name).write_text(json.dumps({"inputs": desk.inputs, "steps": steps}))


def test_only_commands_about_this_machine_lack_the_flag():
    commands = typer.main.get_command(application()).commands
    local = {name for name, command in commands.items() if all("--server" not in each.opts for each in command.params)}
    assert local - {"eval"} == {"serve", "mcp", "schema", "memory", "migrate", "verify", "backup", "restore"}


async def test_a_run_is_submitted_decided_and_read_through_a_server(cli, desk, server):
    steps = [step("a", "send", checkpoint=True), step("b", "pay", depends_on="a"), {"id": "q", "ask": "Well?"}]
    write(desk, steps)
    assert (await cli("submit plan.yaml --id r")).out == "r\n"
    waiting = await cli("submit plan.yaml --id r --wait")
    assert waiting.code == 3
    assert f"--server {server.url}\n" in waiting.err and "planray resume" not in waiting.err

    write(desk, [*steps, step("c", "send", depends_on="b")])
    for line in ("amend r plan.yaml", "pause r", "approve r b --arg name=edited", "answer r q yes"):
        assert (await cli(line)).code == 0, line
    resumed = await cli("resume r --json")
    assert (resumed.code, json.loads(resumed.out)["output"]["q"]) == (0, "yes")

    expected = {
        "runs": "r    succeeded",
        "status r": "Run r: succeeded",
        "events r --follow": 'by="ann"',
        "show r": "tool: pay",
        "diff r": "ann changed the plan",
        "checkpoints r": "a  ",
        "tools": "send(desk, name)",
        "check plan.yaml": "pay",
        "plan --goal One": "tool: echo",
        "fork r --id copy": "copy",
        "prune": "Deleted 1 run",
    }
    for line, text in expected.items():
        outcome = await cli(line)
        assert (outcome.code, text in outcome.out) == (0, True), outcome
    assert desk.lines() == ["a", "edited", "c"]
    assert not (desk.folder / "elsewhere").exists()


async def test_the_variable_names_the_server_and_an_empty_flag_overrides_it(cli, desk, server, monkeypatch):
    monkeypatch.setenv("PLANRAY_SERVER", server.url)
    write(desk, [step("a", "send"), step("lost", "send_and_crash"), step("b", "pay", on_failure="continue")])
    lines = ["run plan.yaml --id r", "resolve r lost --applied", "deny r b", "resume r", "scale default 2"]
    assert [(await cli(line, flag=False)).code for line in lines] == [3, 0, 0, 1, 0]
    await cli("rollback r", flag=False)
    assert "undo a" in desk.lines()
    assert (await cli("cancel r", flag=False)).code == 0
    assert "There are no runs" in (await cli("runs --server ''", flag=False)).err


async def test_bad_input_exits_2_and_says_what_to_do(cli, desk, monkeypatch):
    (desk.folder / "plan.yaml").write_text("steps:\n  - id: a\n    tool: ecko\n")
    refused = [
        (await cli("submit plan.yaml"), "line 3"),
        (await cli("submit plan.yaml", flag=False), "--server URL or PLANRAY_SERVER"),
        (await cli("run plan.yaml --tools mine.py"), "has its own tools"),
        (await cli("status nothing"), "there is no run 'nothing'"),
        (await cli("scale nobody 1"), "no specialist called"),
    ]
    monkeypatch.setenv("PLANRAY_TOKEN", "wrong")
    refused.append((await cli("runs"), "does not know this token"))
    for outcome, text in refused:
        assert (outcome.code, text in outcome.err) == (2, True), outcome
