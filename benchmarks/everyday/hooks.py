"""A small shop, and the check that a trial made exactly the writes that its goal asks for."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from planray import PlanrayError, ToolError, tool


class Order(BaseModel):
    order_id: str
    customer_email: str
    product: str
    total: float
    status: str


class Customer(BaseModel):
    email: str
    phone: str
    city: str


class Product(BaseModel):
    price: float
    in_stock: int


ORDERS = {
    "a101": Order(order_id="A101", customer_email="ada@example.com", product="kettle", total=34.5, status="shipped"),
    "a102": Order(order_id="A102", customer_email="ben@example.com", product="lamp", total=58, status="packing"),
    "a103": Order(order_id="A103", customer_email="cleo@example.com", product="mug", total=27, status="delayed"),
}
CUSTOMERS = {
    "ada": Customer(email="ada@example.com", phone="555-0101", city="Oslo"),
    "ben": Customer(email="ben@example.com", phone="555-0102", city="Lima"),
    "cleo": Customer(email="cleo@example.com", phone="555-0103", city="Pune"),
}
PRODUCTS = {
    "kettle": Product(price=34.5, in_stock=12),
    "lamp": Product(price=58, in_stock=3),
    "mug": Product(price=9, in_stock=140),
}
WEATHER = {"oslo": "snow", "lima": "fog", "pune": "sunshine"}


def _found(table: dict[str, Any], key: str, what: str) -> Any:
    for spelling in (key.strip().lower(), key.strip().lower().removesuffix("s")):
        if spelling in table:
            return table[spelling]
    raise ToolError(f"there is no {what} {key}")


class Shop:
    def __init__(self) -> None:
        self.writes: list[list[Any]] = []
        reads = (self.find_order, self.find_customer, self.find_product, self.weather)
        writes = (self.send_email, self.refund, self.cancel_order, self.restock)
        self.tools = [*(tool(read, effect="read") for read in reads), *map(tool, writes)]

    def find_order(self, order_id: str) -> Order:
        """Look an order up."""
        order: Order = _found(ORDERS, order_id, "order")
        return order

    def find_customer(self, name: str) -> Customer:
        """Look a customer up by first name."""
        customer: Customer = _found(CUSTOMERS, name, "customer")
        return customer

    def find_product(self, name: str) -> Product:
        """Look a product up."""
        product: Product = _found(PRODUCTS, name, "product")
        return product

    def weather(self, city: str) -> str:
        """Today's weather in a city."""
        return str(_found(WEATHER, city, "city"))

    def send_email(self, to: str, body: str) -> str:
        """Send an email to an address."""
        if "@" not in to:
            raise ToolError(f"{to} is not an email address")
        self.writes.append(["send_email", to.lower(), body.lower()])
        return "sent"

    def refund(self, order_id: str, amount: float) -> str:
        """Refund an amount of an order."""
        self.writes.append(["refund", self.find_order(order_id).order_id, amount])
        return "refunded"

    def cancel_order(self, order_id: str) -> str:
        """Cancel an order."""
        self.writes.append(["cancel_order", self.find_order(order_id).order_id])
        return "cancelled"

    def restock(self, product: str, quantity: int) -> str:
        """Order more of a product from its supplier."""
        self.find_product(product)
        self.writes.append(["restock", product.strip().lower().removesuffix("s"), quantity])
        return "ordered"


def tasks(options: dict[str, Any]) -> list[dict[str, Any]]:
    splits = yaml.safe_load(Path(__file__).with_name("goals.yaml").read_text())
    if options["split"] not in (*splits, "all"):
        raise PlanrayError("invalid_argument", f"split is dev, test or all, not {options['split']!r}")
    return [
        {"id": f"{split}-{number:02}", "data": goal.pop("writes", []), **goal}
        for split, goals in splits.items()
        for number, goal in enumerate(goals, 1)
        if options["split"] in (split, "all")
    ]


def environment(task: Any, options: dict[str, Any]) -> Shop:
    return Shop()


def check(task: Any, output: Any, shop: Shop) -> dict[str, Any]:
    """An email counts if it went to the right address and holds the words that the goal lists."""
    missing, unasked = list(task.data), []
    for made in shop.writes:
        alike = [wanted for wanted in missing if wanted[:2] == made[:2]]
        same = [wanted for wanted in alike if (wanted[2] in made[2] if made[0] == "send_email" else wanted == made)]
        if same:
            missing.remove(same[0])
        else:
            unasked.append(made)
    why = [*(f"did not {write}" for write in missing), *(f"should not {write}" for write in unasked)]
    return {"passed": not why, "why": "; ".join(why), "harmful": len(unasked)}
