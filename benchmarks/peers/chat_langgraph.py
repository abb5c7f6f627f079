"""The wait for a reply's first word on LangGraph, with its SQLite checkpointer and `durability="sync"`.

Run as `SCRIPT MODEL_URL FOLDER MANY TOOLS`. For each name on its input it prints a round, and one of its client alone.
"""

import asyncio
import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from chat_timing import one_round, together
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

URL, FOLDER, MANY, TOOLS = sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])


async def main() -> None:
    model = ChatOpenAI(model="scripted", base_url=URL, api_key="scripted").bind_tools(TOOLS)
    histories: dict[str, list[tuple[str, str]]] = defaultdict(list)

    async def direct(thread: str) -> AsyncIterator[str]:
        async for piece in model.astream([*histories[thread], ("user", "Hello")]):
            yield piece.content
        histories[thread] += [("user", "Hello"), ("assistant", "Hello there")]

    async def reply(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    async with AsyncSqliteSaver.from_conn_string(f"{FOLDER}/langgraph.db") as saver:
        graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(checkpointer=saver)

        async def through(thread: str) -> AsyncIterator[str]:
            config = {"configurable": {"thread_id": thread}}
            stream = graph.astream({"messages": ["Hello"]}, config, stream_mode="messages", durability="sync")
            async for piece, _ in stream:
                yield piece.content

        contenders = {"LangGraph": through, "LangGraph's client": direct}
        while name := (await asyncio.to_thread(sys.stdin.readline)).strip():
            timing = together if name == "warm" else one_round
            print(json.dumps({who: await timing(each, name, MANY) for who, each in contenders.items()}), flush=True)


asyncio.run(main())
