"""Threads: the wait for a reply's first word, and what a message costs as its thread grows.

The model is scripted, and is this module run as a process of its own, so that its work is charged to no contender.
"""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import Any

from benchmarks.speed.bench import Bench, Row
from benchmarks.speed.contest import PEERS
from planray import Runtime
from tests.support.model_server import MODEL, ModelServer

_ALONE_IN_A_ROUND = 5


@contextmanager
def _model(pause: float) -> Iterator[dict[str, Any]]:
    """Gives settings for a model that says "Hello" at once, and " there" after the pause."""
    command, root = [sys.executable, "-m", __name__, str(pause)], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield json.loads(process.stdout.readline())


async def first_word(bench: Bench) -> list[Row]:
    """From sending a message to its first text. With no peers' environment, Planray is timed alone."""
    many, alone, together = bench.size(100, 3), dict[str, list[float]](), dict[str, list[float]]()
    with _model(pause=0.3) as config:
        async with bench.runtime(config=config) as runtime:
            await _round(runtime, "warm", many)
            for number in range(bench.repeats):
                timed = {"Planray": await _round(runtime, f"round{number}", many)}
                if bench.peers:
                    timed["LangGraph"] = await asyncio.to_thread(_langgraph, bench, config, many)
                for name, (one, several) in timed.items():
                    alone.setdefault(name, []).extend(1000 * seconds for seconds in one)
                    together.setdefault(name, []).append(1000 * quantiles(several, n=20, method="inclusive")[-1])
    return [
        Row("First word, one thread", "ms", alone, median(alone["Planray"]), "ms, median", at_most=30),
        Row(f"First word, {many} at once", "ms at p95", together, median(together["Planray"]), "ms", at_most=150),
    ]


async def _round(runtime: Runtime, name: str, many: int) -> list[list[float]]:
    alone = [await _until_text(runtime, name) for _ in range(_ALONE_IN_A_ROUND)]
    return [alone, await asyncio.gather(*(_until_text(runtime, f"{name}-{number}") for number in range(many)))]


async def _until_text(runtime: Runtime, thread: str) -> float:
    began = time.perf_counter()
    run = await runtime.chat("Hello", thread=thread)
    pieces = [(time.perf_counter(), item.text) async for item in run.stream() if item.type == "text"]
    if "".join(text for _, text in pieces) != "Hello there":
        raise RuntimeError(f"wrong output: {pieces}")
    return pieces[0][0] - began


def _langgraph(bench: Bench, config: dict[str, Any], many: int) -> list[list[float]]:
    url = config["model"][MODEL]["base_url"]
    command = [bench.peers, PEERS / "chat_langgraph.py", url, bench.folder(), _ALONE_IN_A_ROUND, many]
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True, timeout=900)
    seconds: list[list[float]] = json.loads(done.stdout.splitlines()[-1])
    return seconds


async def long_thread(bench: Bench) -> list[Row]:
    """Processor time and stored bytes for each message, in process, summaries included.

    Two threads, one ten times as long, take their messages in turns, so that a drift in speed falls on both.
    """
    short = bench.size(100, 2)
    seconds: dict[int, list[float]] = {short: [], 10 * short: []}
    with _model(pause=0) as config:
        async with (
            bench.runtime(config=config, in_process=True) as few,
            bench.runtime(config=config, in_process=True) as lots,
        ):
            runtimes = {short: few, 10 * short: lots}
            for runtime in runtimes.values():
                await _processor_time(runtime, "warm", 0)
            for length in [short, *[10 * short] * 10] * short:
                seconds[length].append(await _processor_time(runtimes[length], "t", len(seconds[length])))
            sizes = {length: await _stored(runtime) / (length + 1) for length, runtime in runtimes.items()}
    costs = {"ms of CPU": {length: 1000 * fmean(each) for length, each in seconds.items()}, "bytes stored": sizes}
    return [
        Row(
            f"A message in a thread of {10 * short:,} against {short}, {unit}",
            unit,
            {f"{length:,} messages": [cost] for length, cost in by_length.items()},
            by_length[10 * short] / by_length[short],
            "times as much",
            at_most=1.1,
        )
        for unit, by_length in costs.items()
    ]


async def _processor_time(runtime: Runtime, thread: str, number: int) -> float:
    began = time.process_time()
    result = await (await runtime.chat(f"Message {number:04}", thread=thread)).result()
    if result.status != "succeeded":
        raise RuntimeError(f"the run is {result.status}: {result.error}")
    return time.process_time() - began


async def _stored(runtime: Runtime) -> int:
    """The bytes of events and values, which the size of a small database's file would hide."""
    read = "SELECT (SELECT sum(length(events)) FROM batches) + (SELECT sum(length(data)) FROM blobs)"
    return int((await runtime._journal._database.rows(read))[0][0])


def _reply(pause: float) -> Iterator[str]:
    yield "Hello"
    time.sleep(pause)
    yield " there"


if __name__ == "__main__":
    with ModelServer(lambda _: _reply(float(sys.argv[1]))) as server:
        print(json.dumps(server.config()), flush=True)
        sys.stdin.read()
