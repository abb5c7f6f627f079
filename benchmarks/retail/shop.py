"""A fresh shop, and its 16 tools. Their rules are the policy's, and a call that is refused changes nothing."""

import contextlib
import functools
import json
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

from benchmarks.retail.records import Address, Item, Order, PaymentMethod, Product, User, Variant
from planray import PlanrayError, Tool, ToolError, tool
from planray.runtime.language.expressions import MappingLookup, evaluate

Call = tuple[str, dict[str, Any]]

READS = (
    "find_user_id_by_email",
    "find_user_id_by_name_zip",
    "get_user_details",
    "get_order_details",
    "get_product_details",
    "get_item_details",
    "list_all_product_types",
    "calculate",
)
WRITES = (
    "cancel_pending_order",
    "modify_pending_order_address",
    "modify_pending_order_items",
    "modify_pending_order_payment",
    "return_delivered_order_items",
    "exchange_delivered_order_items",
    "modify_user_address",
    "transfer_to_human_agents",
)
_ITEMS_MODIFIED = "pending (items modified)"


@functools.cache
def _database(folder: Path) -> Any:
    return json.loads((folder / "db.json").read_bytes())


class Shop:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._first = _database(folder)
        self._own: dict[tuple[str, str], Any] = {}
        """A copy of each record that a call has looked up. The rest are shared with every other shop."""

    @property
    def tools(self) -> list[Tool[..., Any]]:
        return [_as_tool(getattr(self, name), "read" if name in READS else "write") for name in (*READS, *WRITES)]

    def apply(self, calls: Iterable[Call]) -> list[Call]:
        """Make calls directly, with no runtime. Returns those that the shop did not refuse."""
        made = []
        for name, args in calls:
            with contextlib.suppress(ToolError):
                getattr(self, name)(**args)
                made.append((name, args))
        return made

    def changes(self) -> dict[str, Any]:
        """The records that differ from the database's, by id."""
        return {id: record for (table, id), record in self._own.items() if record != self._first[table][id]}

    def find_user_id_by_email(self, email: str) -> str:
        """The id of the user who has this email address."""
        return self._user_id(user for user in self._first["users"].values() if user["email"].lower() == email.lower())

    def find_user_id_by_name_zip(self, first_name: str, last_name: str, zip: str) -> str:
        """The id of the user who has this name and zip code."""
        name = first_name.lower(), last_name.lower()
        return self._user_id(
            user
            for id, user in self._first["users"].items()
            if (user["name"]["first_name"].lower(), user["name"]["last_name"].lower()) == name
            and self._user(id)["address"]["zip"] == zip
        )

    def get_user_details(self, user_id: str) -> User:
        """A user's profile, with their payment methods by id and the ids of their orders."""
        return self._user(user_id)

    def get_order_details(self, order_id: str) -> Order:
        """An order. Its id is like #W0000000, with the #."""
        return self._order(order_id)

    def get_product_details(self, product_id: str) -> Product:
        """A product, with its variants by item id."""
        product: Product = self._record("products", product_id)
        return product

    def get_item_details(self, item_id: str) -> Variant:
        """One variant of a product."""
        for id, product in self._first["products"].items():
            if item_id in product["variants"]:
                return self.get_product_details(id)["variants"][item_id]
        raise ToolError(f"there is no item {item_id}")

    def list_all_product_types(self) -> dict[str, str]:
        """The id of each product, by its name."""
        return dict(sorted((product["name"], id) for id, product in self._first["products"].items()))

    def calculate(self, expression: str) -> float:
        """The value of arithmetic such as (2.5 + 1) * 3, to two decimal places."""
        try:
            return round(float(evaluate(expression, MappingLookup({}))), 2)
        except (PlanrayError, TypeError, ValueError) as error:
            raise ToolError(f"that cannot be calculated: {error}") from None

    def cancel_pending_order(self, order_id: str, reason: Literal["no longer needed", "ordered by mistake"]) -> Order:
        """Cancel a pending order, and refund it to the method that paid."""
        order = self._order(order_id, "pending")
        for method, amount in _paid(order).items():
            self._charge(order, method, -amount)
        order["status"], order["cancel_reason"] = "cancelled", reason
        return order

    def modify_pending_order_address(
        self, order_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
    ) -> Order:
        """Change where a pending order is sent. As in stored addresses, state is like CA and country like USA."""
        order = self._order(order_id, "pending", _ITEMS_MODIFIED)
        order["address"] = Address(
            address1=address1, address2=address2, city=city, country=country, state=state, zip=zip
        )
        return order

    def modify_pending_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Order:
        """Replace each of item_ids, in a pending order, by the variant at the same place in new_item_ids. Once only."""
        order = self._order(order_id, "pending")
        swaps, difference = self._swaps(order, item_ids, new_item_ids, payment_method_id)
        self._charge(order, payment_method_id, difference)
        for item, new in swaps:
            item["item_id"], item["price"], item["options"] = new["item_id"], new["price"], new["options"]
        order["status"] = _ITEMS_MODIFIED
        return order

    def modify_pending_order_payment(self, order_id: str, payment_method_id: str) -> Order:
        """Pay for a pending order by another method, and refund the one that paid."""
        order = self._order(order_id, "pending")
        [(old, amount)] = _paid(order).items()
        if payment_method_id == old:
            raise ToolError("the order is already paid by that method")
        self._require_funds(order, payment_method_id, amount)
        self._charge(order, payment_method_id, amount)
        self._charge(order, old, -amount)
        return order

    def return_delivered_order_items(self, order_id: str, item_ids: list[str], payment_method_id: str) -> Order:
        """Request the return of items of a delivered order. An order can have one return or one exchange."""
        order = self._order(order_id, "delivered")
        if self._method(order, payment_method_id)["source"] != "gift_card" and payment_method_id not in _paid(order):
            raise ToolError("a refund goes to the method that paid, or to a gift card")
        _items(order, item_ids)
        order["status"] = "return requested"
        order["request"] = {"item_ids": sorted(item_ids), "payment_method_id": payment_method_id}
        return order

    def exchange_delivered_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Order:
        """Request the exchange of each of item_ids, in a delivered order, for the variant at the same place in
        new_item_ids. An order can have one return or one exchange.
        """
        order = self._order(order_id, "delivered")
        _, difference = self._swaps(order, item_ids, new_item_ids, payment_method_id)
        order["status"] = "exchange requested"
        order["request"] = {
            "item_ids": sorted(item_ids),
            "new_item_ids": sorted(new_item_ids),
            "payment_method_id": payment_method_id,
            "price_difference": difference,
        }
        return order

    def modify_user_address(
        self, user_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
    ) -> User:
        """Change a user's default address. As in stored addresses, state is like CA and country like USA."""
        user = self._user(user_id)
        user["address"] = Address(
            address1=address1, address2=address2, city=city, country=country, state=state, zip=zip
        )
        return user

    def transfer_to_human_agents(self, summary: str) -> str:
        """Hand the user to a person, with a summary of what they need."""
        return "Transferred."

    def _record(self, table: str, id: str) -> Any:
        if id not in self._first[table]:
            raise ToolError(f"there is no {table.removesuffix('s')} {id}")
        return self._own.setdefault((table, id), deepcopy(self._first[table][id]))

    def _user(self, id: str) -> User:
        user: User = self._record("users", id)
        return user

    def _user_id(self, found: Iterable[User]) -> str:
        for user in found:
            return user["user_id"]
        raise ToolError("there is no such user")

    def _order(self, id: str, *statuses: str) -> Order:
        order: Order = self._record("orders", id)
        if statuses and order["status"] not in statuses:
            raise ToolError(f"the order must be {statuses[0]}, and its status is {order['status']}")
        return order

    def _method(self, order: Order, id: str) -> PaymentMethod:
        if method := self._user(order["user_id"])["payment_methods"].get(id):
            return method
        raise ToolError(f"the user has no payment method {id}")

    def _require_funds(self, order: Order, method: str, amount: float) -> None:
        if self._method(order, method).get("balance", amount) < amount:
            raise ToolError("the gift card's balance is too low")

    def _charge(self, order: Order, id: str, amount: float) -> None:
        """A negative amount is a refund."""
        method = self._method(order, id)
        if "balance" in method:
            method["balance"] = round(method["balance"] - amount, 2)
        kind = "payment" if amount > 0 else "refund"
        order["payment_history"].append({"transaction_type": kind, "amount": abs(amount), "payment_method_id": id})

    def _swaps(
        self, order: Order, item_ids: list[str], new_item_ids: list[str], method: str
    ) -> tuple[list[tuple[Item, Variant]], float]:
        """Each item with its replacement, and how much more the replacements cost."""
        if len(item_ids) != len(new_item_ids):
            raise ToolError("item_ids and new_item_ids must be equally long")
        pairs, swaps = sorted(zip(item_ids, new_item_ids, strict=True)), []
        for item, (_, id) in zip(_items(order, [old for old, _ in pairs]), pairs, strict=True):
            new = self.get_product_details(item["product_id"])["variants"].get(id)
            if new is None or not new["available"]:
                raise ToolError(f"{id} is not an available variant of the product {item['product_id']}")
            if id == item["item_id"]:
                raise ToolError(f"the item {id} cannot be replaced by itself")
            swaps.append((item, new))
        difference = round(sum(new["price"] - item["price"] for item, new in swaps), 2)
        self._require_funds(order, method, difference)
        return swaps, difference


def _as_tool(method: Any, effect: Literal["read", "write"]) -> Tool[..., Any]:
    """A coroutine, so that calls which an agent makes together do not run on two threads at once."""

    @functools.wraps(method)
    async def call(**args: Any) -> Any:
        return deepcopy(method(**args))

    return tool(call, effect=effect, description=" ".join(method.__doc__.split()))


def _items(order: Order, ids: list[str]) -> list[Item]:
    """An id that is given twice means two of that item."""
    if not ids:
        raise ToolError("name at least one item")
    left, found = list(order["items"]), []
    for id in ids:
        place = next((place for place, item in enumerate(left) if item["item_id"] == id), None)
        if place is None:
            raise ToolError(f"the order has no item {id}, or not so many of it")
        found.append(left.pop(place))
    return found


def _paid(order: Order) -> dict[str, float]:
    """What each method has paid and not been refunded."""
    paid: dict[str, float] = {}
    for entry in order["payment_history"]:
        method, sign = entry["payment_method_id"], 1 if entry["transaction_type"] == "payment" else -1
        paid[method] = round(paid.get(method, 0) + sign * entry["amount"], 2)
    return {method: amount for method, amount in paid.items() if amount}
