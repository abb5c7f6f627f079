import pytest

from support.probes import Desk
from support.servers import serving


@pytest.fixture
async def server():
    async with serving() as started:
        yield started


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
