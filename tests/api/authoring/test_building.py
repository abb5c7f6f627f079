"""What each helper builds, and what that does when it runs."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum

import pytest
from pydantic import BaseModel, Field

import planray
from planray import Budget, Plan, PlanrayError, Step, ToolError, steps, testing, tool
from planray.runtime.language.source import read
from planray.testing import Call
from support.flows import Receipt, late_orders, refund, refunds
from support.probes import echo


@tool
def fail() -> int:
    raise ToolError("no", code="refused_by_bank")


def output(body, **options):
    """What a plan with this body gives, having checked that its YAML gives the same."""
    built = planray.plan(body)()
    result = testing.run(built, **options)
    assert result.error is None
    assert testing.run(read(built.yaml()), tools=built.tools, **options).output == result.output
    return result.output


def test_a_plan_prints_as_a_person_would_write_it():
    assert str(refunds(days=7)) == (
        "objective: Refund the orders that came late.\n"
        "inputs:\n  days: 7\n  limit: '1000'\n"
        "steps:\n"
        "  - id: late_orders\n    tool: late_orders\n    args:\n      days: ${inputs.days}\n"
        "  - id: refund\n    for_each: ${late_orders}\n    tool: refund\n"
        "    args:\n      order: ${item.id}\n      amount: ${item.total}\n"
        "    approval: item.total > decimal(inputs.limit)\n"
        "output: ${refund}\n"
    )


def test_ids_are_the_tools_names_numbered_from_the_second_use():
    @planray.plan
    def ids():
        echo.step(1), echo.step(2), echo.options(id="echo_3").step(3), echo.step(4), steps.tool("files.read").step()

    assert [step["id"] for step in ids().data()["steps"]] == ["echo", "echo_2", "echo_3", "echo_4", "files_read"]


def fields_in(data):
    return {*data, *(name for step in data.get("steps", ()) for name in fields_in(step))}


def test_every_field_of_a_plan_file_can_be_written():
    @planray.plan(assumptions=["a"], constraints=["c"], budget=Budget(tool_calls=9), concurrency=2)
    def everything(n: int = 1):
        """All of it."""
        first = echo.options(
            description="d",
            when=n > 0,
            requires=n < 5,
            ensures=lambda output: output == n,
            retry={"attempts": 2, "backoff": timedelta(seconds=1)},
            timeout="5m",
            fallback=lambda: echo.step(0),
            undo=lambda output: echo.step(output),
            on_failure="continue",
            risk="medium",
            approval=n > 3,
            estimate={"time": "1s"},
            checkpoint=True,
            repeat=True,
        ).step(n)
        steps.task("t", specialist="default", tools=[echo], returns=int, depends_on=first, after="any")
        steps.task("u", instructions="i", model="openai:any", max_turns=1, when=False)
        steps.goal("g", when=False)
        steps.ask("q", choices=[1, 2])
        steps.wait_for("w", depends_on=steps.sleep("1d"))
        steps.each([1], lambda x: [echo.step(x), echo.step(x)])
        steps.repeat(lambda: echo.step(1), until=lambda x: x == 1, max_iterations=2, interval=1)
        steps.success(first == 1)
        steps.stop_when(first == 2)
        return first

    assert {*Plan.model_fields, *Step.model_fields} - fields_in(everything().data()) == {"format"}
    assert (
        testing.run(
            everything,
            config={"models": {"planner": "openai:any"}},
            replies=["1"],
            answers={"ask": 1},
            signals={"w": 1},
        ).status
        == "succeeded"
    )


@pytest.mark.parametrize(
    "value",
    [
        "${HOME} and $${x}",
        {"${key}": ["${", "$"]},
        {1: None},
        Decimal("1.10"),
        10**30,
        float("inf"),
        b"\xff",
        date(2026, 1, 2),
        datetime(2026, 1, 2, 3, tzinfo=UTC),
        timedelta(days=-1, microseconds=5),
        None,
    ],
    ids=repr,
)
def test_a_literal_stays_what_it_is_as_an_argument_and_inside_an_expression(value):
    given = output(lambda: [echo.step(value), steps.choose(echo.step(True), value, 0), steps.value(value)])
    assert repr(given) == repr([value] * 3)


def test_yaml_refuses_a_value_that_it_would_change():
    with pytest.raises(PlanrayError, match=r"cannot hold plan\.steps\[0\]\.args\.value exactly"):
        planray.plan(lambda: echo.step(datetime(2026, 1, 2)))().yaml()


def test_operators_methods_and_helpers_do_what_python_would():
    def body(wrap, helpers):
        n, text, row = wrap(7), wrap("a-b"), wrap({"items": [3, 1, 2], "from": None})
        return [
            *(n + 1, 1 - n, -n, n / 2, n // 2, n % 4, 2**n, abs(-n), round(n / 3, 1), n >= 7, (n > 1) & (n < 5)),
            *(text.split("-")[-1].upper(), text[::-1], "<" + text, row["items"][1:], row.get("to", 0)),
            *helpers(n, text, row),
        ]

    def in_a_plan(n, text, row):
        yield from (steps.length(text), steps.total(row.items), steps.contains(["a-b"], text), steps.not_(n))
        yield from (steps.is_none(row["from"]), steps.all_of(n, row["from"]), steps.any_of(n, row["from"]))
        yield steps.select(row.items, lambda item: item * n, where=lambda item: item > 1)
        yield steps.expr("sorted(xs, key=lambda x: -x)[0] + n", xs=row.items, n=n)
        yield steps.text("${}: {x[from]} {n:.2f} {{}}", text, x=row, n=n)
        yield steps.text("{} {}", row["from"], n > 1).upper()

    expected = [3, 6, True, False, True, False, True, [21, 14], 10, "$a-b: None 7.00 {}", "NONE TRUE"]
    assert output(lambda: body(echo.step, in_a_plan)) == body(lambda value: value, lambda *_: expected)


def test_an_inner_loop_reaches_the_outer_item():
    def table():
        return steps.each(
            [1, 2], lambda row: steps.each([10, 20], lambda cell: echo.step(row + cell + steps.index(row)))
        )

    assert output(table) == [[11, 21], [13, 23]]


def test_each_tests_its_conditions_for_each_item():
    assert output(lambda: steps.each([1, 2, 3], echo.step, when=lambda n: n != 2)) == [1, None, 3]


def test_one_plan_calls_another_as_a_block():
    @planray.plan
    def both() -> dict[str, list[Receipt]]:
        return {"near": refunds.step(days=7), "none": refunds.options(id="second").step(days=8)}

    assert [(step["id"], len(step["steps"])) for step in both().data()["steps"]] == [("refunds", 2), ("second", 2)]
    assert testing.run(both).output == {"near": [Receipt("A7", Decimal("139.30"))], "none": []}
    assert both().tools == [late_orders, refund]


def test_a_failure_can_be_read_and_undone():
    @planray.plan
    def careful():
        failed = fail.options(on_failure="continue").step()
        return steps.value(steps.error(failed)["code"], after="any")

    @planray.plan
    def undone():
        paid = refund.options(undo=lambda receipt: echo.step(receipt.order)).step("A1", Decimal(1))
        fail.options(depends_on=paid, on_failure="compensate").step()

    assert testing.run(careful).output == "refused_by_bank"
    assert testing.run(undone).calls[-1] == Call("echo", {"value": "A1"})


class Colour(Enum):
    RED = "red"


class Parcel(BaseModel):
    colour: Colour
    weight: int = Field(alias="kg")


@dataclass
class Label:
    parcel: Parcel
    note: str


def test_models_and_dataclasses_go_in_and_come_out():
    @tool(effect="read")
    def label(parcel: Parcel) -> Label:
        return Label(parcel, "ok")

    @planray.plan
    def ship(parcel: Parcel) -> list[Label]:
        heavier = Parcel.model_construct(colour=parcel.colour, weight=parcel.weight + 1)
        return [Label(label.step(parcel).parcel, "mine"), label.step(heavier), steps.task("Guess", returns=Label)]

    light, heavy = Parcel(colour="red", kg=1), Parcel(colour="red", kg=2)
    result = testing.run(ship(light), replies=[Label(light, "guessed")])
    assert result.output == [Label(light, "mine"), Label(heavy, "ok"), Label(light, "guessed")]


def test_a_loop_in_python_builds_thousands_of_steps():
    @planray.plan
    def chain():
        value = 0
        for _ in range(3000):
            value = echo.step(value) + 1
        return value

    assert chain().data()["steps"][-1] == {"id": "echo_3000", "tool": "echo", "args": {"value": "${echo_2999 + 1}"}}
