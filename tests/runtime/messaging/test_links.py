import random

import pytest

from planray.contracts.protocol import HOST, Barrier, Member, Roster
from planray.runtime.messaging.links import ReliableLinks


def roster(version, generation=1, members="ab"):
    members = [Member(address=address, role="executor", pool="default") for address in members]
    return Roster(version=version, generation=generation, members=members)


def deliver(sender, *receivers):
    """Deliver and acknowledge what `sender` has for these receivers. The rest stays in flight."""
    sender.take_envelopes()
    for receiver in receivers:
        if envelope := sender.in_flight(receiver.address):
            receiver.accept(envelope)
            sender.acknowledge(envelope.to, envelope.number)


def received_by(receiver):
    return [
        message.token if isinstance(message, Barrier) else f"v{message.version}" for _, message in receiver.receive()
    ]


@pytest.fixture
def links():
    host, a, b = ReliableLinks(HOST), ReliableLinks("a"), ReliableLinks("b")
    host.publish(roster(1))
    deliver(host, a, b)
    assert received_by(a) == received_by(b) == ["v1"]
    return host, a, b


def test_all_that_waits_behind_an_envelope_leaves_in_the_next_one(links):
    _, a, b = links
    a.send("b", Barrier(token=0))
    [first] = a.take_envelopes()
    for token in (1, 2, 3):
        a.send("b", Barrier(token=token))
    assert a.take_envelopes() == []
    b.accept(first)
    a.acknowledge("b", first.number)
    [second] = a.take_envelopes()
    b.accept(second)
    assert received_by(b) == [0, 1, 2, 3]


def test_a_message_waits_for_the_roster_that_its_sender_had_seen(links):
    host, a, b = links
    host.publish(roster(2, members="abc"))
    deliver(host, a)
    a.receive()
    a.send("b", Barrier(token=7))
    deliver(a, b)
    assert received_by(b) == []
    deliver(host, b)
    assert received_by(b) == ["v2", 7]


def test_what_is_said_before_reading_a_new_generation_belongs_to_the_old_one(links):
    host, a, b = links
    host.publish(roster(2, generation=2))
    deliver(host, a, b)
    a.send("b", Barrier(token=1))
    deliver(a, b)
    a.send("b", Barrier(token=2))
    a.receive()
    a.send("b", Barrier(token=3))
    deliver(a, b)
    assert received_by(b) == ["v2", 3]


def test_a_dead_actors_messages_arrive_but_none_is_sent_to_it(links):
    host, a, b = links
    a.send("b", Barrier(token=1))
    [last_envelope] = a.take_envelopes()
    b.send("a", Barrier(token=2))
    b.take_envelopes()
    host.publish(roster(2, members="b"))
    deliver(host, b)
    b.receive()
    b.accept(last_envelope)
    b.send("a", Barrier(token=3))
    assert received_by(b) == [1]
    assert b.take_envelopes() == []
    assert b.in_flight("a") is None


@pytest.mark.parametrize("seed", range(20))
def test_messages_arrive_once_and_in_order_over_a_network_that_loses_repeats_and_reorders(seed, links):
    _, a, b = links
    chance, envelopes, acknowledgements, received = random.Random(seed), [], [], []
    unsent = list(range(200))
    while unsent or a.due or a.in_flight("b"):
        if unsent:
            a.send("b", Barrier(token=unsent.pop(0)))
        a.take_envelopes()
        envelopes.append(a.in_flight("b"))
        envelope = envelopes.pop(chance.randrange(len(envelopes)))
        if chance.random() < 0.6:
            b.accept(envelope)
            acknowledgements.append(envelope.number)
        if acknowledgements and chance.random() < 0.6:
            a.acknowledge("b", chance.choice(acknowledgements[-5:]))
        received += received_by(b)
    assert received == list(range(200))
