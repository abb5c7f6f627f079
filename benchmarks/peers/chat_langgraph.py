"""The wait for a reply's first word on LangGraph, with its SQLite checkpointer and `durability="sync"`.

Run as `SCRIPT MODEL_URL FOLDER TIMES MANY`. It prints the seconds of each wait, for one thread and for MANY at once.
"""

import asyncio
import json
import sys
import time
from typing import Any

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

URL, FOLDER, TIMES, MANY = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])


async def main() -> None:
    model = ChatOpenAI(model="scripted", base_url=URL, api_key="scripted")

    async def reply(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await model.ainvoke(state["messages"])]}

    async with AsyncSqliteSaver.from_conn_string(f"{FOLDER}/langgraph.db") as saver:
        graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(checkpointer=saver)

        async def until_text(thread: str) -> float:
            began, config = time.perf_counter(), {"configurable": {"thread_id": thread}}
            stream = graph.astream({"messages": ["Hello"]}, config, stream_mode="messages", durability="sync")
            pieces = [(time.perf_counter(), piece.content) async for piece, _ in stream if piece.content]
            if "".join(text for _, text in pieces) != "Hello there":
                raise SystemExit(f"wrong output: {pieces}")
            return pieces[0][0] - began

        await asyncio.gather(*(until_text(f"warm{number}") for number in range(MANY)))
        alone = [await until_text("alone") for _ in range(TIMES)]
        together = await asyncio.gather(*(until_text(f"t{number}") for number in range(MANY)))
    print(json.dumps([alone, together]))


asyncio.run(main())
