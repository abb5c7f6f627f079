"""One suite for both hosts: a test that takes `runtime` runs in process and on Ray."""

from contextlib import AsyncExitStack

import pytest

import planray
from support.shop import Shop


@pytest.fixture(scope="session", params=["in_process", pytest.param("ray", marks=pytest.mark.ray)])
def host(request):
    """The arguments that put a Runtime on each host."""
    if request.param == "ray":
        return {"address": request.getfixturevalue("ray_address")}
    return {"in_process": True}


async def _runtimes(host):
    async with AsyncExitStack() as exits:

        async def start(tools=(), **options):
            return await exits.enter_async_context(planray.Runtime(tools=tools, **host, **options))

        yield start


@pytest.fixture
async def runtime(host):
    """`await runtime(tools=..., **options)` gives an open Runtime, which is closed when the test ends."""
    async for start in _runtimes(host):
        yield start


@pytest.fixture
async def local_runtime():
    """As `runtime`, in process only."""
    async for start in _runtimes({"in_process": True}):
        yield start


@pytest.fixture
async def shop():
    """Tools that note their calls, and a scripted model, in process."""
    async with AsyncExitStack() as exits:
        shop = Shop(exits)
        yield shop
        shop.gate.set()
