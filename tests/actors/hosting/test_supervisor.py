import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest

import planray
from planray import NOT_APPLIED, tool
from planray.actors.hosting import host as host_module
from planray.actors.hosting.executor_locks import ExecutorLock, RemoteExecutor
from planray.actors.ray.host import RayHost
from planray.actors.scheduler import Scheduler
from planray.contracts.errors import PlanrayError
from support.probes import TOOLS, Desk, echoing, eventually, step


@tool(effect="write")
async def post(desk: str, name: str) -> str:
    """Log `name`, and wait for the gate of that name."""
    Desk(desk).write(name)
    await Desk(desk).passes(name)
    return "answered"


@post.reconcile
async def find_post(desk: str, name: str):
    return "found" if name in Desk(desk).lines() else NOT_APPLIED


@tool(effect="read")
def hog(desk: str, name: str) -> int:
    """The first time, keep the interpreter's lock, so that no other thread of the process can run."""
    Desk(desk).write(f"{name} {os.getpid()}")
    if len(Desk(desk).lines()) == 1:
        ctypes.PyDLL(None).sleep(120)
    return os.getpid()


async def crash(runtime, role):
    """Kill an actor, from outside if it has a process, and wait until it has left the roster."""
    await eventually(lambda: any(member.role == role for member in runtime._host.members()))
    victim = next(member for member in runtime._host.members() if member.role == role)
    if victim.pid == os.getpid():
        await runtime._host.kill(victim.address)
    else:
        os.kill(victim.pid, signal.SIGKILL)
        await eventually(lambda: victim not in runtime._host.members())


async def test_a_run_survives_the_death_of_each_kind_of_actor_and_nothing_runs_twice(host, tmp_path):
    desk = Desk(tmp_path)
    plan = [
        step("write", "send_slowly"),
        step("read", "hold"),
        step("post", "post", depends_on=["write", "read"]),
        step("again", "hold", depends_on=["write", "read"]),
    ]
    async with planray.Runtime([*TOOLS, post], **host) as runtime:
        run = await runtime.submit(plan, inputs=desk.inputs)
        watching = asyncio.create_task(run.result())
        await desk.sees("write", "read")
        await crash(runtime, "scheduler")
        await crash(runtime, "replanner")
        await crash(runtime, "orchestrator")
        desk.open("write")
        desk.open("read")
        await desk.sees("post", "again")
        await crash(runtime, "executor")
        desk.open("again")
        result = await watching
        restarts = runtime._host.stats().restarts
        processes = [psutil.Process(member.pid) for member in runtime._host.members() if member.pid != os.getpid()]
    assert result.status == "succeeded"
    assert result.steps["post"].output == "found"
    assert Counter(desk.lines()) == {"write": 1, "write done": 1, "read": 1, "post": 1, "again": 2}
    assert restarts == {"scheduler": 1, "replanner": 1, "orchestrator": 1, "executor": 1}
    assert not [process for process in processes if process.is_running() and process.status() != "zombie"]


@pytest.mark.ray
async def test_an_executor_that_hogs_the_interpreter_is_replaced(ray_address, tmp_path):
    desk = Desk(tmp_path)
    async with planray.Runtime([hog], address=ray_address, config={"stall": 2}) as runtime:
        result = await (await runtime.submit([step("a", "hog")], inputs=desk.inputs)).result()
    first, second = (int(line.split()[1]) for line in desk.lines())
    assert result.output == {"a": second}
    assert not psutil.pid_exists(first)


@pytest.mark.ray
async def test_an_earlier_owners_executor_that_is_still_in_the_cluster_is_killed(ray_address, home, monkeypatch):
    monkeypatch.setattr(host_module, "CONFIRM_TIME", 90)
    async with planray.Runtime(TOOLS, address=ray_address) as earlier:
        await (await earlier.submit([echoing("a", 1)])).result()
        [survivor] = [member for member in earlier._host.members() if member.role == "executor"]
        process = psutil.Process(survivor.pid)
        ExecutorLock(home, "elsewhere").note_remote(RemoteExecutor("another"))
        later = RayHost(earlier._host.deployment, ray_address)
        unconfirmed = await later.confirm_dead({survivor.address, "elsewhere"})
        await later.close()
        assert unconfirmed == {"elsewhere"}
        assert not process.is_running() or process.status() == "zombie"


async def test_closing_sees_a_write_to_its_end(tmp_path):
    desk = Desk(tmp_path)
    plan = [step("a", "send_slowly"), step("b", "send", depends_on="a")]
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        await runtime.submit(plan, inputs=desk.inputs, id="r")
        await desk.sees("a")
        asyncio.get_running_loop().call_later(0.2, desk.open, "a")
    assert desk.lines() == ["a", "a done"]
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        assert (await (await runtime.resume("r")).result()).status == "succeeded"
    assert desk.lines() == ["a", "a done", "b"]


async def test_an_actor_that_keeps_failing_gives_its_error_and_is_tried_again_for_the_next_run(monkeypatch):
    async def broken(self):
        await asyncio.sleep(0)
        raise OSError("too many open files")

    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        with monkeypatch.context() as patch:
            patch.setattr(Scheduler, "serve", broken)
            with pytest.raises(PlanrayError, match="Scheduler keeps failing: OSError: too many open files"):
                await (await runtime.submit([echoing("a", 1)])).result()
        assert (await (await runtime.submit([echoing("a", 2)])).result()).output == {"a": 2}


async def test_an_earlier_owners_executor_is_dead_only_when_its_lock_is_free(home, monkeypatch):
    monkeypatch.setattr(host_module, "CONFIRM_TIME", 0.3)
    holder = (
        "import pathlib, sys; from planray.actors.hosting.executor_locks import ExecutorLock;"
        "lock = ExecutorLock(pathlib.Path(sys.argv[1]), 'near').hold(); print(flush=True); sys.stdin.read()"
    )
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        await runtime.scale("default", 1)
        ExecutorLock(home, "far").note_remote(RemoteExecutor("another"))
        with subprocess.Popen(
            [sys.executable, "-c", holder, home], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as near:
            near.stdout.readline()
            assert await runtime._host.confirm_dead({"near", "far", "gone"}) == {"near", "far"}
            near.kill()
        assert await runtime._host.confirm_dead({"near"}) == set()


async def test_a_killed_in_process_executor_is_not_dead_while_its_thread_still_writes(tmp_path):
    desk = Desk(tmp_path)

    @tool(effect="write")
    def slow(desk: str, name: str) -> None:
        """Log `name`, block until its gate opens, and log the end."""
        Desk(desk).write(name)
        asyncio.run(Desk(desk).passes(name))
        Desk(desk).write("landed")

    @slow.reconcile
    def find(desk: str, name: str):
        return None if "landed" in Desk(desk).lines() else NOT_APPLIED

    async with planray.Runtime([slow], in_process=True) as runtime:
        run = await runtime.submit([step("a", "slow")], inputs=desk.inputs)
        await desk.sees("a")
        asyncio.get_running_loop().call_later(0.5, desk.open, "a")
        await crash(runtime, "executor")
        assert (await run.result()).status == "succeeded"
    assert desk.lines() == ["a", "landed"]
