"""What a reference cannot do raises while the plan is built, at the user's line, and names what to use instead."""

import math
from decimal import Decimal

import pytest
from pydantic import BaseModel

import planray
from planray import InvalidPlan, PlanrayError, steps
from support.flows import late_orders, refund
from support.probes import echo


class Note(BaseModel):
    text: str


def keep_an_item(late):
    kept = []
    steps.each(late, lambda order: kept.append(echo.step(order)))
    echo.step(kept[0])


MISTAKES = [
    (lambda late: 1 if late else 2, "steps.when"),
    (lambda late: late[0] and late[1], "steps.all_of"),
    (lambda late: not late, "steps.not_"),
    (lambda late: ~late, "steps.not_"),
    (lambda late: 1 < late[0].total < 5, "steps.all_of"),
    (lambda late: max(late[0].total, 5), "steps.choose"),
    (lambda late: [order.id for order in late], "steps.each"),
    (lambda late: [*late], "steps.each"),
    (lambda late: sum(late), "steps.total"),
    (lambda late: len(late), "steps.length"),
    (lambda late: "A1" in late, "steps.contains"),
    (lambda late: late[0].id in ["A1", "A2"], "steps.contains"),
    (lambda late: late[0].id in {"A1", "A2"}, "steps.contains"),
    (lambda late: f"Order {late[0].id}", "steps.text"),
    (lambda late: f"{late[0].total:.2f}", "steps.text"),
    (lambda late: echo.step(f"Order {late[0].id!r}"), "steps.text"),
    (lambda late: echo.step(f"Orders {[late[0].id]}"), "steps.text"),
    (lambda late: "Order %s" % late[0].id, "steps.text"),  # noqa: UP031
    (lambda late: "Order " + str(late[0].id), "steps.text"),
    (lambda late: ", ".join([late[0].id, late[1].id]), "steps.text"),
    (lambda late: ", ".join(late), "steps.each"),
    (lambda late: range(late[0].total), "steps.expr"),
    (lambda late: math.sqrt(late[0].total), "steps.expr"),
    (lambda late: Note(text=late[0].id), "Note.model_construct"),
    (lambda late: Decimal(late[0].total), "steps.expr"),
    (lambda late: late.append(1), "cannot call append"),
    (lambda late: setattr(late, "total", 1), "steps.value"),
    (lambda late: late_orders(days=1), "late_orders.step"),
    (lambda late: late_orders.step(1, 2), "too many arguments"),
    (lambda late: echo.step(object()), "object"),
    (lambda late: echo.options(aproval=True).step(1), "did you mean 'approval'"),
    (lambda late: echo.options(for_each=late).step(1), "steps.each"),
    (lambda late: echo.options(when="item > 1").step(1), "takes a condition"),
    (lambda late: echo.options(ensures=late).step(1), "lambda output"),
    (lambda late: echo.options(timeout=late[0].total).step(1), "cannot be a reference"),
    (lambda late: echo.options(depends_on="late").step(1), "what an earlier step returned"),
    (lambda late: echo.options(fallback=lambda: 1).step(1), "calls one tool"),
    (lambda late: steps.each(late, refund), "takes a function"),
    (lambda late: steps.when(late, echo.step(1)), "takes a function"),
    (lambda late: steps.select(late, lambda order: echo.step(order)), "steps.each"),
    (lambda late: steps.text("Order", late), "no place for one of its values"),
    (lambda late: steps.expr("len(orders)"), "pass orders="),
    (lambda late: steps.previous(), "steps.repeat"),
    (lambda late: steps.index(late), "steps.each"),
    (lambda late: steps.block(lambda: steps.success(late)), "whole run"),
]


def built(body):
    @planray.plan
    def mistaken():
        return body(late_orders.step(days=1))

    return mistaken()


@pytest.mark.parametrize(("body", "cure"), MISTAKES, ids=[str(body.__code__.co_firstlineno) for body, _ in MISTAKES])
def test_a_mistake_raises_at_its_line_with_its_cure(body, cure):
    with pytest.raises(InvalidPlan) as error:
        built(body)
    [problem] = error.value.problems
    assert cure in str(problem)
    assert (problem.file, problem.line) == (__file__, body.__code__.co_firstlineno)


def test_a_reference_cannot_leave_its_block():
    with pytest.raises(InvalidPlan, match="return it from the function") as error:
        built(keep_an_item)
    assert error.value.problems[0].line == keep_an_item.__code__.co_firstlineno + 3


def test_a_plan_cannot_call_itself():
    @planray.plan
    def forever():
        return forever()

    with pytest.raises(InvalidPlan, match="cannot call itself"):
        forever()


def test_an_async_function_is_no_plan():
    async def flow(): ...

    with pytest.raises(InvalidPlan, match="cannot be async"):
        planray.plan(flow)


@pytest.mark.parametrize("add", [lambda: echo.step(1), lambda: steps.ask("Why?")])
def test_a_step_needs_a_plan_even_after_a_build_has_failed(add):
    with pytest.raises(InvalidPlan):
        built(len)
    with pytest.raises(PlanrayError, match=r"decorated with @planray\.plan"):
        add()
