import pytest

from planray.runtime.journal.journal import Journal


@pytest.fixture
async def journal(home, database):
    """A test that takes this runs on SQLite and on PostgreSQL."""
    journal = await Journal.open(home, database)
    yield journal
    await journal.close()


@pytest.fixture
async def owner(journal):
    owner = await journal.owners.join()
    yield owner
    await owner.close()
