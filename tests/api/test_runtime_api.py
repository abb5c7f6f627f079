"""The Runtime's own rules. What actors do is in the conformance suite."""

import asyncio
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import planray
from planray import PlanrayError, Runtime, tool
from planray.runtime.journal.sqlite.locks import Owner
from support import probes
from support.probes import TOOLS, Desk, Scripted, echoing, step


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def local(tools=TOOLS, **options):
    return Runtime(tools, in_process=True, **options)


async def refusal(work):
    with pytest.raises(PlanrayError) as refused:
        await work
    return refused.value


async def left_waiting(desk, plan=None, id="r", **options):
    """A run that waits for an approval, and has no owner."""
    async with local(**options) as runtime:
        run = await runtime.submit(
            plan or [step("a", "send"), step("b", "pay", depends_on="a")], inputs=desk.inputs, id=id
        )
        return (await run.result()).waiting[0]


ONE_STEP = [echoing("a", 1)]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ({}, "invalid_argument", "either a plan or a goal"),
        ({"plan": ONE_STEP, "goal": "x"}, "invalid_argument", "either a plan or a goal"),
        ({"goal": "  "}, "invalid_argument", "empty"),
        ({"goal": "Do it"}, "no_model", "--model"),
        ({"plan": [echoing("a", 1, on_failure="replan")]}, "no_model", "on_failure: replan"),
        ({"plan": [{"id": "a", "task": "Think"}]}, "invalid_plan", "model"),
        ({"plan": [{"id": "a", "tool": "ecko"}]}, "invalid_plan", "echo"),
        ({"plan": "steps:\n- id: a"}, "invalid_argument", "path"),
        ({"plan": ONE_STEP, "id": "a/b"}, "invalid_argument", "slash"),
        ({"plan": ONE_STEP, "id": "\x1b[2J"}, "invalid_argument", r"'\x1b[2J'"),
        ({"plan": ONE_STEP, "inputs": [1]}, "invalid_argument", "mapping"),
        ({"plan": ONE_STEP, "inputs": {"a": [object()]}}, "unstorable_value", "inputs.a[0]"),
        ({"plan": {"inputs": {"days": 1}, "steps": ONE_STEP}, "inputs": {"day": 2}}, "invalid_argument", "mean days"),
        ({"plan": ONE_STEP, "budget": {"token": 1}}, "invalid_argument", "did you mean tokens"),
        ({"plan": ONE_STEP, "priority": "high"}, "invalid_argument", "priority"),
    ],
)
async def test_bad_input_is_refused_before_any_actor_starts(arguments, code, words):
    async with Runtime(TOOLS) as runtime:
        error = await refusal(runtime.submit(**arguments))
        assert (error.code, runtime._host, await runtime.runs()) == (code, None, [])
        assert words in error.message


async def test_a_model_is_checked_only_when_the_run_may_call_it():
    async with local(model="nowhere:nothing") as runtime:
        assert (await (await runtime.submit(ONE_STEP)).result()).status == "succeeded"
        assert "nowhere" in (await refusal(runtime.submit(goal="Do it"))).message
        assert "nowhere" in (await refusal(runtime.submit([{"id": "a", "task": "Think"}]))).message


async def test_a_cost_budget_needs_the_models_price(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    async with local(model="openai-chat:home-made") as runtime:
        assert (await refusal(runtime.submit(goal="Do it", budget={"cost": 1}))).code == "unknown_price"


async def test_a_secrets_value_is_never_stored(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "hunter2-hunter2")
    async with local(config={"secrets": ["SHOP_KEY"]}, planner=Scripted(ONE_STEP)) as runtime:
        for arguments in (
            {"plan": [echoing("a", "key=hunter2-hunter2")]},
            {"plan": ONE_STEP, "inputs": {"headers": [b"hunter2-hunter2"]}},
            {"goal": "Log in with hunter2-hunter2"},
        ):
            error = await refusal(runtime.submit(**arguments))
            assert "SHOP_KEY" in error.message
            assert "hunter2" not in error.message
        assert await runtime.runs() == []


async def test_a_policy_rule_about_a_misspelt_tool_refuses_to_start():
    def rule(name):
        return {"policy": [{"tool": name, "action": "deny"}]}

    assert "did you mean send_slowly?" in (await refusal(local(config=rule("send_slowy")).__aenter__())).message
    for harmless in ("drop_table", "sen*"):
        async with local(config=rule(harmless)) as runtime:
            assert {spec.name for spec in runtime.tools()} == {each.spec.name for each in TOOLS}


async def test_a_runtime_that_is_not_open_says_so():
    assert "async with" in (await refusal(local().submit(ONE_STEP))).message


async def test_a_caller_can_only_tighten_the_operators_budget_and_resume_can_raise_it(desk):
    plan = [step("a", "send"), step("b", "send", depends_on="a"), step("c", "send", depends_on="b")]
    async with local(config={"budget": {"tool_calls": 2}}) as runtime:
        loose = await runtime.submit(plan, inputs=desk.inputs, budget={"tool_calls": 9})
        tight = await runtime.submit(plan, inputs=desk.inputs, budget={"tool_calls": 1})
        results = [await loose.result(), await tight.result()]
        assert [(each.status, each.usage.tool_calls) for each in results] == [("paused", 2), ("paused", 1)]
        assert (await (await runtime.resume(loose.id, budget={"tool_calls": 3})).result()).status == "succeeded"
    async with local() as runtime:
        assert (await (await runtime.resume(tight.id, budget={"tool_calls": 3})).result()).status == "succeeded"


async def test_plan_files_that_differ_only_in_layout_are_the_same_run(tmp_path):
    tidy, loose = tmp_path / "tidy.json", tmp_path / "my plan.yaml"
    tidy.write_text(json.dumps({"steps": [echoing("a", 1), echoing("b", 2, depends_on=["a"])]}))
    text = "# Mine\nformat: 1\nsteps:\n- {tool: echo, id: a, args: {value: 1}}\n- id: b\n  depends_on: a\n"
    loose.write_bytes(f"{text}  tool: echo\n  args: {{value: 2}}\n".replace("\n", "\r\n").encode("utf-8-sig"))
    async with local() as runtime:
        first = await (await runtime.submit(tidy, id="r")).result()
    async with Runtime(TOOLS) as runtime:
        assert await (await runtime.submit(str(loose), id="r")).result() == first
        assert runtime._host is None


async def test_another_tenant_cannot_reach_a_run_by_submitting_its_id():
    async with local() as runtime:
        await runtime.submit(ONE_STEP, id="r", principal={"tenant": "acme"})
        assert (await refusal(runtime.submit(ONE_STEP, id="r", principal={"tenant": "other"}))).code == "id_taken"


async def test_a_plan_may_be_built_from_step_objects_and_a_large_input_is_stored_apart():
    steps = [planray.Step(id="n", tool="length", args={"text": "${inputs.text}"})]
    async with local() as runtime:
        for plan in (steps, planray.Plan(steps=steps)):
            run = await runtime.submit(plan, inputs={"text": "x" * 10**5})
            assert (await run.result()).output == {"n": 10**5}
        assert (await anext(run.events())).inputs["text"].size > 10**5


async def test_a_decision_about_a_run_with_no_owner_is_applied_and_the_same_id_continues_it(desk):
    wait = await left_waiting(desk)
    async with planray.Home() as home:
        run = await home.get("r")
        assert "nonsense" in (await refusal(run.deny("nonsense"))).message
        await run.approve(wait)
        assert (await run.result()).status == "interrupted"
    async with local() as runtime:
        run = await runtime.submit([step("a", "send"), step("b", "pay", depends_on="a")], inputs=desk.inputs, id="r")
        assert (await run.result()).status == "succeeded"
    assert desk.lines() == ["a", "b"]


async def test_decisions_from_many_homes_at_once_are_each_applied_once(desk):
    await left_waiting(desk, [step(name, "pay") for name in "abcd"])

    async def approve(name):
        async with planray.Home() as home:
            await (await home.get("r")).approve(name, by=name)

    await asyncio.gather(*map(approve, "abcd"))
    async with planray.Home() as home:
        events = [event async for event in (await home.get("r")).events()]
    assert sorted(event.by for event in events if event.type == "wait_closed") == list("abcd")


async def test_a_decision_is_applied_when_the_owner_dies_without_answering(desk, home):
    await left_waiting(desk)
    async with planray.Home() as opened:
        silent = Owner(home)
        await opened._journal.leases.take(silent.name, "r")
        run = await opened.get("r")
        cancelling = asyncio.create_task(run.cancel())
        await asyncio.sleep(0.1)
        assert not cancelling.done()
        await silent.close()
        await cancelling
        assert (await run.status()).status == "cancelled"


async def test_a_live_owners_run_cannot_be_resumed_elsewhere(desk, monkeypatch):
    monkeypatch.setattr("planray.runtime.journal.leases.OWNER_PATIENCE", 0.1)
    async with local() as first, Runtime(TOOLS) as second:
        run = await first.submit([step("a", "hold")], inputs=desk.inputs)
        assert (await refusal(second.resume(run.id))).code == "run_busy"
        desk.open("a")
        assert (await (await second.get(run.id)).result()).status == "succeeded"
        assert second._host is None


async def test_changed_tools_need_accepting_which_voids_their_approvals(desk):
    @tool(effect="write", risk="high")
    def pay(desk: str, name: str, fee: int = 1) -> int:
        """Pay, now with a fee."""
        return fee

    await left_waiting(desk)
    async with local([pay]) as runtime:
        await (await runtime.get("r")).approve("b")
        error = await refusal(runtime.resume("r"))
        assert error.code == "tools_changed"
        assert "pay: its parameters have changed" in error.message
        assert "send: it is missing" in error.message
        assert (await (await runtime.get("r")).status()).status == "interrupted"

        run = await runtime.resume("r", accept_changes=True)
        await run.approve((await run.result()).waiting[0])
        assert (await run.result()).output == {"b": 1}


async def test_a_tool_that_the_run_does_not_use_may_change(desk):
    await left_waiting(desk)
    async with local([probes.send, probes.pay]) as runtime:
        assert (await (await runtime.resume("r")).result()).status == "waiting"


async def test_amend_is_validated_and_needs_a_runtime_for_it(desk):
    await left_waiting(desk)
    cheaper = [step("a", "send"), step("c", "send", depends_on="a")]
    async with planray.Home() as home:
        assert (await refusal((await home.get("r")).amend(cheaper))).code == "needs_runtime"
    async with local() as runtime:
        run = await runtime.get("r")
        assert (await refusal(run.amend([step("a", "sned")]))).code == "invalid_plan"
        await run.amend(cheaper, by="ann")
        assert (await (await runtime.resume("r")).result()).status == "succeeded"
        assert [(change.action, change.step) for change in await run.diff()] in (
            [("added", "c"), ("dropped", "b")],
            [("dropped", "b"), ("added", "c")],
        )
        assert (await run.show()).author == "ann"
        assert "its last is 2" in (await refusal(run.show(3))).message
    assert desk.lines() == ["a", "c"]


async def test_rollback_takes_up_a_run_that_has_no_owner(desk):
    await left_waiting(desk, [step("a", "send", checkpoint=True), step("b", "send", depends_on="a"), step("c", "pay")])
    async with local() as runtime:
        assert (await (await runtime.get("r")).rollback()).status == "paused"
    assert desk.lines() == ["a", "b", "undo b"]


async def test_prune_frees_a_finished_run_and_leaves_a_paused_one_and_one_in_doubt(desk):
    async with local() as runtime:
        await (await runtime.submit([{"id": "big", "tool": "filler", "args": {"size": 2**22}}], id="done")).result()
        doubt = await runtime.submit([step("x", "send_and_crash")], inputs=desk.inputs, id="doubt")
        await doubt.result()
        await doubt.cancel()
        paused = await runtime.submit([step("a", "hold")], inputs=desk.inputs, id="paused")
        await paused.pause()
    async with local() as runtime:
        assert (await runtime.prune("1h")).runs == []
        pruned = await runtime.prune()
        assert pruned.runs == ["done"]
        assert pruned.bytes > 0.9 * 2**22
        assert (await refusal(runtime.get("done"))).code == "unknown_run"
        desk.open("a")
        assert (await (await runtime.resume("paused")).result()).status == "succeeded"


@pytest.fixture
def disk():
    """Makes every write past a size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size=limits[0]: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


async def test_a_full_disk_stops_the_run_clearly_and_it_resumes(desk, disk):
    big = {"id": "big", "tool": "filler", "args": {"size": 2**25}, "depends_on": "a"}
    async with local() as runtime:
        disk(2**24)
        run = await runtime.submit([step("a", "send"), big, step("b", "send", depends_on="big")], inputs=desk.inputs)
        error = await refusal(run.result())
        assert (error.code, "free some space" in error.message) == ("journal_failed", True)
        assert (await run.status()).status == "interrupted"
        assert desk.lines() == ["a"]

        disk()
        assert (await (await runtime.resume(run.id)).result()).status == "succeeded"
    assert desk.lines() == ["a", "b"]


async def test_plan_returns_the_proposal_and_runs_and_lists_nothing(desk):
    async with Runtime(TOOLS, in_process=True, planner=Scripted([step("a", "look")])) as runtime:
        plan = await runtime.plan("Look", desk.inputs)
        assert [each.tool for each in plan.steps] == ["look"]
        assert (desk.lines(), await runtime.runs()) == ([], [])


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (planray.Question(text="Which shop?", choices=["north", "south"]), "Which shop? (north, south)"),
        (planray.Impossible(reason="No tool flies"), "No tool flies"),
        ([{"id": "a", "tool": "fly"}], "fly"),
    ],
)
async def test_plan_says_why_there_is_no_plan(answer, words):
    async with Runtime(TOOLS, in_process=True, planner=Scripted(answer)) as runtime:
        assert words in (await refusal(runtime.plan("Fly"))).message


async def test_a_run_records_what_it_was_launched_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("planray.toml").write_text("")
    Path("my tools.py").write_text('from planray import tool\n@tool\ndef one() -> int:\n    "One."\n    return 1\n')
    async with local("my tools.py", model="openai:x") as runtime:
        launch = await (await runtime.submit([{"id": "a", "tool": "one"}])).launch()
    assert launch == {"tools": [f"{tmp_path}/my tools.py"], "model": "openai:x", "config": f"{tmp_path}/planray.toml"}


async def test_run_works_inside_a_running_event_loop():
    assert planray.run(ONE_STEP, tools=TOOLS, in_process=True).output == {"a": 1}


INTERRUPTED = """
import asyncio, sys, planray
from support.probes import TOOLS, step

def main():
    plan = [step("a", "send_slowly"), step("b", "hold", depends_on="a")]
    print(planray.run(plan, tools=TOOLS, inputs={"desk": sys.argv[1]}, id="r", in_process=True).status)

async def in_a_notebook():
    main()

asyncio.new_event_loop().run_until_complete(in_a_notebook()) if sys.argv[2] == "notebook" else main()
"""


@pytest.mark.parametrize("place", ["script", "notebook"])
async def test_ctrl_c_lets_a_write_finish_and_leaves_the_run_resumable(desk, place):
    environment = os.environ | {"PYTHONPATH": str(Path(probes.__file__).parents[1])}
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{INTERRUPTED}"
    command = [sys.executable, "-c", program, desk.folder, place]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        await desk.sees("a")
        process.send_signal(signal.SIGINT)
        await asyncio.sleep(0.3)
        desk.open("a")
        assert "call again with id='r'" in process.communicate()[1]

    desk.open("b")
    async with local() as runtime:
        assert (await (await runtime.resume("r")).result()).status == "succeeded"
    assert desk.lines()[:3] == ["a", "a done", "b"]


async def test_a_run_resumes_when_its_tools_parameters_have_only_gained_descriptions():
    def pay(amount: int) -> int:
        return amount

    plan = [{"id": "pay", "tool": "pay", "args": {"amount": 5}, "approval": True}]
    async with planray.Runtime([planray.tool(pay)], in_process=True) as runtime:
        await (await runtime.submit(plan, id="r")).result()
    pay.__doc__ = "Pay.\n\nParameters\n----------\namount : int\n    In cents.\n"
    async with planray.Runtime([planray.tool(pay)], in_process=True) as runtime:
        assert runtime.tools()[0].parameters["properties"]["amount"]["description"] == "In cents."
        run = await runtime.resume("r")
        await run.approve("pay")
        assert (await run.result()).status == "succeeded"


async def test_the_first_event_names_the_tools_however_many_there_are():
    tools = [tool(lambda: None, name=f"tool_{number}") for number in range(100)]
    async with local(tools) as runtime:
        run = await runtime.submit([{"id": "a", "output": 1}])
        created, *_ = [event async for event in run.events()]
    assert created.tools == {each.name: each.spec.signature() for each in tools}
