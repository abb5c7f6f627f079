"""The page in a real browser, against a real server. The planner is scripted."""

import pytest
from playwright.async_api import expect

from planray import ToolError, tool
from support.browser import PATIENCE, chromium
from support.probes import TOOLS, Desk, Scripted, echoing, step
from support.servers import serving, token_of

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b id=bold>$view</b><!--"

expect.set_options(timeout=PATIENCE)


@tool(effect="read")
async def shout() -> None:
    raise ToolError(MARKUP)


@pytest.fixture
async def page():
    async with chromium() as browser:
        page = await browser.new_page()
        page.set_default_timeout(PATIENCE)
        page.asked, complaints = [], []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
        yield page
        assert not complaints


@pytest.fixture
async def server():
    async with serving(tools=[*TOOLS, shout], planner=Scripted([{"id": "a", "tool": "no_such_tool"}])) as started:
        yield started


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def box(page, key):
    return page.locator(f'.box[data-key="{key}"]')


def card(page, heading):
    return page.locator("article", has=page.get_by_role("heading", name=heading))


async def test_a_live_run_is_followed_and_its_call_approved_by_keyboard(page, server, desk):
    plan = [step("first", "hold"), step("paid", "pay", depends_on="first")]
    await server.client("ann").submit(plan, inputs=desk.inputs, id="live & well?")
    await page.goto(server.url)
    await page.get_by_label("Token").fill("a wrong one")
    await page.keyboard.press("Enter")
    await expect(page.locator("#notice")).to_contain_text("does not know this token")
    await page.get_by_label("Token").fill(f" {token_of('ann')} ")
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="live & well?").press("Enter")
    await expect(box(page, "first")).to_contain_text("running")
    await expect(box(page, "paid")).to_contain_text("pending")

    await box(page, "first").press("Enter")
    desk.open("first")
    await expect(box(page, "paid")).to_contain_text("waiting")
    await expect(box(page, "first")).to_be_focused()
    assert desk.lines() == ["first"]
    await page.get_by_role("button", name="Approve").press("Enter")
    await expect(page.locator("h1")).to_contain_text("succeeded")
    await box(page, "paid").press("Enter")
    await expect(page.locator("#step")).to_contain_text("approved by ann")
    await expect(page.locator("#step")).to_contain_text("effect: applied")
    assert desk.lines() == ["first", "paid"]
    assert all(url.startswith(server.url) and token_of("ann") not in url for url in page.asked)


async def test_the_inbox_edits_denies_answers_and_resolves(page, server, desk):
    plan = [
        echoing("edited", 1, approval=True),
        step("refused", "pay", on_failure="continue"),
        {"id": "colour", "ask": "Which colour?", "choices": ["red", "blue"]},
        step("sent", "send_and_crash"),
    ]
    run = await server.client("ann").submit(plan, inputs=desk.inputs)
    await run.result()
    await page.goto(f"{server.url}/#inbox&token={token_of('sam')}")
    await expect(card(page, "refused")).to_contain_text("This token may not approve")
    assert "token" not in page.url and not await page.locator("article button").count()

    await page.goto(f"{server.url}/#inbox&token={token_of('ann')}")
    await card(page, "edited").get_by_label("value").fill("not json")
    await card(page, "edited").get_by_role("button", name="Approve").click()
    await expect(card(page, "edited")).to_contain_text("value is not JSON")
    await card(page, "edited").get_by_label("value").fill(str(2**64 + 1))
    await card(page, "refused").get_by_label("Reason").fill("too dear")
    await card(page, "refused").get_by_role("button", name="Deny").click()
    await expect(card(page, "refused")).to_have_count(0)
    await card(page, "edited").get_by_role("button", name="Approve").click()
    await card(page, "colour").get_by_role("button", name="blue").click()
    await card(page, "sent").get_by_label("What it returned").fill('"receipt"')
    await card(page, "sent").get_by_role("button", name="It took effect").click()
    await expect(page.locator("main")).to_contain_text("Nothing waits for a person")

    steps = (await run.result()).steps
    assert [steps[name].output for name in ("edited", "colour", "sent")] == [2**64 + 1, "blue", "receipt"]
    assert "ann said no: too dear" in steps["refused"].error.message and desk.lines() == ["sent"]


async def test_markup_from_a_tool_is_text_on_the_live_page_and_in_the_file(page, server, tmp_path):
    plan = [echoing("said", f"{MARKUP}\u202e"), {"id": "shouted", "tool": "shout", "depends_on": "said"}]
    run = await server.client("ann").submit({"objective": MARKUP, "steps": plan}, id="r")
    await run.result()
    (saved := tmp_path / "run.html").write_text(await run.html(), encoding="utf-8")
    for address in (f"{server.url}/#run=r&token={token_of('ann')}", saved.as_uri()):
        await page.goto("about:blank")
        page.asked.clear()
        await page.goto(address)
        await expect(card(page, "Execution failed")).to_contain_text(MARKUP)
        await box(page, "said").click()
        await expect(page.locator("#step")).to_contain_text(f"Output{MARKUP}\\u202e")
        assert not await page.locator("img, #bold").count() and await page.title() == "r: failed · Planray"
    assert page.asked == [saved.as_uri()]


async def test_planning_and_execution_failures_look_different_in_light_and_dark(page, server, desk):
    client = server.client("ann")
    await (await client.submit(goal="Do it", id="Planning")).result()
    await (await client.submit([step("a", "broken")], inputs=desk.inputs, id="Execution")).result()
    looks = set()
    for run, cause in (("Planning", "no_such_tool"), ("Execution", "a is out of order")):
        await page.goto(f"{server.url}/#run={run}&token={token_of('ann')}")
        await expect(card(page, f"{run} failed")).to_contain_text(cause)
        await expect(page.locator("#step")).to_contain_text(cause)
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            looks.add(await page.locator("article").evaluate("card => getComputedStyle(card).borderLeftColor"))
    assert len(looks) == 4


async def test_a_folded_step_is_fetched_by_its_name(page, server):
    run = await server.client("ann").submit([echoing("each", "item ${item}", for_each=list(range(300)))], id="r")
    await run.result()
    await page.goto(f"{server.url}/#run=r&token={token_of('ann')}")
    await expect(box(page, "each")).to_contain_text("300 succeeded")
    await page.get_by_label("Go to a step").fill("each[177]")
    await page.keyboard.press("Enter")
    await expect(page.locator("#step")).to_contain_text("Outputitem 177")
