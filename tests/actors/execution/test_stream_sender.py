import asyncio

from planray.actors.execution.stream_sender import INTERVAL, MOST_WAITING, StreamSender
from planray.actors.mailbox import Mailbox
from planray.contracts.protocol import HOST, Attempt, Streamed
from planray.contracts.protocol.codec import unpack_messages
from planray.contracts.stream import StepProgress, StepText
from planray.runtime.messaging.listeners import MOST_ITEMS, Listeners


async def test_while_the_host_takes_nothing_a_bounded_few_of_the_newest_items_wait():
    envelopes = []
    mailbox = Mailbox("executor", envelopes.append)
    sender = StreamSender(mailbox)
    for ticket in range(3 * MOST_WAITING):
        attempt = Attempt(ticket=ticket, run="r", step="a", number=1, tool="t", pool="p", args={})
        sender.end(attempt, lambda: [StepProgress(step="a", attempt=1, done=1)])
        await asyncio.sleep(0)
    mailbox.acknowledge(HOST, envelopes[0].number)
    await asyncio.sleep(2 * INTERVAL)
    tickets = [message.ticket for message in unpack_messages(envelopes[1].body) if message.item]
    assert tickets == list(range(2 * MOST_WAITING, 3 * MOST_WAITING))


def test_a_listener_that_does_not_read_keeps_only_the_newest_items_of_its_own_run():
    listeners = Listeners()
    with listeners.listening("r") as slow, listeners.listening("other") as other:
        for n in range(2 * MOST_ITEMS):
            listeners.publish(Streamed("r", "a", "executor", 1, b"%d" % n))
        assert (len(slow), slow[-1].item, len(other)) == (MOST_ITEMS, b"1999", 0)
    listeners.publish(Streamed("r", "a", "executor", 1, None))
    assert listeners._listeners == listeners._latest == {}


async def test_first_words_leave_as_soon_as_the_link_is_free_and_only_so_many_queue_for_it():
    envelopes = []
    mailbox = Mailbox("executor", envelopes.append)
    sender = StreamSender(mailbox)
    for ticket in range(2 * MOST_WAITING):
        attempt = Attempt(ticket=ticket, run="r", step="a", number=1, tool="t", pool="p", args={})
        sender.offer(attempt, lambda: [StepText(step="a", attempt=1, text="Hello", start=0)], at_once=True)
        await asyncio.sleep(0)
    sender.close()  # So that nothing is sent by the clock.
    mailbox.acknowledge(HOST, envelopes[0].number)
    await asyncio.sleep(0)
    assert [message.ticket for message in unpack_messages(envelopes[1].body)] == list(range(1, MOST_WAITING))
