"""Work that once grew faster than its size, at one and at ten times that size, in one process.

Each case sets up, and does its work inside `with meter:`. It is run once for CPU time, and once for memory, since
tracing allocations slows Python several times.
"""

import gc
import time
import tracemalloc
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from benchmarks.speed.bench import Bench, Row, fan_out, run
from planray import Runtime, ToolError, tool
from planray.contracts.values import pack
from planray.runtime.language.source import read
from planray.runtime.state.report import report
from tests.support.model_server import ModelServer, calls


class Meter:
    """Measures CPU seconds or, with `trace`, the most megabytes that were allocated at once."""

    def __init__(self, trace: bool) -> None:
        self._trace = trace
        self.used = 0.0

    def __enter__(self) -> None:
        gc.collect()
        if self._trace:
            tracemalloc.start()
        self._began = time.process_time()

    def __exit__(self, *_: object) -> None:
        self.used = tracemalloc.get_traced_memory()[1] / 2**20 if self._trace else time.process_time() - self._began
        tracemalloc.stop()


@tool(effect="read")
async def page(n: int, kilobytes: int = 10) -> str:
    return f"{n:09} " * 100 * kilobytes


@tool
async def mint() -> int:
    return 1


@mint.compensate
async def burn(result: int) -> None:
    raise ToolError("the service refuses")


def _runtime(home: Path, tools: Any = (page, mint), **config: Any) -> Runtime:
    return Runtime(tools, home=home, in_process=True, config=config)


async def _ended_runs(home: Path, size: int, meter: Meter) -> None:
    async with _runtime(home, budget={"time": "1h"}) as runtime:
        await run(runtime, fan_out(1, "page", n=0))
        with meter:
            for _ in range(size):
                await run(runtime, fan_out(10, "page", n="${item}"))


async def _result(home: Path, size: int, meter: Meter) -> None:
    async with _runtime(home) as runtime:
        await run(runtime, fan_out(size, "page", n="${item}", kilobytes=100) | {"output": 1}, id="r")
        state = await runtime._control.runs.state("r")
    with meter:
        for _ in range(100):  # One takes about a millisecond, which is too short to time.
            pack(report(state))


async def _agent(home: Path, size: int, meter: Meter) -> None:
    turns = iter(range(size - 1))

    def script(request: Any) -> Any:
        model.requests.clear()
        if len(request.text) > 3 * 32_000:
            raise RuntimeError("the prompt has outgrown the context")
        return next((calls(("page", {"n": n})) for n in turns), "Done") if request.tools else "Notes"

    with ModelServer(script) as model:
        config = model.config({"context": 32_000}, specialists={"default": {"max_turns": size}})
        async with _runtime(home, **config) as runtime:
            await run(runtime, [{"id": "warm", "task": "Say something"}])
            with meter:
                await run(runtime, [{"id": "agent", "task": "Read", "tools": ["page"]}])


async def _equal_writes(home: Path, size: int, meter: Meter) -> None:
    async with _runtime(home) as runtime:
        await run(runtime, [{"id": "q", "ask": "?"}], "waiting", id="r")
        waiting = await runtime.get("r")
        with meter:
            await waiting.amend([{"id": "a", "for_each": f"${{range({size})}}", "tool": "mint"}])
            if (await waiting.result()).usage.tool_calls != size:
                raise RuntimeError("not every write was made")


async def _failing_undos(home: Path, size: int, meter: Meter) -> None:
    async with _runtime(home) as runtime:
        plan = [{"id": "a", "for_each": f"${{range({size})}}", "tool": "mint"}, {"id": "q", "ask": "?"}]
        await run(runtime, plan, "waiting", id="r")
        with meter:
            if len((await (await runtime.get("r")).rollback()).not_undone) != size:
                raise RuntimeError("not every undo failed")


async def _catalogue(home: Path, size: int, meter: Meter) -> None:
    async def nothing() -> int:
        return 1

    async with _runtime(home, [tool(nothing, effect="read", name=f"t{n}") for n in range(size)]) as runtime:
        await run(runtime, [{"id": "a", "tool": "t0"}])
        with meter:
            for _ in range(100):
                await run(runtime, [{"id": "a", "tool": "t0"}])


async def _plan_file(home: Path, size: int, meter: Meter) -> None:
    text = "".join(f"- {{id: s{n}, output: [?x={n}]}}\n" for n in range(size))
    with meter:
        read(text)


Case = Callable[[Path, int, Meter], Awaitable[None]]

# The work, the smaller size, and how many times the CPU and the memory may grow: about 10, or hardly at all.
CASES: list[tuple[str, Case, int, float, float]] = [
    ("Ended runs with a time budget", _ended_runs, 20, 13, 2),
    ("100 reports of 100 kB items, as the Orchestrator makes them", _result, 100, 13, 13),
    ("An agent's turns", _agent, 20, 13, 13),
    ("Equal writes after an amend", _equal_writes, 500, 13, 13),
    ("Failing undos", _failing_undos, 500, 13, 13),
    ("Tools, for 100 one-step runs", _catalogue, 200, 2, 2),
    ("Steps in a file for the slower YAML parser", _plan_file, 200, 13, 13),
]


async def growth(bench: Bench) -> list[Row]:
    rows = []
    for work, case, full, most_cpu, most_memory in CASES:
        small = bench.size(full, 2)
        await case(bench.folder(), 2, Meter(trace=False))
        journal = {}
        for unit, most in (("s of CPU", most_cpu), ("MB at the peak", most_memory)):
            samples = {}
            for size in (small, 10 * small):
                meter, home = Meter(trace=unit != "s of CPU"), bench.folder()
                await case(home, size, meter)
                samples[f"{size:,}"] = [meter.used]
                journal[f"{size:,}"] = [sum(file.stat().st_size for file in home.glob("journal*")) / 2**20]
            rows.append(_row(work, unit, samples, most))
        if case in (_agent, _catalogue):
            rows.append(_row(work, "MB of journal", journal, most_cpu))
    return rows


def _row(work: str, unit: str, samples: dict[str, list[float]], most: float) -> Row:
    (few,), (many,) = samples.values()
    return Row(work, unit, samples, many / few, "times", at_most=most)
