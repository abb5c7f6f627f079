import pytest
import pytest_asyncio
from playwright.async_api import expect

from support import probes, refunds
from support.browser import PATIENCE, chromium
from support.servers import PEOPLE, serving, token_of

expect.set_options(timeout=PATIENCE)

# The page refuses a click that comes within a second of its moving, and a test aims far faster than a person.
# So the page's clock is ahead while it handles a click, and at no other moment.
TAKE_TIME_TO_AIM = """{
    const now = performance.now.bind(performance);
    performance.now = () => now() + (window.event?.type === "click" ? 2000 : 0);
}"""


@pytest.fixture
def desk(tmp_path):
    return probes.Desk(tmp_path)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def server():
    """Its planner is scripted, and proposes only a plan that is invalid."""
    people = PEOPLE | {"bob": {"tenant": "acme", "may": ["read", "approve"]}}
    planner = probes.Scripted([{"id": "a", "tool": "no_such_tool"}])
    async with serving(people, [*probes.TOOLS, *refunds.TOOLS], planner) as started:
        yield started


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser):
    """Opens an address in a browser context of its own. A script error or a breach of the policy fails the test."""
    pages, complaints = [], []

    async def open_page(address, hasty=False, **options):
        page = await browser.new_page(**options)
        # However slow this machine is, a hasty person's click follows every move at once.
        await page.add_init_script("performance.now = () => 0" if hasty else TAKE_TIME_TO_AIM)
        page.set_default_timeout(PATIENCE)
        page.asked = []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
        pages.append(page)
        await page.goto(address)
        return page

    yield open_page
    for page in pages:
        await page.close()
    assert not complaints


@pytest.fixture
def waiting(server, desk):
    async def submit(*plan, **options):
        run = await server.client("ann").submit(list(plan), inputs=desk.inputs, **options)
        await run.result()
        return run

    return submit


@pytest.fixture
def console(visit, server):
    return lambda place, name="ann", **options: visit(f"{server.url}/#{place}&token={token_of(name)}", **options)
