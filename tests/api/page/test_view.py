"""The view of a run, its routes, and the commands that print it. The planner is scripted."""

import asyncio
import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulation.world import Simulation

import planray
from planray.cli import main
from planray.page.dag import MAX_BOXES
from planray.page.history import History
from planray.page.layout import layout
from planray.page.mermaid import mermaid
from planray.page.timeline import MAX_ROWS
from planray.page.view import FILE_WAITS, RunView
from support.probes import TOOLS, Scripted, echoing, step
from support.servers import serving


@pytest.fixture
def viewed(desk):
    async def run_and_view(plan=None, whole=True, planner=None, **options):
        async with planray.Runtime(TOOLS, planner=planner, in_process=True) as runtime:
            run = await runtime.submit(plan, inputs=desk.inputs, **options)
            await run.result()
            return await runtime._backend.view(run.id, whole)

    return run_and_view


def view_of(run, events, load):
    return RunView(History(run, events, load), 0).file({})


def critical(view):
    return [row["key"] for row in view["timeline"]["rows"] if row["critical"]]


async def test_the_critical_path_is_the_one_that_the_run_waited_for(desk):
    plan = [
        echoing("start", 1),
        step("quick", "look", depends_on="start", estimate={"time": 100}),
        step("slow", "hold", depends_on="start"),
        echoing("end", "${quick} ${slow}"),
    ]
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        run = await runtime.submit(plan, inputs=desk.inputs)
        async for event in run.events():
            if event.type == "step_finished" and event.step == "quick":
                desk.open("slow")
        view = await runtime._backend.view(run.id, whole=False)
    assert critical(view) == ["start", "slow", "end"]
    edges = {(edge["from"], edge["to"]): edge["critical"] for edge in view["drawings"][""]["edges"]}
    assert edges == {(0, 1): False, (0, 2): True, (1, 3): False, (2, 3): True}


async def test_a_step_shows_each_attempt_and_exact_values(viewed):
    plan = [step("shaky", "flaky", args={"failures": 2}, retry={"backoff": 0}), echoing("big", 2**64 + 1)]
    steps = (await viewed(plan))["steps"]
    assert [attempt["outcome"] for attempt in steps["shaky"]["attempts"]] == ["transient", "transient", "returned"]
    assert steps["shaky"]["args"][-1]["text"] == "2" and steps["big"]["output"] == str(2**64 + 1)


async def test_a_replan_shows_the_failure_the_rejected_proposal_and_the_diff(viewed):
    planner = Scripted([step("a", "broken")], [{"id": "a", "tool": "nothing"}], [step("a", "look")])
    view = await viewed(goal="Look", planner=planner)
    [failed], [rejected] = (view["failures"][phase]["first"] for phase in ("execution", "planning"))
    assert (view["status"], failed["key"], failed["replaced"]) == ("succeeded", "a", True)
    assert rejected["label"] == "planner call 2" and "nothing" in view["steps"][rejected["key"]]["output"]
    [change] = view["versions"][1]["changes"]["listed"]
    assert (change["field"], change["parts"]) == ("tool", [("removed", "broken"), ("added", "look")])
    assert critical(view) == ["/plan1", "a", "/plan2", "/plan3", "a@2"]


async def test_a_failure_deep_in_a_fan_out_is_found_and_drawn_in_its_block(viewed):
    inner = [echoing("read", "${item}"), echoing("check", "${read}", ensures="output != 70")]
    view = await viewed([{"id": "all", "for_each": list(range(100)), "steps": inner, "on_failure": "continue"}])
    assert [failure["key"] for failure in view["failures"]["execution"]["first"]] == ["all[70].check"]
    assert view["drawings"][""]["boxes"][0]["inside"] == {"failed": 1, "succeeded": 99}
    assert view["steps"]["all"]["members"][0]["key"] == "all[70]"
    drawing = view["drawings"][view["steps"]["all[70].check"]["drawing"]]
    assert [box["status"] for box in drawing["boxes"]] == ["succeeded", "failed"]


async def test_a_fan_out_that_lost_an_item_is_not_folded_away_among_its_neighbours(viewed):
    each = echoing("each", "${item}", for_each=[1, 2], ensures="output == 1", on_failure="continue")
    boxes = (await viewed([each, *(echoing(f"s{n}", n) for n in range(10))]))["drawings"][""]["boxes"]
    assert [(box["label"], box["status"]) for box in boxes] == [("each", "partial"), ("s0 … s9", "succeeded")]


async def test_an_hour_of_waiting_for_a_person_is_left_off_the_axis():
    async with planray.Runtime(TOOLS, in_process=True) as runtime:
        run = await runtime.submit([{"id": "asked", "ask": "Which?"}, echoing("said", "${asked}")])
        await run.result()
        before = [event async for event in run.events()]
        await run.answer("asked", "this")
        await run.result()
        after = [event.model_copy(update={"at": event.at + 3600}) async for event in run.events(len(before))]
    times = view_of(run.id, [*before, *after], runtime._journal.blobs.read)["timeline"]
    [wait] = next(row["bars"] for row in times["rows"] if row["key"] == "asked")
    assert times["left_out"]["waiting"] >= 3600 and times["length"] < 600 and wait["took"] >= 3600 and wait["to"] <= 1


async def test_the_failure_that_ended_the_run_comes_before_those_it_survived(viewed):
    survived = step("survived", "broken", for_each=list(range(8)), on_failure="continue")
    failures = (await viewed([survived, step("fatal", "broken", depends_on="survived", after="any")]))["failures"]
    assert (failures["execution"]["first"][0]["key"], failures["execution"]["count"]) == ("fatal", 9)


SHAPES = {
    "wide": lambda n: [],
    "chain": lambda n: [n - 1] * (n > 0),
    "mesh": lambda n: {n // 2, n // 3, n * 7 // 9} - {n},
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_large_plan_of_any_shape_is_folded_and_loses_no_step(viewed, shape):
    plan = [echoing(f"s{n}", n, depends_on=[f"s{need}" for need in SHAPES[shape](n)]) for n in range(400)]
    view = await viewed(plan)
    boxes, rows = view["drawings"][""]["boxes"], view["timeline"]["rows"]
    assert len(boxes) <= MAX_BOXES and sum(sum(box["inside"].values()) or 1 for box in boxes) == 400
    assert len(rows) <= MAX_ROWS and sum(sum(row.get("inside", {"": 1}).values()) for row in rows) == 400
    assert all(box["key"] in view["steps"] for box in boxes) and view["steps"]["s333"]["output"] == "333"


async def test_the_view_does_not_grow_with_the_run_or_its_values(viewed):
    def plan(items, size):
        return [{"id": "fill", "tool": "filler", "args": {"size": size}, "for_each": list(range(items))}]

    small, large = [len(json.dumps(await viewed(plan(*sizes), whole=False))) for sizes in ((200, 1000), (2000, 40_000))]
    assert large < 1.2 * small


async def test_a_files_waits_are_bounded_and_a_call_too_long_to_show_says_so(viewed):
    plan = [
        echoing("long", "x" * 60_000, approval=True),
        echoing("many", "${item}", approval=True, for_each=[*range(9)]),
    ]
    assert {wait["step"] for wait in (await viewed(plan))["waits"] if not wait["whole"]} == {"long"}
    view = await viewed([echoing("many", "${item}", approval=True, for_each=[*range(FILE_WAITS + 5)])])
    assert (len(view["waits"]), view["more_waits"]) == (FILE_WAITS, 5)


@given(st.sets(st.sampled_from(list(itertools.combinations(range(12), 2)))))
def test_boxes_never_overlap_and_edges_go_one_column_at_a_time(edges):
    laid = layout(12, tuple(sorted(edges)))
    assert all(a[0] != b[0] or abs(a[1] - b[1]) > 0.98 for a, b in itertools.combinations(laid.boxes, 2))
    for a, b in edges:
        columns = [column for column, _ in (laid.boxes[a], *laid.bends[a, b], laid.boxes[b])]
        assert columns == list(range(columns[0], columns[0] + len(columns)))


async def test_the_page_is_open_but_a_view_is_only_for_its_tenant():
    async with serving() as server:
        await (await server.client("ann").submit([echoing("a", 1)], id="r")).result()
        policy = (await server.http().get("/")).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        nobody, rival, own = [await server.http(name).get("/v1/runs/r/view") for name in (None, "eve", "sam")]
        assert (nobody.status_code, rival.status_code, own.json()["run"]) == (401, 404, "r")
        unchanged = await server.http("sam").get(
            "/v1/runs/r/view", params={"seen": f"{own.json()['events']}-succeeded"}
        )
        assert unchanged.status_code == 204


def test_show_prints_the_page_or_mermaid_with_labels_that_stay_text(capsys):
    def show(*flags):
        with pytest.raises(SystemExit) as exited:
            main(["show", "r", *flags])
        return exited.value.code, capsys.readouterr().out

    async def run():
        async with planray.Runtime(TOOLS, in_process=True) as runtime:
            await (await runtime.submit([echoing(id, 1), echoing("end", 2, depends_on=id)], id="r")).result()

    id = 'a"`<b>%%{x}#1;'
    asyncio.run(run())
    _, first, second, edge, _ = (line.strip() for line in show("--mermaid")[1].splitlines())
    assert (second, edge) == ('s1["end<br>echo<br>succeeded"]:::succeeded', "s0 ==> s1")
    label = re.fullmatch(r's0\["([\w#;]+)<br>echo<br>succeeded"\]:::succeeded', first)[1]
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == id
    embedded = re.search(r'application/json">([^<]*)</script>', show("--html")[1])[1]
    assert id in json.loads(embedded)["steps"]
    assert show("--html", "--mermaid") == show("--html", "--version", "1") == (2, "")


def test_any_moment_of_a_run_under_faults_has_a_view():
    for seed in range(15):
        simulation = Simulation(seed)
        simulation.run()
        journal = simulation.journal
        for run in journal.rows:
            events = journal.events(run)
            for length in {*range(1, len(events), 23), len(events)}:
                view = view_of(run, events[:length], journal.value)
                bars = [bar for row in view["timeline"]["rows"] for bar in row["bars"]]
                assert all(0 <= bar["from"] <= bar["to"] <= 1 for bar in bars), (seed, run, length)
                assert all(box["key"] in view["steps"] for box in view["drawings"][""]["boxes"]), (seed, run, length)
                assert mermaid(json.loads(json.dumps(view))).startswith("flowchart LR\n")
