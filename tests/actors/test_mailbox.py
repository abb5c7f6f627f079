import asyncio

import pytest

from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import HOST, Barrier, Drafted, Member, Roster


@pytest.fixture
async def wire():
    """The host's mailbox, an actor's, and the envelopes that the actor has sent."""
    sent = asyncio.Queue()
    actor = Mailbox("a", sent.put_nowait)
    host = Mailbox(HOST, actor.accept)
    host.publish(Roster(version=1, generation=1, members=[Member(address="a", role="scheduler")]))
    assert await actor.receive() == [(HOST, actor.roster)]
    return host, actor, sent


async def test_messages_sent_in_one_turn_of_the_loop_share_an_envelope(wire):
    host, actor, sent = wire
    for token in range(3):
        actor.send(HOST, Barrier(token=token))
    host.accept(await sent.get())
    assert await host.receive() == [("a", Barrier(token=token)) for token in range(3)]


async def test_an_envelope_that_failed_is_sent_again_and_heard_once(wire):
    host, actor, sent = wire
    actor.send(HOST, Barrier(token=1))
    host.accept(envelope := await sent.get())
    actor.resend(envelope)
    host.accept(await sent.get())
    assert await host.receive() == [("a", Barrier(token=1))]


async def test_receive_returns_nothing_when_woken_or_out_of_time(wire):
    _, actor, _ = wire
    assert await actor.receive(0) == await actor.receive(-1) == await actor.receive(0.01) == []
    actor.wake()
    assert await actor.receive() == []
    waiting = asyncio.create_task(actor.receive())
    await asyncio.sleep(0.01)
    assert not waiting.done()
    actor.wake()
    assert await waiting == []


async def test_a_message_that_cannot_be_encoded_stops_the_actor_and_is_not_lost_in_silence(wire):
    _, actor, _ = wire
    actor.send(HOST, Drafted(ticket=1, step={"socket": object()}))
    with pytest.raises(AttributeError):
        await actor.receive()
