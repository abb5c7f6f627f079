"""What the page is told is true: statuses, counts, causes of delay, differences and the fields of forms."""

import asyncio
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

import planray
from planray import tool
from planray.contracts.events import RunAdopted
from planray.contracts.plan import Change
from planray.page.changes import changes
from planray.page.fields import argument_fields
from planray.page.history import History
from planray.page.view import RunView
from support.model_server import ModelServer, calls
from support.probes import TOOLS, Scripted, echoing, step


@tool(effect="read", concurrency=8)
async def narrow(n: int) -> None:
    await asyncio.sleep(0.002)


@tool(effect="read", rate="50/s")
async def paced(n: int) -> None:
    pass


@pytest.fixture
async def runtime():
    planner = Scripted([step("a", "broken")], [step("a", "look")])
    async with planray.Runtime([*TOOLS, narrow, paced], planner=planner, in_process=True) as runtime:
        yield runtime


@pytest.fixture
def started(runtime, desk):
    return lambda *plan, **options: runtime.submit(list(plan) or None, inputs=desk.inputs, **options)


async def view_of(run, edit=lambda events: events):
    await run.result()
    events = edit([event async for event in run.events()])
    return RunView(History(run.id, events, run._backend.journal.blobs.read), 0)


def each(tool, count):
    return {"id": tool, "tool": tool, "for_each": list(range(count)), "args": {"n": "${item}"}}


def bars(page, key):
    return [bar["kind"] for row in page["timeline"]["rows"] if row["key"] == key for bar in row["bars"]]


async def test_each_delay_names_its_cause(started):
    shaky = step("shaky", "flaky", args={"failures": 1}, retry={"backoff": 0.02})
    page = (await view_of(await started(each("narrow", 20), each("paced", 6), shaky))).page({})
    causes = [bars(page, key)[0] for key in ("narrow[0]", "narrow[19]", "paced[5]")]
    assert causes == ["queued", "concurrency", "rate"] and bars(page, "shaky")[1:3] == ["failed", "backoff"]


async def test_a_crowd_peaks_at_its_tools_limit_and_its_items_are_counted_once(started):
    page = (await view_of(await started(each("narrow", 300)))).page({})
    [load] = [row["load"] for row in page["timeline"]["rows"] if not row["key"]]
    assert 1 < max(load) <= 8 and page["tally"] == {"succeeded": 300}


async def test_an_aborted_call_is_not_drawn_as_a_success(started, desk):
    run = await started(step("held", "hold"))
    await desk.sees("held")
    await run.cancel()
    assert bars((await view_of(run)).page({}), "held")[-1] == "cancelled"


async def test_undone_and_not_undone_writes_are_told_apart(started, desk):
    desk.open("kept")
    bad = step("bad", "broken", depends_on=["sent", "kept"], on_failure="compensate")
    page = (await view_of(await started(step("sent", "send", for_each=[1]), step("kept", "send_slowly"), bad))).page({})
    assert [box["status"] for box in page["drawings"][""]["boxes"]] == ["undone", "not_undone", "failed"]


async def test_a_call_that_outlived_its_orchestrator_is_not_counted_as_downtime(started):
    def restarted_during(late):
        def edit(events):
            at = next(at for at, event in enumerate(events) if event.type == "attempt_ended")
            end = events[at].model_copy(update={"ended": events[at].ended + late})
            rest = [event.model_copy(update={"at": event.at + 6000}) for event in (end, *events[at + 1 :])]
            return [*events[:at], RunAdopted(at=rest[0].at), *rest]

        return edit

    run = await started(echoing("a", 1))
    times = (await view_of(run, restarted_during(4500))).page({})["timeline"]
    assert (times["length"], times["left_out"]["restart"]) == pytest.approx((4500, 1500), abs=100)


async def test_a_replanned_success_has_no_standing_failure_and_a_name_means_the_current_step(started):
    view = await view_of(await started(goal="Look"))
    page = view.page({})
    assert (page["failures"]["execution"]["standing"], page["opened"], page["tally"]) == (0, None, {"succeeded": 1})
    assert view.table("a", None, 0)["match"] == "a@2"
    assert [row["key"] for row in view.table("", "replaced", 0)["rows"]] == ["a"]


async def test_an_agents_transcript_has_its_replies_and_calls_in_order():
    with ModelServer([calls(("add", {"a": 1, "b": 2})), "It is 3."]) as model:  # The model is scripted.
        async with planray.Runtime(TOOLS, config=model.config(), in_process=True) as runtime:
            view = await view_of(await runtime.submit([{"id": "sum", "task": "Add 1 and 2", "tools": ["add"]}]))
            transcript = view.page({}, step="sum")["steps"]["sum"]["transcript"]
    assert [(line["tool"], line["text"]) for line in transcript] == [(None, ""), ("add", "3"), (None, "It is 3.")]


def test_the_difference_of_a_long_text_is_the_words_that_changed():
    before, after = ("We are sorry. " * 500 + f"Your refund is {n} euros. " + "Goodbye. " * 500 for n in (15, 51))
    [change] = changes([Change(action="changed", step="tell", field="args.body", before=before, after=after)])["listed"]
    assert [part for part in change["parts"] if part[0] != "same"] == [("removed", "15"), ("added", "51")]
    assert change["parts"][0][1].endswith("Your refund is ") and len(str(change)) < 600


class Address(BaseModel):
    street: str
    floor: int | None = None


def test_each_argument_gets_the_field_of_its_type():
    @tool(effect="write")
    def ship(to: Address, cost: Decimal, weight: float, day: date, gift: bool, tags: list[str], label: bytes) -> None:
        pass

    args = {"to": {"street": "a\nb", "floor": None}, "cost": Decimal("120.50"), "weight": 2, "day": date(2030, 1, 31)}
    to, *rest = argument_fields(args | {"gift": False, "tags": ["x"], "label": b"\xff"}, ship.spec.parameters)
    assert [(field["kind"], field["text"], field["nullable"]) for field in to["fields"]] == [
        ("text", "a\nb", False),
        ("integer", "", True),
    ]
    assert [(field["kind"], field["text"]) for field in rest] == [
        ("decimal", "120.50"),
        ("number", "2"),
        ("text", "2030-01-31"),
        ("choice", "false"),
        ("json", '[\n  "x"\n]'),
        ("fixed", "/w=="),
    ]
