"""The tools, the plans and the scripted model of the runs that journals have from 0.2 on."""

import os
from pathlib import Path

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from planray import Context, tool

POSTED = Path("posted")


@tool(effect="write")
def post(parcel: str) -> str:
    """Post a parcel. Nobody can look up whether it went."""
    with POSTED.open("a") as posted:
        print(parcel, file=posted)
    if os.environ.get("CRASH"):
        os._exit(9)
    return f"posted {parcel}"


@tool(effect="read")
def count(ctx: Context) -> int | None:
    """What an earlier attempt saved."""
    if os.environ.get("CRASH"):
        ctx.save_sync(60)
        os._exit(9)
    return ctx.saved


def reply(messages, info):
    """Posts the lamp whatever it is told, and answers with the result."""
    last = messages[-1].parts[-1]
    part = TextPart(last.content) if isinstance(last, ToolReturnPart) else ToolCallPart("post", {"parcel": "lamp"})
    return ModelResponse([part])


TOOLS, MODEL = [post, count], FunctionModel(reply)
COUNTING = [{"id": "count", "tool": "count"}]
WAITING = [
    {"id": "nap", "sleep": "5s"},
    {"id": "paid", "wait_for": "paid"},
    {"id": "sent", "wait_for": "sent", "depends_on": "paid"},
]
