"""axe-core on the page's screens. `make axe` installs it."""

from pathlib import Path

import pytest

from support.browser import box, button
from support.probes import DESK, echoing, step
from support.refunds import refunds

AXE = Path(__file__).parents[3] / "build" / "axe" / "node_modules" / "axe-core" / "axe.min.js"

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(not AXE.exists(), reason="axe-core is not installed"),
]


async def violations(page, scheme):
    await page.emulate_media(color_scheme=scheme)
    found = (await page.evaluate("axe.run({resultTypes: ['violations']})"))["violations"]
    return [(violation["id"], violation["nodes"][0]["html"]) for violation in found]


async def test_no_screen_has_a_violation(console, server, desk):
    plan = [refunds("9.00", "8.00"), {"id": "asked", "ask": "Well?"}, echoing("fine", 1)]
    plan += [{"id": "lost", "tool": "charge", "args": {"desk": DESK}}, step("bad", "broken", on_failure="continue")]
    for id in ("reviewed", "r"):
        await (await server.client("ann").submit(plan, inputs=desk.inputs, id=id, review=id != "r")).result()
    page = await console("run=r&step=bad")
    await page.evaluate(AXE.read_text())
    await button(page, "Approve").first.click()
    await page.get_by_text("The call succeeded").wait_for()
    await box(page, "refunds").get_by_text("1 of 2 waiting").wait_for()
    found = await violations(page, "light") + await violations(page, "dark")

    await page.set_viewport_size({"width": 390, "height": 700})
    await page.get_by_role("link", name="Inbox").click()
    await page.get_by_text("The plan needs review").wait_for()
    found += await violations(page, "light")
    await button(page, "Approve many…").click()
    await page.locator("tfoot").wait_for()
    found += await violations(page, "dark")
    await page.keyboard.press("Escape")
    await page.get_by_role("link", name="Runs").click()
    await page.locator("table.runs").wait_for()
    assert found + await violations(page, "light") == []
