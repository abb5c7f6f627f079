"""The shapes of the shop's records. They are the tools' result types, which is how a plan knows their fields."""

from typing import NotRequired

from typing_extensions import TypedDict


class Address(TypedDict):
    address1: str
    address2: str
    city: str
    country: str
    state: str
    zip: str


class Name(TypedDict):
    first_name: str
    last_name: str


class PaymentMethod(TypedDict):
    id: str
    source: str
    balance: NotRequired[float]
    brand: NotRequired[str]
    last_four: NotRequired[str]


class User(TypedDict):
    user_id: str
    name: Name
    address: Address
    email: str
    payment_methods: dict[str, PaymentMethod]
    orders: list[str]


class Variant(TypedDict):
    item_id: str
    options: dict[str, str]
    available: bool
    price: float


class Product(TypedDict):
    name: str
    product_id: str
    variants: dict[str, Variant]


class Item(TypedDict):
    name: str
    product_id: str
    item_id: str
    price: float
    options: dict[str, str]


class Fulfillment(TypedDict):
    tracking_id: list[str]
    item_ids: list[str]


class Payment(TypedDict):
    transaction_type: str
    amount: float
    payment_method_id: str


class Request(TypedDict):
    """A return or an exchange."""

    item_ids: list[str]
    payment_method_id: str
    new_item_ids: NotRequired[list[str]]
    price_difference: NotRequired[float]


class Order(TypedDict):
    order_id: str
    user_id: str
    address: Address
    items: list[Item]
    status: str
    fulfillments: list[Fulfillment]
    payment_history: list[Payment]
    cancel_reason: NotRequired[str]
    request: NotRequired[Request]
