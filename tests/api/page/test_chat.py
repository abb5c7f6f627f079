"""The chat screen and rendered Markdown, in Chromium. The model is scripted."""

import threading

import pytest
import pytest_asyncio
from playwright.async_api import expect

from support import refunds as shop
from support.browser import button, card, centre, lose_reply
from support.chats import gated, obedient, said
from support.model_server import Error, ModelServer, calls
from support.servers import PEOPLE, serving

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOSTILE = """# Done
**bold** and `code`, &#x202e;reversed

| Order | Amount |
|---|--:|
| o1 | 5 |

1. first

<img src="http://127.0.0.1:1/raw"> <script>alert(1)</script>
![chart](http://127.0.0.1:1/leak) [run](javascript:alert(1)) [here](#token=mine)
[bank.example](https://bank.example@other.example/pay)
"""


@pytest.fixture
def model():
    with ModelServer(obedient) as model:
        yield model


@pytest_asyncio.fixture(loop_scope="module")
async def server(model):
    people = PEOPLE | {"bob": {"tenant": "acme", "may": ["read", "approve"]}}
    async with serving(people, shop.TOOLS, **model.config(specialists={"post": {"tools": ["mail"]}})) as started:
        yield started


async def send(page, text):
    await page.get_by_role("textbox", name="Message").fill(text)
    await page.keyboard.press("Enter")


async def test_a_reply_streams_through_a_reload_and_its_call_is_approved_in_line(console, model, desk):
    gate, args = threading.Event(), {"desk": str(desk.folder), "order": "o1", "amount": "20"}
    model.script = [calls(("refund", args)), gated("It is **paid**, ", "so ", "you can rest " * 20, gate, "now.")]
    page = await console("chat")
    await send(page, "Refund my order")
    await card(page, "needs approval").get_by_label("amount").fill("15")
    await page.keyboard.press("Enter")

    for _ in range(2):
        await expect(page.locator(".markdown strong")).to_have_text("paid")
        await page.reload()
    gate.set()

    await expect(button(page, "Stop")).to_have_count(0)
    await expect(page.locator(".markdown")).to_have_text(f"It is paid, so {'you can rest ' * 20}now.")
    await expect(card(page, "needed approval")).to_contain_text("Approved by ann with amount changed")
    await expect(page.get_by_role("navigation", name="Threads")).to_contain_text("Refund my order")
    assert desk.lines() == ["o1 15"]


async def test_markdown_is_rendered_and_can_neither_run_nor_load_nor_disguise_anything(
    console, server, model, visit, tmp_path
):
    model.script = [HOSTILE]
    run = await server.client("ann").chat("Report", thread="t", id="m")
    await run.result()
    (tmp_path / "run.html").write_text(await run.html())

    for page in (
        await console("chat=t"),
        await console("run=m&step=reply"),
        await visit(f"file://{tmp_path}/run.html#step=reply"),
    ):
        reply = page.locator(".markdown")
        await expect(reply.locator("strong, code, td")).to_have_text(["bold", "code", "o1", "5"])
        for text in ("<script>alert(1)</script>", "[image not loaded: chart]", "\\u202ereversed", "(other.example)"):
            await expect(reply).to_contain_text(text)
        await expect(reply.locator("ol")).to_have_js_property("start", 1)
        links = await reply.locator("[href], [src], script").evaluate_all("all => all.map((each) => each.href)")
        assert links == ["https://bank.example@other.example/pay"]
        assert all(url.startswith((server.url, "file:", "data:")) for url in page.asked)


async def test_a_message_is_sent_once_despite_a_lost_reply_a_reload_and_a_double_click(console, server, model):
    page = await console("chat")
    await lose_reply(page, "**/messages")
    await send(page, "Pay Kim")
    await expect(page.locator(".composer")).to_contain_text("may or may not have been recorded")
    await page.reload()
    await button(page, "Send").dblclick()
    await expect(page.locator(".markdown")).to_have_text("You said: Pay Kim")

    await send(page, "Pay Kim")
    await page.keyboard.press("Enter")
    await expect(page.locator(".markdown")).to_have_count(2)
    assert [thread.runs for thread in await server.client("ann").threads()] == [2]
    assert said(model.requests[-1]) == ["Pay Kim", "Pay Kim"]


async def test_a_thread_keeps_its_specialist_and_is_stopped_and_deleted(console, server, model, desk):
    page = await console("chat")
    await page.get_by_label("Specialist").select_option("post")
    await send(page, "Hello")
    await expect(page.locator(".markdown")).to_have_count(1)
    await send(page, "Again")
    await expect(page.locator(".markdown")).to_have_count(2)
    assert "refund" not in model.requests[-1].tools and "mail" in model.requests[-1].tools

    await page.get_by_label("Specialist").select_option("")
    await send(page, f"refund desk={desk.folder} order=o1 amount=5")
    await button(page, "Approve").wait_for()
    await button(page, "Stop").press("Enter")
    await expect(card(page, "needed approval")).to_contain_text("ann cancelled the run")
    await button(page, "Delete…").click()
    await button(page, "Delete the chat").click()
    await expect(page.locator("h1")).to_have_text("New chat")
    assert await server.client("ann").threads() == [] and desk.lines() == []


async def test_a_card_that_scrolls_into_the_place_of_another_does_not_take_its_click(console, server, model, desk):
    def refund(amount):
        return calls(("refund", {"desk": str(desk.folder), "order": "o", "amount": amount}))

    model.script = [refund("1"), refund("4900")]
    run = await server.client("ann").chat("Refund\n" * 40, thread="t")
    await run.result()
    page = await console("chat=t", hasty=True)
    await expect(button(page, "Approve")).to_be_in_viewport()
    place = await centre(button(page, "Approve"))
    await button(page, "Approve").press("Enter")
    await expect(page.locator(".wait")).to_have_count(2)
    await expect(page.locator(".standing")).to_contain_text("waiting")
    await page.wait_for_function("([x, y]) => document.elementFromPoint(x, y).textContent === 'Approve'", arg=place)

    await page.mouse.click(*place)

    await expect(page.locator("#notice")).to_contain_text("nothing was sent")
    assert len((await run.result()).waiting) == 1 and desk.lines() == ["o 1"]


async def test_an_approver_sees_the_waits_of_anothers_message_and_nothing_else(console, server, model, desk):
    ann = server.client("ann")
    await (await ann.chat(f"PIN 1234\nrefund desk={desk.folder} order=o1 amount=5", thread="t", id="m")).result()
    model.script = [Error(400, "cannot read PIN 1234")]
    assert "1234" in (await (await ann.chat("PIN 1234", thread="u")).result()).error.message
    bob = server.http("bob")
    for path in ("runs", "threads", "threads/t?last=5", "runs/m/outline", "runs/m/copies", "inbox?limit=5"):
        assert "1234" not in (await bob.get(f"/v1/page/{path}")).text
    assert "1234" in (await server.http("ann").get("/v1/page/runs")).text
    assert (await server.http("ann").get("/v1/runs/m/view")).json()["controls"]["actions"] == ["pause", "cancel"]

    await expect(button(await console("run=m", "bob"), "Approve")).to_be_visible()
