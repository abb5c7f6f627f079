"""Signals and kills, given to real processes."""

import json
import os
import signal

import psutil
import pytest

from support.treasury import call

HOSTS = [pytest.param("--in-process", id="in_process"), pytest.param("", id="ray", marks=pytest.mark.ray)]
RUN = "run plan.yaml --tools desk.py --id r --json"
HELD_WRITE = [call("a", "book", {"name": "hotel", "gate": "go"}), call("b", "mark", {"name": "next"}, depends_on="a")]


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


def hear(process, text):
    assert any(text in line for line in process.stderr)


@pytest.mark.ray
def test_after_kill_9_of_the_whole_group_resume_runs_no_committed_step_again(spawn, desk, cli):
    names = [f"early{number}" for number in range(20)]
    desk.plan(
        [
            call("reads", "mark", {"name": "${item}"}, for_each=names),
            call("write", "book", {"name": "hotel"}, depends_on="reads"),
            call("held", "mark", {"name": "held", "gate": "go"}, depends_on="write"),
            call("last", "mark", {"name": "last"}, depends_on="held"),
        ]
    )
    process = spawn(RUN)
    desk.until(lambda: "held" in desk.log, process)
    children = family(process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert cli("status r --json").json["status"] == "interrupted"
    assert children
    desk.until(lambda: not alive(children))

    desk.open("go")
    (desk.folder / "plan.yaml").unlink()
    resumed = spawn("resume r --json")
    assert json.loads(resumed.communicate()[0])["output"] == {"last": "last"}
    assert resumed.returncode == 0
    assert sorted(desk.log) == sorted([*names, "booking hotel", "booked hotel", "held", "held", "last"])


@pytest.mark.parametrize(
    ("host", "number"),
    [
        pytest.param("--in-process", signal.SIGTERM, id="in_process-SIGTERM"),
        pytest.param("", signal.SIGINT, id="ray-SIGINT", marks=pytest.mark.ray),
    ],
)
def test_a_signal_lets_a_write_finish_and_leaves_a_resumable_run_and_no_process(spawn, desk, cli, host, number):
    desk.plan(HELD_WRITE)
    process = spawn(f"{RUN} {host}")
    desk.until(lambda: desk.log, process)
    children = family(process)
    os.killpg(process.pid, number)
    hear(process, "Stopping")
    desk.open("go")

    assert process.wait() == 130
    assert alive(children) == []
    assert "Traceback" not in process.stderr.read()
    result = json.load(process.stdout)
    assert (result["status"], result["steps"]["a"]["effect"]) == ("interrupted", "applied")
    assert cli("resume r --in-process").code == 0
    assert desk.log.count("booked hotel") == 1


@pytest.mark.parametrize("host", HOSTS)
def test_a_second_ctrl_c_does_not_wait_and_the_write_is_unknown(spawn, desk, cli, host):
    desk.plan(HELD_WRITE)
    process = spawn(f"{RUN} {host}")
    desk.until(lambda: desk.log, process)
    children = family(process)
    os.killpg(process.pid, signal.SIGINT)
    hear(process, "Stopping")
    os.killpg(process.pid, signal.SIGINT)

    assert process.wait() == 130
    assert alive(children) == []
    assert [wait["kind"] for wait in cli("resume r --in-process --json").json["waiting"]] == ["outcome_unknown"]
    assert desk.log == ["booking hotel"]


@pytest.mark.ray
def test_a_run_is_followed_and_cancelled_from_another_terminal(spawn, desk, cli, ray_address):
    desk.plan([call("a", "mark", {"name": "a", "gate": "never"}), call("b", "mark", {"name": "b"}, depends_on="a")])
    process = spawn(f"{RUN} --address {ray_address}")
    desk.until(lambda: desk.log, process)
    follower = spawn("events r --follow --json")
    assert json.loads(follower.stdout.readline())["type"] == "run_created"
    assert cli("status r --json").json["status"] == "running"

    assert cli("cancel r").code == 0
    assert json.loads(process.communicate()[0])["status"] == "cancelled"
    assert (process.returncode, desk.log) == (4, ["a"])
    assert json.loads(follower.stdout.readlines()[-1])["status"] == "cancelled"
