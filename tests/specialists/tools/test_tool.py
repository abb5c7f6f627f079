import asyncio
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from ipaddress import IPv4Address
from typing import Annotated, Required, TypedDict

import pytest
from pydantic import BaseModel, Field

from planray import Context, PlanrayError, ToolError, tool
from planray.specialists.tools.resources import Resources
from planray.specialists.tools.tool import resource


class Receipt(BaseModel):
    id: str = Field(alias="receiptId")
    amount: Decimal


def test_a_tool_is_a_low_risk_write_and_still_a_function():
    @tool
    def double(n: int) -> int:
        """Twice n."""
        return 2 * n

    spec = double.spec
    assert (spec.name, spec.effect, spec.risk, spec.specialist) == ("double", "write", "low", "default")
    assert (double(4), double.__doc__, spec.returns) == (8, "Twice n.", {"type": "integer"})


def test_a_numpy_docstring_describes_the_parameters():
    @tool
    def find(days: int, shop: str, city: str):
        """Find orders.

        Parameters
        ----------
        days : int
            How late,
            at least.
        shop, city : str
            Where to look.

        Returns
        -------
        days : list
            Not a parameter.
        """

    described = {name: schema.get("description") for name, schema in find.spec.parameters["properties"].items()}
    assert described == {"days": "How late, at least.", "shop": "Where to look.", "city": "Where to look."}


@pytest.mark.parametrize(
    "docstring",
    [
        "Find orders.\n\nArgs:\n    days (int): How late,\n        at least.\n    json: The format.",
        "Find orders.\n\n:param int days: How late,\n    at least.\n:param json: The format.",
    ],
)
def test_the_schema_comes_from_annotations_and_the_docstring(docstring):
    def find(days: Annotated[int, Field(gt=0)], ctx: Context, json: bool = False): ...

    find.__doc__ = docstring
    spec = tool(find).spec
    assert spec.description == "Find orders."
    assert spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["days"],
        "properties": {
            "days": {"type": "integer", "exclusiveMinimum": 0, "description": "How late, at least."},
            "json": {"type": "boolean", "default": False, "description": "The format."},
        },
    }


def test_a_date_that_is_given_for_a_string_is_not_shown_as_one():
    @tool
    def note(text: str): ...

    with pytest.raises(ToolError, match='valid string, but it is the date "2026-01-02"'):
        note.convert({"text": date(2026, 1, 2)})


def test_arguments_are_converted_and_claimed_with_their_defaults():
    @tool
    def book(day: date, amount: Decimal, host: IPv4Address, seats: tuple[int, ...] = (1,), n: int = Field(3)): ...

    converted = book.convert({"day": "2026-01-02", "amount": 19.99, "host": "127.0.0.1"})
    same = {"day": date(2026, 1, 2), "amount": Decimal("19.99"), "n": 3}
    assert converted.kwargs == same | {"host": IPv4Address("127.0.0.1"), "seats": (1,)}
    assert converted.plain() == same | {"host": "127.0.0.1", "seats": [1]}


def test_every_bad_argument_is_named():
    @tool
    def book(day: date, seats: list[int]): ...

    with pytest.raises(ToolError) as caught:
        book.convert({"seats": [1, "many"], "dya": 1})
    assert caught.value.code == "invalid_arguments"
    for words in (
        "args.day is missing",
        "args.seats[1]: ",
        '"many"',
        "args.dya is not a parameter (it takes day, seats)",
    ):
        assert words in str(caught.value)


def test_a_tool_with_keyword_arguments_takes_any():
    @tool
    def tag(name: str, ctx, **labels):
        return name, ctx.key, labels

    assert tag.invoke(tag.convert({"name": "a", "colour": "red"}).kwargs, Context("k")) == ("a", "k", {"colour": "red"})


def test_a_bound_method_is_a_tool():
    class Counter:
        def add(self, n: int):
            return self, n

    counter = Counter()
    add = tool(counter.add)
    assert add.invoke(add.convert({"n": "1"}).kwargs, Context()) == (counter, 1)


def test_annotations_written_as_text_may_name_local_classes():
    @dataclass
    class Point:
        x: int

    @tool
    def move(points: "list[Point]", context: "Context"): ...

    assert move.convert({"points": [{"x": "1"}]}).kwargs == {"points": [Point(1)]}


def test_a_compensator_is_a_hidden_tool_that_takes_the_result():
    @tool(risk="high", specialist="billing", permissions=["refunds"], rate="1/s")
    def pay(amount: Decimal) -> Receipt: ...

    @pay.compensate(effect="idempotent")
    def take_back(receipt: Receipt):
        return receipt

    @take_back.reconcile
    def find(found: Receipt):
        return found.id

    spec = take_back.spec
    assert (pay.spec.compensator, pay.spec.reconciles) == ("pay/undo", False)
    assert (spec.name, spec.hidden, spec.effect, spec.risk) == ("pay/undo", True, "idempotent", "low")
    assert (spec.specialist, spec.permissions, spec.reconciles) == ("billing", ["refunds"], True)
    kwargs = take_back.convert({"result": {"id": "r1", "amount": Decimal(5)}}).kwargs
    assert take_back.invoke(kwargs, Context()) == Receipt(receiptId="r1", amount=5)
    assert take_back.reconciler(kwargs, Context()) == "r1"


def yields():
    yield


def unknowable(lock: threading.Thread): ...


def undefined(order: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: tool(effect="reed")(lambda: 1), r"test_tool.py:\d+: effect: .*'read'"),
        (lambda: tool(rate="fast")(lambda: 1), "rate: "),
        (lambda: tool(retries=3), "no option `retries`"),
        (lambda: tool("name"), "options by name"),
        (lambda: tool(yields), "not yield"),
        (lambda: tool(lambda *ids: 1), "`ids` cannot be positional"),
        (lambda: tool(lambda self: 1), r"tool\(instance.method\)"),
        (lambda: tool(unknowable).spec, r"test_tool.py:\d+: .*Thread"),
        (lambda: tool(undefined).spec, "'Missing' is not defined"),
        (lambda: tool(lambda order: 1).reconcile(lambda ordre: 1), "`ordre` is not a parameter"),
        (lambda: tool(lambda order: 1).compensate(lambda order, result: 1), "one argument"),
        (lambda: resource(lambda: 1), "must `yield`"),
    ],
)
def test_a_mistaken_declaration_says_what_is_wrong(declare, words):
    with pytest.raises(PlanrayError, match=words):
        declare()


async def test_resources_open_once_and_close_in_reverse_order():
    log = []

    @resource
    def database():
        log.append("open database")
        yield "database"
        log.append("close database")

    @resource
    async def client():
        async with asyncio.TaskGroup():
            log.append("open client")
            yield "client"
        log.append("close client")

    ctx = Context(resources=Resources(asyncio.get_running_loop()))
    values = await asyncio.gather(ctx.use(database), asyncio.to_thread(ctx.use_sync, database), ctx.use(database))
    assert (values, await ctx.use(client)) == (["database"] * 3, "client")
    with pytest.raises(PlanrayError, match=r"await ctx\.use"):
        ctx.use_sync(client)
    await ctx.resources.close()
    assert log == ["open database", "open client", "close client", "close database"]


async def test_a_resource_that_fails_to_open_is_tried_again():
    outcomes = [ConnectionError("down"), None]

    @resource
    async def client():
        if error := outcomes.pop(0):
            raise error
        yield "client"

    ctx = Context(resources=Resources(asyncio.get_running_loop()))
    with pytest.raises(ConnectionError):
        await ctx.use(client)
    assert await ctx.use(client) == "client"
    await ctx.resources.close()


def test_a_reconciler_fences_only_if_it_says_so_and_can_see_the_key():
    @tool
    def pay(ctx: Context) -> None: ...

    pay.reconcile()(lambda ctx: None)
    assert (pay.spec.reconciles, pay.spec.fences) == (True, False)
    pay.reconcile(fences=True)(lambda ctx: None)
    assert pay.spec.fences
    with pytest.raises(PlanrayError, match="must both take `ctx`"):
        pay.reconcile(fences=True)(lambda: None)
    with pytest.raises(PlanrayError, match=r"write @pay\.reconcile or"):
        pay.reconcile(True)


async def parcel_status(carrier: str, parcel: str, account_key: str, **more) -> list:
    """Where a parcel is."""
    return [carrier, parcel, account_key]


async def test_what_a_partial_binds_is_in_no_schema_and_no_plan_can_change_it():
    bound = tool(partial(parcel_status, "dhl", account_key="k-4711"))
    converted = bound.convert({"parcel": "p1"})
    assert (bound.name, bound.spec.description) == ("parcel_status", "Where a parcel is.")
    assert list(bound.spec.parameters["properties"]) == list(converted.plain()) == ["parcel"]
    assert "k-4711" not in f"{bound.spec}{bound.function.place}"
    overriding = bound.convert({"parcel": "p1", "account_key": "mine"}).kwargs
    assert await bound.invoke(overriding, Context()) == ["dhl", "p1", "k-4711"]


def test_the_context_and_the_result_may_be_imported_only_for_type_checkers():
    names = {"__name__": __name__, "tool": tool}
    exec("from __future__ import annotations\n@tool\ndef f(n: int, ctx: Context) -> Invoice: return ctx.key", names)
    assert names["f"].invoke(names["f"].convert({"n": "1"}).kwargs, Context(key="k")) == "k"
    exec("from __future__ import annotations\n@tool\ndef g(invoice: Invoice): ...", names)
    with pytest.raises(PlanrayError, match=r"'Invoice' is not defined; .* outside `if TYPE_CHECKING`"):
        names["g"].convert({})


class Line(TypedDict, total=False):
    amount: Required[Decimal]
    parts: "list[Line]"


def test_a_typed_dict_from_typing_is_a_parameter_at_any_depth():
    @tool
    def bill(lines: list[Line] | None): ...

    converted = bill.convert({"lines": [{"amount": "1.10", "parts": [{"amount": 2}]}]})
    assert repr(converted.kwargs["lines"]) == "[{'amount': Decimal('1.10'), 'parts': [{'amount': Decimal('2')}]}]"
    with pytest.raises(ToolError, match=r"args\.lines\[0\]\.amount is missing"):
        bill.convert({"lines": [{}]})


async def test_a_context_outside_a_run_serves_a_unit_test_and_refuses_what_a_run_would():
    ctx = Context(saved=1)
    ctx.progress(Decimal("0.5"), 2)
    await ctx.save(2)
    assert (ctx.saved, ctx.cancelled) == (2, False)
    with pytest.raises(ValueError, match="finite"):
        ctx.progress(1, float("nan"))
    with pytest.raises(PlanrayError, match=r"must write `await ctx\.save"):
        Context(resources=Resources(asyncio.get_running_loop())).save_sync(1)
