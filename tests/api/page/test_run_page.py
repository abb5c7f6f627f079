"""The list and the page of a run in Chromium, as operators use them. The planner is scripted."""

import re

import pytest
from playwright.async_api import expect

from support.browser import box, button, card
from support.probes import echoing, step
from support.servers import token_of

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b id=bold>$view</b> [a](javascript:1)<!--"


@pytest.fixture
def finished(server, desk):
    async def submit(*plan, id="r", **options):
        run = await server.client("ann").submit(list(plan) or None, inputs=desk.inputs, id=id, **options)
        await run.result()
        return run

    return submit


async def test_a_live_run_is_followed_and_its_call_approved_by_keyboard(visit, server, desk):
    plan = [step("first", "hold"), step("paid", "pay", depends_on="first")]
    await server.client("ann").submit(plan, inputs=desk.inputs, id="live & well?")
    page = await visit(server.url)
    await page.get_by_label("Token").fill("a wrong one")
    await page.keyboard.press("Enter")
    await expect(page.locator("#notice")).to_contain_text("does not know this token")
    await page.get_by_label("Token").fill(f" {token_of('ann')} ")
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="live & well?").press("Enter")
    await expect(box(page, "first")).to_contain_text("running")

    await box(page, "first").press("Enter")
    await page.locator("#step dd").last.select_text()
    await page.evaluate("window.drawn = [...document.querySelectorAll('.box, .row')]")
    desk.open("first")
    await expect(box(page, "paid")).to_contain_text("waiting")
    assert await page.evaluate("[String(getSelection()), drawn.every((node) => node.isConnected)]") == ["first", True]

    await button(page, "Approve").press("Enter")
    await expect(page.locator("h1")).to_contain_text("succeeded")
    await box(page, "paid").press("Enter")
    await expect(page.locator("#step")).to_contain_text("approved by ann")
    await expect(page.locator("#step")).to_contain_text("effect: applied")
    assert desk.lines() == ["first", "paid"]
    assert all(url.startswith(server.url) and token_of("ann") not in url for url in page.asked)


async def test_a_run_is_paused_resumed_with_a_budget_cancelled_and_retried(console, server, desk):
    plan = [
        step("slow", "send_slowly"),
        step("next", "send", depends_on="slow"),
        step("last", "pay", depends_on="next"),
    ]
    run = await server.client("ann").submit(plan, inputs=desk.inputs, id="r", budget={"tool_calls": 1})
    await desk.sees("slow")
    page = await console("run=r")
    await button(page, "Pause").click()
    await expect(page.locator("h1")).to_contain_text("pausing")
    desk.open("slow")
    await run.result()

    await button(page, "Resume…").click()
    await page.get_by_label("tool calls").fill("5")
    await expect(button(page, "Resume the run")).to_be_enabled()
    await page.keyboard.press("Enter")
    await expect(card(page, "last")).to_be_visible()
    await button(page, "Cancel…").click()
    await expect(page.get_by_role("dialog")).to_contain_text(
        "closes 1 open wait, undecided.It does not undo the 2 writes"
    )
    await button(page, "Cancel the run").click()

    await expect(page.locator("main")).to_contain_text("cancelled by ann")
    assert (await run.result()).status == "cancelled" and desk.lines() == ["slow", "slow done", "next"]

    await button(page, "Retry…").click()
    await button(page, "Start the retry").click()
    await expect(page.locator("h1")).to_contain_text("r.retry1")
    await button(page, "Approve").click()
    await expect(page.locator("h1")).to_contain_text("succeeded")
    assert desk.lines() == ["slow", "slow done", "next", "last"]


async def test_a_rollback_says_what_it_will_undo_and_a_fork_is_amended(console, finished, desk):
    letter = {"id": "told", "tool": "mail", "args": {"to": "kim", "body": "hello"}, "depends_on": "kept"}
    await finished(step("kept", "send", checkpoint=True), step("sent", "send", depends_on="kept"), letter)
    page = await console("run=r")
    await button(page, "Roll back…").click()
    await expect(page.get_by_role("dialog")).to_contain_text("1 write by send will be undone")
    await expect(page.get_by_role("dialog")).to_contain_text("1 write by mail will stay")
    await button(page, "Roll back").click()
    await expect(card(page, "1 write not undone")).to_contain_text("told")
    await expect(page.locator('#timeline [data-key="sent"] b')).to_have_accessible_name("undone")
    assert desk.lines() == ["kept", "sent", "undo sent"]

    await button(page, "Fork…").click()
    await button(page, "Make the fork").click()
    await expect(page.locator("h1")).to_contain_text(re.compile(r"^r\w+ "))
    await button(page, "Amend…").click()
    await page.get_by_label("From a plan").check()
    await page.get_by_role("textbox", name="Plan").fill("- {id: fresh, tool: ehco}")
    await button(page, "Amend the run").click()
    await expect(page.get_by_role("dialog")).to_contain_text("ehco")
    await page.get_by_role("textbox", name="Plan").fill("- {id: fresh, output: 1}")
    await button(page, "Amend the run").click()
    await expect(box(page, "fresh")).to_be_visible()


async def test_the_list_is_searched_and_filtered_and_starts_a_run(console, finished):
    await finished(step("a", "broken", on_failure="continue"), echoing("b", 1), id="half")
    await finished(echoing("a", 1), id="whole")
    page = await console("status=failed")
    await expect(page.locator("tbody tr")).to_contain_text(["a is out of order"])
    await page.get_by_role("link", name="all").click()
    await page.get_by_label("Search").fill("WHO")
    await expect(page.locator("tbody a")).to_have_text(["whole"])

    await button(page, "New run…").click()
    await page.get_by_label("From a plan").check()
    await page.get_by_role("textbox", name="Plan").fill("- {id: twice, output: '${inputs.n * 2}'}")
    await page.get_by_label("Inputs").fill('{"n": 21}')
    await page.get_by_label("reviewed").check()
    await button(page, "Start").click()
    await button(page, "Approve").click()
    await box(page, "twice").click()
    await expect(page.locator("#step")).to_contain_text("Output42")

    await page.evaluate("location.hash = 'run=nowhere'")
    await expect(page.locator("main")).to_contain_text("There is no such run")


async def test_every_item_is_reached_by_name_and_by_status_live_and_in_the_file(console, visit, finished, tmp_path):
    each = echoing("each", "${item}", for_each=list(range(300)), ensures="output % 7", on_failure="continue")
    (saved := tmp_path / "run.html").write_text(await (await finished(each)).html(), encoding="utf-8")
    for page in (await console("run=r"), await visit(saved.as_uri())):
        await expect(page.locator("main")).to_contain_text("300 steps: 43 failed, 257 succeeded")
        await button(page, "failed 43").click()
        for _ in range(2):
            await button(page, "Next").click()
        await page.locator("#steps").get_by_role("link", name="each[294]").click()
        await expect(page.locator("#step")).to_contain_text("the output was 294")
        await page.get_by_label("Go to a step").fill("each[177]")
        await page.keyboard.press("Enter")
        await expect(page.locator("#step")).to_contain_text("Output177")
    assert page.asked == [saved.as_uri()]


async def test_markup_is_text_on_every_screen_and_in_the_file(console, visit, finished, tmp_path):
    plan = [echoing("said", f"{MARKUP}\u202e"), {"id": "asked", "ask": MARKUP, "choices": [MARKUP]}]
    plan += [echoing("gated", f"{MARKUP}\u202e", approval=True), step("bad", "broken", MARKUP, on_failure="continue")]
    (saved := tmp_path / "run.html").write_text(await (await finished(*plan)).html(), encoding="utf-8")
    for page in (await visit(saved.as_uri()), await console("run=r")):
        await expect(card(page, "1 step failed")).to_contain_text(MARKUP)
        await expect(card(page, "gated")).to_contain_text(f"With its hidden characters: {MARKUP}\\u202e")
        await box(page, "said").click()
        await expect(page.locator("#step")).to_contain_text(f"Output{MARKUP}\\u202e")
        assert not await page.locator("img, #bold").count()
        await expect(page).to_have_title("r: waiting · Planray")
    await page.get_by_role("link", name="Inbox").click()
    await button(page, "Approve many…").click()
    await expect(page.get_by_role("dialog")).to_contain_text(f"{MARKUP}\\u202e")
    assert not await page.locator("img, #bold").count()


async def test_planning_and_execution_failures_look_different_in_light_and_dark(console, finished):
    await finished(goal="Do it", id="Planning")
    await finished(step("a", "broken"), id="Execution")
    looks = set()
    for run, cause in (("Planning", "no_such_tool"), ("Execution", "a is out of order")):
        page = await console(f"run={run}")
        await expect(card(page, f"{run} failed")).to_contain_text(cause)
        await expect(page.locator("#step")).to_contain_text(cause)
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            looks.add(await page.locator("article").evaluate("card => getComputedStyle(card).borderLeftColor"))
    assert len(looks) == 4


async def test_on_a_phone_the_timeline_is_wide_and_a_tapped_step_opens_in_sight(console, finished):
    await finished(*(echoing(f"step_{n}", n, depends_on=[f"step_{n - 1}"] * (n > 0)) for n in range(30)))
    page = await console("run=r", viewport={"width": 390, "height": 700}, has_touch=True)
    await page.locator('#timeline [data-key="step_25"]').tap()
    await expect(page.get_by_role("heading", name="step_25")).to_be_in_viewport()
    assert (await page.locator(".track").last.bounding_box())["width"] > 300
    assert await page.evaluate("document.documentElement.scrollWidth") == 390
