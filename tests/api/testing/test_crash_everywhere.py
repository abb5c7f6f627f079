"""`testing.crash_everywhere` passes honest tools, and catches the ones that would pay twice or never."""

import ast
import asyncio

import pytest

import planray
from planray import NOT_APPLIED, Context, PlanrayError, steps, testing, tool
from planray.testing import Call

ORDERS = ["A1", "A2"]


class Shop:
    """A ledger that does not deduplicate, and a plan that pays each order into it."""

    def __init__(self, reconcile=None, effect="write", slow=False, approval=False):
        self.ledger = []

        def pay_now(order: str, ctx: Context) -> str:
            self.ledger.append((ctx.key, order))
            return f"paid {order}"

        async def pay_slowly(order: str, ctx: Context) -> str:
            await asyncio.sleep(60)
            return pay_now(order, ctx)

        pay = tool(pay_slowly if slow else pay_now, name="pay", effect=effect)
        if reconcile:
            pay.reconcile(lambda order, ctx: reconcile(self.ledger, ctx.key, order))

        @planray.plan
        def plan():
            return steps.each(ORDERS, lambda order: pay.options(approval=approval).step(order=order))

        self.plan = plan

    def paid_once(self, result):
        assert sorted(order for _, order in self.ledger) == ORDERS
        assert result.output == ["paid A1", "paid A2"]

    def crash(self, **options):
        return testing.crash_everywhere(self.plan, setup=self.ledger.clear, check=self.paid_once, **options)


def honest(ledger, key, order):
    return f"paid {order}" if (key, order) in ledger else NOT_APPLIED


def never_finds(ledger, key, order):
    return NOT_APPLIED


def always_finds(ledger, key, order):
    return f"paid {order}"


def broken(ledger, key, order):
    raise KeyError(key)


@pytest.mark.parametrize("options", [{}, {"slow": True, "approval": True}], ids=str)
def test_an_honest_reconciler_passes_at_every_call_and_commit(options):
    points = Shop(honest, **options).crash(approve=True)
    assert {f"{side} the call to pay in pay[{n}]" for side in ("before", "after") for n in (0, 1)} < set(points)
    assert sum(point.endswith("is stored") for point in points) >= 3


async def test_a_write_with_no_reconciler_is_looked_up_as_a_person_would_even_in_an_async_test():
    assert Shop().crash()


@pytest.mark.parametrize(
    ("shop", "point", "said"),
    [
        (Shop(never_finds), "after the call to pay in pay[0]", "-- the crash --\n  pay[0]: pay("),
        (Shop(always_finds), "before the call to pay in pay[0]", "status: succeeded"),
        (Shop(effect="read"), "after the call to pay in pay[0]", "-- the crash --\n  pay[0]: pay("),
        (Shop(effect="idempotent"), "after the call to pay in pay[0]", "-- the crash --\n  pay[0]: pay("),
        (Shop(broken), "before the call to pay in pay[0]", "It waits at pay[0] (outcome_unknown)"),
    ],
    ids=["never finds", "always finds", "declared a read", "declared idempotent", "reconciler raises"],
)
def test_a_lie_is_caught_at_a_point_that_can_be_repeated(shop, point, said):
    with pytest.raises(AssertionError) as caught:
        shop.crash()
    report = str(caught.value)
    assert report.startswith(f"the check failed when the run crashed {point}\n") and said in report
    with pytest.raises(AssertionError, match="the check failed when"):
        shop.crash(at=ast.literal_eval(report.rpartition("at=")[2][:-1]))


def test_a_fake_is_reconciled_by_what_it_did_and_a_lost_reply_is_given_again():
    @tool
    def pay(order: str) -> str: ...

    pay.reconcile(lambda: pytest.fail("the real reconciler ran"))

    @planray.plan
    def agent():
        return [steps.task("Pay", tools=[pay]), steps.ask("Well?")]

    async def check(result):
        assert (result.output, result.calls) == (["Paid", "good"], [Call("pay", {"order": "A1"})])

    options = {"fakes": {"pay": "ok"}, "replies": [Call("pay", {"order": "A1"}), "Paid"], "answers": {"ask": "good"}}
    assert "after the call to the model in task/2" in testing.crash_everywhere(agent, check=check, **options)


def test_a_check_that_fails_by_itself_or_returns_false_says_so():
    with pytest.raises(AssertionError, match="failed with no crash\nAssertionError: it returned False"):
        testing.crash_everywhere(Shop().plan, check=lambda: False)


def test_a_point_that_never_comes_is_no_pass():
    with pytest.raises(PlanrayError, match="never came to"):
        Shop(honest).crash(at="after lunch")
