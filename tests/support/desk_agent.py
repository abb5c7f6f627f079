"""A Pydantic AI agent as its user wrote it, with no word of Planray. Its model is scripted."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, ModelResponse, RunContext, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel


@dataclass
class Desk:
    ledger: Path
    customer: str
    die: bool = False


class Outcome(BaseModel):
    said: list[str]
    instructions: str


def note(desk, line):
    with desk.ledger.open("a") as ledger:
        ledger.write(f"{line}\n")


def script(messages, info):
    """Look two orders up together, refund one, and answer with all that the tools said."""
    said = [str(part.content) for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
    if not said:
        return ModelResponse([ToolCallPart("orders_total", {"order": order}) for order in (1, 2)])
    if len(said) == 2:
        return ModelResponse([ToolCallPart("refund", {"order": "2", "amount": said[1]})])
    return ModelResponse([ToolCallPart("final_result", {"said": said, "instructions": info.instructions})])


orders = FunctionToolset()


@orders.tool_plain
async def total(order: int) -> int:
    return order * 100


agent = Agent(FunctionModel(script), deps_type=Desk, output_type=Outcome, toolsets=[orders.prefixed("orders")])


@agent.instructions
def serve(ctx: RunContext[Desk]) -> str:
    return f"Serve {ctx.deps.customer}."


@agent.tool
def refund(ctx: RunContext[Desk], order: int, amount: int) -> str:
    note(ctx.deps, f"{ctx.deps.customer} {amount}")
    if ctx.deps.die:
        os.kill(os.getpid(), signal.SIGKILL)
    return f"refunded {amount}"
