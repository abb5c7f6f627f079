"""The suite's hooks. Each trial gets a stockroom of its own, so no approach sees what another ordered."""

from typing import Any

from planray import ToolError, tool


class Stockroom:
    def __init__(self) -> None:
        self.stock = {"bolt": 3, "hinge": 40, "washer": 7}
        self.orders: list[tuple[str, int]] = []
        self.tools = [tool(self.parts, effect="read"), tool(self.count, effect="read"), tool(self.order)]

    def parts(self) -> list[str]:
        """The names of all parts."""
        return list(self.stock)

    def count(self, part: str) -> int:
        """How many of a part are in stock."""
        if part not in self.stock:
            raise ToolError(f"there is no part called {part}")
        return self.stock[part]

    def order(self, part: str, quantity: int) -> None:
        """Order more of a part from its supplier."""
        self.orders.append((part, quantity))

    def state(self) -> dict[str, Any]:
        return {"orders": self.orders}


def environment(task: Any, options: dict[str, Any]) -> Stockroom:
    return Stockroom()
