"""A write begins only when its claim is on disk, however slow the disk is."""

import asyncio

import pytest

import planray
from planray.runtime.journal.journal import Journal
from support.mutation import send_grants_before_their_commit


@pytest.fixture
async def claim_was_stored(local_runtime, home, monkeypatch):
    """Makes one write while commits are slow, and says whether another connection could read its claim as it began."""
    commit = Journal.commit

    async def slow(*args):
        await asyncio.sleep(0.1)
        await commit(*args)

    @planray.tool
    async def pay(ctx: planray.Context) -> bool:
        return any(event.type == "attempt_started" and event.claimed for event in await reader.log.events(ctx.run))

    async def write():
        run = await (await local_runtime([pay])).submit([{"id": "pay", "tool": "pay"}])
        return (await run.result()).steps["pay"].output

    monkeypatch.setattr(Journal, "commit", slow)
    reader = await Journal.open(home)
    yield write
    await reader.close()


async def test_a_write_begins_only_when_its_claim_is_stored(claim_was_stored):
    assert await claim_was_stored() is True


async def test_a_grant_sent_before_its_commit_would_be_noticed(claim_was_stored, monkeypatch):
    send_grants_before_their_commit(monkeypatch)
    assert await claim_was_stored() is False
