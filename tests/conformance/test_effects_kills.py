"""Real kills in the middle of undoing. The ledger does not deduplicate, and shows each write undone once."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import planray
from planray import NOT_APPLIED, Context, tool
from support.bank import wait_for_gate
from support.probes import Desk, eventually, step

pytestmark = pytest.mark.ray


@tool
def book(desk: str, name: str, stops: str = "never") -> dict[str, str]:
    """`stops` says where the first attempt to undo it is held: `before` the ledger takes the undo, or `after`."""
    Desk(desk).write(f"book {name}")
    return {"desk": desk, "name": name, "stops": stops}


@book.compensate
def unbook(booking: dict[str, str], ctx: Context) -> None:
    desk, name = booking["desk"], booking["name"]

    def pass_by(place):
        if booking["stops"] == place and ctx.attempt == 1:
            Path(desk, f"{name}.held").touch()
            wait_for_gate(desk, name)

    pass_by("before")
    Desk(desk).write(f"undo {name}")
    pass_by("after")


@unbook.reconcile
def find_undo(booking: dict[str, str]):
    return None if f"undo {booking['name']}" in Desk(booking["desk"]).lines() else NOT_APPLIED


@tool(effect="read")
def refuse(desk: str, name: str) -> None:
    raise planray.ToolError("fully booked")


def bookings(stops, cause):
    """A chain of bookings. For a compensation, a step that fails comes last."""
    steps = [step(name, "book", args={"stops": place}) for name, place in stops.items()]
    if cause == "compensation":
        steps.append(step("last", "refuse", on_failure="compensate"))
    return [each | {"depends_on": [before["id"] for before in steps[:place]]} for place, each in enumerate(steps)]


async def held(desk, name):
    await eventually((desk.folder / f"{name}.held").exists)


def assert_undone_once(desk, names, result, cause):
    assert desk.lines() == [f"book {name}" for name in names] + [f"undo {name}" for name in reversed(names)]
    assert result.status == {"compensation": "failed", "rollback": "paused"}[cause]
    assert (result.not_undone, result.waiting) == ({}, [])


@contextmanager
def command(*words):
    """Runs a command as a process group, and ends that with kill -9."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    process = subprocess.Popen([sys.executable, "-m", "planray", *words], env=environment, start_new_session=True)
    try:
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("cause", ["compensation", "rollback"])
async def test_actors_killed_while_undoing_leave_each_write_undone_once(ray_address, tmp_path, cause):
    desk = Desk(tmp_path)
    stops = {"a": "never", "b": "after", "c": "before", "d": "after", "e": "before", "f": "never"}
    victims = {"e": "executor", "d": "executor", "c": "scheduler", "b": "orchestrator"}

    async with planray.Runtime([book, refuse], address=ray_address) as runtime, asyncio.TaskGroup() as tasks:
        run = await runtime.submit(bookings(stops, cause), inputs=desk.inputs)
        if cause == "rollback":
            await run.result()
        undoing = tasks.create_task(run.rollback() if cause == "rollback" else run.result())
        for name, role in victims.items():
            await held(desk, name)
            [victim] = [member for member in runtime._host.members() if member.role == role]
            os.kill(victim.pid, signal.SIGKILL)
            await eventually(lambda victim=victim: victim not in runtime._host.members())
            desk.open(name)
    assert_undone_once(desk, stops, undoing.result(), cause)


@pytest.mark.parametrize("cause", ["compensation", "rollback"])
async def test_a_process_killed_while_undoing_leaves_each_write_undone_once(ray_address, tmp_path, cause):
    desk = Desk(tmp_path)
    stops = {"a": "never", "b": "after", "c": "before", "d": "never"}
    plan, options = bookings(stops, cause), ["--tools", __file__, "--address", ray_address]
    if cause == "rollback":
        async with planray.Runtime(__file__, in_process=True) as runtime:
            await (await runtime.submit(plan, inputs=desk.inputs, id="r")).result()
        first = ["rollback", "r"]
    else:
        (tmp_path / "plan.json").write_text(json.dumps({"inputs": desk.inputs, "steps": plan}))
        first = ["run", str(tmp_path / "plan.json"), "--id", "r"]

    with command(*first, *options):
        await held(desk, "c")
    with command("resume", "r", *options):
        await held(desk, "b")
    async with planray.Runtime(__file__, in_process=True) as runtime:
        result = await (await runtime.resume("r")).result()
    assert_undone_once(desk, stops, result, cause)
