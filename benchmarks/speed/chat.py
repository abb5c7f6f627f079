"""Threads: the wait for a reply's first word, and what a message costs as its thread grows.

The model is scripted, and is this module run as a process of its own, so that its work is charged to no contender.
"""

import asyncio
import gc
import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import Any

from benchmarks.peers.chat_timing import Reply, one_round, together
from benchmarks.speed.bench import Bench, Row
from benchmarks.speed.contest import PEERS
from planray import Runtime
from tests.support.model_server import MODEL, ModelServer


@contextmanager
def _model(pause: float) -> Iterator[dict[str, Any]]:
    """Gives settings for a model that says "Hello" at once, and " there" after the pause."""
    command, root = [sys.executable, "-m", __name__, str(pause)], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield json.loads(process.stdout.readline())


async def first_word(bench: Bench) -> list[Row]:
    """From sending a message to its first text, less the same for the model's client when it is called directly."""
    many, rounds = bench.size(100, 3), list[dict[str, dict[str, list[float]]]]()
    with _model(pause=0.3) as config:
        async with bench.runtime(config=config) as runtime:
            url, tools = config["model"][MODEL]["base_url"], _offered(runtime)
            contenders = {"Planray": partial(_through, runtime), "Planray's client": _direct(url, tools)}
            with _langgraph(bench, url, many, tools) as langgraph:
                for each in contenders.values():
                    await together(each, "warm", many)
                await asyncio.to_thread(langgraph, "warm")
                for name in (f"round{number}" for number in range(bench.repeats)):
                    timed = {who: await one_round(each, name, many) for who, each in contenders.items()}
                    rounds.append(timed | await asyncio.to_thread(langgraph, name))

    def row(work: str, unit: str, figures: Callable[[dict[str, list[float]]], list[float]], most: float) -> Row:
        samples = {who: [figure for timed in rounds for figure in figures(timed[who])] for who in rounds[0]}
        added = median(samples["Planray"]) - median(samples["Planray's client"])
        return Row(f"First word, {work}", unit, samples, added, "ms added", at_most=most)

    return [
        row("one thread", "ms", lambda timed: timed["alone"], 30),
        row(f"{many} threads in the same instant", "ms at p95", lambda timed: [_p95(timed["together"])], 150),
        row(f"{many} threads, each at its own moment", "ms at p95", lambda timed: [_p95(timed["paced"])], 150),
    ]


def _p95(samples: list[float]) -> float:
    return quantiles(samples, n=20, method="inclusive")[-1]


async def _through(runtime: Runtime, thread: str) -> AsyncIterator[str]:
    async for item in (await runtime.chat("Hello", thread=thread)).stream():
        if item.type == "text":
            yield item.text


def _offered(runtime: Runtime) -> list[dict[str, Any]]:
    """The tools that Planray shows the model. Every contender sends them."""
    specs = runtime._control.catalog.values()
    return [{"name": spec.name, "description": spec.description, "parameters": spec.parameters} for spec in specs]


def _direct(url: str, tools: list[dict[str, Any]]) -> Reply:
    """Pydantic AI's client, which is Planray's, with each thread's history in memory."""
    from pydantic_ai import ModelRequest, ModelResponse, TextPart, ToolDefinition, direct
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="scripted"))
    offered = ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=tool["name"],
                description=tool["description"],
                parameters_json_schema=tool["parameters"],
                strict=False,
            )
            for tool in tools
        ]
    )
    histories: dict[str, list[ModelRequest | ModelResponse]] = defaultdict(list)

    async def reply(thread: str) -> AsyncIterator[str]:
        history = histories[thread]
        history.append(ModelRequest.user_text_prompt("Hello"))
        async with direct.model_request_stream(client, history, model_request_parameters=offered) as stream:
            async for event in stream:
                if event.event_kind == "part_start":
                    yield event.part.content
                elif event.event_kind == "part_delta":
                    yield event.delta.content_delta
        history.append(ModelResponse([TextPart("Hello there")]))

    return reply


@contextmanager
def _langgraph(bench: Bench, url: str, many: int, tools: list[dict[str, Any]]) -> Iterator[Callable[[str], Any]]:
    """Gives a function that has LangGraph do the round of this name. With no peers' environment, it does nothing."""
    if not bench.peers:
        yield lambda _: {}
        return
    command = list(map(str, [bench.peers, PEERS / "chat_langgraph.py", url, bench.folder(), many, json.dumps(tools)]))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(name: str) -> Any:
            assert process.stdout
            print(name, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


async def long_thread(bench: Bench) -> list[Row]:
    """Processor time and stored bytes for each message, in process, the model's client and summaries included.

    Two threads, one ten times as long, take their messages in turns, so that a drift in speed falls on both. A prompt
    grows until a summary shortens it, so each then takes enough further messages for two summaries.
    """
    short, further = bench.size(100, 2), bench.size(152, 2)
    long, seconds = 10 * short, defaultdict[int, list[float]](list)
    with _model(pause=0) as config:
        async with (
            bench.runtime(config=config, in_process=True) as few,
            bench.runtime(config=config, in_process=True) as lots,
        ):
            runtimes = {short: few, long: lots}

            async def send(lengths: list[int]) -> None:
                for length in lengths:
                    seconds[length].append(await _processor_time(runtimes[length], "t", len(seconds[length])))

            for runtime in runtimes.values():
                await _processor_time(runtime, "warm", 0)
            # One collection through all the imported modules costs as much as twenty messages, on either side by luck.
            gc.freeze()
            try:
                await send([short, *[long] * 10] * short)
                sizes = {length: await _stored(runtime) / (length + 1) for length, runtime in runtimes.items()}
                await send([short, long] * further)
            finally:
                gc.unfreeze()
    so_far = {length: 1000 * fmean(each[:length]) for length, each in seconds.items()}
    more = {length: 1000 * fmean(each[length:]) for length, each in seconds.items()}
    costs = [("A further", "ms of CPU", more), ("The mean", "ms of CPU", so_far), ("The mean", "bytes stored", sizes)]
    return [
        Row(
            f"{which} message in a thread of {long:,} against {short}, {unit}",
            unit,
            {f"{length:,} messages": [cost] for length, cost in by_length.items()},
            by_length[long] / by_length[short],
            "times as much",
            at_most=1.1,
        )
        for which, unit, by_length in costs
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
