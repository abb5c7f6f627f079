import asyncio
import os
import time
from itertools import accumulate

import pytest

import planray
from planray import tool
from planray.contracts.errors import PlanrayError
from planray.runtime.scheduling import scheduler
from support.probes import DESK, TOOLS, Desk, echoing, eventually


@tool(effect="read", concurrency=3)
async def narrow(desk: str, name: str) -> None:
    """Log the call's start and its end."""
    Desk(desk).write("1")
    await eventually(lambda: Desk(desk).lines().count("1") >= 3)
    await asyncio.sleep(0.005)
    Desk(desk).write("-1")


@tool(effect="write", specialist="crew")
async def work(desk: str, name: str, gate: str) -> None:
    """Log `name`, and wait for a gate."""
    Desk(desk).write(name)
    await Desk(desk).passes(gate)


@tool(effect="read", specialist="gpu")
async def render() -> None:
    """Do nothing, on a GPU."""


@tool(effect="read")
def environment() -> list[str]:
    """The working directory, and one variable."""
    return [os.getcwd(), os.environ["SET_BY_TEST"]]


def many(count, tool, prefix="", **args):
    args = {"desk": DESK, "name": prefix + "n${item}", **args}
    return [{"id": "all", "for_each": list(range(count)), "tool": tool, "args": args}]


async def test_limits_hold_and_pools_grow_and_shrink_without_losing_an_attempt(host, tmp_path):
    (tmp_path / "narrow").mkdir()
    desk, narrow_desk = Desk(tmp_path), Desk(tmp_path / "narrow")
    crew = {"executors": {"min": 0, "max": 2, "idle": 0.1}, "concurrency": 2}
    async with planray.Runtime([narrow, work], config={"specialists": {"crew": crew}}, **host) as runtime:
        runs = [await runtime.submit(many(8, "narrow"), inputs=narrow_desk.inputs) for _ in range(3)]
        assert [(await run.result()).status for run in runs] == ["succeeded"] * 3
        assert max(accumulate(map(int, narrow_desk.lines()))) == 3

        def executors():
            return sum(member.pool == "crew" for member in runtime._host.members())

        assert executors() == 0
        run = await runtime.submit(many(6, "work", "a", gate="first"), inputs=desk.inputs)
        await eventually(lambda: len(desk.lines()) == 4 and runtime._host.stats().pools["crew"].queued == 2)
        assert executors() == 2
        desk.open("first")
        assert (await run.result()).status == "succeeded"
        await eventually(lambda: executors() == 0)

        await runtime.scale("crew", 2)
        run = await runtime.submit(many(9, "work", "b", gate="second"), inputs=desk.inputs)
        await eventually(lambda: len(desk.lines()) == 6 + 4)
        await runtime.scale("crew", 1)
        assert (executors(), runtime._host.stats().pools["crew"].draining) == (2, 1)
        desk.open("second")
        assert (await run.result()).status == "succeeded"
        await eventually(lambda: executors() == 1)
        assert runtime._host.stats().restarts == {}
    assert len(desk.lines()) == len(set(desk.lines())) == 15


async def test_a_chain_of_writes_does_not_make_its_pool_grow(monkeypatch):
    @tool(effect="write", specialist="crew")
    def note(n: int) -> None:
        """Do nothing."""

    monkeypatch.setattr(scheduler, "REPORT_INTERVAL", 0)
    crew = {"executors": {"min": 1, "max": 2}, "concurrency": 1}
    chain = [{"id": f"s{n}", "tool": "note", "args": {"n": n}, "depends_on": [f"s{n - 1}"][:n]} for n in range(5)]
    async with planray.Runtime([note], config={"specialists": {"crew": crew}}, in_process=True) as runtime:
        assert (await (await runtime.submit(chain)).result()).status == "succeeded"
        assert runtime._host._supervisor.sizes["crew"].wanted == 1


async def test_a_size_that_makes_no_sense_is_refused():
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        with pytest.raises(PlanrayError, match=r"no specialist called 'nobody'.*default"):
            await runtime.scale("nobody", 1)
        for size in (-1, 10**6):
            with pytest.raises(PlanrayError, match="from 0 to 1000"):
                await runtime.scale("default", size)


def _cannot_load():
    raise ImportError("No module named 'driver'")


class Driver:
    """Stands for something that the runtime's process has and an executor's lacks."""

    def __reduce__(self):
        return _cannot_load, ()


@pytest.mark.ray
async def test_a_pool_that_cannot_be_placed_or_cannot_start_holds_up_nobody(ray_address, tmp_path, monkeypatch):
    driver = Driver()

    @tool(effect="write", specialist="legacy")
    def query() -> str:
        """Use the driver."""
        return str(driver)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SET_BY_TEST", stamp := str(time.time()))
    config = {"specialists": {"gpu": {"resources": {"missing": 1}}}}
    async with planray.Runtime([*TOOLS, render, query, environment], address=ray_address, config=config) as runtime:
        await runtime.submit([{"id": "a", "tool": "render"}])
        broken = await runtime.submit([{"id": "a", "tool": "query"}])
        healthy = await runtime.submit([{"id": "a", "tool": "environment"}, echoing("b", 1)])
        assert (await healthy.result()).output == {"a": [str(tmp_path), stamp], "b": 1}
        report = (await broken.result()).steps["a"]
        assert (report.status, report.effect, report.error.code) == ("failed", "none", "executor_failed")
        assert "No module named 'driver'" in report.error.message
        gpu = runtime._host.stats().pools["gpu"]
        assert (gpu.executors, gpu.unplaced, gpu.queued) == (0, 1, 1)
