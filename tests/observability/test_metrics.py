"""What a scrape says about runs in process. The model is scripted."""

import socket
import subprocess
import sys

import pytest

import planray
from support.model_server import MODEL, Error, ModelServer, calls
from support.scraping import DEPLOY, TOOLS, Scrape, scrape, step
from support.servers import serving
from support.shop import patch, until

PAY = step("pay", args={"amount": 5})
ECHO = step("echo", args={"value": "a"})
BROKEN = step("broken", args={"why": "design"})


def watched(config=None, **options):
    config = {"retry": {"backoff": 0}, **(config or {})}
    return planray.Runtime(TOOLS, in_process=True, config=config, **{"metrics_port": 0} | options)


async def result(runtime, plan=None, **options):
    return await (await runtime.submit(plan, **options)).result()


async def test_steps_attempts_and_retries_are_counted_by_tool():
    each = step("echo", args={"value": "n${item}"}, for_each="${range(300)}")
    async with watched() as runtime:
        await result(runtime, [each, step("flaky"), step("book", when="false")])
        seen = await scrape(runtime.metrics_url)
    assert seen("steps_total", tool="echo", specialist="default", status="succeeded") == 300
    assert seen("steps_total", status="skipped") == 1 and seen("steps_total") == 303
    assert seen("attempts_total", tool="flaky", outcome="transient") == seen("retries_total") == 1
    assert seen("attempt_duration_seconds_count") == seen("queue_wait_seconds_count") == 302
    assert seen("runs_created_total") == seen("runs_ended_total", status="succeeded") == 1
    assert seen("runs", status="succeeded") == 1


async def test_a_backoff_is_not_time_in_the_queue():
    async with watched() as runtime:
        await result(runtime, [step("flaky", retry={"backoff": 0.4})])
        seen = await scrape(runtime.metrics_url)
    assert seen("step_duration_seconds_sum") - seen("queue_wait_seconds_sum") >= 0.29


async def test_a_failure_of_planning_is_told_from_one_of_execution():
    with ModelServer([Error(401)]) as model:
        async with watched(model.config()) as runtime:
            await result(runtime, goal="Anything")
            planned = await scrape(runtime.metrics_url)
            await result(runtime, [BROKEN])
            seen = await scrape(runtime.metrics_url)
    assert planned("runs_ended_total", status="failed", phase="planning") == planned("runs_ended_total") == 1
    assert (planned("plannings_total", outcome="failed"), planned("steps_total")) == (1, 0)
    assert seen("runs_ended_total", phase="execution") == seen("steps_total", phase="execution", tool="broken") == 1
    assert seen("plannings_total") == 1


async def test_tokens_and_cost_are_the_budgets_by_role_and_no_made_up_name_is_a_label():
    task = {"id": "note", "task": "Say it", "tools": ["echo"]}
    script = [[step("invented_tool")], [BROKEN], patch(task, drop=["broken"]), calls(("invented_call", {})), "Said"]
    with ModelServer(script) as model:
        async with watched(model.config({"input_price": 3, "output_price": 15})) as runtime:
            ended = await result(runtime, goal="Say it", id="invented_run")
            seen = await scrape(runtime.metrics_url)
    assert ended.status == "succeeded"
    assert [seen("model_calls_total", model=MODEL, role=role) for role in ("planner", "replanner", "agent")] == [
        2,
        1,
        2,
    ]
    assert seen("model_tokens_total") == ended.usage.tokens > seen("model_tokens_total", type="input") > 0
    assert seen("model_cost_dollars_total") == pytest.approx(ended.usage.cost) and ended.usage.cost > 0
    assert seen("plans_rejected_total") == seen("replans_total", trigger="retries_exhausted") == 1
    assert "invented" not in seen.text


async def test_progress_queue_and_slots_show_a_run_under_way(tmp_path):
    gate = tmp_path / "gate"
    held = step("hold", args={"gate": str(gate)}, for_each="${range(5)}", depends_on=["echo"])
    async with watched() as runtime:
        run = await runtime.submit([ECHO, held, step("book", depends_on=["hold"])])
        await until(lambda: runtime._host.stats().pools["default"].queued == 3)
        seen = await scrape(runtime.metrics_url)
        gate.touch()
        await run.result()
        after = await scrape(runtime.metrics_url)
    assert [seen("run_steps", state=state) for state in ("pending", "started", "finished")] == [1, 6, 1]
    assert (seen("attempts_running"), seen("attempts_queued"), seen("runs", status="running")) == (2, 3, 1)
    assert seen("executor_slots", specialist="default") == 128 and after("run_steps") == 0


async def test_gauges_are_right_after_a_restart_and_nothing_is_counted_twice(tmp_path):
    gate = tmp_path / "gate"
    async with watched() as runtime:
        await result(runtime, [ECHO, PAY], id="asking")
        doubtful = await runtime.submit([step("drop")])
        await doubtful.result()
        await doubtful.cancel()
        await runtime.submit([step("hold", args={"gate": str(gate)})])
        before = await scrape(runtime.metrics_url)

    async with watched() as runtime:
        seen = await scrape(runtime.metrics_url)
        assert [seen("runs", status=status) for status in ("waiting", "cancelled", "interrupted")] == [1, 1, 1]
        assert seen("waits", kind="approval") == seen("waits", kind="outcome_unknown") == seen("unknown_outcomes") == 1
        assert seen("oldest_wait_age_seconds", kind="approval") > before("oldest_wait_age_seconds", kind="approval") > 0
        assert seen("steps_total") == seen("runs_created_total") == 0

        async with planray.Home() as elsewhere:
            await (await elsewhere.get(doubtful.id)).resolve("drop", applied=True)
        run = await runtime.resume("asking")
        await run.approve("pay")
        await run.result()
        seen = await scrape(runtime.metrics_url)
    assert seen("waits") == seen("unknown_outcomes") == seen("oldest_wait_age_seconds") == 0
    assert seen("steps_total") == seen("steps_total", tool="pay") == seen("wait_duration_seconds_count") == 1


async def test_each_runtime_in_a_home_counts_its_own_work_and_a_fork_only_what_it_adds():
    async with watched() as mine, watched() as theirs:
        await result(theirs, [step("book")])
        parent = await mine.submit([ECHO | {"checkpoint": True}, step("book", depends_on=["echo"])])
        await parent.result()
        fork = await parent.fork(at="echo")
        await (await mine.resume(fork.id)).result()
        seen, other = await scrape(mine.metrics_url), await scrape(theirs.metrics_url)
    assert (seen("steps_total", tool="echo"), seen("steps_total", tool="book"), other("steps_total")) == (1, 2, 1)
    assert (seen("runs_ended_total"), seen("runs", status="succeeded")) == (2, 3)


async def test_compensations_are_counted_even_for_a_run_that_had_ended():
    plan = [ECHO | {"checkpoint": True}, step("book", depends_on=["echo"]), PAY | {"depends_on": ["book"]}]
    async with watched({"policy": [{"action": "allow"}]}) as runtime:
        run = await runtime.submit(plan)
        await run.result()
        await scrape(runtime.metrics_url)
        await run.rollback()
        seen = await scrape(runtime.metrics_url)
    assert seen("effects_total", effect="compensated") == seen("compensations_skipped_total") == 1
    assert seen("steps_total", tool="book") == seen("steps_total", tool="book/undo") == 1
    assert seen("run_steps", state="pending") == 2


async def test_the_server_has_metrics_for_all_tenants_and_names_none():
    async with serving(tools=TOOLS) as server:
        for person in ("ann", "eve"):
            async with planray.Client(server.url, f"the-token-that-belongs-to-{person}") as client:
                await result(client, [ECHO])
        seen = Scrape((await server.http().get("/metrics")).raise_for_status().text)
    assert seen("steps_total", tool="echo") == 2 and seen("journal_commit_events_count") > 0
    assert "acme" not in seen.text


async def test_a_port_that_cannot_be_used_is_refused():
    with pytest.raises(planray.PlanrayError, match="from 0 to 65535"):
        watched(metrics_port=70_000)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(planray.PlanrayError) as refusal:
        async with watched(metrics_port=taken.getsockname()[1]):
            pass
    assert refusal.value.code == "cannot_listen"


async def test_the_manual_lists_every_metric():
    async with watched() as runtime:
        lines = (await scrape(runtime.metrics_url)).text.splitlines()
    names = [line.split()[2].removeprefix("planray_") for line in lines if line.startswith("# TYPE")]
    manual = (DEPLOY.parent / "docs" / "observability.md").read_text()
    assert names and [name for name in names if f"`{name}`" not in manual] == []


def test_a_run_that_is_not_watched_loads_none_of_it():
    program = (
        "import sys, planray; planray.run([{'id': 'a', 'output': 1}], in_process=True);"
        "print([name for name in sys.modules if name.startswith(('prometheus', 'opentel')) or 'journal_tail' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
