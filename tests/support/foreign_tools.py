"""Tools as users of other libraries have them, at the top level of a module."""

import sqlite3

from langchain_core.tools import ToolException, tool
from pydantic_ai import FunctionToolset, ModelRetry, RunContext

import planray

weather = FunctionToolset()


@weather.tool
def temperature(ctx: RunContext[dict], city: str) -> float:
    """The temperature in a city."""
    if city not in ctx.deps:
        raise ModelRetry(f"nothing is known of {city}")
    return ctx.deps[city]


@tool
def split(text: str) -> list[str]:
    """The words of a text."""
    if not text:
        raise ToolException("there is no text")
    return text.split()


class Ledger:
    """It holds a connection, so it cannot be pickled."""

    def __init__(self):
        self._database = sqlite3.connect(":memory:", check_same_thread=False)

    def total(self, a: int, b: int) -> int:
        return self._database.execute("select ? + ?", (a, b)).fetchone()[0]


ledger = Ledger()
TOOLS = planray.tools_from([weather, split, ledger], deps={"Oslo": 3.5}, effect="read")
