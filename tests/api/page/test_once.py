"""Ways in which people at the page could pay twice, or approve what they have not seen. In Chromium."""

import pytest
from playwright.async_api import expect

from support.browser import button, card, centre, lose_reply, stop_looking
from support.probes import echoing, eventually, step
from support.refunds import refunds

pytestmark = pytest.mark.asyncio(loop_scope="module")

UNSURE = "may or may not have been recorded"


def dialog(page):
    return page.get_by_role("dialog")


async def run_ids(server):
    return [each["run"] for each in (await server.http("ann").get("/v1/runs")).json()["runs"]]


async def test_a_start_that_got_no_answer_makes_one_run_however_it_is_sent_again(console, server):
    async def start(output):
        await button(page, "New run…").click()
        await page.get_by_label("From a plan").check()
        await page.get_by_role("textbox", name="Plan").fill(f"- {{id: a, output: {output}}}")
        await button(page, "Start").dblclick()

    page = await console("")
    await lose_reply(page, "**/v1/runs")
    await start(1)
    await expect(dialog(page)).to_contain_text(UNSURE)
    await page.reload()
    await start(2)
    await expect(dialog(page)).to_contain_text("This differs from it")
    await button(page, "Close").click()
    await start(1)
    await expect(page.locator("h1")).to_contain_text("succeeded")
    assert len(await run_ids(server)) == 1

    await page.get_by_role("link", name="Runs").click()
    await start(1)
    await expect(page.locator("h1")).to_contain_text("succeeded")
    assert len(await run_ids(server)) == 2


async def test_a_fork_that_got_no_answer_is_made_once_and_warns_before_it_pays_again(console, server, waiting, desk):
    run = await waiting(refunds("150.00"), id="r")
    page = await console("run=r")
    await lose_reply(page, "**/fork")
    await button(page, "Fork…").click()
    await button(page, "Make the fork").click()
    await expect(dialog(page)).to_contain_text(UNSURE)
    await button(page, "Make the fork").dblclick()
    await expect(page.locator("h1")).to_contain_text("paused")
    assert len(await run_ids(server)) == 2
    await run.approve("refunds[0]")
    await run.result()

    await button(page, "Resume…").click()
    await expect(dialog(page).get_by_role("listitem")).to_have_text("r ✓ succeeded")
    await expect(button(page, "Resume the run")).to_be_disabled()
    await page.get_by_label("I have checked").check()
    await button(page, "Resume the run").click()

    await expect(card(page, "needs approval")).to_contain_text("a fork of r, which may make this call too")
    [row] = (await server.http("ann").get("/v1/page/batch")).json()["rows"]
    assert row["caution"] == "in a fork" and desk.lines() == ["o0 150.00"]


async def test_of_two_who_retry_one_run_the_second_is_told_and_nothing_is_paid_twice(console, server, waiting, desk):
    run = await waiting(step("gate", "pay"), step("after", "send", depends_on="gate"), id="r")
    await run.cancel()
    await run.result()
    first, second = await console("run=r"), await console("run=r")
    for page in (first, second):
        await button(page, "Retry…").click()
    await button(first, "Start the retry").dblclick()
    await button(first, "Approve").click()
    await expect(first.locator("h1")).to_contain_text("r.retry1 ✓ succeeded")

    await expect(dialog(second)).to_contain_text("r.retry1 ✓ succeeded")
    await second.get_by_label("I have checked").check()
    await button(second, "Start the retry").click()

    await expect(second.locator("h1")).to_contain_text("r.retry1")
    assert await run_ids(server) == ["r.retry1", "r"] and desk.lines() == ["gate", "after"]
    assert (await server.http("ann").get("/v1/page/runs/r.retry1/copies")).json() == []


async def test_a_signal_from_two_browsers_or_sent_again_releases_one_step(console, waiting):
    run = await waiting({"id": "a", "wait_for": "go"}, {"id": "b", "wait_for": "go", "depends_on": "a"}, id="r")
    first, second = await console("run=r"), await console("run=r")
    for page in (first, second):
        await button(page, "Signal…").click()
    await lose_reply(first, "**/signals/**")
    await button(first, "Send the signal").click()
    await expect(dialog(first)).to_contain_text(UNSURE)
    await first.reload()
    await button(first, "Signal…").click()
    await button(first, "Send the signal").dblclick()
    await expect(dialog(first)).to_have_count(0)

    await button(second, "Send the signal").click()

    await expect(dialog(second)).to_contain_text("another signal go came first")
    assert [wait.step for wait in (await run.result()).waiting] == ["b"]


async def test_a_table_that_was_left_open_does_not_approve_a_new_run_with_the_same_id(console, server, waiting, desk):
    old = await waiting(refunds("1.00"), id="nightly")
    page = await console("inbox")
    await button(page, "Approve many…").click()
    await expect(page.locator("tfoot")).to_contain_text("1.00")
    await old.cancel()
    await old.result()
    await server.client("ann").prune()
    new = await waiting(refunds("4900.00"), id="nightly")

    await button(page, "Approve 1 call").click()

    await expect(dialog(page)).to_contain_text("1 call not approved")
    assert len((await new.result()).waiting) == 1 and desk.lines() == []


async def test_enter_on_a_tick_box_approves_nothing_and_the_ticks_are_fixed_while_they_are_sent(console, waiting):
    await waiting(refunds("1.00", "4900.00"), id="r")
    page, held = await console("inbox"), []
    await page.route("**/approve?*", lambda route: held.append(route))
    await button(page, "Approve many…").click()
    await page.get_by_label("refunds[1] of r").press("Enter")
    await page.keyboard.press("Space")
    await button(page, "Approve 1 call").click()

    await expect(page.get_by_label("refunds[0] of r")).to_be_disabled()
    await eventually(lambda: held)
    assert [len(route.request.post_data_json["waits"]) for route in held] == [1]


async def test_an_equal_call_is_marked_for_everyone_even_after_the_first_is_approved(console, waiting):
    await waiting(echoing("first", 150, approval=True), id="a")
    await waiting(echoing("second", 150, approval=True), echoing("twice", 7, approval=True, for_each=[1, 2]), id="b")
    page = await console("inbox")
    await button(page, "Approve many…").click()
    await expect(page.get_by_role("row", name="second of b")).to_contain_text("the same call as first of a")
    await button(page, "Approve 2 calls").click()
    await expect(card(page, "first needed")).to_contain_text("The call succeeded")

    later = await console("inbox", "bob")
    await expect(card(later, "second needs")).to_contain_text("The step first of a asked for the same call")
    await expect(card(later, "twice[")).to_contain_text("of b asked for the same call")
    await button(later, "Approve many…").click()
    await expect(dialog(later)).to_contain_text("0 of 2 chosen")
    await later.get_by_label("Choose all").check()
    await expect(dialog(later)).to_contain_text("2 of them marked")


async def test_a_call_that_was_edited_on_its_card_is_not_approved_among_many_as_it_stood(console, waiting, desk):
    run = await waiting(refunds("1.00", "4900.00"))
    page = await console("inbox")
    await card(page, "refunds[1]").get_by_label("amount").fill("49.00")
    await button(page, "Approve many…").click()
    await expect(page.get_by_role("row", name="refunds[1]")).to_contain_text("not as typed on its card")
    await button(page, "Approve 1 call").click()
    await expect(dialog(page)).to_have_count(0)

    assert len((await run.result()).waiting) == 1 and desk.lines() == ["o0 1.00"]


async def test_a_click_at_a_dialog_that_has_just_closed_does_not_reach_the_card_under_it(console, waiting):
    run = await waiting(refunds("1.00", "4900.00"), id="r")
    page = await console("inbox", hasty=True)
    await centre(under := button(card(page, "refunds[1]"), "Approve"))
    await button(page, "Approve many…").click()
    await page.get_by_label("refunds[1] of r").uncheck()
    confirm = button(page, "Approve 1 call")
    cover = "(over, { x, y }) => Object.assign(over.style, { position: 'fixed', left: `${x}px`, top: `${y}px` })"
    await confirm.evaluate(cover, await under.bounding_box())
    spot = await centre(confirm)
    await page.mouse.click(*spot)
    await expect(dialog(page)).to_have_count(0)

    await page.mouse.click(*spot)

    await expect(page.locator("#notice")).to_contain_text("nothing was sent")
    assert len((await run.result()).waiting) == 1


async def test_no_character_of_a_call_is_invisible(console, waiting):
    await waiting(echoing("tell", "kim\u200d@a\u00adb.example\U000e0041 👩\u200d💻", approval=True))
    shown = "With its hidden characters: kim\\u200d@a\\u00adb.example\\udb40\\udc41 👩\u200d💻"
    await expect(card(await console("inbox"), "tell")).to_contain_text(shown)


async def test_someone_who_approves_again_after_a_lost_reply_is_not_told_that_it_failed(console, waiting, desk):
    await waiting(refunds("150.00"))
    page = await console("inbox")
    await button(page, "Approve").wait_for()
    await stop_looking(page, "**/inbox?limit=*")  # The card stays open, as it would while the network is down.
    await lose_reply(page, "**/approve?*")
    await button(page, "Approve").click()
    await expect(card(page, "refunds")).to_contain_text(UNSURE)
    await button(page, "Approve").click()
    await expect(page.locator(".missed")).to_be_visible()
    await page.reload()

    await expect(card(page, "refunds")).to_contain_text("You had already decided:✓ Approved by ann")
    assert desk.lines() == ["o0 150.00"]
