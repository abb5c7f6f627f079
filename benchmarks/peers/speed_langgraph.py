"""No-op steps on LangGraph, with its SQLite or PostgreSQL checkpointer and `durability="sync"`.

The last two arguments choose the API (`graph` or `functional`) and the style (`threads` or `asyncio`).
"""

import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from psycopg_pool import AsyncConnectionPool
from timing import DATABASE, FOLDER, LENGTH, OPTIONS, WORK, measure

API, ASYNC = OPTIONS[0], OPTIONS[1] == "asyncio"


class State(TypedDict):
    value: int
    values: Annotated[list[int], operator.add]


def styled(function: Any) -> Any:
    async def coroutine(value: Any) -> Any:
        return function(value)

    return coroutine if ASYNC else function


def graph(saver: Any) -> Any:
    builder = StateGraph(State)
    if WORK == "fan_out":
        builder.add_node("step", styled(lambda state: {"values": [state["value"] + 1]}))
        builder.add_conditional_edges(START, lambda _: [Send("step", {"value": n}) for n in range(LENGTH)])
    else:
        builder.add_sequence([(f"s{n}", styled(lambda state: {"value": state["value"] + 1})) for n in range(LENGTH)])
        builder.add_edge(START, "s0")
    return builder.compile(checkpointer=saver)


def functional(saver: Any) -> Any:
    step = task(name="step")(styled(lambda value: value + 1))

    def with_threads(state: State) -> dict[str, Any]:
        if WORK == "fan_out":
            return {"values": [future.result() for future in [step(n) for n in range(LENGTH)]]}
        value = 0
        for _ in range(LENGTH):
            value = step(value).result()
        return {"value": value}

    async def with_asyncio(state: State) -> dict[str, Any]:
        if WORK == "fan_out":
            return {"values": await asyncio.gather(*map(step, range(LENGTH)))}
        value = 0
        for _ in range(LENGTH):
            value = await step(value)
        return {"value": value}

    return entrypoint(checkpointer=saver)(with_asyncio if ASYNC else with_threads)


async def drive(saver: Any) -> None:
    flow = (graph if API == "graph" else functional)(saver)

    def start(id: str) -> Any:
        config = {"configurable": {"thread_id": id}, "recursion_limit": LENGTH + 10}
        return (flow.ainvoke if ASYNC else flow.invoke)({"value": 0}, config, durability="sync")

    async def runs(ids: list[str]) -> list[object]:
        with ThreadPoolExecutor(8) as threads:
            states = await asyncio.gather(*map(start, ids)) if ASYNC else list(threads.map(start, ids))
        return [state["values" if WORK == "fan_out" else "value"] for state in states]

    await measure(runs)


async def main() -> None:
    path = str(FOLDER / "langgraph.db")
    if DATABASE and ASYNC:
        # With a pool its calls do not take turns. The other saver's always do.
        options = {"autocommit": True, "prepare_threshold": 0}
        async with AsyncConnectionPool(DATABASE, min_size=8, kwargs=options, open=False) as pool:
            await (saver := AsyncPostgresSaver(pool)).setup()
            await drive(saver)
    elif DATABASE:
        with PostgresSaver.from_conn_string(DATABASE) as saver:
            saver.setup()
            await drive(saver)
    elif ASYNC:
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            await drive(saver)
    else:
        with SqliteSaver.from_conn_string(path) as saver:
            await drive(saver)


asyncio.run(main())
