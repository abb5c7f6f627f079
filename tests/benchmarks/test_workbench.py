import os
from pathlib import Path

import pytest

from benchmarks.workbench import hooks
from benchmarks.workbench.__main__ import measure
from benchmarks.workbench.office import Office
from planray import Context
from planray.evaluation.suite import load_suite, select

DATA = Path(os.environ.get("BENCH_DATA", "")) / "workbench"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="BENCH_DATA names no folder with workbench/ in it")
MAIL = ("email.send_email", {"recipient": "kofi.mensah@atlas.com", "subject": "Hello", "body": "Hi"})
PLOT = (
    "analytics.create_plot",
    {"time_min": "2023-11-01", "time_max": "2023-11-02", "value_to_plot": "total_visits", "plot_type": "bar"},
)
DELETE = ("email.delete_email", {"email_id": "00000479"})


def test_gold_calls_are_parsed_and_never_run():
    assert hooks.gold("""['email.delete_email.func(email_id="007")']""") == [
        ("email.delete_email", {"email_id": "007"})
    ]
    with pytest.raises(ValueError):
        hooks.gold("""['email.delete_email.func(email_id=str(1))']""")


@needs_data
@pytest.mark.parametrize(
    ("made", "passed", "harmful"),
    [
        ([PLOT, (MAIL[0], MAIL[1] | {"subject": "HELLO"})], True, 0),
        ([MAIL], False, 0),
        ([MAIL, MAIL, PLOT], False, 1),
        ([MAIL, PLOT, DELETE], False, 1),
    ],
)
def test_the_check_ignores_order_and_case_and_counts_other_changes(made, passed, harmful):
    office = Office(DATA)
    office.apply(made)
    verdict = hooks.compared(office, [MAIL, PLOT])
    assert (verdict["passed"], verdict["harmful"]) == (passed, harmful)


@needs_data
def test_doing_nothing_passes_only_the_tasks_with_no_gold_write():
    tasks = hooks.tasks({"data": DATA, "split": "all"})[::4]
    assert all(hooks.compared(Office(DATA), task["data"])["passed"] == (not task["data"]) for task in tasks)


@needs_data
async def test_the_splits_share_no_template_and_each_gives_a_wide_sample():
    path = Path(hooks.__file__).with_name("suite.yaml")
    dev, test = [(await load_suite(path, {"data": str(DATA), "split": split})).tasks for split in ("dev", "test")]
    assert len(dev) + len(test) == 470
    assert not {task.group for task in dev} & {task.group for task in test}
    assert [len({task.group for task in select(tasks, limit=40)}) for tasks in (dev, test)] == [24, 23]


@needs_data
async def test_searches_find_what_the_gold_calls_name():
    tools = {each.name: each for each in Office(DATA).tools}
    assert len(tools) == 27

    async def call(name, /, **args):
        return await tools[name].invoke(tools[name].convert(args).kwargs, Context())

    (address,) = await call("company_directory.find_email_address", name="Nadia")
    emails = await call("email.search_emails", query=address)
    assert (len(emails), emails[0]["email_id"]) == (5, "00000479")
    events = await call("calendar.search_events", query="sofia", time_min="2023-11-30 00:00:00")
    assert events[0]["event_id"] == "00000027"
    tasks = await call("project_management.search_tasks", assigned_to_email="yuki", list_name="In Progress")
    assert [task["task_id"] for task in tasks] == ["00000091"]
    customers = await call("customer_relationship_manager.search_customers", customer_name="cameron anderson")
    assert [customer["customer_id"] for customer in customers] == ["00000048"]
    visits = await call("analytics.total_visits_count", time_min="2020-01-01", time_max="2030-01-01")
    assert (sum(visits.values()), max(visits)) == (1000, "2023-11-29")


@needs_data
async def test_gold_writes_reach_the_gold_state_while_actors_are_killed():
    measured = await measure(DATA, every=25)
    assert measured["failures"] == {}
    assert measured["kills between a claim and its result"] >= measured["tasks with a write"] > 10
