"""Timers, signals, progress, named plans, schedules and quarantine, servers and spend, in Chromium."""

import json
import sqlite3
from contextlib import closing

import pytest
from playwright.async_api import expect

from planray import Context, tool
from support.browser import box, button, card
from support.model_server import MODEL, ModelServer
from support.probes import DESK, TOOLS, Desk, echoing, eventually, step
from support.servers import serving, token_of
from support.spending import A_DOLLAR, budget_wait, tasks, tenants

pytestmark = pytest.mark.asyncio(loop_scope="module")


@tool(effect="read")
async def copy_rows(desk: str, ctx: Context) -> None:
    """Say how far it has got, until the gate opens."""
    await eventually(lambda: ctx.progress(1500, 4000, "<b>rows</b>") or Desk(desk).folder.joinpath("go.gate").exists())


async def test_timers_and_signals_are_on_the_runs_page_and_not_in_the_inbox(console, server):
    returns = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}
    plan = [{"id": "nap", "sleep": "2d"}, {"id": "paid", "wait_for": "a payment?", "returns": returns}]
    plan += [{"id": "boxes", "ask": "How many?", "returns": {"type": "integer", "minimum": 1}}]
    run = await server.client("ann").submit(plan, id="r")
    page = await console("run=r")
    await expect(page.locator("main")).to_contain_text("napsleeps until")
    await expect(page.locator("article")).to_have_count(1)
    for typed, said in (("1.5", "must be a whole number"), ("0", "minimum"), ("12", "Answered by ann")):
        await card(page, "boxes").get_by_role("textbox", name="Answer").fill(typed)
        await page.keyboard.press("Enter")
        await expect(card(page, "boxes")).to_contain_text(said)

    await button(page, "Signal…").click()
    await page.get_by_label("cents").fill("4200")
    await button(page, "Send the signal").click()
    await expect(box(page, "paid")).to_contain_text("succeeded")
    steps = (await run.status()).steps
    assert (steps["paid"].output, steps["boxes"].output) == ({"cents": 4200}, 12)
    await page.get_by_role("link", name="Inbox").click()
    await expect(page.locator("main")).to_contain_text("Nothing waits for a person")


async def test_a_named_plan_is_started_with_its_inputs_and_shows_its_progress(visit, desk, tmp_path):
    steps = [{"id": "copy", "tool": "copy_rows", "args": {"desk": DESK}}]
    named = tmp_path / "nightly.json"
    named.write_text(json.dumps({"inputs": {"days": 5}, "steps": steps, "output": "${inputs.days}"}))
    async with serving(tools=[*TOOLS, copy_rows], plans={"nightly": str(named)}) as server:
        page = await visit(f"{server.url}/#token={token_of('ann')}")
        await button(page, "New run…").click()
        await page.get_by_label("days").fill("7")
        await button(page, "Start").click()
        await expect(page.get_by_role("dialog")).to_contain_text("desk must be given")
        await page.get_by_label("desk").fill(str(desk.folder))
        await button(page, "Start").click()

        await expect(page.locator("#progress")).to_contain_text("1,500 of 4,000 <b>rows</b>")
        desk.open("go")
        await expect(page.locator("#step")).to_contain_text("The run's output7")
        await expect(page.locator("#progress")).to_have_count(0)


async def test_a_damaged_run_hides_no_other_wait_and_can_be_cancelled(console, server, home):
    for id in ("damaged", "sound"):
        run = await server.client("ann").submit([echoing(id, 1, approval=True)], id=id)
        await run.result()
    with closing(sqlite3.connect(home / "journal.db")) as db, db:
        db.execute("UPDATE batches SET checksum = checksum + 1 WHERE run = 'acme/damaged'")
        db.execute("UPDATE runs SET quarantine = 'a bad disk', owner = NULL, epoch = 99 WHERE id = 'acme/damaged'")
    page = await console("inbox")
    await expect(page.locator("main")).to_contain_text("The waits of damaged cannot be read")
    await expect(card(page, "sound")).to_be_visible()

    await page.evaluate("location.hash = 'status=stopped'")
    await expect(page.locator("tbody")).to_contain_text("a bad disk")
    await page.get_by_role("link", name="damaged").click()
    await expect(card(page, "Quarantined")).to_contain_text("a bad disk")
    await button(page, "Cancel…").click()
    await button(page, "Cancel the run").click()
    await expect(page.locator("h1")).to_contain_text("cancelled")


async def test_a_schedule_is_added_paused_and_deleted(console, server):
    async def listed():
        return [(each["name"], each["paused"]) for each in (await server.http("ann").get("/v1/schedules")).json()]

    page = await console("schedules")
    await button(page, "New schedule…").click()
    await page.get_by_label("From a plan").check()
    for name, text in (("Name", "nightly"), ("Plan", "- {id: a, output: 1}"), ("Cron", "0 2 * * *")):
        await page.get_by_role("textbox", name=name).fill(text)
    await page.keyboard.press("Enter")
    await button(page, "Pause").click()
    await expect(page.locator("tbody")).to_contain_text("paused")
    assert await listed() == [("nightly", True)]

    await button(page, "Delete…").click()
    await button(page, "Delete the schedule").click()
    await expect(page.locator("main")).to_contain_text("There are no schedules")
    assert await listed() == []


async def test_spend_is_summed_and_a_run_says_that_it_waits_for_the_budget(visit):
    with ModelServer(lambda request: "done", usage=False) as model:
        async with serving(**model.config(A_DOLLAR, tenants=tenants(2))) as server:
            await (await server.client("eve").submit(tasks(1))).result()
            await budget_wait(await server.client("ann").submit(tasks(3), id="r"))
            page = await visit(f"{server.url}/#run=r&token={token_of('sam')}")
            await expect(page.locator("main")).to_contain_text("the budget of the tenant acme, $2 for each")

            await page.get_by_role("link", name="Spend").click()

            await expect(page.locator(".budget")).to_contain_text("$2.00 of $2.00")
            await expect(page.locator(".budget")).to_contain_text("1 run cannot go on")
            await expect(page.get_by_role("row", name=MODEL).locator("td").last).to_have_text("$2.00")
            await expect(page.get_by_role("link", name="Servers")).to_have_count(0)


async def test_a_run_that_no_server_can_take_says_so_on_each_screen(visit, desk):
    async with serving() as server:
        await server.client("ann").submit([step("stuck", "hold")], inputs=desk.inputs, id="r")
        await desk.sees("stuck")
    async with serving(tools=[copy_rows]) as server:
        page = await visit(f"{server.url}/#servers&token={token_of('ann')}")
        await expect(page.get_by_role("row", name=server.url)).to_contain_text("serving")
        await card(page, "No server can take 1 run").get_by_role("link", name="r").click()
        await expect(card(page, "No server can take this run")).to_contain_text("hold")
        await expect(page.locator("main")).to_contain_text("shown as they last stood")
        first, second = [(await server.http("ann").get("/v1/runs/r/view")).json()["timeline"] for _ in range(2)]
        assert first == second
        await page.get_by_role("link", name="Runs").click()
        await expect(page.locator("tbody")).to_contain_text("No server can take it")


async def test_a_long_run_shows_its_failures_and_waits_while_it_is_read_and_holds_up_no_other(
    console, server, waiting, monkeypatch
):
    each = echoing("each", "${item}", for_each=list(range(20)), ensures="output != 7", on_failure="continue")
    await waiting(each, echoing("gated", 150, approval=True), id="long")
    await waiting(echoing("other", 1, approval=True))
    monkeypatch.setattr("planray.control.snapshots.MAX_BYTES", 0)
    monkeypatch.setattr("planray.server.console.LONG_RUN", 50)
    views = server.service.console.views
    [mark] = await server.service.control.journal.index.marks(["acme/long"])

    async with views._entry(mark[:2]).lock:  # The reading takes as long as this block.
        inbox = await console("inbox")
        await expect(button(card(inbox, "other"), "Approve")).to_be_visible()
        await expect(card(inbox, "gated")).to_contain_text("is being read")
        page = await console("run=long")
        await expect(page.locator("main")).to_contain_text("21 calls: 19 succeeded")
        await expect(card(page, "1 call failed")).to_contain_text("each[7]")
        await expect(card(page, "gated")).to_contain_text("value150")
        await expect(page.locator(".plan b")).to_have_count(2)

    await button(page, "Approve").click()
    await expect(box(page, "gated")).to_contain_text("succeeded")
