"""Headless Chromium, kept from reaching anything but the pages that a test opens."""

import contextlib
import shutil

import pytest
from playwright.async_api import async_playwright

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
