"""Headless Chromium, kept from reaching anything but the pages that a test opens."""

import contextlib
import shutil

import pytest
from playwright.async_api import async_playwright

from support.probes import eventually

PATIENCE = 90_000
"""Milliseconds."""

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.asynccontextmanager
async def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser,
    ):
        yield browser


def card(page, heading):
    return page.locator("article", has=page.get_by_role("heading", name=heading))


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def box(page, key):
    return page.locator(f'.box[data-key="{key}"]')


async def drawn(page):
    """The page learns where things are only when the browser draws it, which a busy machine puts off."""
    await page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


async def centre(locator):
    await locator.wait_for()
    await drawn(locator.page)
    place = await locator.bounding_box()
    return place["x"] + place["width"] / 2, place["y"] + place["height"] / 2


async def look_now(page):
    """The page looks at the server at once when its tab is shown, which saves a test the rest between two looks."""
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


async def stop_looking(page, pattern):
    """Leave the next request that matches unanswered. A poll makes one request at a time, so it learns nothing more."""
    held = []
    await page.route(pattern, lambda route: route.continue_() if held else held.append(route))
    await look_now(page)
    await eventually(lambda: held)


async def lose_reply(page, pattern):
    """The next request that matches is carried out, and the page gets no answer."""

    async def lose(route):
        await route.fetch(timeout=PATIENCE)
        await route.abort()

    await page.route(pattern, lose, times=1)
