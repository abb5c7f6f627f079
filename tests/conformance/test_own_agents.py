"""An unchanged Pydantic AI agent as a specialist. Its model is scripted."""

import subprocess
import sys
from pathlib import Path

import pytest

import planray
from support import desk_agent
from support.desk_agent import agent
from support.model_server import Error, ModelServer, calls

TASK = [{"id": "help", "task": "Refund my order", "specialist": "desk"}]
APPROVE = {"policy": [{"action": "approve", "tool": "refund", "when": "args.amount > 150"}]}


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").touch()
    return tmp_path / "ledger"


async def submitted(runtime, ledger, plan=TASK, **options):
    return await runtime.submit(plan, deps={"ledger": str(ledger), "customer": "Bo"}, **options)


async def test_it_keeps_its_instructions_output_and_deps_and_each_call_is_a_step(runtime, ledger):
    started = await runtime(planray.tools_from(agent, effect={"orders_*": "read"}), agents={"desk": agent})
    result = await (await submitted(started, ledger)).result()
    assert result.output == {"help": {"said": ["100", "200", "refunded 200"], "instructions": "Serve Bo."}}
    assert {name: report.effect for name, report in result.steps.items() if "." in name} == {
        "help/1.1": "none",
        "help/1.2": "none",
        "help/2.1": "applied",
    }
    assert (result.usage.model_calls, result.usage.tool_calls, ledger.read_text()) == (3, 3, "Bo 200\n")
    assert result.usage.tokens > 0


async def test_undeclared_tools_are_writes_for_the_agent_alone_and_a_deny_rule_stops_one(local_runtime, ledger):
    started = await local_runtime(agents={"desk": agent}, config={"policy": [{"action": "deny", "tool": "refund"}]})
    preflight = await started.check(TASK)
    assert [call.tool for call in (*preflight.writes, *preflight.denials)] == ["orders_total", "refund"]
    assert started.tools() == []
    result = await (await submitted(started, ledger)).result()
    assert "refund was denied" in result.output["help"]["said"][2] and ledger.read_text() == ""


async def test_an_approval_outlives_the_runtime_and_an_edit_is_what_runs(ledger):
    async with planray.Runtime(agents={"desk": agent}, config=APPROVE, in_process=True) as runtime:
        run = await submitted(runtime, ledger)
        (wait,) = (await run.result()).waiting
        assert (wait.tool, wait.args) == ("refund", {"order": 2, "amount": 200})
    async with planray.Runtime(planray.tools_from(agent), model="openai:unused", in_process=True) as runtime:
        with pytest.raises(planray.PlanrayError, match="another kind of agent"):
            await runtime.resume(run.id)
    async with planray.Runtime(agents={"desk": agent}, config=APPROVE, in_process=True) as runtime:
        run = await runtime.resume(run.id)
        await run.approve(wait, {"amount": "160"})
        result = await run.result()
    assert (ledger.read_text(), result.usage.model_calls) == ("Bo 160\n", 3)
    assert "a person changed" in result.output["help"]["said"][2]


@pytest.mark.parametrize("budget", [{"model_calls": 1}, {"tool_calls": 2}, {"tokens": 10}])
async def test_a_budget_pauses_it_and_a_larger_one_lets_it_go_on(local_runtime, ledger, budget):
    started = await local_runtime(agents={"desk": agent})
    run = await submitted(started, ledger, budget=budget)
    result = await run.result()
    assert (result.status, result.error.code, ledger.read_text()) == ("paused", "budget_exhausted", "")
    await started.resume(run.id, budget=dict.fromkeys(budget, 100_000))
    result = await run.result()
    assert (result.status, result.usage.model_calls, ledger.read_text()) == ("succeeded", 3, "Bo 200\n")


async def test_after_kill_9_in_a_write_the_write_is_unknown_and_is_not_made_again(ledger, tmp_path):
    (tmp_path / "planray.toml").write_text(f'[specialists.desk]\nagent = "{desk_agent.__file__}:agent"')
    (tmp_path / "plan.json").write_text(str(TASK).replace("'", '"'))
    deps = [f"--deps=ledger={ledger}", "--deps=customer=Bo", "--deps=die=true"]
    command = [sys.executable, "-m", "planray", "run", "plan.json", "--in-process", "--id=r", *deps]
    died = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert died.returncode == -9, died.stderr
    async with planray.Runtime(agents={"desk": agent}, in_process=True) as runtime:
        run = await runtime.resume("r")
        (wait,) = (await run.result()).waiting
        assert (wait.kind, wait.tool) == ("outcome_unknown", "refund")
        await run.resolve(wait, applied=True, output="it went through")
        result = await run.result()
    assert result.output["help"]["said"][2] == "it went through"
    assert (ledger.read_text(), result.usage.model_calls) == ("Bo 200\n", 3)


async def test_a_plan_can_narrow_its_tools_and_deps_that_do_not_fit_are_named(local_runtime, ledger):
    started = await local_runtime(planray.tools_from(agent), agents={"desk": agent})
    result = await (await submitted(started, ledger, [TASK[0] | {"tools": ["orders_total"]}])).result()
    assert "not one of this task's tools" in result.output["help"]["said"][2] and ledger.read_text() == ""
    result = await (await started.submit(TASK, deps={"customer": "Bo"})).result()
    assert result.error.code == "invalid_deps" and "ledger: Field required" in result.error.message


async def test_a_plan_can_call_a_tool_that_was_taken_from_the_agent(local_runtime, ledger):
    started = await local_runtime(planray.tools_from(agent))
    await (
        await submitted(started, ledger, [{"id": "a", "tool": "refund", "args": {"order": 1, "amount": 5}}])
    ).result()
    assert ledger.read_text() == "Bo 5\n"


async def test_a_function_can_make_deps_that_are_not_data(local_runtime, ledger):
    started = await local_runtime(agents={"desk": (agent, lambda ctx: desk_agent.Desk(ledger, ctx.principal.name))})
    await (await started.submit(TASK, principal={"name": "ann"})).result()
    assert ledger.read_text() == "ann 200\n"


SCRIPT = """
import sys, planray
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

agent = Agent(OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=sys.argv[1], api_key="none")))

@agent.tool_plain
def double(n: int) -> int:
    return 2 * n

plan = [{"id": "help", "task": "Double 21", "specialist": "desk"}]
result = planray.run(plan, agents={"desk": agent}, address=sys.argv[2], config={"retry": {"backoff": 0}})
print(result.output, result.error, result.usage.model_calls)
"""


@pytest.mark.ray
def test_an_agent_in_a_script_runs_on_ray_with_a_providers_client_and_the_scheduler_retries(ray_address, tmp_path):
    with ModelServer([Error(503), calls(("double", {"n": 21})), "It is 42."]) as model:
        Path(tmp_path, "main.py").write_text(SCRIPT)
        done = subprocess.run(
            [sys.executable, tmp_path / "main.py", model.url, ray_address], capture_output=True, text=True
        )
    assert done.stdout.splitlines()[-1:] == ["{'help': 'It is 42.'} None 2"], done.stderr
    assert len(model.requests) == 3
    assert model.requests[-1].results == ["42"]
