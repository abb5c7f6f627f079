"""The inbox in Chromium, as approvers use it."""

import re

import pytest
from playwright.async_api import expect

from support.browser import button, card, centre, drawn, look_now
from support.probes import DESK, echoing, eventually, step
from support.refunds import refunds

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def places(page):
    await drawn(page)
    return await page.locator("article").evaluate_all("cards => cards.map((card) => card.offsetTop)")


async def test_a_double_click_and_a_held_key_pay_one_refund_each_and_no_card_moves(console, waiting, desk):
    run = await waiting(refunds("150.00", "4900.00", "7.00", "8.00"))
    page = await console("inbox")
    spot = await centre(button(card(page, "refunds[0]"), "Approve"))
    before = await places(page)

    await page.mouse.dblclick(*spot, delay=60)
    await expect(card(page, "refunds[0]")).to_contain_text("Approved by ann")
    await page.mouse.click(*spot)
    for key in ("j", "j", "k", "j", *["Tab"] * 5):
        await page.keyboard.press(key)
    await expect(button(card(page, "refunds[2]"), "Approve")).to_be_focused()
    for _ in range(5):
        await page.keyboard.down("Enter")
    await expect(card(page, "refunds[2]")).to_contain_text("The call succeeded")

    assert await places(page) == before and len((await run.result()).waiting) == 2
    assert desk.lines() == ["o0 150.00", "o2 7.00"]
    await button(page, "Clear decided").click()
    await expect(page.locator("article")).to_have_count(2)


async def test_a_click_that_was_aimed_before_the_page_moved_decides_nothing(console, waiting):
    run = await waiting(refunds("150.00", "4900.00"))
    page = await console("inbox", hasty=True)
    first, second = [await centre(button(card(page, f"refunds[{n}]"), "Approve")) for n in (0, 1)]
    move_and_click = """async ([x, y, by]) => {
        document.querySelector("main").style.marginTop = `${by}px`;
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        const click = new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1, clientX: x, clientY: y });
        document.elementFromPoint(x, y).dispatchEvent(click);
    }"""

    await page.evaluate(move_and_click, [*first, first[1] - second[1]])

    await expect(page.locator("#notice")).to_contain_text("nothing was sent")
    assert len((await run.status()).waiting) == 2


async def test_someone_who_denies_what_another_has_just_approved_is_told_for_good(console, waiting, desk):
    await waiting(refunds("150.00", "4900.00"))
    ann, bob = await console("inbox"), await console("inbox", "bob")
    held = []
    await bob.route("**/deny?*", lambda route: held.append(route))
    await card(bob, "refunds[0]").get_by_label("Reason").fill("a fraud")
    before = await places(bob)
    await bob.keyboard.press("Enter")
    await eventually(lambda: held)
    await button(card(ann, "refunds[0]"), "Approve").click()
    await expect(card(ann, "refunds[0]")).to_contain_text("The call succeeded")

    await held[0].continue_()

    told = re.compile(r"Your denial was not recorded.*Approved by ann \d{4}-.*The call succeeded")
    await expect(card(bob, "refunds[0]")).to_contain_text(told)
    assert await places(bob) == before and desk.lines() == ["o0 150.00"]
    await bob.reload()
    await expect(card(bob, "refunds[0]")).to_contain_text(told)


async def test_a_card_says_first_that_a_denial_stops_the_run_and_offers_to_skip(console, waiting):
    run = await waiting(refunds(1, 2, 3))
    page = await console("inbox")
    await expect(card(page, "refunds[0]")).to_contain_text("fails the whole run, and cancels its 2 other waits")
    await button(card(page, "refunds[0]"), "Skip only this").click()
    await expect(card(page, "refunds[0]")).to_contain_text("Denied and skipped by ann")
    assert len((await run.result()).waiting) == 2

    await button(card(page, "refunds[1]"), "Deny and stop the run").click()
    await expect(card(page, "refunds[2]")).to_contain_text("Closed undecided")
    assert (await run.result()).status == "failed"


async def test_an_edit_is_typed_and_outlives_a_refusal_a_new_run_and_going_back(console, waiting, desk):
    seats = {"desk": DESK, "day": "2030-01-31", "seats": 2, "cabin": "first", "meal": True}
    await waiting(refunds("150.00"), {"id": "trip", "tool": "book", "args": seats}, id="r")
    page = await console("inbox")
    refund, trip = card(page, "refunds[0]"), card(page, "trip")

    await refund.get_by_label("amount").fill("55,00")
    await page.keyboard.press("Enter")
    await expect(refund).to_contain_text("amount must be a number")
    await waiting(echoing("later", 1, approval=True))
    await refund.get_by_role("link").click()
    await page.go_back()
    await expect(card(page, "later")).to_be_visible()
    await expect(refund.get_by_label("amount")).to_have_value("55,00")
    await refund.get_by_label("amount").fill("120.50")
    await button(refund, "Approve as edited").click()
    await expect(refund).to_contain_text("Approved by ann with amount changed")

    # Only the tool's own conversion can refuse a Saturday.
    await trip.get_by_label("day").fill("2030-02-02")
    await trip.get_by_label("cabin").select_option("economy")
    await button(trip, "Approve as edited").press("Enter")
    await expect(trip).to_contain_text(re.compile("The edit by ann was refused.*no train runs"))
    other = card(await console("inbox", "bob"), "trip")
    await expect(other.get_by_label("day")).to_have_value("2030-02-02")
    await other.get_by_label("day").fill("2030-02-28")
    await button(other, "Approve as edited").click()
    await expect(trip).to_contain_text("The call succeeded")
    await expect(trip.get_by_label("day")).to_have_value("2030-02-28")
    assert desk.lines() == ["o0 120.50", "2030-02-28 2 economy True"]


async def test_answers_keep_their_type_and_a_blank_needs_confirming(console, waiting):
    questions = [{"id": id, "ask": "Well?"} for id in ("boxes", "postcode", "remark")]
    colour = {"id": "colour", "ask": "Which?", "choices": ["red", "blue"]}
    run = await waiting(*questions, colour, echoing("twice", "${boxes * 2}"), echoing("big", 1, approval=True))
    page = await console("inbox")
    for name, typed in (("boxes", "12"), ("postcode", "01234"), ("remark", "")):
        await card(page, name).get_by_role("textbox", name="Answer").fill(typed)
        await page.keyboard.press("Enter")
    await expect(card(page, "remark")).to_contain_text("The answer is blank")
    await button(page, "Send it blank").click()
    await button(page, "blue").click()
    await card(page, "big").get_by_label("value").fill(str(2**64 + 1))
    await page.keyboard.press("Enter")
    await expect(page.locator("main")).to_contain_text("Nothing waits for a person")

    steps = (await run.result()).steps
    outputs = [steps[id].output for id in ("twice", "postcode", "remark", "colour", "big")]
    assert outputs == [24, "01234", "", "blue", 2**64 + 1]


async def test_a_card_says_what_will_follow_and_an_ended_runs_unknown_write_is_listed(console, waiting, desk):
    charge = {"id": "charged", "tool": "charge", "args": {"desk": DESK}}
    await (await waiting(step("lost", "send_and_crash"))).cancel()
    await (await waiting(refunds("9.00"))).pause()
    run = await waiting(charge, echoing("after", "${charged.cents + 1}"))
    page = await console("inbox")
    await expect(page.get_by_role("link", name="All")).to_have_text("All 3")
    await expect(card(page, "lost")).to_contain_text("not made again either way")

    await expect(card(page, "refunds[0]")).to_contain_text("The run is paused")
    await button(page, "Approve").click()
    await expect(card(page, "refunds[0]")).to_contain_text("The call has not been made yet. The run is paused")

    charged = card(page, "charged")
    await expect(charged).to_contain_text("later steps read it (after). If it did not, the call is made again")
    await button(charged, "It took effect").click()
    await expect(charged).to_contain_text("With no output, a step that reads it may fail")
    await charged.get_by_label("id", exact=True).fill("ch_1")
    await charged.get_by_label("cents").fill("41")
    await page.keyboard.press("Enter")
    await expect(charged).to_contain_text("Said to have taken effect by ann")
    assert (await run.result()).output == {"after": 42} and desk.lines() == ["lost", "charge"]


async def test_a_plan_reads_as_steps_with_its_writes_first_and_a_lost_request_is_explained(console, waiting):
    letter = {"id": "tell", "tool": "mail", "args": {"to": "kim", "body": "Dear Kim,\n\nsorry."}}
    await waiting(*(echoing(f"read{n}", n) for n in range(20)), letter, review=True)
    page = await console("inbox", "bob")
    await expect(page.get_by_role("listitem").first).to_contain_text("tell mail writes")
    assert "Dear Kim,\n\nsorry." in await page.get_by_role("listitem").first.inner_text()

    await page.context.set_offline(True)
    await button(page, "Approve").click()
    await expect(card(page, "The plan")).to_contain_text("does not answer. This may or may not have been recorded")
    await expect(page.locator("#notice")).to_contain_text("may be out of date")
    await page.context.set_offline(False)
    await button(page, "Approve").click()
    await expect(card(page, "The plan")).to_contain_text("Approved by bob")
    await expect(page.locator("#notice")).to_be_hidden()


async def test_many_are_approved_exactly_as_the_table_showed_them(console, waiting, desk):
    first = await waiting(refunds("0.10", "0.20", "4900.00", "5.00"), id="a")
    second = await waiting(refunds("0.05"), id="b")
    page = await console("inbox&group=approval refund")
    await button(page, "Approve many…").click()
    await expect(page.locator("tfoot")).to_contain_text("4,905.35")
    await page.get_by_label("refunds[2] of a").uncheck()
    await expect(page.locator("tfoot .numeric")).to_have_text("5.35")
    late = await waiting(refunds("777.00"))
    await first.approve("refunds[3]")
    await look_now(page)

    await button(page, "Approve 4 calls").click()
    await expect(page.get_by_role("dialog")).to_contain_text("3 calls not approved. Someone has decided some")
    await expect(page.get_by_role("row", name="refunds[3]")).to_contain_text("already decided")
    await button(page, "Approve 2 calls").click()
    await expect(page.get_by_role("dialog")).to_have_count(0)

    assert [len((await run.result()).waiting) for run in (first, second, late)] == [1, 0, 1]
    assert sorted(desk.lines()) == ["o0 0.05", "o0 0.10", "o1 0.20", "o3 5.00"]


async def test_a_token_sees_only_what_it_may_do(console, waiting):
    await waiting(refunds(1), id="r")
    page = await console("run=r", "sam")
    await expect(card(page, "refunds[0]")).to_contain_text("This token may not approve")
    assert "token" not in page.url and not await page.locator("article button").count()
    assert await page.locator("h1 + * button").all_inner_texts() == ["Pause", "Resume…", "Cancel…"]
