"""A support agent behind a chat box. README.md says how to run it."""

import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, Header, HTTPException
from fastapi.responses import PlainTextResponse, StreamingResponse

import planray

ORDERS = {"ana": {1: "a kettle, $40", 2: "a teapot, $25"}, "ben": {3: "a mug, $8"}}
MODEL = os.environ.get("MODEL", f"replay:{Path(__file__).parent / 'replies'}:openai-chat:scripted")
NOTES = {"waiting": "(Waiting for staff, or for an earlier message.)", "failed": "(Sorry, that failed.)"}
User = Annotated[str, Header(alias="X-User")]  # Put your own authentication here.


@planray.tool(effect="read")
def my_orders(ctx: planray.Context) -> dict[int, str]:
    """The customer's orders, by number."""
    return ORDERS.get(ctx.principal.name, {})


@planray.tool(risk="high")
def refund(order: int, ctx: planray.Context) -> str:
    """Refund one of the customer's orders."""
    if order not in ORDERS.get(ctx.principal.name, {}):
        raise planray.ToolError(f"the customer has no order {order}")
    return f"refunded {ORDERS[ctx.principal.name].pop(order)}"


runtime = planray.Runtime([my_orders, refund], model=MODEL, in_process=True)  # ORDERS is in this process.


async def lifespan(app: FastAPI):
    async with runtime:
        yield


app = FastAPI(lifespan=asynccontextmanager(lifespan))
app.add_exception_handler(planray.PlanrayError, lambda _, error: PlainTextResponse(str(error), 400))


@app.post("/chat")
async def chat(user: User, text: Annotated[str, Body(embed=True)]):
    run = await runtime.chat(text, thread="support", principal={"name": user})
    shown = (item async for item in run.stream() if item.type in ("text", "status_changed"))
    reply = (item.text if item.type == "text" else NOTES.get(item.status, "") async for item in shown)
    return StreamingResponse(reply, media_type="text/plain", headers={"X-Run": run.id})


@app.post("/approve/{run}/{wait}")
async def approve(user: User, run: str, wait: str):
    if user != "staff":
        raise HTTPException(403)
    await (resumed := await runtime.resume(run)).approve(wait, by=user)
    return (await resumed.result()).output
