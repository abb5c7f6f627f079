import random

import pytest

from planray.contracts.protocol import HOST, Barrier, Member, Roster
from planray.runtime.messaging.links import ReliableLinks


def roster(version, generation=1, members="ab"):
    members = [Member(address=address, role="executor", pool="default") for address in members]
    return Roster(version=version, generation=generation, members=members)


def carry(sender, *receivers):
    """Deliver and acknowledge what `sender` has for these receivers. The rest stays in flight."""
    sender.seal()
    for receiver in receivers:
        if envelope := sender.in_flight(receiver.address):
            receiver.accept(envelope)
            sender.acknowledge(envelope.to, envelope.number)


def heard(post):
    return [message.token if isinstance(message, Barrier) else f"v{message.version}" for _, message in post.receive()]


@pytest.fixture
def posts():
    host, a, b = ReliableLinks(HOST), ReliableLinks("a"), ReliableLinks("b")
    host.publish(roster(1))
    carry(host, a, b)
    assert heard(a) == heard(b) == ["v1"]
    return host, a, b


def test_all_that_waits_behind_an_envelope_leaves_in_the_next_one(posts):
    _, a, b = posts
    a.send("b", Barrier(token=0))
    [first] = a.seal()
    for token in (1, 2, 3):
        a.send("b", Barrier(token=token))
    assert a.seal() == []
    b.accept(first)
    a.acknowledge("b", first.number)
    [second] = a.seal()
    b.accept(second)
    assert heard(b) == [0, 1, 2, 3]


def test_a_message_waits_for_the_roster_that_its_sender_had_seen(posts):
    host, a, b = posts
    host.publish(roster(2, members="abc"))
    carry(host, a)
    a.receive()
    a.send("b", Barrier(token=7))
    carry(a, b)
    assert heard(b) == []
    carry(host, b)
    assert heard(b) == ["v2", 7]


def test_what_is_said_before_reading_a_new_generation_belongs_to_the_old_one(posts):
    host, a, b = posts
    host.publish(roster(2, generation=2))
    carry(host, a, b)
    a.send("b", Barrier(token=1))
    carry(a, b)
    a.send("b", Barrier(token=2))
    a.receive()
    a.send("b", Barrier(token=3))
    carry(a, b)
    assert heard(b) == ["v2", 3]


def test_the_dead_are_heard_but_not_written_to(posts):
    host, a, b = posts
    a.send("b", Barrier(token=1))
    [last_words] = a.seal()
    b.send("a", Barrier(token=2))
    b.seal()
    host.publish(roster(2, members="b"))
    carry(host, b)
    b.receive()
    b.accept(last_words)
    b.send("a", Barrier(token=3))
    assert heard(b) == [1]
    assert b.seal() == []
    assert b.in_flight("a") is None


@pytest.mark.parametrize("seed", range(20))
def test_messages_arrive_once_and_in_order_over_a_network_that_loses_repeats_and_reorders(seed, posts):
    _, a, b = posts
    chance, envelopes, acknowledgements, received = random.Random(seed), [], [], []
    unsent = list(range(200))
    while unsent or a.due or a.in_flight("b"):
        if unsent:
            a.send("b", Barrier(token=unsent.pop(0)))
        a.seal()
        envelopes.append(a.in_flight("b"))
        envelope = envelopes.pop(chance.randrange(len(envelopes)))
        if chance.random() < 0.6:
            b.accept(envelope)
            acknowledgements.append(envelope.number)
        if acknowledgements and chance.random() < 0.6:
            a.acknowledge("b", chance.choice(acknowledgements[-5:]))
        received += heard(b)
    assert received == list(range(200))
