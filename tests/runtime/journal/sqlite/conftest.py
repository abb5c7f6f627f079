from contextlib import closing

import pytest

from planray.runtime.journal.sqlite.journal import Journal
from planray.runtime.journal.sqlite.locks import Owner


@pytest.fixture
async def journal(home):
    journal = await Journal.open(home)
    yield journal
    await journal.close()


@pytest.fixture
def owner(journal):
    with closing(Owner(journal.home)) as owner:
        yield owner
