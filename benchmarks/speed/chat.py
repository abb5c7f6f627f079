"""Threads: the wait for a reply's first word, and what a message costs as its thread grows. The model is scripted."""

import asyncio
import time
from collections.abc import Iterator
from statistics import median, quantiles

from benchmarks.speed.bench import Bench, Row
from planray import Runtime
from tests.support.model_server import ModelServer


async def first_word(bench: Bench) -> list[Row]:
    """From sending a message to its first text, with a model whose first word comes at once."""

    def reply() -> Iterator[str]:
        yield "Hello"
        time.sleep(0.3)
        yield " there"

    many = bench.size(100, 3)
    with ModelServer(lambda _: reply()) as model:
        async with bench.runtime(config=model.config()) as runtime:
            await _until_text(runtime, "warm")
            alone = [await _until_text(runtime, "alone") for _ in range(4 * bench.repeats)]
            together = await asyncio.gather(*(_until_text(runtime, f"t{number}") for number in range(many)))
    slowest = quantiles(together, n=20, method="inclusive")[-1]
    return [
        Row("First word, one thread", "s", {"Planray": alone}, 1000 * median(alone), "ms, median", at_most=30),
        Row(f"First word, {many} at once", "s", {"Planray": together}, 1000 * slowest, "ms, p95", at_most=150),
    ]


async def _until_text(runtime: Runtime, thread: str) -> float:
    began = time.perf_counter()
    run = await runtime.chat("Hello", thread=thread)
    times = [time.perf_counter() async for item in run.stream() if item.type == "text"]
    return times[0] - began


async def long_thread(bench: Bench) -> list[Row]:
    """The processor time of each message, in process. A thread is first summarised after its hundredth."""
    length, seconds = bench.size(1000, 10), []
    with ModelServer(lambda _: "An answer of a few words.") as model:
        async with bench.runtime(config=model.config(), in_process=True) as runtime:
            for number in range(length + 1):
                began = time.process_time()
                result = await (await runtime.chat(f"Message {number}", thread="t")).result()
                seconds.append(time.process_time() - began)
                if result.status != "succeeded":
                    raise RuntimeError(f"the run is {result.status}: {result.error}")
    tenth = length // 10
    samples = {"second tenth": seconds[tenth + 1 : 2 * tenth + 1], "last tenth": seconds[-tenth:]}
    early, late = map(median, samples.values())
    return [Row(f"A message in a thread of {length:,}", "s", samples, late / early, "times as long", at_most=1.2)]
