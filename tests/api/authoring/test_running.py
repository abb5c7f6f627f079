"""A plan in Python goes wherever a plan does, and brings its tools, its types and its lines."""

from decimal import Decimal
from pathlib import Path

import pytest

import planray
from planray import InvalidPlan, PlanrayError, Runtime, steps, tool
from support import flows
from support.flows import Receipt, misspelt, refunds
from support.probes import echo
from support.servers import serving

LAST = [Receipt("A7", Decimal("139.30"))]
MISTAKE = next(n for n, line in enumerate(Path(flows.__file__).read_text().splitlines(), 1) if "the mistake" in line)


@planray.plan
def greeting() -> str:
    return echo.step("hello")


def places(error):
    return {(problem.file, problem.line) for problem in error.value.problems}


def test_the_tools_come_with_the_plan_and_the_output_has_its_type():
    assert planray.run(refunds(days=7), in_process=True).output == LAST


@pytest.mark.ray
def test_it_runs_on_ray(ray_address):
    assert planray.run(refunds(days=7), address=ray_address).output == LAST


def test_inputs_are_converted_to_the_types_of_the_parameters():
    result = planray.run(refunds, inputs={"days": "7", "limit": "100.5"}, in_process=True)
    assert [wait.args["order"] for wait in result.waiting] == ["A7"]
    for inputs, said in [({"days": "soon"}, "the input days: .* valid integer"), ({"dys": 1}, "did you mean 'days'")]:
        with pytest.raises(PlanrayError, match=said):
            planray.run(refunds, inputs=inputs, in_process=True)


def test_a_given_tool_takes_the_place_of_the_plans_own():
    @tool(name="late_orders", effect="read")
    def none_late(days: int) -> list:
        return []

    assert planray.run(refunds(), tools=[none_late], in_process=True).output == []


def test_the_same_id_continues_the_run_unless_the_arguments_differ():
    assert [planray.run(refunds(7), id="r", in_process=True).output for _ in range(2)] == [LAST, LAST]
    with pytest.raises(PlanrayError, match="already a run"):
        planray.run(refunds(6), id="r", in_process=True)


async def test_a_started_runtime_says_how_to_give_it_another_plans_tools():
    async with Runtime(in_process=True) as runtime:
        assert (await (await runtime.submit(refunds(7))).result()).output == LAST
        with pytest.raises(PlanrayError, match=r"started without echo; .*Runtime\(tools="):
            await runtime.submit(greeting)
    async with Runtime([refunds, greeting], in_process=True) as runtime:
        runs = [await runtime.submit(refunds(7)), await runtime.submit(greeting)]
        assert [(await run.result()).output for run in runs] == [LAST, "hello"]


@pytest.mark.parametrize("second", [("high", "test"), ("low", "live")])
async def test_two_plans_cannot_bring_different_tools_of_one_name(second):
    def plan_with(risk, account):
        @planray.tool(risk=risk)
        def refund() -> str:
            return account

        @planray.plan
        def refunding():
            return refund.step()

        return refunding

    careless, careful = plan_with("low", "test"), plan_with(*second)
    with pytest.raises(PlanrayError, match="two tools are called refund"):
        async with Runtime([careless, careful], in_process=True):
            pass
    async with Runtime([careless], in_process=True) as runtime:
        with pytest.raises(PlanrayError, match="two tools are called refund"):
            await runtime.submit(careful)


async def test_a_run_is_amended_with_another_plan():
    async with Runtime([echo], in_process=True) as runtime:
        run = await runtime.submit(refunds(7, limit=Decimal(1)))
        assert (await run.result()).status == "waiting"
        with pytest.raises(InvalidPlan) as error:
            await run.amend(misspelt)
        assert places(error) == {(flows.__file__, MISTAKE)}
        await run.amend(greeting)
        assert (await run.result()).output == "hello"


async def test_a_client_submits_one_and_hears_of_problems_by_python_line():
    async with serving(tools=[refunds]) as server:
        client = server.client("ann")
        assert (await (await client.submit(refunds, inputs={"days": "7"})).result()).output == LAST
        for send in (client.check, client.submit):
            with pytest.raises(InvalidPlan, match="did you mean 'amount'") as error:
                await send(misspelt())
            assert places(error) == {(flows.__file__, MISTAKE)}


async def test_a_servers_named_plans_and_schedules_may_be_in_python():
    schedules = {"nightly": {"cron": "0 2 * * *", "plan": "support.flows:refunds"}}
    async with serving(tools=[], plans={"late": "support.flows:refunds"}, schedules=schedules) as server:
        run = await server.client("ann").submit("late", inputs={"days": 7})
        assert (await run.result()).output == [vars(LAST[0])]
        assert [schedule.name for schedule in await server.client().schedules()] == ["nightly"]


def test_a_plan_is_taken_by_its_name_as_a_file_is():
    assert planray.run("support.flows:refunds", inputs={"days": 7}, in_process=True).output == LAST


def test_a_table_is_an_argument_an_input_and_an_output():
    import pandas

    @planray.plan
    def first(table: pandas.DataFrame) -> pandas.DataFrame:
        return steps.value(table)

    table = pandas.DataFrame({"a": [1, 2]})
    assert planray.run(first(table), in_process=True).output.equals(table)
    assert planray.run(first, inputs={"table": table}, in_process=True).output.equals(table)


def test_an_output_that_is_not_what_the_function_says_stays_plain_with_a_warning():
    @planray.plan
    def wrong() -> list[Receipt]:
        return steps.value([{"order": "A1"}])

    with pytest.warns(UserWarning, match=r"output\[0\]\['amount'\] is not what wrong says"):
        assert planray.run(wrong, in_process=True).output == [{"order": "A1"}]
